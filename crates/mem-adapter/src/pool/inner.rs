//! What the clones of a pool share.

use std::sync::atomic::AtomicU64;

use device_abstraction::{Context, DeviceAddress, DeviceBuffer, DeviceError, Stream};
use parking_lot::{Mutex, MutexGuard};

use super::block::Block;
use super::cache::StreamCache;
use super::fence::Fences;
use super::guidance::Tally;
use super::hooks::{Activity, Hooks};
use super::meter::Meter;
use super::request::Request;
use super::source::Source;
use super::table::{CacheTable, Slot};
use crate::{Allocation, Error, Result};

/// How offsets become addresses.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    UpFrom(u64),
    DownFrom(u64),
}

/// What the streams share. Its lock is taken before any cache's.
pub(super) struct Central {
    pub(super) source: Box<dyn Source>,
    pub(super) limit: u64,
    /// The limit that was set, before rounding.
    pub(super) asked_limit: Option<u64>,
    /// The slots that hold caches, oldest first, which is the order of locking.
    pub(super) slots: Vec<Slot>,
    pub(super) peak_live: u64,
    pub(super) peak_reserved: u64,
    /// How often a request has found no room to grow.
    pub(super) squeezes: u64,
    /// That of the caches that are gone.
    pub(super) tally: Tally,
}

pub(super) struct Inner {
    pub(super) identity: u32,
    pub(super) context: Context,
    pub(super) layout: Layout,
    pub(super) meter: Option<Meter>,
    pub(super) hooks: Hooks,
    pub(super) caches: CacheTable,
    pub(super) central: Mutex<Central>,
    pub(super) fences: Fences,
    /// How often the host has been made to wait.
    pub(super) waits: AtomicU64,
    /// All of the pool's addresses; `None` in a dry run.
    pub(super) addresses: Option<DeviceBuffer>,
}

impl Inner {
    #[inline]
    pub(super) fn address(&self, offset: u64, size: u64) -> DeviceAddress {
        DeviceAddress::new(match self.layout {
            Layout::UpFrom(base) => base + offset,
            Layout::DownFrom(top) => top - offset - size,
        })
    }

    #[inline]
    pub(super) fn check_device(&self, stream: &Stream) -> Result<()> {
        if *stream.context() == self.context {
            Ok(())
        } else {
            Err(DeviceError::WrongDevice("stream").into())
        }
    }

    pub(super) fn alloc_unadvised(
        &self,
        stream: &Stream,
        request: &mut Request,
        size: u64,
    ) -> Result<(Slot, Allocation)> {
        match self.caches.lock(stream.raw()) {
            Some((slot, mut cache)) => match request.serve_from(&mut cache, size) {
                Some(allocation) => Ok((slot, allocation)),
                None => self.alloc_after_miss(stream, Some((slot, cache)), request, size),
            },
            None => self.alloc_after_miss(stream, None, request, size),
        }
    }

    /// Counts a request that was placed, and makes its handle.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        request: &Request,
        size: u64,
        (slot, allocation): (Slot, Allocation),
    ) -> Block {
        if let Some(meter) = &self.meter {
            meter.add(request.bytes);
        }
        Block {
            pool: self.identity,
            slot,
            class: request.class,
            allocation,
            address: self.address(allocation.offset(), size),
            size: request.bytes,
        }
    }

    #[inline]
    pub(super) fn count_free(&self, block: Block, is_pending: bool) {
        if let Some(meter) = &self.meter {
            meter.subtract(block.size);
        }
        self.hooks.tell(|| Activity::Freed { block, is_pending });
    }

    /// A free that gets no fence now shares a later one, or waits for the whole stream. Says whether it is pending.
    #[cold]
    pub(super) fn defer_free(&self, block: &Block) -> Result<bool> {
        let (users, seen) = self
            .cache_of(block)?
            .users_to_fence(block.class, block.allocation);
        let mut fences = Vec::new();
        for user in &users {
            fences.extend(self.fences.record(user)?.map(|fence| (user, fence)));
        }
        let let_go = self
            .cache_of(block)?
            .defer_free(block.class, block.allocation, seen, fences);
        let_go
            .map(|users| !users.is_empty())
            .ok_or(Error::Stale(block.address))
    }

    #[inline]
    pub(super) fn cache_of(&self, block: &Block) -> Result<MutexGuard<'_, StreamCache>> {
        match self.caches.get(block.slot) {
            Some(cache) if block.pool == self.identity => Ok(cache.lock()),
            _ => Err(Error::Foreign(block.address)),
        }
    }
}
