//! How a front end asks.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use mem_reuse::Cancel;
use serde::de::DeserializeOwned;

use crate::answer::Answer;
use crate::error::{AnalysisError, Result};
use crate::estimate::DryRunner;
use crate::note::{Note, Setting, Spelling};

/// The options of a question. Each field is both a flag and a keyword of Python's, under its own name.
pub trait Question: clap::Args + DeserializeOwned + Send + 'static {
    /// What it gives.
    type Answer: Answer + 'static;

    /// Reads the input, answers, and writes the files that the options name.
    ///
    /// # Errors
    /// If the input or an option is bad, or a file cannot be written. A no is an answer.
    fn ask(&self, asker: &Asker) -> Result<Self::Answer>;

    /// The files that it writes. `-` is standard output.
    fn outputs(&self) -> Vec<&Path> {
        Vec::new()
    }
}

/// Fills standard output with what its argument writes.
pub type StandardOutput = fn(&mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()>;

type Progress = dyn Fn(f64, &str) + Send + Sync;

/// The front end that asks.
#[derive(Clone)]
#[non_exhaustive]
pub struct Asker {
    /// How it writes an option.
    pub spelling: Spelling,
    /// Ends a plan's search with the best so far, and any other work with [`AnalysisError::Interrupted`].
    pub cancel: Cancel,
    /// Hears what share of the work is done, and what it is.
    pub on_progress: Arc<Progress>,
    /// Runs PyTorch code, which only the Python package can.
    pub dry_runner: Option<DryRunner>,
    /// Where an output named `-` goes.
    pub standard_output: Option<StandardOutput>,
}

impl Default for Asker {
    fn default() -> Self {
        Self {
            spelling: Setting::as_field,
            cancel: Cancel::new(),
            on_progress: Arc::new(|_, _| {}),
            dry_runner: None,
            standard_output: None,
        }
    }
}

impl Asker {
    /// Logs a note in its spelling.
    pub(crate) fn warn(&self, note: &Note) {
        tracing::warn!("{}", note.spelled(self.spelling));
    }

    pub(crate) fn go_on(&self) -> Result<()> {
        match self.cancel.is_cancelled() {
            true => Err(AnalysisError::Interrupted),
            false => Ok(()),
        }
    }
}

impl fmt::Debug for Asker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Asker").finish_non_exhaustive()
    }
}
