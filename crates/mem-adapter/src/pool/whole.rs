//! The pool with every lock held: growth, reclaiming and peaks.

use device_abstraction::Stream;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::lane::{Lane, Patience};
use super::source::Source;
use super::table::MOST_STREAMS;
use super::{Inner, Request};
use crate::error::Room;
use crate::{Allocation, Error, Result};

/// What the streams share. Its lock is taken before any lane's.
pub(super) struct Central {
    pub(super) source: Box<dyn Source>,
    /// The slots that hold lanes, oldest first, which is the order of locking.
    pub(super) slots: Vec<u16>,
    pub(super) peak_live: u64,
    pub(super) peak_reserved: u64,
    /// The waits of lanes that have been retired.
    pub(super) retired_waits: u64,
}

pub(super) struct Whole<'a> {
    pub(super) pool: &'a Inner,
    pub(super) central: MutexGuard<'a, Central>,
    pub(super) lanes: SmallVec<[MutexGuard<'a, Lane>; 8]>,
}

impl<'a> Whole<'a> {
    pub(super) fn lock(pool: &'a Inner) -> Self {
        let central = pool.central.lock();
        let lanes = central
            .slots
            .iter()
            .filter_map(|slot| pool.lanes.get(*slot))
            .map(|lane| lane.lock())
            .collect();
        Self {
            pool,
            central,
            lanes,
        }
    }

    pub(super) fn sum(&self, field: impl Fn(&Lane) -> u64) -> u64 {
        self.lanes.iter().map(|lane| field(lane)).sum()
    }

    /// How much the pool could hold, its limit included.
    pub(super) fn room(&self, device: Option<device_abstraction::MemoryInfo>) -> Room {
        let (room, limit) = (self.central.source.room(device), self.pool.limit);
        // A limit that nobody set is the arena's size, which other processes may have cut.
        let own_limit = if self.pool.limit_is_arena {
            u64::MAX
        } else {
            limit
        };
        Room {
            now: room.now.min(limit),
            without_mark: room.without_mark.min(limit),
            without_pools: room.without_pools.min(limit),
            without_others: room.without_others.min(own_limit),
        }
    }

    /// Returns the slot of the stream's lane too.
    pub(super) fn alloc(
        &mut self,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<(u16, Allocation)> {
        let own = match self
            .lanes
            .iter()
            .position(|lane| lane.stream.as_ref() == Some(stream))
        {
            Some(own) => own,
            None => self.add_lane(stream, request)?,
        };
        // When live blocks alone leave no room, waiting for the device would be in vain.
        let hopeless = size > self.pool.limit - self.sum(|lane| lane.allocated);
        let found = if hopeless {
            None
        } else {
            self.find(own, request, size)?
        };
        let allocation = found.ok_or_else(|| self.diagnose(size, request.wait))?;
        self.update_peaks(own);
        Ok((self.central.slots[own], allocation))
    }

    /// Returns its index. At the limit, the lanes that have no live block make way.
    fn add_lane(&mut self, stream: &Stream, request: &Request) -> Result<usize> {
        for &patience in request.patience() {
            if self.lanes.len() == MOST_STREAMS {
                for lane in self.lanes.iter_mut().filter(|lane| lane.blocks == 0) {
                    lane.retire(patience)?;
                    lane.surrender(&mut *self.central.source, patience)?;
                }
                self.remove_empty_lanes();
            }
        }
        if self.lanes.len() == MOST_STREAMS {
            return Err(Error::Invalid(format!(
                "a pool serves at most {MOST_STREAMS} streams at once, and each of them has blocks that are \
                 live or still in use; free those, or reuse a stream"
            )));
        }
        let (slot, lane) = self.pool.lanes.insert(stream);
        self.central.slots.push(slot);
        self.lanes.push(lane);
        Ok(self.lanes.len() - 1)
    }

    fn remove_empty_lanes(&mut self) {
        for index in (0..self.lanes.len()).rev() {
            if self.lanes[index].held == 0 {
                self.central.retired_waits += self.lanes[index].waits;
                self.pool
                    .lanes
                    .vacate(self.central.slots.remove(index), self.lanes.remove(index));
            }
        }
    }

    /// Tries ever more costly ways: growth, then what the device has finished with, then waiting for it.
    fn find(&mut self, own: usize, request: &mut Request, size: u64) -> Result<Option<Allocation>> {
        if let Some(found) = self.place(own, request, size)? {
            return Ok(Some(found));
        }
        let _span = tracing::debug_span!("reclaim", size).entered();
        let count = self.lanes.len();
        for &patience in request.patience() {
            for index in (own..own + count).map(|index| index % count) {
                let had_pending = self.lanes[index].pending > 0;
                self.lanes[index].retire(patience)?;
                if index == own
                    && had_pending
                    && let Some(found) = self.place(own, request, size)?
                {
                    return Ok(Some(found));
                }
                if self.lanes[index].surrender(&mut *self.central.source, patience)?
                    && let Some(found) = self.place(own, request, size)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Allocates from the lane's holes, or else from what the source can supply.
    fn place(
        &mut self,
        own: usize,
        request: &mut Request,
        size: u64,
    ) -> Result<Option<Allocation>> {
        let lane = &mut *self.lanes[own];
        if let Some(found) = lane.alloc(request.class, size, request.bytes, &mut request.tag) {
            return Ok(Some(found));
        }
        let heap = &mut lane.heaps[request.class as usize].ranges;
        let Some(range) = self.central.source.supply(heap, size)? else {
            return Ok(None);
        };
        lane.held += range.end - range.start;
        assert!(heap.add(range), "the source supplied a range twice");
        Ok(lane.alloc(request.class, size, request.bytes, &mut request.tag))
    }

    fn update_peaks(&mut self, own: usize) {
        let live = self.sum(|lane| lane.live);
        let central = &mut *self.central;
        central.peak_reserved = central.peak_reserved.max(central.source.reserved());
        if live > central.peak_live {
            central.peak_live = live;
            central.source.note_peak(live);
        }
        // The lane that is growing gets most of the slack, and the others enough not to come straight back.
        let slack = central.peak_live - live;
        let share = slack / 2 / self.lanes.len() as u64;
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.allowance = lane.live + share);
        self.lanes[own].allowance += slack - share * self.lanes.len() as u64;
    }

    /// Returns the bytes let go of.
    pub(super) fn trim(&mut self) -> Result<u64> {
        let source = &mut *self.central.source;
        let before = source.reserved();
        for lane in &mut self.lanes {
            lane.retire(Patience::Wait)?;
            lane.surrender(source, Patience::Wait)?;
        }
        source.trim()?;
        let released = before - source.reserved();
        self.remove_empty_lanes();
        Ok(released)
    }
}
