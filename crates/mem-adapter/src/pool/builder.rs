//! Setting a pool up on pages or in an arena.

use std::ops::RangeInclusive;
use std::sync::Arc;

use device_abstraction::{AddressSpace, Context, DeviceBuffer, Stream};
use parking_lot::Mutex;

use super::advice::Advisor;
use super::calls::Pool;
use super::fence::{Fences, QueuedEvent};
use super::hooks::{Activity, Hooks};
use super::inner::{Central, Inner, Layout};
use super::meter::Meter;
use super::pages::PageSource;
use super::runs::{Paging, Runs};
use super::source::{ArenaSource, Source};
use super::table::CacheTable;
use crate::arena::{Lease, too_full_for_default};
use crate::{ALIGNMENT, Arena, Error, Result, align_down};

/// Addresses reserved for each byte of the device, as the limit may be raised. Holes use up addresses, though not memory.
const ADDRESSES_PER_BYTE: u64 = 4;
/// So that a small pool, too, has addresses to spare.
const EXTRA_PAGES: u64 = 64;
/// The most that is mapped at once, unless a page size is set.
const LONGEST_RUN_BYTES: u64 = 40 << 20;

/// The settings of a [`Pool`].
#[derive(Clone, Debug, derive_setters::Setters)]
#[must_use]
#[setters(generate = false)]
pub struct PoolBuilder {
    /// The most that the pool may hold, holes and pending frees included; rounded down to whole pages or
    /// blocks. By default it is the whole device, or without pages the share that an [`Arena`] takes.
    #[setters(generate, strip_option)]
    limit: Option<u64>,
    /// With `false`, [`build`](Self::build) maps no pages even on a device that can.
    #[setters(generate)]
    virtual_memory: bool,
    /// Maps memory in pages of exactly this size, a multiple of [`Context::page_size`]. By default the pool maps
    /// runs of up to 40 MiB while it has room to spare, and the device's smallest pages near its limit.
    /// Smaller pages fit a tight limit better, and larger ones need fewer driver calls.
    #[setters(generate, strip_option)]
    page_size: Option<u64>,
    meter: Option<Meter>,
    hooks: Hooks,
}

impl Default for PoolBuilder {
    fn default() -> Self {
        Self {
            limit: None,
            virtual_memory: true,
            page_size: None,
            meter: None,
            hooks: Hooks::default(),
        }
    }
}

impl Pool {
    /// The default settings, to change.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }
}

impl PoolBuilder {
    /// Also counts the pool's live bytes in `meter`. That costs a shared atomic update for each call.
    pub fn meter(self, meter: &Meter) -> Self {
        Self {
            meter: Some(meter.clone()),
            ..self
        }
    }

    /// Asks `make` for an advisor for each stream, giving it the size of the stream's request. After `None` it
    /// is asked again at the next request. It runs under the pool's locks.
    #[doc(hidden)]
    pub fn advisors(
        mut self,
        make: impl Fn(u64) -> Option<Box<dyn Advisor>> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.make_advisor = Some(Arc::new(make));
        self
    }

    /// Tells `observer` what the pool does, on the caller's thread. No lock is held, unless the [`Activity`] says so.
    /// Earlier observers stay.
    pub fn observer(mut self, observer: impl Fn(Activity) + Send + Sync + 'static) -> Self {
        self.hooks.observer = Some(match self.hooks.observer.take() {
            None => Arc::new(observer),
            Some(earlier) => Arc::new(move |activity| {
                earlier(activity);
                observer(activity);
            }),
        });
        self
    }

    /// For a framework that queues launches on the host: `flush` must hand all of a stream's launches to the driver.
    /// The pool calls it, with no lock held, before it records an event on the stream or waits for it. It
    /// unmaps memory only after one of those.
    pub fn flush_launches(mut self, flush: impl Fn(&Stream) + Send + Sync + 'static) -> Self {
        self.hooks.flush = Some(Arc::new(flush));
        self
    }

    /// In place of [`flush_launches`](Self::flush_launches), so that a free never waits for the framework's queue:
    /// `record` puts an event behind a stream's launches there. The pool then makes no call on a stream itself.
    pub fn queue_events(
        mut self,
        record: impl Fn(&Stream) -> device_abstraction::Result<Box<dyn QueuedEvent>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.hooks.queue_event = Some(Arc::new(record));
        self
    }

    /// Calls `relieve`, with no lock held, before it refuses a request that may wait, and then tries once more.
    /// That is the time for the process's other allocators to give back what they do not use.
    pub fn before_refusing(mut self, relieve: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.relieve = Some(Arc::new(relieve));
        self
    }

    /// A pool that maps pages on demand. If the device cannot, or the limit is under one page, the pool gets
    /// an [`Arena`] of its own, for which the limit and [`ALIGNMENT`] more must be free now.
    pub fn build(self, context: &Context) -> Result<Pool> {
        let Some(page_size) = self.usable_page_size(context)? else {
            let sized = |limit| Arena::builder().size(align_down(limit));
            let arena = self
                .limit
                .map_or_else(Arena::builder, sized)
                .build(context)?;
            return self.in_arena(&arena, true);
        };
        let device = context.memory_info()?;
        let mut driver_calls = 1;
        // Of the total, not of what is free: other processes come and go, and pages are taken only when needed.
        let most_pages = device.total / page_size;
        let pages = most_pages.min(self.limit.unwrap_or(u64::MAX) / page_size);
        if pages == 0 {
            return Err(too_full_for_default(device));
        }
        let space = reserve(context, pages..=most_pages, page_size, &mut driver_calls)?;
        let addresses = space.buffer();
        let paging = Paging {
            page_size,
            longest_run: match self.page_size {
                Some(_) => 1,
                None => (LONGEST_RUN_BYTES / page_size).max(1),
            },
            limit: pages,
            most: most_pages,
            available: device.free / page_size,
        };
        let source = Box::new(PageSource::new(Runs::new(
            context,
            space,
            &paging,
            self.hooks.clone(),
            driver_calls,
        )));
        let layout = Layout::UpFrom(addresses.address().get());
        Ok(self.assemble(context, source, layout, Some(addresses), pages * page_size))
    }

    fn usable_page_size(&self, context: &Context) -> Result<Option<u64>> {
        let Some(smallest) = context.page_size().filter(|_| self.virtual_memory) else {
            return Ok(None);
        };
        let asked = self.page_size.unwrap_or(smallest);
        if asked == 0 || !asked.is_multiple_of(smallest) {
            return Err(Error::PageSize { asked, smallest });
        }
        let is_usable =
            asked.is_multiple_of(ALIGNMENT) && self.limit.is_none_or(|limit| limit >= asked);
        Ok(is_usable.then_some(asked))
    }

    /// A pool that grows the static end of `arena`, and so shares it with planned memory.
    pub fn build_in(self, arena: &Arena) -> Result<Pool> {
        self.in_arena(arena, false)
    }

    fn in_arena(self, arena: &Arena, owns_arena: bool) -> Result<Pool> {
        let lease = Lease::new(arena)?;
        let limit = align_down(self.limit.unwrap_or(u64::MAX)).min(lease.capacity);
        let layout = Layout::DownFrom(lease.top);
        let addresses = lease.buffer.clone();
        let source = Box::new(ArenaSource::new(lease, limit, owns_arena));
        Ok(self.assemble(arena.context(), source, layout, addresses, limit))
    }

    fn assemble(
        self,
        context: &Context,
        source: Box<dyn Source>,
        layout: Layout,
        addresses: Option<DeviceBuffer>,
        limit: u64,
    ) -> Pool {
        Pool(Arc::new(Inner {
            identity: crate::new_identity(),
            context: context.clone(),
            layout,
            meter: self.meter,
            caches: CacheTable::new(),
            central: Mutex::new(Central {
                source,
                limit,
                asked_limit: self.limit,
                slots: Vec::new(),
                squeezes: 0,
                peak_live: 0,
                peak_reserved: 0,
                tally: Default::default(),
            }),
            fences: Fences::new(self.hooks.flush.clone(), self.hooks.queue_event.clone()),
            hooks: self.hooks,
            waits: Default::default(),
            addresses,
        }))
    }
}

/// Reserves addresses for at least the limit's pages, and for as many more as the driver allows. `pages` runs
/// from those to the device's.
fn reserve(
    context: &Context,
    pages: RangeInclusive<u64>,
    page_size: u64,
    driver_calls: &mut u64,
) -> Result<AddressSpace> {
    let (pages, most_pages) = pages.into_inner();
    let roomy = most_pages.saturating_mul(ADDRESSES_PER_BYTE) + EXTRA_PAGES;
    let mut asked = roomy.min(context.max_reservation() / page_size).max(pages);
    loop {
        *driver_calls += 1;
        match context.reserve(asked, page_size) {
            Err(_) if asked > pages => asked = (asked / 2).max(pages),
            outcome => return Ok(outcome?),
        }
    }
}
