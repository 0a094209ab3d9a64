//! What can be wrong with a placement.

use std::ops::Range;

/// Why a placement is unsafe, or does not belong to its graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum GraphViolation {
    /// Two buffers share bytes without being ordered.
    #[error("`{earlier}` and `{later}` share bytes {}..{}, but {reason}; move one of them", byte_range.start, byte_range.end)]
    #[non_exhaustive]
    Clash {
        earlier: String,
        later: String,
        byte_range: Range<u64>,
        reason: String,
    },
    /// An in-place write may come before, or run beside, a kernel that needs the old value.
    #[error(
        "kernel `{writer}` writes `{new}` over `{old}` while kernel `{user}` may still need that; order \
         `{user}` before `{writer}`, or do not write in place"
    )]
    #[non_exhaustive]
    Race {
        writer: String,
        new: String,
        old: String,
        user: String,
    },
    /// An update may run beside another user of its bytes, or on the wrong side of it.
    #[error(
        "kernel `{updater}` updates `{updated}` in a race with kernel `{user}`, which also uses it; order one \
         after the other, by a stream or by `after`"
    )]
    #[non_exhaustive]
    UpdateRace {
        updater: String,
        updated: String,
        user: String,
    },
    /// A kernel writes in place over bytes that it needs for another of its operands.
    #[error(
        "kernel `{writer}` writes `{new}` over `{old}`, which it also needs; give one of them bytes of its own"
    )]
    #[non_exhaustive]
    OwnOperandLost {
        writer: String,
        new: String,
        old: String,
    },
    /// An in-place write destroys a value that must last to the end of the step.
    #[error("kernel `{writer}` writes `{new}` over `{old}`, which is kept to the end; {remedy}")]
    #[non_exhaustive]
    KeptValueLost {
        writer: String,
        new: String,
        old: String,
        remedy: &'static str,
    },
    /// An offset breaks a demand of the graph or of the profile.
    #[error("`{name}` lies at {offset}, but {demand}; plan again, or correct the offset")]
    #[non_exhaustive]
    Misplaced {
        name: String,
        offset: u64,
        demand: String,
    },
    /// Something that belongs in the planned region has no offset.
    #[error("`{name}` has no offset; check that the plan was made for this graph")]
    #[non_exhaustive]
    Missing { name: String },
    /// The kernel order is not one that the graph allows.
    #[error(
        "in the plan's order, kernel `{kernel}` {problem}; check that the plan was made for this graph"
    )]
    #[non_exhaustive]
    Order { kernel: String, problem: String },
    /// A body's placement is wrong.
    #[error("in body `{body}` of kernel `{kernel}`: {violation}")]
    #[non_exhaustive]
    InBody {
        kernel: String,
        body: String,
        violation: Box<GraphViolation>,
    },
    /// A kernel modifies a tensor whose bytes also hold a copy that is still needed.
    #[error(
        "kernel `{updater}` updates `{updated}`, whose bytes `{other}` shares; give one of them bytes of its own"
    )]
    #[non_exhaustive]
    SharedUpdate {
        updater: String,
        updated: String,
        other: String,
    },
}
