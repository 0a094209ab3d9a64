//! One allocation of a profile.

/// A table gives its totals in MB, of which a spreadsheet may keep no fraction.
pub(super) const ROUNDING_BYTES: u64 = 1 << 20;

/// An allocation. Times are nanoseconds, and the totals include the row itself.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) bytes: u64,
    /// `None` for the free of a block that is older than the profile.
    pub(super) allocated_at: Option<i128>,
    pub(super) released_at: Option<i128>,
    pub(super) reusable_at: Option<i128>,
    pub(super) total_allocated: Option<u64>,
    pub(super) total_reserved: Option<u64>,
    pub(super) stream: u64,
    pub(super) is_ge: bool,
}
