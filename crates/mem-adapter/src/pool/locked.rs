//! The pool with every lock held: growth and peaks. Nothing here waits for the device.

use device_abstraction::Stream;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::cache::StreamCache;
use super::class::Class;
use super::inner::{Central, Inner, Layout};
use super::request::Request;
use super::source::Need;
use super::table::{MOST_STREAMS, Slot};
use crate::error::Room;
use crate::{Allocation, Error, Result, align_down};

pub(super) struct LockedPool<'a> {
    pub(super) pool: &'a Inner,
    pub(super) central: MutexGuard<'a, Central>,
    pub(super) caches: SmallVec<[MutexGuard<'a, StreamCache>; 8]>,
    /// Dropping a stream can wait for it, so this field comes after the locks.
    let_go: Vec<Stream>,
}

/// How far a request gets without asking the device what it has finished.
pub(super) enum Attempt {
    Placed(Slot, Allocation),
    /// There is no room, but streams hold freed memory. The slot is that of the request's stream.
    Reclaimable(Slot),
    /// Waiting for the device would be in vain.
    Hopeless,
}

impl<'a> LockedPool<'a> {
    pub(super) fn lock(pool: &'a Inner) -> Self {
        let central = pool.central.lock();
        let caches = central
            .slots
            .iter()
            .map(|slot| pool.caches[*slot].lock())
            .collect();
        Self {
            pool,
            central,
            caches,
            let_go: Vec::new(),
        }
    }

    pub(super) fn sum(&self, field: impl Fn(&StreamCache) -> u64) -> u64 {
        self.caches.iter().map(|cache| field(cache)).sum()
    }

    /// How much the pool could hold, its limit included.
    pub(super) fn room(&self, device: Option<device_abstraction::MemoryInfo>) -> Room {
        let room = self.central.source.room(device);
        let limit = self.central.limit;
        // A limit that nobody set is the arena's size, which other processes may have cut.
        let is_arenas = matches!(self.pool.layout, Layout::DownFrom(_))
            && (self.central.asked_limit).is_none_or(|asked| align_down(asked) > limit);
        let own_limit = if is_arenas { u64::MAX } else { limit };
        Room {
            now: room.now.min(limit),
            without_mark: room.without_mark.min(limit),
            without_pools: room.without_pools.min(limit),
            without_others: room.without_others.min(own_limit),
        }
    }

    /// The most that could be allocated beside the live blocks. A limit that was lowered only stops growth.
    pub(super) fn headroom(&self) -> u64 {
        let most = self.central.limit.max(self.central.source.reserved());
        most - self.sum(|cache| cache.allocated)
    }

    /// The bytes that streams hold beyond their live blocks.
    pub(super) fn reclaimable(&self) -> u64 {
        self.sum(|cache| cache.held - cache.allocated)
    }

    pub(super) fn alloc(
        &mut self,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<Attempt> {
        let own = self.cache_of(stream)?;
        let slot = self.central.slots[own];
        if size > self.headroom() {
            return Ok(Attempt::Hopeless);
        }
        Ok(match self.place(own, request, size)? {
            Some(allocation) => {
                self.update_peaks(own);
                Attempt::Placed(slot, allocation)
            }
            None if self.reclaimable() > 0 => {
                self.central.squeezes += 1;
                Attempt::Reclaimable(slot)
            }
            None => Attempt::Hopeless,
        })
    }

    /// The index of the stream's cache, which is made if it has none.
    pub(super) fn cache_of(&mut self, stream: &Stream) -> Result<usize> {
        if let Some(own) = self
            .caches
            .iter()
            .position(|cache| cache.stream.as_ref() == Some(stream))
        {
            return Ok(own);
        }
        if self.caches.len() == MOST_STREAMS {
            return Err(Error::TooManyStreams { most: MOST_STREAMS });
        }
        let (slot, cache) = self.pool.caches.insert(stream);
        self.central.slots.push(slot);
        self.caches.push(cache);
        Ok(self.caches.len() - 1)
    }

    pub(super) fn remove_empty_caches(&mut self) {
        for index in (0..self.caches.len()).rev() {
            let cache = &self.caches[index];
            if cache.held == 0 && cache.guidance.as_ref().is_none_or(|it| it.unplaced == 0) {
                self.central.tally.requests += self.caches[index].tally.requests;
                self.central.tally.followed += self.caches[index].tally.followed;
                let slot = self.central.slots.remove(index);
                self.let_go
                    .extend(self.pool.caches.vacate(slot, self.caches.remove(index)));
            }
        }
    }

    /// Allocates from the cache's holes, or else from what the source can supply.
    pub(super) fn place(
        &mut self,
        own: usize,
        request: &mut Request,
        size: u64,
    ) -> Result<Option<Allocation>> {
        let cache = &mut *self.caches[own];
        cache.cancel_polls();
        // With one end to grow at, each new persistent block would wall in the common holes below it.
        if request.class == Class::Persistent
            && !self.central.source.has_far_end()
            && cache.heaps[Class::Persistent as usize]
                .ranges
                .hole_for(size)
                .is_none()
            && cache.can_spare_common_hole(size)
        {
            request.class = Class::Common;
        }
        let class = request.class;
        if let Some(found) = cache.alloc(class, size, request.bytes, &mut request.tag) {
            return Ok(Some(found));
        }
        let heap = &mut cache.heaps[class as usize].ranges;
        let need = Need {
            heap,
            class,
            size,
            held: cache.held,
        };
        let Some(range) = self.central.source.supply(&need)? else {
            return Ok(None);
        };
        cache.held += range.end - range.start;
        assert!(heap.add(range), "the source supplied a range twice");
        if class == Class::Common {
            cache.last_growth = size;
        }
        Ok(cache.alloc(class, size, request.bytes, &mut request.tag))
    }

    pub(super) fn update_peaks(&mut self, own: usize) {
        let live = self.sum(|cache| cache.live);
        let central = &mut *self.central;
        central.peak_reserved = central.peak_reserved.max(central.source.reserved());
        if live > central.peak_live {
            central.peak_live = live;
            central.source.note_peak(live);
        }
        // The cache that is growing gets most of the slack, and the others enough not to come straight back.
        let slack = central.peak_live - live;
        let share = slack / 2 / self.caches.len() as u64;
        self.caches
            .iter_mut()
            .for_each(|cache| cache.allowance = cache.live + share);
        self.caches[own].allowance += slack - share * self.caches.len() as u64;
    }

    pub(super) fn reset_peaks(&mut self) {
        self.central.peak_live = self.sum(|cache| cache.live);
        self.central.peak_reserved = self.central.source.reserved();
        for cache in &mut self.caches {
            cache.allowance = cache.live;
        }
    }

    /// Lets go of what no stream holds, and returns how many bytes that was.
    pub(super) fn trim(&mut self) -> Result<u64> {
        self.remove_empty_caches();
        let source = &mut self.central.source;
        let before = source.reserved();
        source.trim(&[])?;
        Ok(before - source.reserved())
    }
}
