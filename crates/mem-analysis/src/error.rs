//! Why a question has no answer.

use crate::hints;
use crate::note::{Note, Setting, Spelling};
use crate::units::printable;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a question has no answer. Each message names the file and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AnalysisError {
    /// The file could not be opened or read.
    #[error("{file}: cannot read it (check the path, and that it is a file): {source}")]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        file: String,
        /// The system's error.
        source: std::io::Error,
    },

    /// An output could not be written.
    #[error(
        "cannot write {file} (choose a file in a folder that exists, is writable and has room): {source}"
    )]
    #[non_exhaustive]
    Unwritable {
        /// The file.
        file: String,
        /// The system's error.
        source: std::io::Error,
    },

    /// Something in the file is wrong, or cannot be planned.
    #[error("{place}: {source}")]
    #[non_exhaustive]
    Content {
        /// The file, and its rows if they are known.
        place: String,
        /// What is wrong, and the remedy.
        source: Source,
    },

    /// A lower crate's error, which names its own file.
    #[error("{0}")]
    Failed(#[source] Source),

    /// The file is sound, but does not suit this question or one of its options.
    #[error("{file}: {}", problem.text)]
    #[non_exhaustive]
    WrongInput {
        /// The file.
        file: String,
        /// Why, and what to do about it.
        problem: Note,
    },

    /// An option is missing, or does not go with another.
    #[error("{}", .0.text)]
    Usage(Note),

    /// An option's value is none that it takes.
    #[error("{}", .0.text)]
    BadValue(Note),

    /// The asker cancelled the work.
    #[error("interrupted")]
    Interrupted,
}

impl AnalysisError {
    pub(crate) fn content(place: impl Into<String>, source: impl Into<Source>) -> Self {
        Self::Content {
            place: place.into(),
            source: source.into(),
        }
    }

    /// Wraps a lower crate's error that names its own file.
    pub fn failed(source: impl Into<Source>) -> Self {
        Self::Failed(source.into())
    }

    pub(crate) fn option(file: &str, problem: impl Into<Note>) -> Self {
        Self::WrongInput {
            file: file.into(),
            problem: problem.into(),
        }
    }

    pub(crate) fn usage(problem: &str, settings: impl IntoIterator<Item = Setting>) -> Self {
        Self::Usage(Note::with(problem, settings))
    }

    /// Fails if both options are given.
    pub(crate) fn exclusive(options: [(&'static str, bool); 2]) -> Result<()> {
        match options {
            [(first, true), (second, true)] => Err(Self::usage(
                "these cannot be used together",
                [first, second].map(Setting::any),
            )),
            _ => Ok(()),
        }
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        std::iter::successors(Some(self as &dyn std::error::Error), |error| {
            hints::cause(*error)
        })
    }

    /// Whether an input does not exist.
    pub fn is_not_found(&self) -> bool {
        let is_missing = |error: &std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
        self.causes()
            .any(|cause| cause.downcast_ref().is_some_and(is_missing))
    }

    /// The options that its remedy speaks of.
    pub fn settings(&self) -> Vec<Setting> {
        match self {
            Self::WrongInput { problem, .. } | Self::Usage(problem) | Self::BadValue(problem) => {
                problem.settings.clone()
            }
            _ => self.causes().flat_map(hints::settings_for).collect(),
        }
    }

    /// Its message with its causes and its options, as a front end shows it.
    pub fn spelled(&self, spelling: Spelling) -> String {
        let mut text = self.to_string();
        for cause in self.causes().map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        printable(&Note::with(text, self.settings()).spelled(spelling))
    }
}

pub(crate) type Result<T, E = AnalysisError> = std::result::Result<T, E>;

/// Adds the file's name to a lower crate's error.
pub(crate) trait InFile<T> {
    fn in_file(self, file: &str) -> Result<T>;
}

impl<T, E: Into<Source>> InFile<T> for Result<T, E> {
    fn in_file(self, file: &str) -> Result<T> {
        self.map_err(|source| AnalysisError::content(file, source))
    }
}
