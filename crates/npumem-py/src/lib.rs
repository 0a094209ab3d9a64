//! The native part of the Python package: typed questions in, answers out.

mod answer;
#[cfg(target_os = "linux")]
mod isolation;
mod keywords;
mod work;

mod pool;

use std::ffi::OsString;

use npumem::analysis::estimate::EstimateOptions;
use npumem::analysis::make_fit::{LaunchOptions, decide};
use npumem::analysis::mem_reuse::Search;
use npumem::analysis::{
    CardsOptions, CheckOptions, DiffOptions, FitOptions, Input, PlanOptions, Question,
    ReplayOptions, ScanOptions, Size,
};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use answer::{Estimate, Reply, write_text};

pyo3::create_exception!(
    npumem,
    Error,
    PyException,
    "The input is bad, or an output cannot be written."
);

fn ask<Options: Question>(keywords: &Bound<'_, PyDict>) -> PyResult<Reply> {
    let options: Options = keywords::read(keywords)?;
    work::run(keywords.py(), None, move |asker| options.ask(asker)).map(Reply::new)
}

/// Each takes a dictionary of its options' fields.
macro_rules! questions {
    ($($name:ident: $options:ty),*) => {$(
        #[pyfunction]
        fn $name(keywords: &Bound<'_, PyDict>) -> PyResult<Reply> {
            ask::<$options>(keywords)
        }
    )*};
}
questions!(cards: CardsOptions, check: CheckOptions, diff: DiffOptions, fit: FitOptions, plan: PlanOptions, replay: ReplayOptions, scan: ScanOptions);

/// Replays a log or a recording that is in memory. `name` is for messages.
#[pyfunction]
fn diagnose(name: String, content: PyBackedBytes, keywords: &Bound<'_, PyDict>) -> PyResult<Reply> {
    let options: ReplayOptions = keywords::read(keywords)?;
    work::run(keywords.py(), None, move |asker| {
        let input = Input::from_bytes(&name, &content, options.reading.text.encoding())?;
        options.diagnose(input, asker)
    })
    .map(Reply::new)
}

/// `dry_run` takes a trial and gives what it observed.
#[pyfunction]
fn estimate(
    keywords: &Bound<'_, PyDict>,
    dry_run: &Bound<'_, PyAny>,
    is_step: bool,
) -> PyResult<Estimate> {
    let mut options: EstimateOptions = keywords::read(keywords)?;
    options.is_step = is_step;
    work::run(keywords.py(), Some(dry_run), move |asker| {
        options.ask(asker)
    })
    .map(Estimate::new)
}

/// Decides how steps like the surveyed one keep to the job's budget.
#[pyfunction]
fn make_fit<'py>(
    survey: &Bound<'py, PyDict>,
    job: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = survey.py();
    let (survey, job) = (
        pythonize::depythonize(survey)?,
        pythonize::depythonize(job)?,
    );
    let decision = work::run(py, None, move |asker| {
        decide(
            &survey,
            &job,
            &Search::new().cancel_on(asker.cancel.clone()),
        )
    })?;
    Ok(pythonize::pythonize(py, &decision)?)
}

/// The keywords of `launch`, if the command line asks for it.
#[pyfunction]
fn launch_options(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<Bound<'_, PyAny>> {
    let launch = npumem_cli::launch_options(arguments).map(LaunchOptions::checked);
    let launch = launch
        .transpose()
        .map_err(|error| Error::new_err(error.to_string()))?;
    Ok(pythonize::pythonize(py, &launch)?)
}

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn command_line(arguments: Vec<OsString>, dry_run: &Bound<'_, PyAny>) -> PyResult<u8> {
    work::on_a_thread(dry_run.py(), Some(dry_run), move |asker, _| {
        Ok(npumem_cli::main(arguments, asker.dry_runner.clone()))
    })
}

/// Reads a size as every question does.
#[pyfunction]
fn parse_size(text: &str) -> PyResult<u64> {
    let size = text.parse().map(|Size(bytes)| bytes);
    size.map_err(|remedy| Error::new_err(format!("`{text}` is no size; {remedy}")))
}

/// Shows a size as the answers do.
#[pyfunction]
fn rough_size(bytes: u64) -> String {
    npumem::analysis::rough_size(bytes)
}

#[pymodule]
mod _native {
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::isolation::{cover_files, forbid_writes, leave_network, leave_parent};
    #[pymodule_export]
    use super::{
        Error, Estimate, Reply, cards, check, command_line, diagnose, diff, estimate, fit,
        launch_options, make_fit, parse_size, plan, replay, rough_size, scan, write_text,
    };

    #[pymodule_export]
    use super::pool::{Pools, Shim};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    /// Declares the functions that this library exports for `npumem.torch`.
    #[pymodule_export]
    const C_HEADER: &str = npumem_capi::C_HEADER;
}
