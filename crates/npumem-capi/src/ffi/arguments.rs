//! From C's arguments to ours.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use npumem::device::raw::RawStream;

use super::report::guard;
use crate::allocator::Allocator;
use crate::device::Device;
use crate::error::{AllocatorError, Result};

/// The `device` of the host's memory. Ascend cards are numbered from 0.
pub const NPUMEM_HOST: c_int = -1;

#[inline]
pub(super) fn device_of(number: c_int) -> Result<Device> {
    match number {
        NPUMEM_HOST => Ok(Device::Host),
        0.. => Ok(Device::Ascend(number as u32)),
        _ => Err(AllocatorError::NoSuchDevice(number.into())),
    }
}

#[inline]
pub(super) fn handle(stream: *mut c_void) -> RawStream {
    RawStream(stream.expose_provenance())
}

pub(super) fn if_open(device: c_int, action: impl FnOnce(&Allocator) -> Result<()>) -> c_int {
    guard(|| Allocator::get(device_of(device)?)?.map_or(Ok(()), action))
}

/// # Safety
///
/// `path` is null, or a C string that outlives the result.
pub(super) unsafe fn path_of<'a>(path: *const c_char) -> Result<Option<&'a Path>> {
    if path.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the string.
    let text = unsafe { CStr::from_ptr(path) }.to_str();
    Ok(Some(Path::new(
        text.or(Err(AllocatorError::BadArgument("path")))?,
    )))
}
