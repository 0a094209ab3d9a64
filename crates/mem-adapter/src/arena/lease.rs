//! What a pool may do to the arena that it lives in. Offsets count down from the arena's top.

use std::ops::Range;

use device_abstraction::{DeviceBuffer, MemoryInfo};

use super::Arena;
use super::state::{End, State};
use crate::Result;
use crate::error::Room;

/// Keeps the arena from being released.
#[derive(Debug)]
pub(crate) struct Lease {
    arena: Arena,
    /// The address just past the arena.
    pub(crate) top: u64,
    pub(crate) capacity: u64,
    pub(crate) buffer: Option<DeviceBuffer>,
}

impl Lease {
    pub(crate) fn new(arena: &Arena) -> Result<Self> {
        let mut shared = arena.0.shared.lock();
        let state = shared.state()?;
        let (top, capacity) = (state.memory.base + state.memory.size, state.capacity());
        let buffer = state.memory.buffer.clone();
        shared.pools += 1;
        Ok(Self { arena: arena.clone(), top, capacity, buffer })
    }

    fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(self.arena.0.shared.lock().state.as_mut().expect("a leased arena is not released"))
    }

    /// Extends the static end by the bytes that `wanted` asks for, given where that end is now.
    pub(crate) fn grow(&self, wanted: impl FnOnce(u64) -> Option<u64>) -> Option<Range<u64>> {
        self.with(|state| {
            let cursor = state.cursor(End::Static);
            let size = wanted(cursor).filter(|size| *size <= state.room(End::Static))?;
            if size > 0 {
                state.push(End::Static, size, None);
            }
            Some(cursor..cursor + size)
        })
    }

    /// Gives a lent range back, if nothing has been placed after it.
    pub(crate) fn shrink(&self, range: &Range<u64>) -> bool {
        self.with(|state| {
            (state.cursor(End::Static) == range.end)
                .then(|| state.pop_lent(range.end - range.start))
                .is_some()
        })
    }

    pub(crate) fn note_use(&self, live: u64) {
        self.with(|state| state.note_pool_use(live));
    }

    pub(crate) fn room_beside(&self, held: u64) -> Room {
        self.with(|state| state.room_beside(held))
    }

    pub(crate) fn held_by_others(&self, device: MemoryInfo) -> u64 {
        self.with(|state| state.held_by_others(device))
    }

    /// The tag and size of each of the arena's own blocks.
    pub(crate) fn neighbours(&self) -> Vec<(String, u64)> {
        self.with(|state| {
            state.owners().filter_map(|(tag, size)| Some((format!("arena: {}", tag?), size))).collect()
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.arena.0.shared.lock().pools -= 1;
    }
}
