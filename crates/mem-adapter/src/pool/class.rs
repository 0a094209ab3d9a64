//! The two ends of a pool.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Class {
    #[default]
    Common,
    Persistent,
}

#[inline]
pub(super) fn is_small(size: u64, allocated_bytes: u64) -> bool {
    const LARGEST_SMALL_BYTES: u64 = 1 << 20;
    /// In a small job, the two ends would each have a peak of their own.
    const ALLOCATED_PER_SMALL_BYTE: u64 = 128;
    size <= LARGEST_SMALL_BYTES.min(allocated_bytes / ALLOCATED_PER_SMALL_BYTE)
}
