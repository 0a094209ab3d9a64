//! What can be wrong with a text.

pub(crate) use user_files::quoted;
use user_files::table::RowError;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a text could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source failed.
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
    /// Something is wrong at one place.
    #[error("{place}: {problem}")]
    At {
        /// A row and column, a line, or a path of keys.
        place: String,
        /// What is wrong, and the remedy.
        problem: String,
        /// The error of the parser or the nested reader that found it, if there is one.
        source: Option<Source>,
    },
    /// Something is wrong with the whole.
    #[error("{problem}")]
    Whole {
        /// What is wrong, and the remedy.
        problem: String,
        /// The error of the decoder that found it, if there is one.
        source: Option<Source>,
    },
    /// The file holds a model's weights or settings, which say nothing of its memory.
    #[error(
        "it is {kind}, which holds {holds} but neither a graph nor allocations. Export the model to ONNX and plan \
         that, or record a memory snapshot or a profile of the job"
    )]
    NoGraph {
        /// What the file is.
        kind: &'static str,
        /// What is in it.
        holds: &'static str,
    },
    /// The file is of a known kind, and another file or another command is needed.
    #[error("it is {kind}; {instead}")]
    OtherKind {
        /// What the file is.
        kind: &'static str,
        /// What to give or to run.
        instead: &'static str,
    },
    /// A snapshot or an Ascend profile was made without recording memory.
    #[error("this {kind} holds no allocations; {how_to_record}")]
    NoAllocations {
        /// What the file is.
        kind: &'static str,
        /// The setting or the call that was missing.
        how_to_record: &'static str,
    },
    /// A table of Ascend's profiler is not as that wrote it.
    #[error("it lacks the columns {columns}; give the profiler's {file} unchanged")]
    MissingColumns {
        /// Those that are needed.
        columns: &'static str,
        /// The name that the profiler gives the table.
        file: &'static str,
    },
    /// A snapshot has more devices than any machine.
    #[error("it has more than the limit of {limit} devices; dump each process alone")]
    TooManyDevices {
        /// The most that are read.
        limit: usize,
    },
    /// A recording holds more than its allocator had.
    #[error(
        "{device} has {live_bytes} bytes live in only {reserved_bytes} reserved ones, so the file is damaged or edited; record it again"
    )]
    LiveAboveReserved {
        /// The device.
        device: String,
        /// The most that was live.
        live_bytes: u64,
        /// The most that was reserved.
        reserved_bytes: u64,
    },
    /// The events make no recording.
    #[error(transparent)]
    Recording(#[from] mem_trace::TraceError),
    /// Some bytes did not decode, and what was left could not be read.
    #[error("{problem}. That may be because {undecodable}")]
    Undecodable {
        /// Where, and the remedy.
        #[source]
        undecodable: user_files::Undecodable,
        /// What the reader made of the damaged text.
        problem: Source,
    },
    /// The bytes are no text in their encoding.
    #[error(
        "it is not text, or is damaged; check that it is the right file. UTF-16 without a byte order mark needs its encoding named"
    )]
    NotText,
    /// SQLite could not read a database.
    #[error(
        "cannot read the database: {source}. If it is whole, profile again with export_type=Text"
    )]
    Database {
        /// SQLite's error.
        source: Source,
    },
    /// The text is well formed, but its graph is not.
    #[error(transparent)]
    Graph(#[from] kernel_graph::GraphError),
}

impl Error {
    pub(crate) fn in_file(problem: impl Into<String>) -> Self {
        Self::Whole {
            problem: problem.into(),
            source: None,
        }
    }

    pub(crate) fn at(place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::At {
            place: place.into(),
            problem: problem.into(),
            source: None,
        }
    }

    /// Another error's message, at a place.
    pub(crate) fn wrapping(place: impl Into<String>, cause: impl Into<Source>) -> Self {
        let cause = cause.into();
        Self::at(place, cause.to_string()).caused_by(cause)
    }

    pub(crate) fn caused_by(mut self, cause: impl Into<Source>) -> Self {
        if let Self::At { source, .. } | Self::Whole { source, .. } = &mut self {
            *source = Some(cause.into());
        }
        self
    }
}

impl From<RowError> for Error {
    fn from(error: RowError) -> Self {
        Self::at(error.place, error.problem)
    }
}
