//! The events by which a pool learns what a stream has finished. A card has few: 1,023 on an inference card.

use std::sync::Arc;

use device_abstraction::{Event, Result, Stream};
use parking_lot::Mutex;

pub(super) type Flush = dyn Fn(&Stream) + Send + Sync;
pub(super) type QueueEvent = dyn Fn(&Stream) -> Result<Box<dyn QueuedEvent>> + Send + Sync;

/// An event that a framework has put in its queue of launches.
///
/// It may be dropped under the pool's locks, so dropping it must neither wait nor call the pool.
pub trait QueuedEvent: Send + Sync {
    /// Whether the work before it is finished. This does not wait, not even for the queue.
    fn is_done(&self) -> Result<bool>;
    /// Waits for that work.
    fn wait(&self) -> Result<()>;
}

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
    queue_event: Option<Arc<QueueEvent>>,
}

enum Mark {
    Own(Event),
    Queued(Box<dyn QueuedEvent>),
}

/// A recorded event. It can be recorded again only when nobody watches it any more.
pub(super) struct Fence {
    /// `None` only while it is being made or dropped.
    mark: Option<Mark>,
    supply: Arc<Mutex<Supply>>,
}

impl Fences {
    pub(super) fn new(flush: Option<Arc<Flush>>, queue_event: Option<Arc<QueueEvent>>) -> Self {
        Self {
            supply: Arc::default(),
            flush,
            queue_event,
        }
    }

    fn flush(&self, stream: &Stream) {
        if let Some(flush) = &self.flush {
            flush(stream);
        }
    }

    /// Waits for the work queued on `stream` so far.
    pub(super) fn wait_for(&self, stream: &Stream) -> Result<()> {
        if let Some(queue_event) = &self.queue_event {
            return queue_event(stream)?.wait();
        }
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
            mark: supply.spare.pop().map(Mark::Own),
            supply: self.supply.clone(),
        };
        drop(supply);
        if let Some(queue_event) = &self.queue_event {
            fence.mark = Some(Mark::Queued(queue_event(stream)?));
            return Ok(Some(fence));
        }
        self.flush(stream);
        if fence.mark.is_none() {
            fence.mark = Some(Mark::Own(stream.context().create_event()?));
        }
        if let Some(Mark::Own(event)) = &fence.mark {
            stream.record(event)?;
        }
        Ok(Some(fence))
    }
}

impl Fence {
    pub(super) fn is_done(&self) -> Result<bool> {
        match &self.mark {
            Some(Mark::Own(event)) => event.is_done(),
            Some(Mark::Queued(event)) => event.is_done(),
            None => Ok(true),
        }
    }

    pub(super) fn wait(&self) -> Result<()> {
        match &self.mark {
            Some(Mark::Own(event)) => event.synchronize(),
            Some(Mark::Queued(event)) => event.wait(),
            None => Ok(()),
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let mut supply = self.supply.lock();
        supply.in_use -= 1;
        if let Some(Mark::Own(event)) = self.mark.take() {
            supply.spare.push(event);
        }
    }
}
