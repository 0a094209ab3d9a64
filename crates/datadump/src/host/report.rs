//! What a dump wrote.

use crate::Note;

/// What has been dumped so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpReport {
    /// The `.npy` files written.
    pub tensors: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The lines of statistics written.
    pub rows: u64,
    /// The tensors that the byte budget had no room for. Their statistics are still written.
    pub over_budget: u64,
    /// In overflow mode, the launches whose output held a NaN, an infinity or a saturated value.
    pub overflows: u64,
    /// Settings without effect, and selectors that matched nothing.
    pub notes: Vec<Note>,
}
