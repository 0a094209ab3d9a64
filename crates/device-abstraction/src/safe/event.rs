use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Context;
use super::queue::SharedQueue;
use crate::Result;
use crate::raw::RawEvent;

pub(super) struct OwnedEvent {
    pub(super) context: Context,
    pub(super) raw: RawEvent,
}

impl OwnedEvent {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            raw: context.device().create_event()?,
        })
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: `raw` came from `create_event`, and streams that use it hold this value.
        self.context
            .note_drop(unsafe { self.context.device().destroy_event(self.raw) });
    }
}

/// A point in a stream that the host or another stream can wait for. It may be recorded again and again.
#[derive(derive_more::Debug)]
#[debug("Event({:#x})", handle.raw.0)]
pub struct Event {
    pub(super) handle: Arc<OwnedEvent>,
    /// The stream and the position at which it was last recorded.
    pub(super) position: Mutex<Option<(Weak<SharedQueue>, u64)>>,
}

impl Event {
    fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            handle: Arc::new(OwnedEvent::new(context)?),
            position: Mutex::new(None),
        })
    }

    /// The driver's handle, for waiting on it in your own calls. It is valid while this event lives.
    /// Record it only with [`Stream::record`](crate::Stream::record): this layer sees no other recording.
    pub fn raw(&self) -> RawEvent {
        self.handle.raw
    }

    /// Whether the work before its last recording is finished. This does not wait.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        self.observe(|| unsafe { self.handle.context.device().query_event(self.handle.raw) })
    }

    /// Waits for the work before its last recording.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the event alive.
        let wait = || unsafe {
            self.handle
                .context
                .device()
                .synchronize_event(self.handle.raw)
        };
        self.observe(|| wait().map(|()| true)).map(drop)
    }

    fn observe(&self, is_done: impl FnOnce() -> Result<bool>) -> Result<bool> {
        self.handle.context.device().check_caller()?;
        let Some((stream, position)) = self.position.lock().clone() else {
            return Ok(true);
        };
        let done = is_done()?;
        // If it has been recorded again meanwhile, the answer may be about the new position.
        let is_same = |(now, at): &(Weak<SharedQueue>, u64)| now.ptr_eq(&stream) && *at == position;
        let is_current = self.position.lock().as_ref().is_some_and(is_same);
        if done
            && is_current
            && let Some(stream) = stream.upgrade()
        {
            stream.retire(position);
        }
        Ok(done)
    }
}

impl Context {
    /// Creates an event, which counts as finished until it is first recorded.
    pub fn create_event(&self) -> Result<Event> {
        Event::new(self)
    }
}
