use std::sync::Arc;

use super::Context;
use crate::error::{check_range, invalid};
use crate::raw::Transfer;
use crate::{DeviceAddress, Result};

/// The most host memory that a copy between two devices uses.
const RELAY_BYTES: u64 = 8 << 20;

/// The owner of a range of device addresses.
pub(super) trait Backing: Send + Sync {
    fn context(&self) -> &Context;
}

struct Allocation {
    context: Context,
    base: DeviceAddress,
}

impl Backing for Allocation {
    fn context(&self) -> &Context {
        &self.context
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `base` came from `alloc`, and queued copies hold this value, so none is left.
        self.context
            .note_drop(unsafe { self.context.device().free(self.base) });
    }
}

/// Memory that someone else frees.
struct Adopted<Owner> {
    context: Context,
    _owner: Owner,
}

impl<Owner: Send + Sync> Backing for Adopted<Owner> {
    fn context(&self) -> &Context {
        &self.context
    }
}

/// A range of device memory.
///
/// Clones and slices share the allocation. It is freed when the last of them is dropped and the work queued
/// on it through a [`Stream`](crate::Stream) is known to be done.
///
/// The methods here act at once and are **not ordered with any stream**: synchronise first, or queue the
/// copy on the stream.
#[derive(Clone, derive_more::Debug)]
#[debug("DeviceBuffer({address}, {len} bytes)")]
pub struct DeviceBuffer {
    pub(super) backing: Arc<dyn Backing>,
    pub(super) address: DeviceAddress,
    pub(super) len: u64,
}

impl DeviceBuffer {
    fn alloc(context: &Context, len: u64) -> Result<Self> {
        if len == 0 {
            return invalid("cannot allocate 0 bytes of device memory");
        }
        let base = context.device().alloc(len)?;
        Ok(Self {
            backing: Arc::new(Allocation {
                context: context.clone(),
                base,
            }),
            address: base,
            len,
        })
    }

    pub(super) fn adopt(
        context: &Context,
        address: DeviceAddress,
        len: u64,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        if (address.get() == 0 && len > 0) || address.get().checked_add(len).is_none() {
            return invalid(format!(
                "cannot adopt {len} bytes at {address}: that is not a range of memory"
            ));
        }
        Ok(Self {
            backing: Arc::new(Adopted {
                context: context.clone(),
                _owner: owner,
            }),
            address,
            len,
        })
    }

    /// The device that it is on.
    pub fn context(&self) -> &Context {
        self.backing.context()
    }

    /// The address of its first byte.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it is a slice of no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `offset` on. This allocates nothing.
    pub fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        check_range(offset, len, self.len)?;
        Ok(Self {
            backing: self.backing.clone(),
            address: self.address.offset(offset),
            len,
        })
    }

    /// The same bytes, in a buffer that also keeps `owner` until it, its clones and slices, and the work queued
    /// on them are gone.
    pub fn with_owner(&self, owner: impl Send + Sync + 'static) -> Self {
        Self {
            backing: Arc::new(Adopted {
                context: self.context().clone(),
                _owner: (owner, self.backing.clone()),
            }),
            ..*self
        }
    }

    /// Copies `data` to the device, from `offset` on.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        check_range(offset, data.len() as u64, self.len)?;
        let transfer = Transfer::Upload {
            from: data.as_ptr(),
            to: self.address.offset(offset),
        };
        // SAFETY: the range was checked, and `data` is borrowed for the whole call.
        unsafe { self.copy_now(transfer, data.len() as u64) }
    }

    /// Fills `data` from the device, from `offset` on.
    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        check_range(offset, data.len() as u64, self.len)?;
        let transfer = Transfer::Download {
            from: self.address.offset(offset),
            to: data.as_mut_ptr(),
        };
        // SAFETY: the range was checked, and `data` is borrowed exclusively for the whole call.
        unsafe { self.copy_now(transfer, data.len() as u64) }
    }

    /// Copies the whole buffer to the host.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        match usize::try_from(self.len) {
            Ok(len) if data.try_reserve_exact(len).is_ok() => data.resize(len, 0),
            _ => {
                return invalid(format!(
                    "the host has no room for {} bytes; read it in parts",
                    self.len
                ));
            }
        }
        self.read(0, &mut data)?;
        Ok(data)
    }

    /// Sets every byte to `value`.
    pub fn fill(&self, value: u8) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is this buffer, which `self` keeps alive for the whole call.
        unsafe {
            self.context()
                .device()
                .fill(self.address, value, self.len, None)
        }
    }

    /// Copies a buffer of the same length into this one; from another device, by way of the host.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        if !self.needs_copy_from(source)? {
            return Ok(());
        }
        if self.context() == source.context() {
            let transfer = Transfer::OnDevice {
                from: source.address,
                to: self.address,
            };
            // SAFETY: both ranges are whole, disjoint buffers of this device, borrowed for the call.
            return unsafe { self.copy_now(transfer, self.len) };
        }
        let mut relay = vec![0; self.len.min(RELAY_BYTES) as usize];
        for offset in (0..self.len).step_by(relay.len()) {
            let part = &mut relay[..(self.len - offset).min(RELAY_BYTES) as usize];
            source.read(offset, part)?;
            self.write(offset, part)?;
        }
        Ok(())
    }

    /// Checks the two ends of a copy, and says whether any byte has to move.
    pub(super) fn needs_copy_from(&self, source: &Self) -> Result<bool> {
        if self.len != source.len {
            return invalid(format!(
                "cannot copy {} bytes into a buffer of {}; slice the longer one",
                source.len, self.len
            ));
        }
        if self.context() != source.context() {
            return Ok(!self.is_empty());
        }
        match self.address.get().abs_diff(source.address.get()) {
            0 => Ok(false),
            distance if distance < self.len => invalid(format!(
                "cannot copy {source:?} to {self:?}: they overlap; use a third buffer"
            )),
            _ => Ok(!self.is_empty()),
        }
    }

    /// # Safety
    ///
    /// Both ends of `transfer` are valid for `bytes` bytes.
    unsafe fn copy_now(&self, transfer: Transfer, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges, and a copy without a stream is over on return.
        unsafe { self.context().device().copy(transfer, bytes, None) }
    }
}

impl Context {
    /// Allocates device memory, not cleared and aligned to [`MIN_ALIGNMENT`](crate::raw::MIN_ALIGNMENT).
    pub fn alloc(&self, bytes: u64) -> Result<DeviceBuffer> {
        DeviceBuffer::alloc(self, bytes)
    }

    /// Wraps device memory that the framework allocated. It is never freed here: `owner` is dropped instead,
    /// after the last clone and slice and the work queued on them. Pass `()` for memory that outlives those.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `address` are memory of this device, and stay so until `owner` is dropped.
    /// On the host device they are initialised, and nothing else accesses them during a call on the result.
    pub unsafe fn adopt_buffer(
        &self,
        address: DeviceAddress,
        len: u64,
        owner: impl Send + Sync + 'static,
    ) -> Result<DeviceBuffer> {
        DeviceBuffer::adopt(self, address, len, owner)
    }
}
