//! Blocks that tile segments, and merge with their neighbours.

use std::collections::BTreeSet;
use std::ops::{Index, Range};

use slab::Slab;

pub(super) type BlockId = usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Live,
    Free,
    Unmapped,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) state: State,
    /// Its neighbours in its segment.
    pub(super) before: Option<BlockId>,
    pub(super) after: Option<BlockId>,
}

impl Block {
    pub(super) fn end(&self) -> u64 {
        self.address + self.size
    }
}

/// No two neighbours are in the same state, unless they are live.
#[derive(Default)]
pub(super) struct Blocks {
    all: Slab<Block>,
    /// By size and address.
    free: BTreeSet<(u64, u64, BlockId)>,
    /// By address.
    unmapped: BTreeSet<(u64, BlockId)>,
}

impl Index<BlockId> for Blocks {
    type Output = Block;
    fn index(&self, id: BlockId) -> &Block {
        &self.all[id]
    }
}

impl Blocks {
    /// Adds a segment of one block.
    pub(super) fn add_segment(&mut self, address: u64, size: u64, state: State) -> BlockId {
        let id = self.all.insert(Block {
            address,
            size,
            state,
            before: None,
            after: None,
        });
        self.list(id);
        id
    }

    /// Removes a segment of one block.
    pub(super) fn remove_segment(&mut self, id: BlockId) {
        self.unlist(id);
        self.all.remove(id);
    }

    /// The free blocks of at least `size`, by size and address.
    pub(super) fn free_from(&self, size: u64) -> impl Iterator<Item = BlockId> {
        self.free.range((size, 0, 0)..).map(|&(.., id)| id)
    }

    /// By address.
    pub(super) fn unmapped(&self) -> impl Iterator<Item = BlockId> {
        self.unmapped.iter().map(|&(_, id)| id)
    }

    /// Puts some of a block's addresses in another state, and returns the block that they are then part of.
    pub(super) fn change_part(
        &mut self,
        mut id: BlockId,
        part: Range<u64>,
        state: State,
    ) -> BlockId {
        self.unlist(id);
        if part.start > self[id].address {
            let front = id;
            id = self.split(front, part.start);
            self.list(front);
        }
        if part.end < self[id].end() {
            let back = self.split(id, part.end);
            self.list(back);
        }
        self.settle(id, state)
    }

    /// Frees a live block.
    pub(super) fn free(&mut self, id: BlockId) {
        self.settle(id, State::Free);
    }

    /// Gives its state to a block that is not listed.
    fn settle(&mut self, mut id: BlockId, state: State) -> BlockId {
        self.all[id].state = state;
        if state != State::Live {
            if let Some(after) = self[id].after.filter(|&it| self[it].state == state) {
                self.unlist(after);
                self.join(id, after);
            }
            if let Some(before) = self[id].before.filter(|&it| self[it].state == state) {
                self.unlist(before);
                self.join(before, id);
                id = before;
            }
            self.list(id);
        }
        id
    }

    /// Returns the part from `address` on.
    fn split(&mut self, id: BlockId, address: u64) -> BlockId {
        let whole = self[id];
        let back = self.all.insert(Block {
            address,
            size: whole.end() - address,
            before: Some(id),
            ..whole
        });
        self.all[id].size = address - whole.address;
        self.all[id].after = Some(back);
        if let Some(after) = whole.after {
            self.all[after].before = Some(back);
        }
        back
    }

    fn join(&mut self, front: BlockId, back: BlockId) {
        let back = self.all.remove(back);
        self.all[front].size += back.size;
        self.all[front].after = back.after;
        if let Some(after) = back.after {
            self.all[after].before = Some(front);
        }
    }

    fn list(&mut self, id: BlockId) {
        let Block {
            address,
            size,
            state,
            ..
        } = self[id];
        match state {
            State::Live => {}
            State::Free => _ = self.free.insert((size, address, id)),
            State::Unmapped => _ = self.unmapped.insert((address, id)),
        }
    }

    fn unlist(&mut self, id: BlockId) {
        let Block {
            address,
            size,
            state,
            ..
        } = self[id];
        match state {
            State::Live => {}
            State::Free => _ = self.free.remove(&(size, address, id)),
            State::Unmapped => _ = self.unmapped.remove(&(address, id)),
        }
    }
}
