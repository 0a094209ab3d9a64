//! The nodes of a range allocator, which are in its list and in its index of holes at once.

/// The node before the first range. It is never a hole, so in the index it can stand for "no node".
pub(super) const NONE: u32 = 0;
/// The node after the last range. Its offset is where that range ends.
pub(super) const END: u32 = 1;

// A node's state is one of these, or the serial number of its allocation.
pub(super) const HOLE: u64 = 0;
pub(super) const ABSENT: u64 = 1;

/// A stretch of numbers. Nodes tile `0..END`, linked in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) state: u64,
    pub(super) prev: u32,
    pub(super) next: u32,
    pub(super) links: Links,
}

/// A hole's place in the index.
#[derive(Clone, Copy, Default)]
pub(super) struct Links {
    pub(super) bin: u32,
    pub(super) parent: u32,
    pub(super) children: [u32; 2],
    /// The ring runs from the member in the trie, which is the oldest, to the newest, and on to older ones.
    pub(super) ring_next: u32,
    pub(super) ring_prev: u32,
}
