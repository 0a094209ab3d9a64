//! Setting a pool up on pages or in an arena.

use std::sync::Arc;

use device_abstraction::{Context, DeviceBuffer};
use parking_lot::Mutex;

use super::pages::PageSource;
use super::source::{ArenaSource, Source};
use super::table::LaneTable;
use super::whole::Central;
use super::{Inner, Layout, Meter, Pool};
use crate::arena::{Lease, default_share, too_full_for_default};
use crate::{ALIGNMENT, Arena, Result, round_down};

/// Addresses reserved for each byte of the limit. Holes use up addresses, though not memory.
const ADDRESSES_PER_BYTE: u64 = 4;
/// So that a small pool, too, has addresses to spare.
const EXTRA_PAGES: u64 = 64;

/// The settings of a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    limit: Option<u64>,
    virtual_memory: bool,
    meter: Option<Meter>,
}

impl Default for PoolBuilder {
    fn default() -> Self {
        Self {
            limit: None,
            virtual_memory: true,
            meter: None,
        }
    }
}

impl PoolBuilder {
    /// The most that the pool may hold, holes and pending frees included; rounded down to whole pages or
    /// blocks. By default it is the share of the device that an [`Arena`] takes.
    pub fn limit(self, bytes: u64) -> Self {
        Self {
            limit: Some(bytes),
            ..self
        }
    }

    /// With `false`, [`build`](Self::build) maps no pages even on a device that can.
    pub fn virtual_memory(self, virtual_memory: bool) -> Self {
        Self {
            virtual_memory,
            ..self
        }
    }

    /// Also counts the pool's live bytes in `meter`. That costs a shared atomic update for each call.
    pub fn meter(self, meter: &Meter) -> Self {
        Self {
            meter: Some(meter.clone()),
            ..self
        }
    }

    /// A pool that maps pages on demand. If the device cannot, or the limit is under one page, the pool gets
    /// an [`Arena`] of its own, for which the limit and [`ALIGNMENT`] more must be free now.
    pub fn build(self, context: &Context) -> Result<Pool> {
        let usable = |page: &u64| {
            self.virtual_memory
                && page.is_multiple_of(ALIGNMENT)
                && self.limit.is_none_or(|limit| limit >= *page)
        };
        let Some(page_size) = context.page_size().filter(usable) else {
            let sized = |limit| Arena::builder().size(round_down(limit, ALIGNMENT));
            let arena = self
                .limit
                .map_or_else(Arena::builder, sized)
                .build(context)?;
            // The arena asked for the free memory, and allocated.
            return self.in_arena(&arena, 2);
        };
        let device = context.memory_info()?;
        // Of the total, not of what is free: other processes come and go, and pages are taken only when needed.
        let pages = self
            .limit
            .unwrap_or_else(|| default_share(device.total))
            .min(device.total)
            / page_size;
        if pages == 0 {
            return Err(too_full_for_default(device));
        }
        let roomy = pages.saturating_mul(ADDRESSES_PER_BYTE) + EXTRA_PAGES;
        let (space, calls) = match context.reserve(roomy, page_size) {
            Ok(space) => (space, 2),
            Err(_) => (context.reserve(pages, page_size)?, 3),
        };
        let (whole, limit) = (space.buffer(), pages * page_size);
        let source = Box::new(PageSource::new(context, space, page_size, limit, calls));
        Ok(self.assemble(
            context,
            source,
            Layout::UpFrom(whole.address().get()),
            Some(whole),
            limit,
        ))
    }

    /// A pool that grows the static end of `arena`, and so shares it with planned memory.
    pub fn build_in(self, arena: &Arena) -> Result<Pool> {
        self.in_arena(arena, 0)
    }

    fn in_arena(self, arena: &Arena, driver_calls: u64) -> Result<Pool> {
        let lease = Lease::new(arena)?;
        let limit = round_down(self.limit.unwrap_or(u64::MAX), ALIGNMENT).min(lease.capacity);
        let (layout, whole) = (Layout::DownFrom(lease.top), lease.buffer.clone());
        let source = Box::new(ArenaSource::new(lease, limit, driver_calls));
        Ok(self.assemble(arena.context(), source, layout, whole, limit))
    }

    fn assemble(
        self,
        context: &Context,
        source: Box<dyn Source>,
        layout: Layout,
        whole: Option<DeviceBuffer>,
        limit: u64,
    ) -> Pool {
        Pool(Arc::new(Inner {
            identity: crate::new_identity(),
            context: context.clone(),
            layout,
            limit,
            asked_limit: self.limit,
            limit_is_arena: matches!(layout, Layout::DownFrom(_))
                && self
                    .limit
                    .is_none_or(|asked| round_down(asked, ALIGNMENT) > limit),
            meter: self.meter,
            lanes: LaneTable::new(),
            central: Mutex::new(Central {
                source,
                slots: Vec::new(),
                peak_live: 0,
                peak_reserved: 0,
                retired_waits: 0,
            }),
            whole,
        }))
    }
}
