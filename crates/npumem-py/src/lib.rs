//! The native part of the Python package: commands in, answers out. It also carries the C library's functions.

mod pool;

use std::ffi::OsString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use npumem::adapter::Arena;
use npumem::device::mock::MockDevice;
use npumem::reuse::Cancel;
use npumem_cli::CommandError;
use pyo3::exceptions::{PyException, PyFileNotFoundError, PyTypeError};
use pyo3::prelude::*;

/// How soon Ctrl-C is noticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pyo3::create_exception!(
    npumem,
    Error,
    PyException,
    "The input is bad, or an output cannot be written."
);

/// An answer in each of its forms.
#[pyclass(frozen)]
struct Reply(npumem_cli::Reply);

#[pymethods]
impl Reply {
    #[getter]
    fn is_yes(&self) -> bool {
        self.0.is_yes
    }

    #[getter]
    fn json(&self) -> &str {
        &self.0.json
    }

    #[getter]
    fn text(&self) -> &str {
        &self.0.text
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn page(&self, py: Python<'_>) -> PyResult<Option<String>> {
        py.detach(|| {
            let Some(report) = self.0.page() else {
                return Ok(None);
            };
            let mut page = Vec::new();
            report.write(&mut page)?;
            Ok(Some(String::from_utf8(page)?))
        })
    }
}

/// Runs a command on a thread of its own, so that this one can notice Ctrl-C.
#[pyfunction]
fn reply(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<Reply> {
    let cancel = Cancel::new();
    let token = cancel.clone();
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(WORKER_STACK_BYTES);
    worker.spawn(move || sender.send(npumem_cli::reply(arguments, token)).ok())?;
    let result = py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {
                    Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.cancel())?
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err(
                        "npumem failed; please report it, with the input",
                    ));
                }
            }
        }
    })?;
    result.map(Reply).map_err(|error| match error {
        CommandError::Usage(message) => PyTypeError::new_err(message),
        CommandError::NotFound(message) => PyFileNotFoundError::new_err(message),
        other => Error::new_err(other.to_string()),
    })
}

/// As much as a process's main thread has.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn command_line(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| npumem_cli::main(arguments))
}

/// Reads a size as the command line does.
#[pyfunction]
fn parse_size(text: &str) -> PyResult<u64> {
    npumem_cli::parse_size(text)
        .map_err(|remedy| Error::new_err(format!("`{text}` is no size; {remedy}")))
}

/// Shows a size as the answers do.
#[pyfunction]
fn rough_size(bytes: u64) -> String {
    npumem::analysis::units::rough_size(bytes)
}

/// What an arena takes of an empty card of this size, after the card's reserve.
#[pyfunction]
fn usable_bytes(card_bytes: u64) -> u64 {
    let mock = MockDevice::builder()
        .capacity(card_bytes)
        .backed(false)
        .build();
    Arena::builder()
        .build(mock.context())
        .map_or(0, |arena| arena.stats().size)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Error, Reply, command_line, parse_size, reply, rough_size, usable_bytes};

    #[pymodule_export]
    use super::pool::{Pools, Shim};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Declares the functions that this library exports for `npumem.torch`.
    #[pymodule_export]
    const C_HEADER: &str = npumem_capi::C_HEADER;
}
