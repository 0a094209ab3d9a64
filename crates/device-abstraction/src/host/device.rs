//! Host memory as a [`Device`].

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

use super::mapping::{HUGE_PAGE, Mapping, pointer};
use super::system::System;
use crate::error::invalid;
use crate::raw::{Device, RawEvent, RawPage, RawStream, Transfer, VirtualMemory};
use crate::{DeviceAddress, DeviceError, DeviceInfo, MemoryInfo, Result};

/// Asking the system reads several files, so it is asked once for this much growth.
const BYTES_PER_INQUIRY: u64 = 64 << 20;
/// An eighth of the 47 bits that a process has on x86-64.
const MAX_RESERVATION: u64 = 1 << 44;

#[derive(Debug)]
pub(super) struct HostDevice {
    system: System,
    capacity: u64,
    last_handle: AtomicUsize,
    /// Held for reading while device memory is read, and for writing while it is written or unmapped.
    memory: RwLock<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    /// Allocations and reservations, by their first address.
    mappings: BTreeMap<u64, Mapping>,
    /// The end of each range that may be touched, by its start.
    open: BTreeMap<u64, u64>,
    /// The size of each page.
    pages: BTreeMap<usize, u64>,
    /// The bytes in allocations and pages.
    held: u64,
    /// How much more may be held before the system is asked again.
    credit: u64,
}

impl Memory {
    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        mapping.range.contains(&address).then_some(mapping)
    }

    /// The pointer to a range that has memory behind all of it.
    fn checked(&self, at: DeviceAddress, bytes: u64) -> Result<*mut u8> {
        let mut next = at.get();
        // Anything else was adopted, and its owner vouches for it.
        if self.mapping_at(next).is_some() {
            while next < at.offset(bytes).get() {
                match self.open.range(..=next).next_back() {
                    Some((_, &end)) if end > next => next = end,
                    _ => {
                        return invalid(format!(
                            "{bytes} bytes at {at} reach the unmapped address {next:#x}; map its page first"
                        ));
                    }
                }
            }
        }
        Ok(pointer(at.get()))
    }
}

impl HostDevice {
    pub(super) fn open(capacity: Option<u64>) -> Result<Self> {
        let system = System("/".into());
        Ok(Self {
            capacity: system.memory()?.total.min(capacity.unwrap_or(u64::MAX)),
            system,
            last_handle: AtomicUsize::new(0),
            memory: RwLock::default(),
        })
    }

    fn new_handle(&self) -> usize {
        self.last_handle.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn free_beside(&self, held: u64) -> Result<u64> {
        // The system counts memory only once it is touched, but what we have handed out will be.
        let untouched = held.saturating_sub(self.system.resident_bytes());
        let available = self.system.memory()?.free.saturating_sub(untouched);
        Ok(available.min(self.capacity - held))
    }

    /// The system would promise any amount and kill the process later, so the refusal has to be ours.
    fn take(&self, memory: &mut Memory, bytes: u64) -> Result<()> {
        if bytes > memory.credit {
            let free = self.free_beside(memory.held)?;
            if bytes > free {
                return Err(DeviceError::OutOfMemory {
                    call: "the host",
                    requested: bytes,
                    message: format!("{free} of {} bytes are free", self.capacity),
                });
            }
            memory.credit = free.min(bytes + BYTES_PER_INQUIRY);
        }
        memory.credit -= bytes;
        memory.held += bytes;
        Ok(())
    }
}

// SAFETY: allocations have the size asked for, and all work is done before its call returns.
unsafe impl Device for HostDevice {
    fn info(&self) -> DeviceInfo {
        DeviceInfo::hardware("host", 0)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let held = self.memory.read().held;
        Ok(MemoryInfo {
            free: self.free_beside(held)?,
            total: self.capacity,
        })
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn alloc(&self, bytes: u64) -> Result<DeviceAddress> {
        if bytes == 0 {
            return invalid("cannot allocate 0 bytes");
        }
        let mut memory = self.memory.write();
        self.take(&mut memory, bytes)?;
        let mapping = Mapping::reserve(bytes)
            .and_then(|mapping| mapping.open(&mapping.range).map(|()| mapping))
            .inspect_err(|_| memory.held -= bytes)?;
        let start = mapping.range.start;
        memory.open.insert(start, mapping.range.end);
        memory.mappings.insert(start, mapping);
        Ok(DeviceAddress::new(start))
    }

    unsafe fn free(&self, address: DeviceAddress) -> Result<()> {
        let mut memory = self.memory.write();
        let Some(end) = memory.open.remove(&address.get()) else {
            return invalid(format!("{address} is not an allocation of the host device"));
        };
        memory.held -= end - address.get();
        memory.mappings.remove(&address.get());
        Ok(())
    }

    fn alloc_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        let address = self.alloc(bytes as u64)?;
        Ok(NonNull::new(pointer(address.get())).expect("the system maps nothing at address 0"))
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) -> Result<()> {
        // SAFETY: `alloc_host` got it from `alloc`.
        unsafe { self.free(DeviceAddress::new(memory.addr().get() as u64)) }
    }

    unsafe fn copy(&self, transfer: Transfer, bytes: u64, _: Option<RawStream>) -> Result<()> {
        let len = bytes as usize;
        match transfer {
            Transfer::Upload { from, to } => {
                let memory = self.memory.write();
                // SAFETY: the caller vouches for `from`. `to` is mapped, and the lock excludes other access.
                unsafe { memory.checked(to, bytes)?.copy_from(from, len) }
            }
            Transfer::Download { from, to } => {
                let memory = self.memory.read();
                // SAFETY: the caller vouches for `to`. `from` is mapped, and the lock excludes writers.
                unsafe { to.copy_from(memory.checked(from, bytes)?, len) }
            }
            Transfer::OnDevice { from, to } => {
                let memory = self.memory.write();
                let from = memory.checked(from, bytes)?;
                // SAFETY: both ranges are mapped, and the lock excludes other access.
                unsafe { memory.checked(to, bytes)?.copy_from(from, len) }
            }
        }
        Ok(())
    }

    unsafe fn fill(
        &self,
        at: DeviceAddress,
        value: u8,
        bytes: u64,
        _: Option<RawStream>,
    ) -> Result<()> {
        let memory = self.memory.write();
        // SAFETY: the range is mapped, and the lock excludes other access.
        unsafe {
            memory
                .checked(at, bytes)?
                .write_bytes(value, bytes as usize)
        };
        Ok(())
    }

    fn create_stream(&self) -> Result<RawStream> {
        Ok(RawStream(self.new_handle()))
    }

    unsafe fn destroy_stream(&self, _: RawStream) -> Result<()> {
        Ok(())
    }

    unsafe fn synchronize_stream(&self, _: RawStream) -> Result<()> {
        Ok(())
    }

    fn create_event(&self) -> Result<RawEvent> {
        Ok(RawEvent(self.new_handle()))
    }

    unsafe fn destroy_event(&self, _: RawEvent) -> Result<()> {
        Ok(())
    }

    unsafe fn record_event(&self, _: RawEvent, _: RawStream) -> Result<()> {
        Ok(())
    }

    unsafe fn wait_event(&self, _: RawStream, _: RawEvent) -> Result<()> {
        Ok(())
    }

    unsafe fn query_event(&self, _: RawEvent) -> Result<bool> {
        Ok(true)
    }

    unsafe fn synchronize_event(&self, _: RawEvent) -> Result<()> {
        Ok(())
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(self)
    }
}

/// A page is only a share of the capacity. The system supplies its memory when it is first touched.
impl VirtualMemory for HostDevice {
    fn granularity(&self) -> u64 {
        HUGE_PAGE
    }

    fn max_reservation(&self) -> u64 {
        MAX_RESERVATION
    }

    fn reserve(&self, bytes: u64) -> Result<DeviceAddress> {
        let mapping = Mapping::reserve(bytes)?;
        let start = mapping.range.start;
        self.memory.write().mappings.insert(start, mapping);
        Ok(DeviceAddress::new(start))
    }

    unsafe fn unreserve(&self, base: DeviceAddress) -> Result<()> {
        self.memory.write().mappings.remove(&base.get());
        Ok(())
    }

    fn alloc_page(&self, bytes: u64) -> Result<RawPage> {
        let mut memory = self.memory.write();
        self.take(&mut memory, bytes)?;
        let page = self.new_handle();
        memory.pages.insert(page, bytes);
        Ok(RawPage(page))
    }

    unsafe fn free_page(&self, page: RawPage) -> Result<()> {
        let mut memory = self.memory.write();
        memory.held -= memory.pages.remove(&page.0).unwrap_or(0);
        Ok(())
    }

    unsafe fn map(&self, at: DeviceAddress, bytes: u64, _: RawPage) -> Result<()> {
        let mut memory = self.memory.write();
        let part = at.get()..at.offset(bytes).get();
        let Some(mapping) = memory.mapping_at(part.start) else {
            return invalid(format!("{at} is not reserved"));
        };
        mapping.open(&part)?;
        memory.open.insert(part.start, part.end);
        Ok(())
    }

    unsafe fn unmap(&self, at: DeviceAddress) -> Result<()> {
        let mut memory = self.memory.write();
        let start = at.get();
        let Some((mapping, &end)) = memory.mapping_at(start).zip(memory.open.get(&start)) else {
            return invalid(format!("no mapping starts at {at}"));
        };
        // SAFETY: the lock excludes copies now, and `checked` refuses them from here on.
        unsafe { mapping.close(&(start..end)) }?;
        memory.open.remove(&start);
        Ok(())
    }
}
