//! The one error type of this crate.

pub(crate) type Result<T, E = GuideError> = std::result::Result<T, E>;

/// Why a recording cannot be planned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuideError {
    /// It has nothing to plan.
    #[error(
        "this recording is empty: it shows no request, so it can guide nothing; record at least three steps"
    )]
    Empty,
    /// Its sizes are absurd.
    #[error("the recording's sizes add up past 2^62 with their padding; check their unit")]
    TooLarge,
    /// The planner failed.
    #[error("cannot plan the recording")]
    Plan(#[from] mem_reuse::PackError),
}
