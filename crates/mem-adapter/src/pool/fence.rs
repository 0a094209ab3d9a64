//! The events by which a pool learns what a stream has finished. A card has few: 1,023 on an inference card.

use std::sync::Arc;

use device_abstraction::{Event, Result, Stream};
use parking_lot::Mutex;

pub(super) type Flush = dyn Fn(&Stream) + Send + Sync;

/// The most fences that a pool keeps. A thread that is polling a stream may hold one more.
const MOST_FENCES: usize = 256;

#[derive(Default)]
struct Supply {
    spare: Vec<Event>,
    in_use: usize,
}

/// A pool's events.
pub(super) struct Fences {
    supply: Arc<Mutex<Supply>>,
    flush: Option<Arc<Flush>>,
}

/// A recorded event. It can be recorded again only when nobody watches it any more.
pub(super) struct Fence {
    /// `None` only while it is being made or dropped.
    event: Option<Event>,
    supply: Arc<Mutex<Supply>>,
}

impl Fences {
    pub(super) fn new(flush: Option<Arc<Flush>>) -> Self {
        Self {
            supply: Arc::default(),
            flush,
        }
    }

    fn flush(&self, stream: &Stream) {
        if let Some(flush) = &self.flush {
            flush(stream);
        }
    }

    /// Waits for the work queued on `stream` so far.
    pub(super) fn wait_for(&self, stream: &Stream) -> Result<()> {
        self.flush(stream);
        stream.synchronize()
    }

    /// A fence after the work queued on `stream` so far; `None` if all are in use.
    pub(super) fn record(&self, stream: &Stream) -> Result<Option<Fence>> {
        self.record_within(MOST_FENCES, stream)
    }

    /// Whether the work queued on `stream` so far is finished. This does not wait.
    pub(super) fn is_idle(&self, stream: &Stream) -> Result<bool> {
        let fence = self.record_within(usize::MAX, stream)?;
        fence.map_or(Ok(false), |fence| fence.is_done())
    }

    fn record_within(&self, most: usize, stream: &Stream) -> Result<Option<Fence>> {
        let mut supply = self.supply.lock();
        if supply.in_use >= most {
            return Ok(None);
        }
        supply.in_use += 1;
        let mut fence = Fence {
            event: supply.spare.pop(),
            supply: self.supply.clone(),
        };
        drop(supply);
        self.flush(stream);
        let event = match &fence.event {
            Some(event) => event,
            None => fence.event.insert(stream.context().create_event()?),
        };
        stream.record(event)?;
        Ok(Some(fence))
    }
}

impl Fence {
    pub(super) fn is_done(&self) -> Result<bool> {
        self.event.as_ref().map_or(Ok(true), Event::is_done)
    }

    pub(super) fn wait(&self) -> Result<()> {
        self.event.as_ref().map_or(Ok(()), Event::synchronize)
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let mut supply = self.supply.lock();
        supply.in_use -= 1;
        supply.spare.extend(self.event.take());
    }
}
