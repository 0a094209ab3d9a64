//! Getting and returning memory.

use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use super::arguments::{device_of, handle, if_open};
use super::report::guard;
use crate::allocator::Allocator;
use crate::error::{AllocatorError, Result};
use crate::numbers::NpumemBlock;
use crate::owners::NpumemOwner;

/// Calls `action` on each open allocator until one knows the block.
#[inline]
fn on_owner(block: *mut c_void, action: impl Fn(&Allocator, usize) -> Result<()>) -> c_int {
    guard(|| {
        let mut answers = Allocator::all().map(|allocator| action(allocator, block.addr()));
        match answers.find(|answer| !matches!(answer, Err(AllocatorError::NotMine(_)))) {
            Some(answer) => answer,
            None if block.is_null() => Ok(()),
            None => Err(AllocatorError::NotMine(block.addr())),
        }
    })
}

/// Opens the device's allocator, which fixes its settings. The first allocation does so too.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_open(device: c_int) -> c_int {
    guard(|| Allocator::open(device_of(device)?).map(drop))
}

/// Allocates for work on `stream`, at a multiple of 512 bytes. This is the prototype that torch_npu and MindSpore call.
/// Returns null for size 0, and on failure. The host ignores `stream`.
///
/// # Safety
///
/// On a card, `stream` is an `aclrtStream` of its default context, and stays so until the allocator is detached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_alloc(
    size: usize,
    device: c_int,
    stream: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller vouches for the stream.
    unsafe { npumem_alloc_for(size, device, stream, std::ptr::null()) }
}

/// The same for an owner, which a failure's text and the recording then name.
///
/// # Safety
///
/// As for `npumem_alloc`. `owner` is null, or was made for this device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_alloc_for(
    size: usize,
    device: c_int,
    stream: *mut c_void,
    owner: *const NpumemOwner,
) -> *mut c_void {
    let mut address = 0;
    if size > 0 {
        guard(|| {
            let allocator = Allocator::open(device_of(device)?)?;
            // SAFETY: the caller vouches for the stream and the owner.
            address = unsafe { allocator.alloc_for(size as u64, handle(stream), owner.as_ref()) }?;
            Ok(())
        });
    }
    with_exposed_provenance_mut(address)
}

/// `npumem_release`, with the prototype that torch_npu and MindSpore call. `size` and `stream` are ignored.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_free(block: *mut c_void, size: usize, device: c_int, stream: *mut c_void) {
    let _ = (size, stream);
    if !block.is_null() {
        guard(|| match Allocator::get(device_of(device)?)? {
            Some(allocator) => allocator.free(block.addr()),
            None => Err(AllocatorError::NotMine(block.addr())),
        });
    }
}

/// Frees a block of any device, without waiting: its work need only be queued. Null is ignored.
/// Any other address that is not the start of a live block gives `NPUMEM_NOT_MINE`.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_release(block: *mut c_void) -> c_int {
    on_owner(block, Allocator::free)
}

/// `npumem_release` for a caller that may not wait for `flush`, such as a destructor. It calls neither that nor the
/// device: a block that other streams use is freed by the device's next request, trim or `npumem_settle`.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_retire(block: *mut c_void) -> c_int {
    on_owner(block, Allocator::retire)
}

/// Frees the blocks that `npumem_retire` had to leave.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_settle(device: c_int) -> c_int {
    if_open(device, Allocator::settle)
}

/// Describes a live block of any device.
///
/// # Safety
///
/// `description` is null, or can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_describe(
    block: *mut c_void,
    description: *mut NpumemBlock,
) -> c_int {
    if block.is_null() || description.is_null() {
        let name = if block.is_null() {
            "block"
        } else {
            "description"
        };
        return guard(|| Err(AllocatorError::BadArgument(name)));
    }
    on_owner(block, |owner, address| {
        let found = owner.describe(address)?;
        // SAFETY: it is not null, and the caller vouches for it.
        unsafe { description.write(found) };
        Ok(())
    })
}

/// Declares that `stream` uses the block too. Once it is freed, it is not reused until that stream has finished
/// what was queued before the free. Null and the block's own stream are ignored.
///
/// # Safety
///
/// As for `npumem_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_record_stream(block: *mut c_void, stream: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for the stream.
    on_owner(block, |owner, address| unsafe {
        owner.record_stream(address, handle(stream))
    })
}

/// Undoes `npumem_record_stream`. The block's own stream must already be ordered after that use.
///
/// # Safety
///
/// As for `npumem_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_erase_stream(block: *mut c_void, stream: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for the stream.
    on_owner(block, |owner, address| unsafe {
        owner.erase_stream(address, handle(stream))
    })
}

/// Waits for work on freed blocks, and gives unused memory back to the driver or the system.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_trim(device: c_int) -> c_int {
    if_open(device, |allocator| allocator.trim().map(drop))
}

/// From now on, calls neither the device nor `flush`: frees are accepted and ignored, and requests fail.
/// Call it before `aclFinalize`. A card is detached by itself at exit and in a forked child.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_detach(device: c_int) -> c_int {
    if_open(device, |allocator| {
        allocator.detach();
        Ok(())
    })
}
