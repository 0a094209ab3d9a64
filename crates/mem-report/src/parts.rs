//! What a caller tells a page beyond its buffers.

use serde::Serialize;

/// A line of code, or an operator, that made some of a recording's buffers.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Owner {
    /// Owners with the same name are summed up together.
    pub name: String,
    /// Its module, if that is known.
    pub module: String,
    /// Its operator, if that is known.
    pub operator: String,
    /// Its frames, innermost first.
    pub stack: Vec<String>,
}

/// What a buffer was to the recorded job. Its rectangle may be larger, by padding or a wait for another stream.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    /// An index into the owners.
    pub owner: usize,
    /// What the job held; `None` for a request that was refused.
    pub bytes: Option<u64>,
    /// When that stopped counting as live.
    pub until: i64,
}

/// A request that failed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Failure {
    /// What happened, in a sentence.
    pub headline: String,
    /// Labels and values.
    pub figures: Vec<(&'static str, String)>,
    /// Why it happened.
    pub cause: String,
    /// The request's frames, innermost first.
    pub stack: Vec<String>,
}
