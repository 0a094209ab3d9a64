use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{Context, DeviceBuffer, Stream};
use crate::error::invalid;
use crate::raw::{Dump, RawModel, RawTarget};
use crate::{DeviceAddress, DeviceError, OverflowMode, Result, TaskId};

/// A model that the framework built with the runtime. Dropping this does not destroy it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelHandle {
    context: Context,
    raw: RawModel,
}

impl ModelHandle {
    /// Wraps the framework's handle.
    ///
    /// # Safety
    ///
    /// `raw` is a model of `context`, and stays so until the result and its clones are dropped and overflow
    /// detection for it is unregistered.
    pub unsafe fn from_raw(context: &Context, raw: RawModel) -> Self {
        Self {
            context: context.clone(),
            raw,
        }
    }

    /// The driver's handle.
    pub fn raw(&self) -> RawModel {
        self.raw
    }
}

/// What overflow detection is switched on for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DebugTarget {
    /// The tasks of a model.
    Model(ModelHandle),
    /// The tasks of a stream.
    Stream(Stream),
}

/// The runtime's dump and overflow-debug calls.
///
/// Clones share the registrations made through it, and the last to be dropped unregisters any that remain.
#[derive(Clone, Debug)]
pub struct DumpControl(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    registered: Mutex<HashMap<RawTarget, (DebugTarget, DeviceBuffer)>>,
}

fn calls(context: &Context) -> Result<&dyn Dump> {
    context
        .device()
        .dump()
        .ok_or(DeviceError::Unsupported("device-side dumps"))
}

/// Memory from [`Dump::alloc_record`].
struct RecordMemory {
    context: Context,
    address: DeviceAddress,
}

impl Drop for RecordMemory {
    fn drop(&mut self) {
        // SAFETY: the address came from `alloc_record`, and whatever uses it holds this value.
        let freed =
            calls(&self.context).and_then(|calls| unsafe { calls.free_record(self.address) });
        self.context.note_drop(freed);
    }
}

impl DumpControl {
    /// The size of the buffer that receives overflow records.
    pub const OVERFLOW_BUFFER_BYTES: u64 = 2048;

    fn new(context: &Context) -> Result<Self> {
        calls(context)?;
        Ok(Self(Arc::new(Inner {
            context: context.clone(),
            registered: Mutex::default(),
        })))
    }

    /// Hands the runtime an encoded `OpMappingInfo` that fills `message`, to load or to unload.
    pub fn load_info(&self, message: &DeviceBuffer) -> Result<()> {
        self.0.context.check_owns(message.context(), "buffer")?;
        let Ok(bytes @ 1..) = u32::try_from(message.len) else {
            return invalid(format!(
                "a dump message cannot be {} bytes long",
                message.len
            ));
        };
        // SAFETY: the range is a whole buffer of this device, and the call waits until it has been read.
        unsafe { calls(&self.0.context)?.load_info(message.address, bytes) }
    }

    /// Allocates a buffer for overflow records, not cleared. On some chips ordinary memory does not serve.
    pub fn alloc_overflow_buffer(&self) -> Result<DeviceBuffer> {
        let context = &self.0.context;
        let Some(address) = calls(context)?.alloc_record(Self::OVERFLOW_BUFFER_BYTES)? else {
            return context.alloc(Self::OVERFLOW_BUFFER_BYTES);
        };
        let owner = RecordMemory {
            context: context.clone(),
            address,
        };
        DeviceBuffer::adopt(context, address, Self::OVERFLOW_BUFFER_BYTES, owner)
    }

    /// Switches overflow detection on, and returns the id of the task that writes records to `buffer`.
    pub fn register_overflow(
        &self,
        target: &DebugTarget,
        mode: OverflowMode,
        buffer: &DeviceBuffer,
    ) -> Result<TaskId> {
        self.0.context.check_owns(buffer.context(), "buffer")?;
        let buffer = buffer.slice(0, Self::OVERFLOW_BUFFER_BYTES)?;
        let raw = self.raw_target(target)?;
        self.0.context.device().check_caller()?;
        let mut registered = self.0.registered.lock();
        // SAFETY: target and buffer are of this device, and are held until they are unregistered.
        let task = unsafe { calls(&self.0.context)?.register_overflow(raw, mode, buffer.address) }?;
        registered.insert(raw, (target.clone(), buffer));
        Ok(task)
    }

    /// Switches overflow detection off.
    pub fn unregister_overflow(&self, target: &DebugTarget) -> Result<()> {
        let raw = self.raw_target(target)?;
        self.0.context.device().check_caller()?;
        let mut registered = self.0.registered.lock();
        // SAFETY: `target` keeps its handle alive, and is of this device.
        unsafe { calls(&self.0.context)?.unregister_overflow(raw) }?;
        let removed = registered.remove(&raw);
        drop(registered);
        if let Some((DebugTarget::Stream(stream), buffer)) = removed {
            stream.keep_alive(&buffer)?;
        }
        Ok(())
    }

    /// The id of the task last added to `model`, or else last launched by this thread.
    pub fn last_task(&self, model: Option<&ModelHandle>) -> Result<TaskId> {
        if let Some(model) = model {
            self.0.context.check_owns(&model.context, "model")?;
        }
        // SAFETY: a `ModelHandle` is alive by its own contract, and this one is of this device.
        unsafe { calls(&self.0.context)?.last_task(model.map(ModelHandle::raw)) }
    }

    fn raw_target(&self, target: &DebugTarget) -> Result<RawTarget> {
        let (owner, what, raw) = match target {
            DebugTarget::Model(model) => (&model.context, "model", RawTarget::Model(model.raw)),
            DebugTarget::Stream(stream) => {
                (stream.context(), "stream", RawTarget::Stream(stream.raw()))
            }
        };
        self.0.context.check_owns(owner, what).map(|()| raw)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for (raw, (target, buffer)) in self.registered.get_mut().drain() {
            // SAFETY: `target` keeps the handle alive.
            let result =
                calls(&self.context).and_then(|calls| unsafe { calls.unregister_overflow(raw) });
            if !self.context.note_drop(result) {
                // The device may still write records there.
                std::mem::forget(buffer);
            } else if let DebugTarget::Stream(stream) = target {
                self.context.note_drop(stream.keep_alive(&buffer));
            }
        }
    }
}

impl Context {
    /// The dump and overflow-debug calls, or [`DeviceError::Unsupported`](crate::DeviceError::Unsupported).
    pub fn dump_control(&self) -> Result<DumpControl> {
        DumpControl::new(self)
    }
}
