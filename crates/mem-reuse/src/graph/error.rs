//! Why a graph cannot be planned.

use super::GraphViolation;

/// Why a graph was refused. Not fitting a capacity is no error: see [`Plan::fit`](crate::Plan::fit).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum PlanError {
    /// An in-place write that the graph demands is unsafe wherever its tensors lie.
    #[error(transparent)]
    UnsafeWrite(GraphViolation),
    /// Demands for tensors to lie back to back contradict each other.
    #[error(
        "the tensors of {demand} cannot lie back to back: {problem}; give one demand a copy of its own"
    )]
    #[non_exhaustive]
    Contiguity { demand: String, problem: String },
    /// Padded sizes add up past 2^64.
    #[error("with `{name}` the sizes add up past 2^64; check the sizes and shapes")]
    #[non_exhaustive]
    Overflow { name: String },
    /// A body cannot be planned.
    #[error("in body `{body}` of kernel `{kernel}`: {error}")]
    #[non_exhaustive]
    InBody {
        kernel: String,
        body: String,
        error: Box<PlanError>,
    },
    /// The verifier refused the planner's own plan.
    #[error(
        "the planner made an invalid plan, which is a bug; please report it with the input: {0}"
    )]
    Unverified(GraphViolation),
}
