//! What one stream holds. Its holes may still be in use by that stream's queued work, so only it may reuse them.

use std::collections::VecDeque;
use std::sync::Arc;

use device_abstraction::{Event, Stream};

use super::source::Source;
use crate::{Allocation, RangeAllocator, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Class {
    #[default]
    Common,
    Persistent,
}

/// What is known of a block beyond its range.
#[derive(Default)]
pub(super) struct Note {
    pub(super) requested: u64,
    pub(super) tag: Option<Arc<str>>,
    /// The other streams that use it.
    pub(super) users: Vec<Stream>,
    /// Once it is freed, how many of those streams have yet to finish with it.
    pub(super) waits: usize,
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

/// The frees that wait for one other stream, in the order in which it will finish with them.
struct Queue {
    user: Stream,
    frees: VecDeque<(Event, Class, Allocation)>,
}

/// Whether the host may block.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    Poll,
    Wait,
}

pub(super) struct Lane {
    /// `None` once it is retired.
    pub(super) stream: Option<Stream>,
    pub(super) heaps: [Heap; 2],
    /// The bytes that live blocks asked for.
    pub(super) live: u64,
    /// How high `live` may go before the pool's peak has to be looked at. Allowances add up to at most that
    /// peak, which keeps it exact with no counter that all streams share.
    pub(super) allowance: u64,
    pub(super) allocated: u64,
    pub(super) pending: u64,
    /// The bytes in both heaps.
    pub(super) held: u64,
    pub(super) blocks: u64,
    pub(super) waits: u64,
    queues: Vec<Queue>,
    spare_events: Vec<Event>,
}

impl Lane {
    pub(super) fn new(stream: Option<Stream>) -> Self {
        Self {
            stream,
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
            waits: 0,
            queues: Vec::new(),
            spare_events: Vec::new(),
        }
    }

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
        let heap = &mut self.heaps[class as usize];
        let allocation = heap.ranges.alloc(size)?;
        let note = heap.note(allocation);
        (note.requested, note.tag) = (requested, tag.take());
        self.live += requested;
        self.allocated += size;
        self.blocks += 1;
        Some(allocation)
    }

    /// Returns `false` if the block is not live.
    #[inline(always)]
    pub(super) fn free(&mut self, class: Class, allocation: Allocation) -> Result<bool> {
        let heap = &mut self.heaps[class as usize];
        let Some((size, note)) = heap.live(allocation) else {
            return Ok(false);
        };
        let requested = note.requested;
        if note.users.is_empty() {
            heap.ranges.free(allocation);
        } else {
            self.defer(class, allocation)?;
            self.pending += size;
        }
        self.live -= requested;
        self.allocated -= size;
        self.blocks -= 1;
        Ok(true)
    }

    /// Queues the free behind each stream that uses the block. On failure the block stays live.
    fn defer(&mut self, class: Class, allocation: Allocation) -> Result<()> {
        let note = self.heaps[class as usize].note(allocation);
        while let Some(user) = note.users.get(self.spare_events.len()) {
            self.spare_events.push(user.context().create_event()?);
        }
        let first = self.spare_events.len() - note.users.len();
        note.users
            .iter()
            .zip(&self.spare_events[first..])
            .try_for_each(|(user, event)| user.record(event))?;
        note.waits = note.users.len();
        for (user, event) in note.users.drain(..).zip(self.spare_events.drain(first..)) {
            let free = (event, class, allocation);
            match self.queues.iter_mut().find(|queue| queue.user == user) {
                Some(queue) => queue.frees.push_back(free),
                None => self.queues.push(Queue {
                    user,
                    frees: [free].into(),
                }),
            }
        }
        Ok(())
    }

    /// Turns pending frees into holes. Each queue is read on its own, so a slow stream delays no other.
    pub(super) fn retire(&mut self, patience: Patience) -> Result<()> {
        for queue in &mut self.queues {
            if patience == Patience::Wait
                && let Some((last, ..)) = queue.frees.back()
            {
                self.waits += 1;
                last.synchronize()?;
            }
            while let Some((event, ..)) = queue.frees.front()
                && (patience == Patience::Wait || event.is_done()?)
                && let Some((event, class, allocation)) = queue.frees.pop_front()
            {
                self.spare_events.push(event);
                let heap = &mut self.heaps[class as usize];
                let note = heap.note(allocation);
                note.waits -= 1;
                if note.waits == 0 {
                    self.pending -= heap.ranges.free(allocation).unwrap_or(0);
                }
            }
        }
        self.queues.retain(|queue| !queue.frees.is_empty());
        Ok(())
    }

    /// Hands all holes to `source`, once the stream has finished with them. Says whether it did.
    pub(super) fn surrender(
        &mut self,
        source: &mut dyn Source,
        patience: Patience,
    ) -> Result<bool> {
        if self.hole_bytes() == 0 || !self.catch_up(patience)? {
            return Ok(false);
        }
        for heap in &mut self.heaps {
            while let Some(hole) = heap.ranges.take_hole() {
                self.held -= hole.end - hole.start;
                source.give(hole);
            }
        }
        Ok(true)
    }

    /// Whether the work queued so far is finished.
    fn catch_up(&mut self, patience: Patience) -> Result<bool> {
        let Some(stream) = &self.stream else {
            return Ok(true);
        };
        if patience == Patience::Wait {
            self.waits += 1;
            stream.synchronize()?;
            return Ok(true);
        }
        let event = self
            .spare_events
            .pop()
            .map_or_else(|| stream.context().create_event(), Ok)?;
        let done = stream.record(&event).and_then(|()| event.is_done());
        self.spare_events.push(event);
        Ok(done?)
    }

    /// Waits for every stream that may touch the lane's memory, live blocks included.
    pub(super) fn quiesce(&mut self) -> Result<()> {
        self.retire(Patience::Wait)?;
        let users = self
            .heaps
            .iter()
            .flat_map(|heap| &heap.notes)
            .flat_map(|note| &note.users);
        Ok(users
            .chain(&self.stream)
            .try_for_each(Stream::synchronize)?)
    }
}
