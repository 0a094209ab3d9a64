//! The parts of CANN that a release or a chip may lack: virtual memory and dumps.

use std::num::NonZero;
use std::ptr::null_mut;

use super::device::{AscendDevice, handle, pointer};
use super::sys::{self, GRANULARITY_MINIMUM, PhysicalProperties};
use crate::raw::{Dump, RawModel, RawPage, RawTarget, VirtualMemory};
use crate::{DeviceAddress, DeviceError, OverflowMode, Result, TaskId};

/// The page size of releases that can map pages but cannot be asked for it.
const HUGE_PAGE: usize = 2 << 20;

/// Calls an optional function in the device's context. It expands to an unsafe call.
macro_rules! optional {
    ($device:ident.$name:ident($($argument:expr),*) $(for $bytes:expr)?) => {
        match $device.api().$name {
            Some(function) => $device.call(stringify!($name), 0 $(+ $bytes)?, || function($($argument),*)),
            None => Err(DeviceError::Unsupported(concat!(stringify!($name), ", which its CANN lacks"))),
        }
    };
}

impl AscendDevice {
    /// The page size, if pages can be mapped. Having the functions is not enough: the chip may refuse them.
    pub(super) fn probe_granularity(&self) -> Option<u64> {
        let api = self.api();
        api.aclrtMallocPhysical
            .and(api.aclrtFreePhysical)
            .and(api.aclrtMapMem)
            .and(api.aclrtUnmapMem)?;
        api.aclrtReleaseMemAddress?;
        let mut bytes = HUGE_PAGE;
        if api.aclrtMemGetAllocationGranularity.is_some() {
            let properties = PhysicalProperties::huge_pages(self.index);
            // SAFETY: both pointers are to live locals.
            unsafe {
                optional!(self.aclrtMemGetAllocationGranularity(
                    &properties,
                    GRANULARITY_MINIMUM,
                    &mut bytes
                ))
            }
            .ok()?;
        }
        let bytes = NonZero::new(bytes)?.get() as u64;
        match self.map_one_page(bytes) {
            // A card that is full now may have room later.
            Err(error) if !error.is_out_of_memory() => {
                tracing::debug!(%error, "the device cannot map pages");
                None
            }
            _ => Some(bytes),
        }
    }

    /// Maps a page, and undoes every step that succeeded.
    fn map_one_page(&self, bytes: u64) -> Result<()> {
        let base = self.reserve(bytes)?;
        let mapped = self.alloc_page(bytes).and_then(|page| {
            // SAFETY: the range and the page were just obtained, and nothing else knows of them.
            unsafe {
                let mapped = self.map(base, bytes, page).and_then(|()| self.unmap(base));
                mapped.and(self.free_page(page))
            }
        });
        // SAFETY: as above.
        mapped.and(unsafe { self.unreserve(base) })
    }

    /// Whether the task scheduler can write only to memory of its own kind.
    fn is_scheduler_limited(&self) -> Result<bool> {
        let mut answer = 0;
        if self.api().rtGetRtCapability.is_some() {
            // SAFETY: the pointer is to a live local.
            unsafe {
                optional!(self.rtGetRtCapability(
                    sys::FEATURE_TYPE_MEMORY,
                    sys::MEMORY_INFO_TS_LIMITED,
                    &mut answer
                ))
            }?;
        }
        Ok(answer == sys::CAPABILITY_SUPPORTED)
    }
}

impl VirtualMemory for AscendDevice {
    fn granularity(&self) -> u64 {
        self.granularity.unwrap_or(HUGE_PAGE as u64)
    }

    fn max_reservation(&self) -> u64 {
        super::MAX_RESERVATION
    }

    fn reserve(&self, bytes: u64) -> Result<DeviceAddress> {
        let mut base = null_mut();
        // SAFETY: the first pointer is to a live local, and no particular address is asked for.
        unsafe {
            optional!(self.aclrtReserveMemAddress(&mut base, bytes as usize, 0, null_mut(), 0) for bytes)
        }?;
        Ok(DeviceAddress::new(base.addr() as u64))
    }

    unsafe fn unreserve(&self, base: DeviceAddress) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { optional!(self.aclrtReleaseMemAddress(pointer(base))) }
    }

    fn alloc_page(&self, bytes: u64) -> Result<RawPage> {
        let mut page = null_mut();
        let properties = PhysicalProperties::huge_pages(self.index);
        // SAFETY: both pointers are to live locals.
        unsafe {
            optional!(self.aclrtMallocPhysical(&mut page, bytes as usize, &properties, 0) for bytes)
        }?;
        Ok(RawPage(page.expose_provenance()))
    }

    unsafe fn free_page(&self, page: RawPage) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe { optional!(self.aclrtFreePhysical(handle(page.0))) }
    }

    unsafe fn map(&self, at: DeviceAddress, bytes: u64, page: RawPage) -> Result<()> {
        // SAFETY: the caller vouches for the range and the handle.
        unsafe {
            optional!(self.aclrtMapMem(pointer(at), bytes as usize, 0, handle(page.0), 0) for bytes)
        }
    }

    unsafe fn unmap(&self, at: DeviceAddress) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { optional!(self.aclrtUnmapMem(pointer(at))) }
    }
}

impl Dump for AscendDevice {
    unsafe fn load_info(&self, message: DeviceAddress, bytes: u32) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { optional!(self.rtDatadumpInfoLoad(pointer(message), bytes)) }
    }

    fn alloc_record(&self, bytes: u64) -> Result<Option<DeviceAddress>> {
        if !self.is_scheduler_limited()? {
            return Ok(None);
        }
        let mut base = null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe {
            optional!(self.rtMalloc(&mut base, bytes, sys::MEMORY_TS, sys::MODULE_APPLICATION) for bytes)
        }?;
        Ok(Some(DeviceAddress::new(base.addr() as u64)))
    }

    unsafe fn free_record(&self, address: DeviceAddress) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { optional!(self.rtFree(pointer(address))) }
    }

    unsafe fn register_overflow(
        &self,
        target: RawTarget,
        mode: OverflowMode,
        buffer: DeviceAddress,
    ) -> Result<TaskId> {
        let mut id = TaskId { stream: 0, task: 0 };
        let mode = mode as u32;
        let buffer = pointer(buffer);
        // These two write the stream's id first; the two in `last_task` write the task's first.
        let stream_id = &raw mut id.stream;
        let task_id = &raw mut id.task;
        // SAFETY: the caller vouches for the handle and the buffer; the ids are written to a live local.
        unsafe {
            match target {
                RawTarget::Model(model) => {
                    optional!(self.rtDebugRegister(
                        handle(model.0),
                        mode,
                        buffer,
                        stream_id,
                        task_id
                    ))
                }
                RawTarget::Stream(stream) => {
                    optional!(self.rtDebugRegisterForStream(
                        handle(stream.0),
                        mode,
                        buffer,
                        stream_id,
                        task_id
                    ))
                }
            }
        }?;
        Ok(id)
    }

    unsafe fn unregister_overflow(&self, target: RawTarget) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        unsafe {
            match target {
                RawTarget::Model(model) => optional!(self.rtDebugUnRegister(handle(model.0))),
                RawTarget::Stream(stream) => {
                    optional!(self.rtDebugUnRegisterForStream(handle(stream.0)))
                }
            }
        }
    }

    unsafe fn last_task(&self, model: Option<RawModel>) -> Result<TaskId> {
        let mut id = TaskId { stream: 0, task: 0 };
        // SAFETY: the caller vouches for the handle; the ids are written to a live local.
        unsafe {
            match model {
                Some(model) => {
                    optional!(self.rtModelGetTaskId(handle(model.0), &mut id.task, &mut id.stream))
                }
                None => optional!(self.rtGetTaskIdAndStreamID(&mut id.task, &mut id.stream)),
            }
        }?;
        Ok(id)
    }
}
