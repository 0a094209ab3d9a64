//! What one stream holds. Its holes may still be in use by that stream's queued work, so only it may reuse them.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use device_abstraction::Stream;

use super::class::Class;
use super::fence::Fence;
use super::guidance::{Guidance, Tally};
use super::pending::{PendingFrees, Ticket};
use crate::{Allocation, RangeAllocator};

/// A block of at most this part of a hole takes little from it.
const SMALL_PART_OF_HOLE: u64 = 16;

/// What is known of a block beyond its range.
#[derive(Default)]
pub(super) struct Note {
    pub(super) requested: u64,
    pub(super) tag: Option<Arc<str>>,
    /// The other streams that use it.
    pub(super) users: Vec<Stream>,
    /// Once it is freed, how many of those streams have yet to finish with it.
    pub(super) waits: usize,
    /// What the advisor calls it, while it is live.
    pub(super) label: Option<NonZeroU64>,
}

impl Note {
    #[inline(always)]
    fn tell_freed(&mut self, guidance: &mut Option<Guidance>) {
        if let Some(label) = self.label.take()
            && let Some(guidance) = guidance
        {
            guidance.advisor.freed(label, !self.users.is_empty());
        }
    }
}

pub(super) struct Heap {
    pub(super) ranges: RangeAllocator,
    /// By [`Allocation::index`].
    pub(super) notes: Vec<Note>,
}

impl Heap {
    #[inline]
    pub(super) fn note(&mut self, allocation: Allocation) -> &mut Note {
        if self.notes.len() <= allocation.index() {
            self.notes
                .resize_with(allocation.index() + 1, Note::default);
        }
        &mut self.notes[allocation.index()]
    }

    /// The footprint and note of a block that has not been freed.
    #[inline]
    pub(super) fn live(&mut self, allocation: Allocation) -> Option<(u64, &mut Note)> {
        let size = self.ranges.size_of(allocation)?;
        self.notes
            .get_mut(allocation.index())
            .filter(|note| note.waits == 0)
            .map(|note| (size, note))
    }
}

/// Whether the host may block.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    Poll,
    Wait,
}

/// A hole that is set aside while a thread finds out whether the stream has finished with it.
pub(super) struct Draining {
    ticket: Ticket,
    patience: Patience,
    pub(super) class: Class,
    pub(super) range: Range<u64>,
}

/// The outcome of [`StreamCache::free`].
pub(super) enum Freed {
    NotLive,
    Done,
    /// Other streams use the block, so it is still live. It needs [`StreamCache::defer_free`].
    UsedElsewhere,
}

pub(super) struct StreamCache {
    /// `None` while no stream has it.
    pub(super) stream: Option<Stream>,
    /// By [`Class`].
    pub(super) heaps: [Heap; 2],
    /// The bytes that live blocks asked for.
    pub(super) live: u64,
    /// How high `live` may go before the pool's peak has to be looked at. Allowances add up to at most that
    /// peak, which keeps it exact with no counter that all streams share.
    pub(super) allowance: u64,
    pub(super) allocated: u64,
    pub(super) pending: u64,
    /// The bytes in both heaps, and those that are draining.
    pub(super) held: u64,
    pub(super) blocks: u64,
    /// The size of the last request for which the common heap had to grow.
    pub(super) last_growth: u64,
    pub(super) pending_frees: PendingFrees,
    pub(super) draining: Vec<Draining>,
    pub(super) guidance: Option<Guidance>,
    pub(super) tally: Tally,
    last_ticket: Ticket,
}

impl StreamCache {
    pub(super) fn new() -> Self {
        Self {
            stream: None,
            heaps: [(); 2].map(|()| Heap {
                ranges: RangeAllocator::new(0),
                notes: Vec::new(),
            }),
            live: 0,
            allowance: 0,
            allocated: 0,
            pending: 0,
            held: 0,
            blocks: 0,
            last_growth: 0,
            pending_frees: PendingFrees::default(),
            draining: Vec::new(),
            guidance: None,
            tally: Tally::default(),
            last_ticket: 0,
        }
    }

    /// Readies an empty cache for another stream, and returns the old one. The new heaps refuse the old blocks.
    pub(super) fn reset(&mut self) -> Option<Stream> {
        let fresh = Self {
            last_ticket: self.last_ticket,
            ..Self::new()
        };
        std::mem::replace(self, fresh).stream
    }

    /// The bytes in holes, draining ones included.
    pub(super) fn hole_bytes(&self) -> u64 {
        self.held - self.allocated - self.pending
    }

    /// Allocates from the holes at hand.
    #[inline(always)]
    pub(super) fn alloc(
        &mut self,
        class: Class,
        size: u64,
        requested: u64,
        tag: &mut Option<Arc<str>>,
    ) -> Option<Allocation> {
        let allocation = self.heaps[class as usize].ranges.alloc(size)?;
        self.admit(class, allocation, size, requested, tag);
        Some(allocation)
    }

    /// Counts a range that was just taken from a heap as a live block.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        class: Class,
        allocation: Allocation,
        size: u64,
        requested: u64,
        tag: &mut Option<Arc<str>>,
    ) {
        let note = self.heaps[class as usize].note(allocation);
        note.requested = requested;
        note.tag = tag.take();
        self.live += requested;
        self.allocated += size;
        self.blocks += 1;
    }

    #[inline(always)]
    pub(super) fn free(&mut self, class: Class, allocation: Allocation) -> Freed {
        let heap = &mut self.heaps[class as usize];
        let Some((size, note)) = heap.live(allocation) else {
            return Freed::NotLive;
        };
        if !note.users.is_empty() {
            return Freed::UsedElsewhere;
        }
        note.tell_freed(&mut self.guidance);
        self.live -= note.requested;
        self.allocated -= size;
        self.blocks -= 1;
        heap.ranges.free(allocation);
        Freed::Done
    }

    /// The other streams that use a live block and may have another fence, and the last ticket so far.
    pub(super) fn users_to_fence(
        &mut self,
        class: Class,
        allocation: Allocation,
    ) -> (Vec<Stream>, Ticket) {
        let mut users = Vec::new();
        if let Some((_, note)) = self.heaps[class as usize].live(allocation) {
            users.extend(
                note.users
                    .iter()
                    .filter(|user| self.pending_frees.has_room_for_fence(user))
                    .cloned(),
            );
        }
        (users, self.last_ticket)
    }

    /// Queues the free behind each stream that uses the block. `fences` were recorded after ticket `seen`.
    /// Returns those streams, to be dropped with no lock held; `None` if the block is not live.
    pub(super) fn defer_free(
        &mut self,
        class: Class,
        allocation: Allocation,
        seen: Ticket,
        fences: Vec<(&Stream, Fence)>,
    ) -> Option<Vec<Stream>> {
        let (size, note) = self.heaps[class as usize].live(allocation)?;
        if note.users.is_empty() {
            // Another thread has had its last use forgotten.
            self.free(class, allocation);
            return Some(Vec::new());
        }
        note.tell_freed(&mut self.guidance);
        self.live -= note.requested;
        self.allocated -= size;
        self.pending += size;
        self.blocks -= 1;
        self.last_ticket += 1;
        note.waits = note.users.len();
        for user in &note.users {
            self.pending_frees
                .push(user, (self.last_ticket, class, allocation));
        }
        // A fence stands for all earlier frees too, which it cannot if another thread has got in between.
        if self.last_ticket == seen + 1 {
            for (user, fence) in fences {
                self.pending_frees.add_fence(user, self.last_ticket, fence);
            }
        }
        Some(std::mem::take(&mut note.users))
    }

    /// As [`PendingFrees::finish`]. A block becomes a hole once all its users have finished with it, and
    /// `reclaimed` gets its offset and the bytes that it asked for.
    pub(super) fn finish_frees(
        &mut self,
        user: &Stream,
        ticket: Ticket,
        mut reclaimed: impl FnMut(u64, u64),
    ) -> Option<Stream> {
        self.pending_frees
            .finish(user, ticket, |class, allocation| {
                let heap = &mut self.heaps[class as usize];
                let note = heap.note(allocation);
                note.waits -= 1;
                if note.waits == 0 {
                    reclaimed(allocation.offset(), note.requested);
                    self.pending -= heap.ranges.free(allocation).unwrap_or(0);
                }
            })
    }

    /// Whether a common hole can spare `size` bytes for good: the steps have outgrown it, or it would lose little.
    pub(super) fn can_spare_common_hole(&self, size: u64) -> bool {
        let hole = self.heaps[Class::Common as usize].ranges.hole_for(size);
        hole.is_some_and(|hole| hole < self.last_growth || size <= hole / SMALL_PART_OF_HOLE)
    }

    /// Sets every hole aside. They, and those set aside earlier, are anyone's once the returned stream has
    /// finished the work queued so far.
    pub(super) fn start_drain(&mut self, patience: Patience) -> Option<(Stream, Ticket)> {
        if self.hole_bytes() == 0 {
            return None;
        }
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        for class in [Class::Common, Class::Persistent] {
            while let Some(range) = self.heaps[class as usize].ranges.take_hole() {
                self.draining.push(Draining {
                    ticket,
                    patience,
                    class,
                    range,
                });
            }
        }
        Some((self.stream.clone()?, ticket))
    }

    /// Gives up the holes that were set aside up to `ticket`.
    pub(super) fn finish_drain(&mut self, ticket: Ticket, mut give: impl FnMut(Range<u64>)) {
        for hole in self.draining.extract_if(.., |hole| hole.ticket <= ticket) {
            self.held -= hole.range.end - hole.range.start;
            give(hole.range);
        }
    }

    /// Puts back the holes that were set aside with `ticket`.
    pub(super) fn cancel_drain(&mut self, ticket: Ticket) {
        self.put_back(|hole| hole.ticket == ticket);
    }

    /// Puts back the holes that no thread is waiting for, as their own stream has the first right to them.
    pub(super) fn cancel_polls(&mut self) {
        self.put_back(|hole| hole.patience == Patience::Poll);
    }

    fn put_back(&mut self, is_wanted: impl Fn(&Draining) -> bool) {
        for hole in self.draining.extract_if(.., |hole| is_wanted(hole)) {
            self.heaps[hole.class as usize].ranges.add(hole.range);
        }
    }

    /// Every stream that may touch the cache's memory, live blocks included.
    pub(super) fn users(&self) -> impl Iterator<Item = &Stream> {
        let notes = self.heaps.iter().flat_map(|heap| &heap.notes);
        notes
            .flat_map(|note| &note.users)
            .chain(self.pending_frees.users())
            .chain(&self.stream)
    }
}
