//! Getting back memory that the device may still be using.
//!
//! Each step notes under a lock what it needs to know, asks the device or waits for it **with no lock held**, and
//! then locks again to act on the answer. So a thread that waits holds up no other.

use std::sync::atomic::Ordering;

use device_abstraction::Stream;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::cache::{Patience, StreamCache};
use super::hooks::Activity;
use super::inner::Inner;
use super::locked::{Attempt, LockedPool};
use super::pending::{Ticket, Watch};
use super::request::Request;
use super::table::{MOST_STREAMS, Slot};
use crate::{Allocation, Error, Result, footprint};

/// How often a request waits for all streams before it fails, if other threads keep freeing blocks meanwhile.
const MOST_WAITING_ROUNDS: usize = 8;
/// With this many streams, a pool lets go of those that have no live block. Some cards have only 512 in all.
const MANY_STREAMS: usize = 256;

impl Inner {
    /// Tries ever more costly ways: growth, then what the device has finished with, then waiting for it.
    #[cold]
    pub(super) fn alloc_after_miss(
        &self,
        stream: &Stream,
        own: Option<(Slot, MutexGuard<'_, StreamCache>)>,
        request: &mut Request,
        size: u64,
    ) -> Result<(Slot, Allocation)> {
        match own {
            Some((slot, cache)) if cache.pending > 0 => {
                drop(cache);
                self.collect_frees(slot, Patience::Poll)?;
                if let Some((slot, mut cache)) = self.caches.lock(stream.raw())
                    && let Some(allocation) = request.serve_from(&mut cache, size)
                {
                    return Ok((slot, allocation));
                }
            }
            Some(own) => drop(own),
            None => self.make_room_for_stream(request)?,
        }

        if self.hooks.make_advisor.is_some() && request.wait {
            let growth = |cache: &StreamCache| {
                let lack = cache.heaps[request.class as usize].ranges.lack_for(size);
                // A plan's top need not lie where the heap would grow.
                let has_plan = (cache.guidance.as_ref()).is_some_and(|it| it.region.is_some());
                if has_plan && lack > 0 { size } else { lack }
            };
            self.be_frugal(stream, size, growth)?;
        }
        if let Some(placed) = self.grow_or_reclaim(stream, request, size)? {
            return Ok(placed);
        }
        if let Some(relieve) = self.hooks.relieve.as_ref().filter(|_| request.wait) {
            relieve();
            if let Some(placed) = self.grow_or_reclaim(stream, request, size)? {
                return Ok(placed);
            }
        }
        Err(self.refuse(stream, request, size))
    }

    fn grow_or_reclaim(
        &self,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<Option<(Slot, Allocation)>> {
        let mut rounds = 0;
        loop {
            let mut pool = LockedPool::lock(self);
            let own = match pool.alloc(stream, request, size)? {
                Attempt::Placed(slot, allocation) => return Ok(Some((slot, allocation))),
                Attempt::Reclaimable(own)
                    if rounds == 0 || request.wait && rounds <= MOST_WAITING_ROUNDS =>
                {
                    own
                }
                Attempt::Reclaimable(_) | Attempt::Hopeless => return Ok(None),
            };
            let mut slots = pool.central.slots.clone();
            drop(pool);
            let first = slots.iter().position(|slot| *slot == own).unwrap_or(0);
            slots.rotate_left(first);
            let patience = if rounds == 0 {
                Patience::Poll
            } else {
                Patience::Wait
            };
            if let Some(placed) = self.reclaim(&slots, patience, stream, request, size)? {
                return Ok(Some(placed));
            }
            rounds += 1;
        }
    }

    fn refuse(&self, stream: &Stream, request: &Request, size: u64) -> Error {
        let device = self.context.memory_info().ok();
        let diagnosis = LockedPool::lock(self).diagnose(device, size, request.wait);
        self.hooks.tell(|| Activity::Refused {
            bytes: request.bytes,
            stream: stream.raw(),
            origin: request.origin,
            limit: diagnosis.limit,
            available: device.map_or(diagnosis.limit, |device| {
                device.total.saturating_sub(diagnosis.held_by_others)
            }),
        });
        diagnosis.into()
    }

    /// Takes back what `slots` hold, one at a time, until the request fits. The first is the request's own.
    fn reclaim(
        &self,
        slots: &[Slot],
        patience: Patience,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<Option<(Slot, Allocation)>> {
        let _span = tracing::debug_span!("reclaim", size).entered();
        let mut retry = || -> Result<_> {
            Ok(match LockedPool::lock(self).alloc(stream, request, size)? {
                Attempt::Placed(slot, allocation) => Some((slot, allocation)),
                _ => None,
            })
        };
        for &slot in slots {
            if self.collect_frees(slot, patience)?
                && slot == slots[0]
                && let Some(placed) = retry()?
            {
                return Ok(Some(placed));
            }
            if self.drain(slot, patience)?
                && let Some(placed) = retry()?
            {
                return Ok(Some(placed));
            }
        }
        Ok(None)
    }

    pub(super) fn make_room_for_stream(&self, request: &Request) -> Result<()> {
        let steps = [
            (Patience::Poll, MANY_STREAMS),
            (Patience::Wait, MOST_STREAMS),
        ];
        for (patience, crowd) in steps {
            if self.central.lock().slots.len() < crowd
                || patience == Patience::Wait && !request.wait
            {
                break;
            }
            for slot in self.slots() {
                if self.caches[slot].lock().blocks == 0 {
                    self.collect_frees(slot, patience)?;
                    self.drain(slot, patience)?;
                }
            }
            LockedPool::lock(self).remove_empty_caches();
        }
        Ok(())
    }

    /// Returns the bytes let go of.
    pub(super) fn trim(&self) -> Result<u64> {
        for slot in self.slots() {
            self.collect_frees(slot, Patience::Wait)?;
            self.drain(slot, Patience::Wait)?;
        }
        LockedPool::lock(self).trim()
    }

    fn slots(&self) -> Vec<Slot> {
        self.central.lock().slots.clone()
    }

    /// Puts a fence on `user` after a cache's frees that wait for it, if they lack one and one can be had.
    fn fence_frees(&self, slot: Slot, user: &Stream) -> Result<()> {
        let unfenced = self.caches[slot].lock().pending_frees.unfenced(user);
        if let Some(ticket) = unfenced
            && let Some(fence) = self.fences.record(user)?
        {
            self.caches[slot]
                .lock()
                .pending_frees
                .add_fence(user, ticket, fence);
        }
        Ok(())
    }

    /// Turns a cache's pending frees into holes, and says whether any stream had finished with one.
    /// Each stream is asked on its own, so a slow one delays no other.
    pub(super) fn collect_frees(&self, slot: Slot, patience: Patience) -> Result<bool> {
        let watches = self.caches[slot].lock().pending_frees.watches();
        let mut progressed = false;
        for watch in watches {
            let finished = match patience {
                Patience::Poll => self.poll_frees(&watch)?,
                Patience::Wait => Some(self.wait_for_frees(&watch)?),
            };
            drop(watch.fences);
            if let Some(ticket) = finished {
                let mut reclaimed = SmallVec::<[_; 8]>::new();
                let emptied =
                    self.caches[slot]
                        .lock()
                        .finish_frees(&watch.user, ticket, |offset, bytes| {
                            reclaimed.push((offset, bytes))
                        });
                drop(emptied);
                for (offset, bytes) in reclaimed {
                    let address = self.address(offset, footprint(bytes));
                    self.hooks.tell(|| Activity::Reclaimed { address, bytes });
                }
                progressed = true;
            }
            self.fence_frees(slot, &watch.user)?;
        }
        Ok(progressed)
    }

    /// The last free that the stream has finished with.
    fn poll_frees(&self, watch: &Watch) -> Result<Option<Ticket>> {
        let mut finished = None;
        for (ticket, fence) in &watch.fences {
            if !fence.is_done()? {
                return Ok(finished);
            }
            finished = Some(*ticket);
        }
        if finished != Some(watch.last_free) && self.fences.is_idle(&watch.user)? {
            finished = Some(watch.last_free);
        }
        Ok(finished)
    }

    fn wait_for_frees(&self, watch: &Watch) -> Result<Ticket> {
        self.waits.fetch_add(1, Ordering::Relaxed);
        match watch.fences.back() {
            Some((ticket, fence)) if *ticket == watch.last_free => fence.wait()?,
            _ => self.fences.wait_for(&watch.user)?,
        }
        Ok(watch.last_free)
    }

    /// Hands a cache's holes to the source, if its stream has finished with them. Says whether it did.
    pub(super) fn drain(&self, slot: Slot, patience: Patience) -> Result<bool> {
        let started = self.caches[slot].lock().start_drain(patience);
        let Some((stream, ticket)) = started else {
            return Ok(false);
        };
        let is_idle = match patience {
            Patience::Poll => self.fences.is_idle(&stream),
            Patience::Wait => {
                self.waits.fetch_add(1, Ordering::Relaxed);
                self.fences.wait_for(&stream).map(|()| true)
            }
        };
        let mut central = self.central.lock();
        let mut cache = self.caches[slot].lock();
        if is_idle == Ok(true) {
            cache.finish_drain(ticket, |hole| central.source.give(hole));
        } else {
            cache.cancel_drain(ticket);
        }
        Ok(is_idle?)
    }
}
