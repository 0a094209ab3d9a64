//! Runs a command for another front end, and hands over its answer in place of printing it.

use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex};

use clap::Parser;
use npumem::report::Report;
use npumem::reuse::Cancel;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::Cli;
use crate::commands::Answer;
use crate::output::{self, Printer};

/// A command's answer, in each of its forms.
#[derive(Default)]
#[non_exhaustive]
pub struct Reply {
    /// `false` where the command exits with 1.
    pub is_yes: bool,
    /// What `--json` prints.
    pub json: String,
    /// What the terminal shows.
    pub text: String,
    /// What was logged as a warning.
    pub warnings: Vec<String>,
    pub(crate) page: Option<Box<dyn Fn() -> Report + Send + Sync>>,
}

impl Reply {
    /// The page, if the command has one.
    pub fn page(&self) -> Option<Report> {
        self.page.as_ref().map(|draw| draw())
    }
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.json)
    }
}

/// Why a command has no answer. The command line exits with 2 for each.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// A flag is unknown, missing or malformed.
    #[error("{0}")]
    Usage(String),
    /// A file does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The input is bad, or an output cannot be written.
    #[error("{0}")]
    Failed(String),
}

/// Runs the command that `arguments` give, without the program's name. `cancel` ends a plan's search.
///
/// # Errors
/// Where the command line would exit with 2.
pub fn reply(arguments: Vec<OsString>, cancel: Cancel) -> Result<Reply, CommandError> {
    let cli = Cli::try_parse_from([OsString::from("npumem")].into_iter().chain(arguments))
        .map_err(|error| {
            let message = error.to_string();
            let before_usage = message.split("\n\nUsage:").next().unwrap_or_default();
            CommandError::Usage(before_usage.trim_start_matches("error: ").into())
        })?;
    let printer = Printer::keeping(cancel);
    let warnings = Warnings::default();
    let subscriber = tracing_subscriber::registry().with(
        warnings
            .clone()
            .with_filter(LevelFilter::from_level(Level::WARN)),
    );
    let answer = tracing::subscriber::with_default(subscriber, || cli.command.run(&printer))
        .map_err(|error| {
            let is_missing = |cause: &(dyn std::error::Error + 'static)| {
                cause
                    .downcast_ref::<io::Error>()
                    .is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
            };
            let kind = if error.chain().any(is_missing) {
                CommandError::NotFound
            } else {
                CommandError::Failed
            };
            kind(output::describe(&error))
        })?;
    Ok(Reply {
        is_yes: answer == Answer::Yes,
        warnings: warnings
            .0
            .lock()
            .map(|list| list.clone())
            .unwrap_or_default(),
        ..printer.into_reply()
    })
}

#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Vec::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            fields.push(format!("{value:?}"))
        });
        if let Ok(mut list) = self.0.lock() {
            list.push(fields.join(": "));
        }
    }
}
