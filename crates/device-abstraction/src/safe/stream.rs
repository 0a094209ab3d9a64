use std::sync::Arc;

use parking_lot::Mutex;

use super::event::OwnedEvent;
use super::queue::{Hold, SharedQueue};
use super::{Context, DeviceBuffer, Event};
use crate::Result;
use crate::raw::{Device, RawStream, Transfer};

/// A stream that nobody waits for checks its own progress each time it holds this many more things.
const HOLDS_PER_CHECK: usize = 256;

/// A queue of device work that runs in order. Clones share it; dropping the last one waits for it.
#[derive(Clone, derive_more::Debug)]
#[debug("Stream({:#x})", self.raw().0)]
pub struct Stream(pub(super) Arc<StreamInner>);

pub(super) struct StreamInner {
    context: Context,
    raw: RawStream,
    owned: bool,
    queue: Arc<SharedQueue>,
    /// Only ever tried, so nobody waits for it.
    fence: Mutex<Fence>,
}

/// The event by which a stream checks its own progress.
#[derive(Default)]
struct Fence {
    event: Option<OwnedEvent>,
    recorded_at: Option<u64>,
}

impl StreamInner {
    /// Makes the call, and keeps `holds` alive until its work is done.
    pub(super) fn submit<const N: usize>(
        &self,
        holds: [Hold; N],
        call: impl FnOnce(&dyn Device) -> Result<()>,
    ) -> Result<()> {
        self.check_progress()?;
        call(self.context.device())?;
        self.queue.lock().push(holds);
        Ok(())
    }

    /// Now and then, lets go of what the device has finished with.
    fn check_progress(&self) -> Result<()> {
        let device = self.context.device();
        device.check_caller()?;
        let mut queue = self.queue.lock();
        if queue.holds.len() < queue.holds_at_last_check + HOLDS_PER_CHECK {
            return Ok(());
        }
        queue.holds_at_last_check = queue.holds.len();
        let position = queue.position;
        drop(queue);

        let Some(mut fence) = self.fence.try_lock() else {
            return Ok(());
        };
        let event = match &fence.event {
            Some(event) => event.raw,
            None => fence.event.insert(OwnedEvent::new(&self.context)?).raw,
        };
        // SAFETY: the fence owns the event.
        if fence.recorded_at.is_some() && !unsafe { device.query_event(event) }? {
            return Ok(());
        }
        // SAFETY: the fence owns the event, and `self` the stream.
        unsafe { device.record_event(event, self.raw) }?;
        let finished = fence.recorded_at.replace(position);
        drop(fence);
        if let Some(position) = finished {
            self.queue.retire(position);
        }
        Ok(())
    }
}

impl Drop for StreamInner {
    fn drop(&mut self) {
        let device = self.context.device();
        // SAFETY: the stream is destroyed only below.
        let is_idle = self
            .context
            .wait_in_drop(|| unsafe { device.synchronize_stream(self.raw) });
        if !is_idle {
            std::mem::forget(std::mem::take(&mut *self.queue.lock()));
            std::mem::forget(std::mem::take(self.fence.get_mut()));
        } else if self.owned {
            // SAFETY: the stream is ours, is idle, and has no other user.
            self.context
                .note_drop(unsafe { device.destroy_stream(self.raw) });
        }
    }
}

impl Stream {
    fn new(context: &Context, raw: RawStream, owned: bool) -> Self {
        Self(Arc::new(StreamInner {
            context: context.clone(),
            raw,
            owned,
            queue: context.new_queue(),
            fence: Mutex::default(),
        }))
    }

    /// The device that it runs on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The driver's handle, for launching kernels. It is valid while this stream or a clone lives.
    pub fn raw(&self) -> RawStream {
        self.0.raw
    }

    /// Queues a copy between two buffers of this device that have the same length.
    pub fn copy(&self, from: &DeviceBuffer, to: &DeviceBuffer) -> Result<()> {
        let holds = [self.hold(from)?, self.hold(to)?];
        if to.needs_copy_from(from)? {
            let transfer = Transfer::OnDevice {
                from: from.address,
                to: to.address,
            };
            // SAFETY: the ranges are whole, disjoint buffers of this device, and both are held.
            self.0.submit(holds, |device| unsafe {
                device.copy(transfer, to.len, Some(self.raw()))
            })?;
        }
        Ok(())
    }

    /// Queues the setting of every byte of `buffer` to `value`.
    pub fn fill(&self, buffer: &DeviceBuffer, value: u8) -> Result<()> {
        let holds = [self.hold(buffer)?];
        if !buffer.is_empty() {
            // SAFETY: the range is a whole buffer of this device, and it is held.
            let fill = |device: &dyn Device| unsafe {
                device.fill(buffer.address, value, buffer.len, Some(self.raw()))
            };
            self.0.submit(holds, fill)?;
        }
        Ok(())
    }

    /// Keeps `buffer` allocated until the work queued so far is done. Call it after launching a kernel.
    pub fn keep_alive(&self, buffer: &DeviceBuffer) -> Result<()> {
        self.0.submit([self.hold(buffer)?], |_| Ok(()))
    }

    /// Makes `event` stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.context().check_owns(&event.handle.context, "event")?;
        self.0.check_progress()?;
        let mut recorded = event.position.lock();
        // Held over the call, so that the event covers every call with an earlier position.
        let mut queue = self.0.queue.lock();
        // SAFETY: both handles are alive and of this device, and the event is held below.
        unsafe {
            self.context()
                .device()
                .record_event(event.handle.raw, self.raw())
        }?;
        let position = queue.push([event.handle.clone() as Hold]);
        *recorded = Some((Arc::downgrade(&self.0.queue), position));
        Ok(())
    }

    /// Orders later work after what `event` stands for now.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.context().check_owns(&event.handle.context, "event")?;
        self.context().device().check_caller()?;
        if event.position.lock().is_some() {
            // SAFETY: both handles are alive and of this device, and the event is held.
            let wait =
                |device: &dyn Device| unsafe { device.wait_event(self.raw(), event.handle.raw) };
            self.0.submit([event.handle.clone()], wait)?;
        }
        Ok(())
    }

    /// Waits for the work queued so far, then releases what only that work kept alive.
    pub fn synchronize(&self) -> Result<()> {
        self.context().device().check_caller()?;
        let position = self.0.queue.position();
        // SAFETY: `self` keeps the stream alive.
        unsafe { self.context().device().synchronize_stream(self.raw()) }?;
        self.0.queue.retire(position);
        Ok(())
    }

    pub(super) fn hold(&self, buffer: &DeviceBuffer) -> Result<Hold> {
        self.context().check_owns(buffer.context(), "buffer")?;
        Ok(buffer.backing.clone())
    }
}

/// Two streams are equal when they are the same queue of the same device.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw() && self.context() == other.context()
    }
}

impl Eq for Stream {}

impl Context {
    /// Creates a stream.
    pub fn create_stream(&self) -> Result<Stream> {
        Ok(Stream::new(self, self.device().create_stream()?, true))
    }

    /// Wraps a stream that the framework made. It is synchronised on drop, but not destroyed.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this device and context, and stays so until the result, its clones and every
    /// pinned buffer used with it are dropped.
    pub unsafe fn adopt_stream(&self, raw: RawStream) -> Stream {
        Stream::new(self, raw, false)
    }
}
