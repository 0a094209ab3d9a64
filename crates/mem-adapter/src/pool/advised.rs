//! Allocating on advice. A spot is taken from the stream's own holes like any other block, so no advice can
//! make blocks overlap or break the order of streams.

use std::num::NonZeroU64;
use std::ops::Range;

use device_abstraction::Stream;
use parking_lot::MutexGuard;

use super::advice::{MakeAdvisor, Place, Spot};
use super::cache::{Patience, StreamCache};
use super::class::Class;
use super::guidance::Guidance;
use super::inner::Inner;
use super::locked::LockedPool;
use super::request::Request;
use super::table::Slot;
use crate::{Allocation, Result};

/// A region is set aside only if the holes that it cannot cover are at most this part of it.
const REGION_PER_WASTE: u64 = 256;
/// A job that no plan fits could move pages for ever. So a stream is waited for only so often for that, and then
/// once in so many requests.
const FRUGAL_WAITS: u64 = 4096;
const REQUESTS_PER_FRUGAL_WAIT: u64 = 4096;
const WHOLE_POOL: Range<u64> = 0..u64::MAX;

impl StreamCache {
    #[inline(always)]
    fn alloc_at(&mut self, spot: Spot, size: u64, request: &mut Request) -> Option<Allocation> {
        let guidance = self.guidance.as_mut()?;
        let range = guidance.range_of(spot, size)?;
        let near = guidance.occupants.get(spot.neighbour as usize);
        let allocation = self.heaps[Class::Common as usize]
            .ranges
            .alloc_at(range, near.copied().unwrap_or(0))?;
        if let Some(occupant) = guidance.occupants.get_mut(spot.number as usize) {
            *occupant = allocation.index() as u32;
        }
        request.class = Class::Common;
        self.admit(
            Class::Common,
            allocation,
            size,
            request.bytes,
            &mut request.tag,
        );
        Some(allocation)
    }

    #[inline(always)]
    fn label(&mut self, class: Class, allocation: Allocation, label: NonZeroU64, place: Place) {
        self.heaps[class as usize].note(allocation).label = Some(label);
        self.tally.followed += u64::from(matches!(place, Place::At(_) | Place::Persistent));
    }
}

fn apply(place: Place, request: &mut Request) {
    if matches!(place, Place::Aside | Place::Persistent) {
        request.class = Class::Persistent;
    }
}

impl Inner {
    #[inline(always)]
    pub(super) fn alloc_advised(
        &self,
        make_advisor: &MakeAdvisor,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<(Slot, Allocation)> {
        let (slot, mut guard) = match self.caches.lock(stream.raw()) {
            Some(own) => own,
            None => self.lock_new_cache(stream, request)?,
        };
        let cache = &mut *guard;
        if cache.guidance.is_none() {
            cache.guidance = make_advisor(size).map(Guidance::new);
        }
        let Some(guidance) = &mut cache.guidance else {
            cache.tally.requests += 1;
            drop(guard);
            return self.alloc_unadvised(stream, request, size);
        };
        let (place, label) = guidance.advisor.advise(size, guidance.region.is_some());
        cache.tally.requests += u64::from(place != Place::AfterRearranging);
        let found = match place {
            Place::AfterRearranging => {
                drop(guard);
                return self.rearrange_and_alloc(make_advisor, stream, slot, request, size);
            }
            Place::At(_) if request.bytes > cache.allowance - cache.live => None,
            Place::At(spot) => cache.alloc_at(spot, size, request),
            _ => {
                apply(place, request);
                request.serve_from(cache, size)
            }
        };
        if let Some(allocation) = found {
            cache.label(request.class, allocation, label, place);
            return Ok((slot, allocation));
        }
        cache.guidance.iter_mut().for_each(|it| it.unplaced += 1);
        drop(guard);
        self.follow_after_miss(stream, slot, request, size, (place, label))
    }

    #[cold]
    fn rearrange_and_alloc(
        &self,
        make_advisor: &MakeAdvisor,
        stream: &Stream,
        slot: Slot,
        request: &mut Request,
        size: u64,
    ) -> Result<(Slot, Allocation)> {
        self.drain(
            slot,
            if request.wait {
                Patience::Wait
            } else {
                Patience::Poll
            },
        )?;
        LockedPool::lock(self).rearrange(stream)?;
        self.alloc_advised(make_advisor, stream, request, size)
    }

    /// Before a request of `size`: if the `growth` for it would pass its advisors'
    /// ceiling, frees holes to be moved, the stream's own first.
    pub(super) fn be_frugal(
        &self,
        stream: &Stream,
        size: u64,
        growth: impl Fn(&StreamCache) -> u64,
    ) -> Result<()> {
        let mut pool = LockedPool::lock(self);
        let own = pool.cache_of(stream)?;
        let cache = &pool.caches[own];
        let may_wait = cache.tally.frugal_waits
            < FRUGAL_WAITS + cache.tally.requests / REQUESTS_PER_FRUGAL_WAIT;
        let growth = if may_wait { growth(cache) } else { 0 };
        let most = pool.frugal_limit();
        if pool.central.source.prefer_within(most) >= growth || most == u64::MAX {
            return Ok(());
        }
        pool.caches[own].tally.frugal_waits += 1;
        pool.central.squeezes += 1;
        let mut slots = pool.central.slots.clone();
        drop(pool);
        slots.rotate_left(own);
        for slot in slots {
            self.drain(slot, Patience::Wait)?;
            if self.central.lock().source.prefer_within(most) >= size {
                break;
            }
        }
        Ok(())
    }

    #[cold]
    fn lock_new_cache(
        &self,
        stream: &Stream,
        request: &Request,
    ) -> Result<(Slot, MutexGuard<'_, StreamCache>)> {
        self.make_room_for_stream(request)?;
        let mut pool = LockedPool::lock(self);
        let own = pool.cache_of(stream)?;
        Ok((pool.central.slots[own], pool.caches.swap_remove(own)))
    }

    #[cold]
    fn follow_after_miss(
        &self,
        stream: &Stream,
        slot: Slot,
        request: &mut Request,
        size: u64,
        (mut place, label): (Place, NonZeroU64),
    ) -> Result<(Slot, Allocation)> {
        let mut outcome = Ok(None);
        if let Place::At(spot) = place {
            let growth = |cache: &StreamCache| {
                let range = cache
                    .guidance
                    .as_ref()
                    .and_then(|it| it.range_of(spot, size));
                let heap = &cache.heaps[Class::Common as usize].ranges;
                let is_absent = range.is_some_and(|range| heap.absent_at(&range).is_some());
                size * u64::from(request.wait && is_absent)
            };
            outcome = self
                .collect_frees(slot, Patience::Poll)
                .and_then(|_| self.be_frugal(stream, size, growth))
                .and_then(|_| LockedPool::lock(self).alloc_at(stream, spot, request, size));
            if outcome == Ok(None) {
                place = match &mut self.caches[slot].lock().guidance {
                    Some(guidance) => {
                        guidance
                            .advisor
                            .missed(size, guidance.region.is_some(), label)
                    }
                    None => Place::Anywhere,
                };
                if matches!(place, Place::At(_)) {
                    place = Place::Anywhere;
                }
                apply(place, request);
            }
        }
        let outcome = outcome
            .transpose()
            .unwrap_or_else(|| self.alloc_unadvised(stream, request, size));
        let mut cache = self.caches[slot].lock();
        if let Ok((_, allocation)) = outcome {
            cache.label(request.class, allocation, label, place);
        }
        if let Some(guidance) = &mut cache.guidance {
            guidance.unplaced -= 1;
            if outcome.is_err() {
                guidance.advisor.freed(label, false);
            }
        }
        outcome
    }
}

impl LockedPool<'_> {
    /// Allocates at a spot, and first obtains the memory there if the stream does not hold it.
    fn alloc_at(
        &mut self,
        stream: &Stream,
        spot: Spot,
        request: &mut Request,
        size: u64,
    ) -> Result<Option<(Slot, Allocation)>> {
        let own = self.cache_of(stream)?;
        self.caches[own].cancel_polls();
        self.open_region(own)?;
        let guidance = self.caches[own].guidance.as_ref();
        if let Some(wanted) = guidance.and_then(|it| it.range_of(spot, size)) {
            // A region that was set aside comes back whole.
            let around = guidance
                .and_then(|it| it.region.clone())
                .filter(|it| *it != WHOLE_POOL);
            self.restore(own, &wanted, around.as_ref().unwrap_or(&wanted))?;
        }
        let allocation = self.caches[own].alloc_at(spot, size, request);
        self.update_peaks(own);
        Ok(allocation.map(|allocation| (self.central.slots[own], allocation)))
    }

    fn rearrange(&mut self, stream: &Stream) -> Result<()> {
        let own = self.cache_of(stream)?;
        let Some(guidance) = &mut self.caches[own].guidance else {
            return Ok(());
        };
        guidance.region = Some(WHOLE_POOL);
        guidance.occupants = vec![0; guidance.advisor.spot_count() as usize];
        let (footprint, is_vacant) = guidance.advisor.footprint();
        let most = self.frugal_limit();
        self.central.source.prefer_within(most);
        self.central.source.trim(&footprint)?;
        for piece in footprint.iter().filter(|_| is_vacant) {
            // What does not fit now gets its memory when it is asked for.
            let heap = &self.caches[own].heaps[Class::Common as usize].ranges;
            let missing = heap.absent_bytes(piece);
            if missing <= self.central.source.prefer_within(most) {
                self.restore(own, piece, piece)?;
            }
        }
        self.update_peaks(own);
        Ok(())
    }

    /// The most that the pool should hold: its advisors' ceiling, or what it has held already.
    fn frugal_limit(&self) -> u64 {
        let advisors = || {
            self.caches
                .iter()
                .flat_map(|cache| &cache.guidance)
                .map(|it| &it.advisor)
        };
        // Not their sum, as streams that grow by turns may do better than each would alone.
        let ceilings = advisors().map(|it| it.ceiling_bytes());
        match advisors().any(|it| it.is_frugal()) {
            true => ceilings.fold(self.central.peak_reserved, u64::max),
            false => u64::MAX,
        }
    }

    /// Grows the heap until one hole holds the whole region. Nothing is reclaimed for that.
    fn open_region(&mut self, own: usize) -> Result<()> {
        let room = self.headroom();
        let cache = &self.caches[own];
        let size = match &cache.guidance {
            Some(guidance) if guidance.region.is_none() => {
                crate::footprint(guidance.advisor.region_bytes())
            }
            _ => return Ok(()),
        };
        let heap = &cache.heaps[Class::Common as usize].ranges;
        if size > room || heap.inner_hole_bytes_under(size) > size / REGION_PER_WASTE {
            return Ok(());
        }
        if let Some(whole) = self.place(own, &mut Request::new(0), size)? {
            let cache = &mut *self.caches[own];
            cache.free(Class::Common, whole);
            if let Some(guidance) = &mut cache.guidance {
                guidance.region = Some(whole.offset()..whole.offset() + size);
            }
        }
        Ok(())
    }

    /// Gets the parts of `wanted` that the stream lacks, if nobody has them, and as much around them of `region`.
    fn restore(&mut self, own: usize, wanted: &Range<u64>, region: &Range<u64>) -> Result<()> {
        let cache = &mut *self.caches[own];
        let heap = &mut cache.heaps[Class::Common as usize].ranges;
        while let Some(absent) = heap.absent_at(wanted) {
            let whole = absent.start.max(region.start)..absent.end.min(region.end);
            let part = absent.start.max(wanted.start)..absent.end.min(wanted.end);
            let source = &mut self.central.source;
            let range = if source.supply_exactly(&whole)? {
                whole
            } else if source.supply_exactly(&part)? {
                part
            } else {
                break;
            };
            cache.held += range.end - range.start;
            assert!(heap.add(range), "the source supplied a range twice");
        }
        Ok(())
    }
}
