//! The faults of a schedule.

/// Why a schedule may give other results than the graph. Steps count from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum ScheduleViolation {
    /// A kernel is left out.
    #[error("the schedule never runs `{kernel}`; list every kernel at least once")]
    #[non_exhaustive]
    Missing { kernel: String },
    /// A kernel runs before one that must come first.
    #[error("step {step} of the schedule runs `{kernel}` before `{first}`, which must come first")]
    #[non_exhaustive]
    TooEarly {
        step: usize,
        kernel: String,
        first: String,
    },
    /// A random kernel runs again.
    #[error(
        "step {step} of the schedule runs the random kernel `{kernel}` again; run it once, or replay its state"
    )]
    #[non_exhaustive]
    RandomRepeated { step: usize, kernel: String },
    /// A kernel runs again that must run once.
    #[error("step {step} of the schedule runs `{kernel}` again, but {reason}; run it once")]
    #[non_exhaustive]
    Repeated {
        step: usize,
        kernel: String,
        reason: &'static str,
    },
    /// A kernel is on the wrong side of a write in place.
    #[error(
        "at step {step} of the schedule `{kernel}` finds other bytes in `{tensor}` than in the graph's order; \
         keep it on the same side of each kernel that writes there"
    )]
    #[non_exhaustive]
    Overwritten {
        step: usize,
        kernel: String,
        tensor: String,
    },
    /// A kernel needs a tensor that is on the host.
    #[error(
        "at step {step} of the schedule `{kernel}` uses `{tensor}`, which is not on the device; load it first"
    )]
    #[non_exhaustive]
    Absent {
        step: usize,
        kernel: String,
        tensor: String,
    },
    /// A store, a free or a load is impossible.
    #[error("step {step} of the schedule cannot {verb} `{tensor}`, as {reason}")]
    #[non_exhaustive]
    Move {
        step: usize,
        verb: &'static str,
        tensor: String,
        reason: &'static str,
    },
    /// A tensor cannot start on the host.
    #[error("`{tensor}` cannot start on the host, as {reason}")]
    #[non_exhaustive]
    OnHost {
        tensor: String,
        reason: &'static str,
    },
    /// An output or a weight does not end where it must.
    #[error("the schedule ends without the last value of `{tensor}` on the {place}; move it there")]
    #[non_exhaustive]
    Stranded { tensor: String, place: &'static str },
}
