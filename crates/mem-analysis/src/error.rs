//! Why a question has no answer.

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
    /// Something in the file is wrong, or cannot be planned.
    #[error("{place}: {source}")]
    #[non_exhaustive]
    Content {
        /// The file, and its rows if they are known.
        place: String,
        /// What is wrong, and the remedy.
        source: Source,
    },
    /// The file is sound, but of another kind than this question needs.
    #[error("{file}: it is {kind}; {remedy}")]
    #[non_exhaustive]
    WrongInput {
        /// The file.
        file: String,
        /// What it is.
        kind: &'static str,
        /// What to do about it.
        remedy: String,
    },
    /// An option does not suit the input, or another option.
    #[error("{file}: {problem}")]
    #[non_exhaustive]
    WrongOption {
        /// The file.
        file: String,
        /// The option, and what to do with it.
        problem: String,
    },
}

impl AnalysisError {
    pub(crate) fn content(place: impl Into<String>, source: impl Into<Source>) -> Self {
        Self::Content {
            place: place.into(),
            source: source.into(),
        }
    }

    pub(crate) fn option(file: &str, problem: impl Into<String>) -> Self {
        Self::WrongOption {
            file: file.into(),
            problem: problem.into(),
        }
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
