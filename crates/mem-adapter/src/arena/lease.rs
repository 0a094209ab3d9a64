//! What a pool may do to the arena that it lives in. Offsets count down from the arena's top.

use std::ops::Range;

use device_abstraction::{DeviceBuffer, MemoryInfo};

use super::Arena;
use super::block::End;
use super::state::{Holder, State};
use crate::Result;
use crate::error::Room;
use crate::gaps::Gaps;

/// Keeps the arena from being released.
#[derive(Debug)]
pub(crate) struct Lease {
    arena: Arena,
    identity: u32,
    /// The address just past the arena.
    pub(crate) top: u64,
    pub(crate) capacity: u64,
    pub(crate) buffer: Option<DeviceBuffer>,
}

impl Lease {
    pub(crate) fn new(arena: &Arena) -> Result<Self> {
        let mut shared = arena.0.shared.lock();
        let state = shared.state()?;
        let top = state.memory.base + state.memory.size;
        let capacity = state.capacity();
        let buffer = state.memory.buffer.clone();
        shared.pools += 1;
        Ok(Self {
            arena: arena.clone(),
            identity: crate::new_identity(),
            top,
            capacity,
            buffer,
        })
    }

    fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(
            self.arena
                .0
                .shared
                .lock()
                .state
                .as_mut()
                .expect("a leased arena is not released"),
        )
    }

    /// Borrows at most `most` bytes and adds them to `gaps`, so that a gap begins with a range that is `wanted`
    /// bytes long, given its start. Returns that range and the bytes borrowed.
    pub(crate) fn grow(
        &self,
        gaps: &mut Gaps,
        most: u64,
        wanted: impl Fn(u64) -> u64,
    ) -> Option<(Range<u64>, u64)> {
        self.with(|state| {
            let (range, pieces) = state.free_ranges(End::Static, 0).find_map(|free| {
                let start = gaps
                    .ending_at(free.start)
                    .map_or(free.start, |gap| gap.start);
                let range = start..start.checked_add(wanted(start))?.max(free.start);
                let pieces = missing_pieces(state, gaps, &range, most)?;
                Some((range, pieces))
            })?;
            Some((range, self.borrow(state, gaps, pieces)))
        })
    }

    /// Borrows at most `most` bytes and adds them to `gaps`, so that one gap covers `range`. Returns the bytes borrowed.
    pub(crate) fn cover(&self, gaps: &mut Gaps, most: u64, range: &Range<u64>) -> Option<u64> {
        self.with(|state| {
            let pieces = missing_pieces(state, gaps, range, most)?;
            Some(self.borrow(state, gaps, pieces))
        })
    }

    fn borrow(&self, state: &mut State, gaps: &mut Gaps, pieces: Vec<Range<u64>>) -> u64 {
        let mut borrowed = 0;
        for piece in pieces {
            let size = piece.end - piece.start;
            state.take(End::Static, piece.start, size, Holder::Pool(self.identity));
            gaps.give(piece);
            borrowed += size;
        }
        borrowed
    }

    /// Borrows the last `size` bytes of the furthest free range that has as many, if that ends past `beyond`.
    pub(crate) fn borrow_last(&self, size: u64, beyond: u64) -> Option<Range<u64>> {
        self.with(|state| {
            let ends = state.free_ranges(End::Static, size).map(|free| free.end);
            let end = ends.max().filter(|end| *end > beyond)?;
            state.take(End::Static, end - size, size, Holder::Pool(self.identity));
            Some(end - size..end)
        })
    }

    /// Returns a borrowed range that no queued work touches.
    pub(crate) fn give_back(&self, range: Range<u64>) {
        self.with(|state| state.take_back(range));
    }

    /// Returns all that is borrowed.
    pub(crate) fn give_back_all(&self) {
        self.with(|state| {
            state
                .lent_to(self.identity)
                .into_iter()
                .for_each(|range| state.take_back(range))
        });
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

    /// The name and size of each block of the arena, and of each run that another pool holds.
    pub(crate) fn neighbours(&self) -> Vec<(String, u64)> {
        let name = |holder: &Holder| match holder {
            Holder::Block(tag) => Some(format!("arena: {tag}")),
            Holder::Pool(pool) => {
                (*pool != self.identity).then(|| "other pools in the arena".into())
            }
        };
        self.with(|state| {
            state
                .owners()
                .filter_map(|(holder, size)| Some((name(holder)?, size)))
                .collect()
        })
    }
}

/// The parts of `range` that are not in `gaps`, if all of them are free in the arena and they are at most `most` bytes.
fn missing_pieces(
    state: &State,
    gaps: &Gaps,
    range: &Range<u64>,
    most: u64,
) -> Option<Vec<Range<u64>>> {
    let mut at = range.start;
    let mut pieces = Vec::new();
    while at < range.end {
        at = match gaps.containing(at) {
            Some(gap) => gap.end,
            None => {
                let end = state.free_from(at)?.end.min(range.end);
                pieces.push(at..end);
                end
            }
        };
    }
    let bytes: u64 = pieces.iter().map(|piece| piece.end - piece.start).sum();
    (bytes <= most).then_some(pieces)
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.arena.0.shared.lock().pools -= 1;
    }
}
