//! What can be wrong with a text.

/// Why a text could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source failed.
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
    /// Something is wrong at one place.
    #[error("{place}: {problem}")]
    #[non_exhaustive]
    At {
        /// A row and column, a line, or a path of keys.
        place: String,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// Something is wrong with the whole.
    #[error("{problem}")]
    #[non_exhaustive]
    Whole {
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// Some bytes did not decode, and what was left could not be read.
    #[error("{source}. That may be because {undecodable}")]
    #[non_exhaustive]
    Undecodable {
        /// Where, and the remedy.
        undecodable: user_files::Undecodable,
        /// What the reader made of the damaged text.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// SQLite could not read a database.
    #[error(
        "cannot read the database: {source}. If it is whole, profile again with export_type=Text"
    )]
    #[non_exhaustive]
    Database {
        /// SQLite's error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The text is well formed, but its graph is not.
    #[error(transparent)]
    Graph(#[from] kernel_graph::GraphError),
}

/// [`Error`], under the name that the other crates' errors follow.
pub type FormatError = Error;

impl Error {
    pub(crate) fn whole(problem: impl Into<String>) -> Self {
        Self::Whole {
            problem: problem.into(),
        }
    }

    pub(crate) fn at(place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::At {
            place: place.into(),
            problem: problem.into(),
        }
    }
}

/// Quotes text from a file, cut short and without control characters.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text
        .chars()
        .take(SHOWN)
        .map(|c| if c.is_control() { '\u{fffd}' } else { c })
        .collect();
    format!(
        "`{shown}{}`",
        if text.chars().nth(SHOWN).is_some() {
            "..."
        } else {
            ""
        }
    )
}
