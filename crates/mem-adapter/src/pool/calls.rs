//! A pool's public calls.

use std::sync::Arc;

use device_abstraction::raw::RawStream;
use device_abstraction::{DeviceAddress, DeviceBuffer, Stream};

use super::advice::{Advisor, Survey};
use super::block::Block;
use super::cache::Freed;
use super::class::Class;
use super::hooks::Activity;
use super::inner::{Inner, Layout};
use super::locked::LockedPool;
use super::report::{PoolStats, Segment};
use super::request::Request;
use crate::{Error, Result, footprint};

/// Memory for tensors whose size is known only at run time. Clones share it, on any thread.
///
/// A block is allocated for a stream and may be freed as soon as its work is *queued* there. Use on any other
/// stream must be ordered after the allocation by an event, and declared with [`record_use`](Self::record_use).
///
/// Before it fails, the pool takes back the holes of all streams and waits for pending frees. It keeps a
/// stream alive while it holds memory for it, and serves at most 1024 with live blocks at once. Dropping it
/// waits for them, and frees every block; if that wait fails, the memory is leaked.
#[derive(Clone, derive_more::Debug)]
#[debug("Pool({})", _0.context.info())]
pub struct Pool(pub(super) Arc<Inner>);

impl Pool {
    /// Whether a pool that maps pages keeps a block of `size` with the [persistent](Request::persistent) ones, if its
    /// stream's blocks occupy `allocated_bytes`. Among large blocks, each small one could hold back a page that is
    /// otherwise unused.
    #[inline]
    pub fn is_small(size: u64, allocated_bytes: u64) -> bool {
        super::class::is_small(size, allocated_bytes)
    }

    /// The limit of a pool that maps pages and is given none, on a device of this size: all its pages of 2 MiB.
    ///
    /// ```
    /// assert_eq!(mem_adapter::Pool::default_limit(1 << 30), 1 << 30);
    /// ```
    pub fn default_limit(device_bytes: u64) -> u64 {
        crate::round_down(device_bytes, crate::arena::HUGE_PAGE)
    }

    /// Replaces the limit. If the pool holds more already, it keeps that until it is trimmed, and does not grow.
    /// An arena of its own stays as large as it was made.
    pub fn set_limit(&self, bytes: u64) {
        let mut central = self.0.central.lock();
        central.limit = central.source.set_limit(bytes);
        central.asked_limit = Some(bytes);
    }

    /// Whether it maps pages, as opposed to growing in an arena.
    pub fn uses_virtual_memory(&self) -> bool {
        matches!(self.0.layout, Layout::UpFrom(_))
    }

    /// Allocates a block for work queued on `stream` from now on. Its bytes are not cleared.
    #[inline]
    pub fn alloc(&self, stream: &Stream, request: impl Into<Request>) -> Result<Block> {
        let pool = &*self.0;
        let mut request = request.into();
        request.may_be_small = self.uses_virtual_memory();
        let size = footprint(request.bytes);
        pool.check_device(stream)?;
        // A hit has its own way out: sharing a `Result` with a miss sends it through memory, which is slower.
        if pool.hooks.make_advisor.is_none()
            && pool.hooks.observer.is_none()
            && let Some((slot, mut cache)) = pool.caches.lock(stream.raw())
            && let Some(allocation) = request.serve_from(&mut cache, size)
        {
            drop(cache);
            return Ok(pool.issue(&request, size, (slot, allocation)));
        }
        let placed = match &pool.hooks.make_advisor {
            None => pool.alloc_unadvised(stream, &mut request, size)?,
            Some(make) => pool.alloc_advised(&**make, stream, &mut request, size)?,
        };
        let block = pool.issue(&request, size, placed);
        pool.hooks.tell(|| Activity::Allocated {
            block,
            stream: stream.raw(),
            origin: request.origin,
        });
        Ok(block)
    }

    /// Allocates blocks that lie back to back in this order, each rounded up, as a collective needs them.
    /// They are freed one by one. The group is persistent, or does not wait, if any member says so.
    /// It takes no advice.
    pub fn alloc_group(
        &self,
        stream: &Stream,
        requests: impl IntoIterator<Item = impl Into<Request>>,
    ) -> Result<Vec<Block>> {
        let mut members: Vec<Request> = requests.into_iter().map(Into::into).collect();
        if members.is_empty() {
            return Ok(Vec::new());
        }
        let mut all = Request::new(0);
        let mut size = 0u64;
        for member in &members {
            size = size.saturating_add(footprint(member.bytes));
            all.bytes = all.bytes.saturating_add(member.bytes);
            all.wait &= member.wait;
            all.origin = all.origin.or(member.origin);
            if member.class == Class::Persistent {
                all.class = Class::Persistent;
            }
        }
        self.0.check_device(stream)?;
        let placed = self.0.alloc_unadvised(stream, &mut all, size)?;
        let mut whole = self.0.issue(&all, size, placed);

        // Pieces are cut in the order of offsets, which in an arena is the reverse of addresses.
        if !self.uses_virtual_memory() {
            members.reverse();
        }
        let mut cache = self.0.cache_of(&whole)?;
        cache.blocks += members.len() as u64 - 1;
        let heap = &mut cache.heaps[whole.class as usize];
        let mut blocks = Vec::with_capacity(members.len());
        for member in members {
            let piece = footprint(member.bytes);
            size -= piece;
            let allocation = if size > 0 {
                heap.ranges.split(&mut whole.allocation, piece)
            } else {
                whole.allocation
            };
            let note = heap.note(allocation);
            note.requested = member.bytes;
            note.tag = member.tag;
            blocks.push(Block {
                allocation,
                address: self.0.address(allocation.offset(), piece),
                size: member.bytes,
                ..whole
            });
        }
        drop(cache);
        if !self.uses_virtual_memory() {
            blocks.reverse();
        }
        for &block in &blocks {
            self.0.hooks.tell(|| Activity::Allocated {
                block,
                stream: stream.raw(),
                origin: all.origin,
            });
        }
        Ok(blocks)
    }

    /// Frees a block, without waiting. After an error it is as it was.
    #[inline]
    pub fn free(&self, block: Block) -> Result<()> {
        if !self.free_if_unshared(block)? {
            let is_pending = self.0.defer_free(&block)?;
            self.0.count_free(block, is_pending);
        }
        Ok(())
    }

    /// Frees a block unless other streams use it, and says whether it did. It never calls the device.
    #[inline]
    pub fn free_if_unshared(&self, block: Block) -> Result<bool> {
        let freed = self.0.cache_of(&block)?.free(block.class, block.allocation);
        match freed {
            Freed::NotLive => Err(Error::Stale(block.address)),
            Freed::UsedElsewhere => Ok(false),
            Freed::Done => {
                self.0.count_free(block, false);
                Ok(true)
            }
        }
    }

    /// The stream that a live block was allocated for.
    pub fn stream_of(&self, block: Block) -> Result<RawStream> {
        let stream = self.0.cache_of(&block)?.stream.as_ref().map(Stream::raw);
        stream.ok_or(Error::Stale(block.address))
    }

    /// Declares that `stream` uses the block too. Once the block is freed, it is not reused until that stream
    /// has finished what was queued on it before the free.
    pub fn record_use(&self, block: Block, stream: &Stream) -> Result<()> {
        self.0.check_device(stream)?;
        let mut guard = self.0.cache_of(&block)?;
        let cache = &mut *guard;
        let (_, note) = cache.heaps[block.class as usize]
            .live(block.allocation)
            .ok_or(Error::Stale(block.address))?;
        if Some(stream) != cache.stream.as_ref() && !note.users.contains(stream) {
            note.users.push(stream.clone());
            drop(guard);
            self.0.hooks.tell(|| Activity::Used {
                block,
                stream: stream.raw(),
            });
        }
        Ok(())
    }

    /// Undoes [`record_use`](Self::record_use). The block's own stream must already be ordered after that use.
    pub fn forget_use(&self, block: Block, stream: &Stream) -> Result<()> {
        self.0.check_device(stream)?;
        let mut cache = self.0.cache_of(&block)?;
        let (_, note) = cache.heaps[block.class as usize]
            .live(block.allocation)
            .ok_or(Error::Stale(block.address))?;
        let index = note.users.iter().position(|user| user == stream);
        let user = index.map(|index| note.users.swap_remove(index));
        drop(cache);
        drop(user);
        Ok(())
    }

    /// A live block's bytes, for copies and fills. Queue no work on them after the block is freed.
    pub fn buffer(&self, block: Block) -> Result<DeviceBuffer> {
        self.0.cache_of(&block)?.heaps[block.class as usize]
            .live(block.allocation)
            .ok_or(Error::Stale(block.address))?;
        crate::arena::slice(self.0.addresses.as_ref(), block.address, block.size)
    }

    /// Waits for work on freed blocks, lets go of unused memory, and returns how many bytes that was.
    /// In an arena, static blocks and other pools can then have it. Streams with no live block are let go too.
    pub fn trim(&self) -> Result<u64> {
        self.0.hooks.tell(|| Activity::Trimmed);
        self.0.trim()
    }

    /// How often a request has found no room to grow, so that the pool had to take memory back from its streams.
    #[doc(hidden)]
    pub fn squeezes(&self) -> u64 {
        self.0.central.lock().squeezes
    }

    /// Shows `visit` each stream's advisor, and a way to survey the pool for it. All locks are held.
    #[doc(hidden)]
    pub fn visit_advisors(&self, mut visit: impl FnMut(&mut dyn Advisor, &dyn Fn() -> Survey)) {
        let mut pool = LockedPool::lock(&self.0);
        for own in 0..pool.caches.len() {
            if let Some(mut guidance) = pool.caches[own].guidance.take() {
                visit(&mut *guidance.advisor, &|| pool.survey(own));
                pool.caches[own].guidance = Some(guidance);
            }
        }
    }

    /// Its numbers, all of one moment.
    pub fn stats(&self) -> PoolStats {
        LockedPool::lock(&self.0).stats()
    }

    /// Lowers the peaks in its numbers to what is live and reserved now.
    pub fn reset_peaks(&self) {
        LockedPool::lock(&self.0).reset_peaks();
    }

    /// The freed blocks that other streams may still be using, lowest first. It does not ask the device.
    pub fn pending_frees(&self) -> Vec<DeviceAddress> {
        LockedPool::lock(&self.0).pending_frees()
    }

    /// All reserved memory, lowest first, with every block and hole.
    pub fn segments(&self) -> Vec<Segment> {
        LockedPool::lock(&self.0).segments()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let pool = LockedPool::lock(self);
        let PoolStats {
            live_blocks,
            live_bytes,
            ..
        } = pool.stats();
        let users: Vec<Stream> = pool
            .caches
            .iter()
            .flat_map(|cache| cache.users())
            .cloned()
            .collect();
        drop(pool);
        if live_blocks > 0 {
            tracing::debug!(
                live_blocks,
                live_bytes,
                "a pool was dropped with blocks that were never freed"
            );
        }
        if let Some(meter) = &self.meter {
            meter.subtract(live_bytes);
        }
        if !users
            .iter()
            .all(|user| self.context.wait_in_drop(|| self.fences.wait_for(user)))
        {
            std::mem::forget(self.addresses.take());
            return;
        }
        if let Err(Error::Device(error)) = self.trim() {
            self.context.report_drop_error(*error);
        }
        self.central.get_mut().source.close();
    }
}
