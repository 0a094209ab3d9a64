use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::queue::SharedQueue;
use crate::raw::Device;
use crate::{DeviceError, DeviceInfo, MemoryInfo, Result};

/// An open device. Clones share it, and everything made from it keeps it open.
#[derive(Clone, derive_more::Debug)]
#[debug("Context({})", self.info())]
pub struct Context(Arc<Inner>);

struct Inner {
    device: Arc<dyn Device>,
    info: DeviceInfo,
    streams: Mutex<Vec<Weak<SharedQueue>>>,
    drop_error: Mutex<Option<DeviceError>>,
}

/// A [`Context`] that does not keep its device open.
#[derive(Debug, Default)]
pub(crate) struct WeakContext(Weak<Inner>);

impl WeakContext {
    /// The context, which `open` makes anew if it has been closed.
    pub(crate) fn get_or_open(
        &mut self,
        open: impl FnOnce() -> Result<Context>,
    ) -> Result<Context> {
        let context = self.0.upgrade().map(Context).map_or_else(open, Ok)?;
        self.0 = Arc::downgrade(&context.0);
        Ok(context)
    }
}

impl Context {
    /// Puts the safe layer over a backend.
    pub fn new(device: Arc<dyn Device>) -> Self {
        let info = device.info();
        Self(Arc::new(Inner {
            device,
            info,
            streams: Mutex::default(),
            drop_error: Mutex::default(),
        }))
    }

    /// The backend.
    pub fn device(&self) -> &dyn Device {
        &*self.0.device
    }

    /// What the device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Free and total device memory, over all processes.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.device().memory_info()
    }

    /// Makes the device current on this thread. Only code that calls the driver itself needs this.
    pub fn bind_thread(&self) -> Result<()> {
        self.device().bind_thread()
    }

    /// Waits for all streams, then releases what only their work kept alive.
    pub fn synchronize(&self) -> Result<()> {
        self.device().check_caller()?;
        let streams: Vec<_> = self
            .0
            .streams
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        let positions: Vec<_> = streams.iter().map(|stream| stream.position()).collect();
        self.device().synchronize()?;
        streams
            .iter()
            .zip(positions)
            .for_each(|(stream, position)| stream.retire(position));
        Ok(())
    }

    /// The smallest page that can be mapped, or `None` on a device without virtual memory.
    pub fn page_size(&self) -> Option<u64> {
        self.device()
            .virtual_memory()
            .map(|memory| memory.granularity())
    }

    /// The most bytes of addresses that one reservation is known to allow; 0 without virtual memory.
    pub fn max_reservation(&self) -> u64 {
        self.device()
            .virtual_memory()
            .map_or(0, |memory| memory.max_reservation())
    }

    /// The first failure, since the last call, to release something in a destructor. All are logged.
    pub fn take_drop_error(&self) -> Option<DeviceError> {
        self.0.drop_error.lock().take()
    }

    /// Logs a failure that a destructor of yours cannot return, and keeps it for [`Self::take_drop_error`].
    pub fn report_drop_error(&self, error: DeviceError) {
        tracing::warn!(%error, "a device call failed in a destructor");
        self.0.drop_error.lock().get_or_insert(error);
    }

    /// Makes a destructor's last wait for the device, and says whether it succeeded. It tries twice, as the first
    /// failure may only be the report of an earlier kernel's. Failures go to [`Self::report_drop_error`].
    ///
    /// After `false` the device may still be using the memory, so the destructor must leak it.
    #[must_use]
    pub fn wait_in_drop(&self, mut wait: impl FnMut() -> Result<()>) -> bool {
        self.note_drop(wait()) || self.note_drop(wait())
    }

    #[cfg(feature = "mock")]
    pub(crate) fn peek_drop_error(&self) -> Option<DeviceError> {
        self.0.drop_error.lock().clone()
    }

    /// The queue of a new stream.
    pub(super) fn new_queue(&self) -> Arc<SharedQueue> {
        let queue = Arc::default();
        let mut streams = self.0.streams.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&queue));
        queue
    }

    /// Keeps a destructor's failure for the caller, and says whether the call succeeded.
    pub(super) fn note_drop(&self, result: Result<()>) -> bool {
        result
            .map_err(|error| self.report_drop_error(error))
            .is_ok()
    }

    pub(crate) fn check_owns(&self, owner: &Context, what: &'static str) -> Result<()> {
        if self == owner {
            Ok(())
        } else {
            Err(DeviceError::WrongDevice(what))
        }
    }
}

/// Two contexts are equal when they wrap the same backend.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.device, &other.0.device)
    }
}

impl Eq for Context {}
