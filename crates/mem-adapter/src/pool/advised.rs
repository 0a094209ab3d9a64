//! Allocating on advice. A spot is taken from the stream's own holes like any other block, so no advice can
//! make blocks overlap or break the order of streams.

use std::num::NonZeroU64;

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
        cache.tally.requests += 1;
        if cache.guidance.is_none() {
            cache.guidance = make_advisor(size).map(Guidance::new);
        }
        let Some(guidance) = &mut cache.guidance else {
            drop(guard);
            return self.alloc_unadvised(stream, request, size);
        };
        let (place, label) = guidance.advisor.advise(size, guidance.region.is_some());
        let found = match place {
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
        drop(guard);
        self.follow_after_miss(stream, slot, request, size, (place, label))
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
            outcome = self
                .collect_frees(slot, Patience::Poll)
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
        match outcome {
            Ok((slot, allocation)) => {
                let mut cache = self.caches[slot].lock();
                cache.label(request.class, allocation, label, place);
            }
            Err(_) => {
                if let Some(guidance) = &mut self.caches[slot].lock().guidance {
                    guidance.advisor.freed(label);
                }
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
        self.restore(own, spot, size)?;
        let allocation = self.caches[own].alloc_at(spot, size, request);
        self.update_peaks(own);
        Ok(allocation.map(|allocation| (self.central.slots[own], allocation)))
    }

    /// Grows the heap until one hole holds the whole region. Nothing is reclaimed for that.
    fn open_region(&mut self, own: usize) -> Result<()> {
        let room = self.pool.limit - self.sum(|cache| cache.allocated);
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

    /// Gets back the parts of the region around a spot that were trimmed or reclaimed, if nobody has them.
    fn restore(&mut self, own: usize, spot: Spot, size: u64) -> Result<()> {
        let cache = &mut *self.caches[own];
        let Some((wanted, region)) = cache
            .guidance
            .as_ref()
            .and_then(|guidance| guidance.range_of(spot, size).zip(guidance.region.clone()))
        else {
            return Ok(());
        };
        let heap = &mut cache.heaps[Class::Common as usize].ranges;
        while let Some(absent) = heap.absent_at(&wanted) {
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
