//! An Ascend card as a [`Device`].

use std::ptr::{NonNull, null_mut, without_provenance_mut};
use std::sync::Arc;

use super::loader::Loaded;
use super::status::{self, EVENT_NOT_COMPLETE};
use super::sys::{self, Api, Ptr};
use crate::raw::{Device, Dump, RawEvent, RawStream, Transfer, VirtualMemory};
use crate::{DeviceAddress, DeviceError, DeviceInfo, MemoryInfo, Result};

#[derive(Debug)]
pub(super) struct AscendDevice {
    cann: Arc<Loaded>,
    pub(super) index: u32,
    context: usize,
    /// Whether we raised the device's use count, and so must lower it.
    counted: bool,
    pub(super) granularity: Option<u64>,
}

pub(super) fn handle(value: usize) -> Ptr {
    std::ptr::with_exposed_provenance_mut(value)
}

pub(super) fn pointer(address: DeviceAddress) -> Ptr {
    without_provenance_mut(address.get() as usize)
}

/// Calls a required function in the device's context. It expands to an unsafe call.
macro_rules! acl {
    ($device:ident.$name:ident($($argument:expr),*) $(for $bytes:expr)?) => {
        $device.call(stringify!($name), 0 $(+ $bytes)?, || ($device.api().$name)($($argument),*))
    };
}

/// Puts back the context that was current, so that a framework on the same thread notices nothing.
struct Restore<'a>(&'a Api, Ptr);

impl<'a> Restore<'a> {
    fn current(api: &'a Api) -> Self {
        let mut current = null_mut();
        // SAFETY: the pointer is to a live local.
        if unsafe { (api.aclrtGetCurrentContext)(&mut current) } != 0 {
            // A thread without a context is no error here; its message must not turn up in a later one.
            api.take_message();
            current = null_mut();
        }
        Self(api, current)
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        if !self.1.is_null() {
            // SAFETY: this context was current on this thread a moment ago.
            let code = unsafe { (self.0.aclrtSetCurrentContext)(self.1) };
            if let Err(error) = self.0.check("aclrtSetCurrentContext", code) {
                tracing::warn!(%error, "cannot restore the thread's context");
            }
        }
    }
}

impl AscendDevice {
    pub(super) fn open(cann: Arc<Loaded>, index: u32) -> Result<Self> {
        let _restore = Restore::current(&cann.api);
        // SAFETY: CANN checks the index.
        cann.api.check("aclrtSetDevice", unsafe {
            (cann.api.aclrtSetDevice)(index as i32)
        })?;
        Self::in_current_context(cann.clone(), true).inspect_err(|_| {
            // SAFETY: this balances the call above.
            unsafe { (cann.api.aclrtResetDevice)(index as i32) };
        })
    }

    pub(super) fn in_current_context(cann: Arc<Loaded>, counted: bool) -> Result<Self> {
        let api = &cann.api;
        let mut context = null_mut();
        let mut index = 0;
        // SAFETY: both pointers are to live locals.
        unsafe {
            api.check(
                "aclrtGetCurrentContext",
                (api.aclrtGetCurrentContext)(&mut context),
            )?;
            api.check("aclrtGetDevice", (api.aclrtGetDevice)(&mut index))?;
        }
        let mut device = Self {
            cann,
            index: index as u32,
            context: context.expose_provenance(),
            counted,
            granularity: None,
        };
        device.granularity = device.probe_granularity();
        Ok(device)
    }

    pub(super) fn api(&self) -> &Api {
        &self.cann.api
    }

    /// Asks CANN each time, because the framework can change the thread's context behind our back.
    fn bind(&self) -> Result<Restore<'_>> {
        let mut restore = Restore::current(self.api());
        if restore.1.addr() == self.context {
            restore.1 = null_mut();
        } else {
            self.bind_thread()?;
        }
        Ok(restore)
    }

    pub(super) fn call(
        &self,
        name: &'static str,
        bytes: u64,
        function: impl FnOnce() -> i32,
    ) -> Result<()> {
        let _restore = self.bind()?;
        self.api().check_sized(name, function(), bytes)
    }

    fn memory_of_kind(&self, kind: i32) -> Result<MemoryInfo> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both pointers are to live locals.
        unsafe { acl!(self.aclrtGetMemInfo(kind, &mut free, &mut total)) }?;
        Ok(MemoryInfo {
            free: free as u64,
            total: total as u64,
        })
    }
}

impl Drop for AscendDevice {
    fn drop(&mut self) {
        if self.counted {
            // SAFETY: this balances `aclrtSetDevice`, and all that we made on the device is gone.
            if let Err(error) = unsafe { acl!(self.aclrtResetDevice(self.index as i32)) } {
                tracing::warn!(%error, "cannot close the device");
            }
        }
    }
}

// SAFETY: each method is one CANN call that is documented to behave as the trait requires.
unsafe impl Device for AscendDevice {
    fn info(&self) -> DeviceInfo {
        let name = self
            .bind()
            .ok()
            .and_then(|_restore| status::text(self.api().aclrtGetSocName));
        DeviceInfo::hardware(name.unwrap_or_else(|| "Ascend".into()), self.index)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        match self.memory_of_kind(sys::MEMORY_HBM)? {
            MemoryInfo { total: 0, .. } => self.memory_of_kind(sys::MEMORY_DDR),
            hbm => Ok(hbm),
        }
    }

    fn bind_thread(&self) -> Result<()> {
        // SAFETY: the context lives as long as `self`.
        self.api().check("aclrtSetCurrentContext", unsafe {
            (self.api().aclrtSetCurrentContext)(handle(self.context))
        })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        unsafe { acl!(self.aclrtSynchronizeDevice()) }
    }

    fn alloc(&self, bytes: u64) -> Result<DeviceAddress> {
        let mut base = null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe {
            acl!(self.aclrtMalloc(&mut base, bytes as usize, sys::MALLOC_HUGE_FIRST) for bytes)
        }?;
        Ok(DeviceAddress::new(base.addr() as u64))
    }

    unsafe fn free(&self, address: DeviceAddress) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { acl!(self.aclrtFree(pointer(address))) }
    }

    fn alloc_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut base = null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe { acl!(self.aclrtMallocHost(&mut base, bytes) for bytes as u64) }?;
        NonNull::new(base.cast()).ok_or_else(|| DeviceError::OutOfMemory {
            call: "aclrtMallocHost",
            requested: bytes as u64,
            message: "it returned a null pointer".into(),
        })
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) -> Result<()> {
        // SAFETY: the caller vouches for the pointer.
        unsafe { acl!(self.aclrtFreeHost(memory.as_ptr().cast())) }
    }

    unsafe fn copy(&self, transfer: Transfer, bytes: u64, stream: Option<RawStream>) -> Result<()> {
        let (to, from, kind) = match transfer {
            Transfer::Upload { from, to } => {
                (pointer(to), from.cast_mut().cast(), sys::HOST_TO_DEVICE)
            }
            Transfer::Download { from, to } => (to.cast(), pointer(from), sys::DEVICE_TO_HOST),
            Transfer::OnDevice { from, to } => (pointer(to), pointer(from), sys::DEVICE_TO_DEVICE),
        };
        let len = bytes as usize;
        // SAFETY: the caller vouches for both ranges and the stream.
        unsafe {
            match stream {
                Some(stream) => {
                    acl!(self.aclrtMemcpyAsync(to, len, from, len, kind, handle(stream.0)))
                }
                None => acl!(self.aclrtMemcpy(to, len, from, len, kind)),
            }
        }
    }

    unsafe fn fill(
        &self,
        at: DeviceAddress,
        value: u8,
        bytes: u64,
        stream: Option<RawStream>,
    ) -> Result<()> {
        let at = pointer(at);
        let len = bytes as usize;
        // SAFETY: the caller vouches for the range and the stream.
        unsafe {
            match stream {
                Some(stream) => {
                    acl!(self.aclrtMemsetAsync(at, len, value.into(), len, handle(stream.0)))
                }
                None => acl!(self.aclrtMemset(at, len, value.into(), len)),
            }
        }
    }

    fn create_stream(&self) -> Result<RawStream> {
        let mut stream = null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe { acl!(self.aclrtCreateStream(&mut stream)) }?;
        Ok(RawStream(stream.expose_provenance()))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe { acl!(self.aclrtDestroyStream(handle(stream.0))) }
    }

    unsafe fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe { acl!(self.aclrtSynchronizeStream(handle(stream.0))) }
    }

    fn create_event(&self) -> Result<RawEvent> {
        let mut event = null_mut();
        let flags = sys::EVENT_SYNC | sys::EVENT_STREAM_PROGRESS;
        // SAFETY: the pointer is to a live local.
        unsafe {
            match self.api().aclrtCreateEventExWithFlag {
                Some(create) => self.call("aclrtCreateEventExWithFlag", 0, || {
                    create(&mut event, flags)
                }),
                None => acl!(self.aclrtCreateEvent(&mut event)),
            }
        }?;
        Ok(RawEvent(event.expose_provenance()))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe { acl!(self.aclrtDestroyEvent(handle(event.0))) }
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for both handles.
        unsafe { acl!(self.aclrtRecordEvent(handle(event.0), handle(stream.0))) }
    }

    unsafe fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        // SAFETY: the caller vouches for both handles.
        unsafe {
            match self.api().aclrtCreateEventExWithFlag {
                Some(_) => acl!(self.aclrtStreamWaitEvent(handle(stream.0), handle(event.0))),
                // An old-style event must be reset before it is reused, which cannot be ordered with several
                // waiting streams. Waiting on the host is slower, and always right.
                None => self.synchronize_event(event),
            }
        }
    }

    unsafe fn query_event(&self, event: RawEvent) -> Result<bool> {
        let mut done = true;
        // SAFETY: the caller vouches for the handle, and the other pointer is to a live local.
        unsafe {
            match (self.api().aclrtQueryEventStatus, self.api().rtEventQuery) {
                (Some(query), _) => {
                    let mut status = 0;
                    self.call("aclrtQueryEventStatus", 0, || {
                        query(handle(event.0), &mut status)
                    })?;
                    done = status == sys::EVENT_COMPLETE;
                }
                (None, Some(query)) => self.call("rtEventQuery", 0, || {
                    let code = query(handle(event.0));
                    done = code == 0;
                    if code == EVENT_NOT_COMPLETE { 0 } else { code }
                })?,
                (None, None) => self.synchronize_event(event)?,
            }
        }
        Ok(done)
    }

    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe { acl!(self.aclrtSynchronizeEvent(handle(event.0))) }
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.granularity.map(|_| self as _)
    }

    fn dump(&self) -> Option<&dyn Dump> {
        self.api().rtDatadumpInfoLoad.map(|_| self as _)
    }
}
