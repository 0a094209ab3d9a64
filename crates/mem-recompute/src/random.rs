//! The choice about random kernels.

/// What may become of a kernel that draws random numbers. Their first runs always keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Random {
    /// It runs once.
    #[default]
    Once,
    /// It may run again, as the runtime gives a repeat the random state of the first run.
    Replayed,
}
