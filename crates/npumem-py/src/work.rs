//! Runs a question on a thread of its own, so that Python's thread can notice Ctrl-C and run dry runs.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use npumem::analysis::estimate::{DryRunFailure, Observed, Trial};
use npumem::analysis::{AnalysisError, Asker};
use pyo3::exceptions::{PyException, PyFileNotFoundError, PyTypeError, PyUserWarning};
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::Error;
use crate::keywords::as_keyword;

/// How soon Ctrl-C is noticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// As much as a process's main thread has.
const STACK_BYTES: usize = 8 << 20;
/// A warning is about the line that called the package's function.
const CALLER: i32 = 2;

/// What the worker needs of Python's thread.
pub(crate) enum Message {
    Warn(String),
    DryRun(Box<Trial>, Sender<Result<Observed, DryRunFailure>>),
    Done,
}

/// Its warnings become Python's.
pub(crate) fn run<Value: Send + 'static>(
    py: Python<'_>,
    dry_run: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&Asker) -> Result<Value, AnalysisError> + Send + 'static,
) -> PyResult<Value> {
    on_a_thread(py, dry_run, |asker, sender| {
        let warnings = Warnings(sender).with_filter(LevelFilter::from_level(Level::WARN));
        tracing::subscriber::with_default(tracing_subscriber::registry().with(warnings), || {
            work(asker)
        })
    })
}

pub(crate) fn on_a_thread<Value: Send + 'static>(
    py: Python<'_>,
    dry_run: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&Asker, Sender<Message>) -> Result<Value, AnalysisError> + Send + 'static,
) -> PyResult<Value> {
    let (sender, receiver) = mpsc::channel();
    let mut asker = Asker::default();
    asker.spelling = as_keyword;
    let trials = sender.clone();
    asker.dry_runner = Some(Arc::new(move |trial| {
        let (reply, outcome) = mpsc::channel();
        trials
            .send(Message::DryRun(Box::new(trial.clone()), reply))
            .ok();
        outcome.recv().unwrap_or_else(|error| {
            Err(DryRunFailure {
                is_in_code: false,
                error: error.into(),
            })
        })
    }));
    let cancel = asker.cancel.clone();
    let worker = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let result = work(&asker, sender.clone());
            sender.send(Message::Done).ok();
            result
        })?;
    serve(py, receiver, dry_run).inspect_err(|_| cancel.cancel())?;
    let result = py.detach(|| worker.join());
    result
        .map_err(|_| Error::new_err("npumem failed; please report it, with the input"))?
        .map_err(raised)
}

fn serve(
    py: Python<'_>,
    mut receiver: Receiver<Message>,
    dry_run: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    loop {
        let waiting = &mut receiver;
        match py.detach(move || waiting.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(Message::Done) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Ok(Message::Warn(text)) => PyErr::warn(
                py,
                &py.get_type::<PyUserWarning>(),
                &CString::new(text)?,
                CALLER,
            )?,
            Ok(Message::DryRun(trial, reply)) => {
                let dry_run =
                    dry_run.ok_or_else(|| Error::new_err("this question has no code to run"))?;
                let seen = dry_run.call1((pythonize::pythonize(py, &trial)?,));
                let outcome = match seen.and_then(|seen| Ok(pythonize::depythonize(&seen)?)) {
                    Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
                    outcome => outcome,
                };
                let failure = |error: PyErr| DryRunFailure {
                    is_in_code: !error.is_instance_of::<Error>(py)
                        || error.value(py).hasattr("is_in_code").unwrap_or(false),
                    error: Box::new(Raised {
                        message: error.value(py).to_string(),
                        error,
                    }),
                };
                reply.send(outcome.map_err(failure)).ok();
            }
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
        }
    }
}

/// The error of the user's own code comes back as it was.
pub(crate) fn raised(error: AnalysisError) -> PyErr {
    let message = error.spelled(as_keyword);
    match error {
        AnalysisError::Failed(source) if source.is::<Raised>() => {
            source
                .downcast::<Raised>()
                .expect("it was just checked")
                .error
        }
        AnalysisError::Usage(_) => PyTypeError::new_err(message),
        _ if error.is_not_found() => PyFileNotFoundError::new_err(message),
        _ => Error::new_err(message),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Raised {
    message: String,
    error: PyErr,
}

struct Warnings(Sender<Message>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Vec::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            fields.push(format!("{value:?}"))
        });
        self.0
            .send(Message::Warn(fields.join(": ").replace('\0', " ")))
            .ok();
    }
}
