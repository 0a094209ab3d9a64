//! What an allocator has done.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use npumem::adapter::Pool;

use super::arguments::{device_of, if_open, path_of};
use super::report::guard;
use crate::allocator::Allocator;
use crate::error::AllocatorError;
use crate::numbers::{NpumemCounts, NpumemPiece, NpumemStats};

/// Fills in a caller's struct, which may be of an earlier or a later release.
///
/// # Safety
///
/// `out` is null, or `size` bytes can be written there.
unsafe fn fill<T: Default>(
    device: c_int,
    out: *mut T,
    size: usize,
    name: &'static str,
    read: fn(&Allocator) -> T,
) -> c_int {
    guard(|| {
        let numbers = Allocator::get(device_of(device)?)?.map_or_else(T::default, read);
        if out.is_null() {
            return Err(AllocatorError::BadArgument(name));
        }
        let out = out.cast::<u8>();
        // SAFETY: the caller vouches for `size` bytes, and no more of `numbers` are read than it has.
        unsafe {
            out.write_bytes(0, size);
            out.copy_from((&raw const numbers).cast(), size.min(size_of::<T>()));
        }
        Ok(())
    })
}

/// Fills in `stats`, whose `sizeof` is `size`. All is zero before the allocator is opened.
///
/// # Safety
///
/// `stats` is null, or `size` bytes can be written there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_stats(
    device: c_int,
    stats: *mut NpumemStats,
    size: usize,
) -> c_int {
    // SAFETY: the caller vouches for the bytes.
    unsafe { fill(device, stats, size, "stats", Allocator::stats) }
}

/// The same for PyTorch's statistics. All is zero without `npumem_set_counting`.
///
/// # Safety
///
/// `counts` is null, or `size` bytes can be written there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_counts(
    device: c_int,
    counts: *mut NpumemCounts,
    size: usize,
) -> c_int {
    // SAFETY: the caller vouches for the bytes.
    unsafe { fill(device, counts, size, "counts", Allocator::counts) }
}

/// Starts the sums and the refusals of `npumem_counts` afresh.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_reset_sums(device: c_int) -> c_int {
    if_open(device, |allocator| {
        allocator.reset_sums();
        Ok(())
    })
}

/// The limit that the device's pool has, or would get on a device of this size; 0 on failure. It opens nothing.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_limit(device: c_int, device_bytes: u64) -> u64 {
    let mut limit = 0;
    guard(|| {
        let device = device_of(device)?;
        limit = match Allocator::get(device)? {
            Some(allocator) => allocator.stats().limit,
            None => Allocator::settings(device)?.limit_on(device_bytes),
        };
        Ok(())
    });
    limit
}

/// Calls `visit` with each freed block that other streams may still be using, lowest first. No lock is held then.
///
/// # Safety
///
/// `visit` may be called with `data` until this returns. It does not throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_visit_pending(
    device: c_int,
    visit: Option<unsafe extern "C" fn(block: *mut c_void, data: *mut c_void)>,
    data: *mut c_void,
) -> c_int {
    if_open(device, |allocator| {
        let visit = visit.ok_or(AllocatorError::BadArgument("visit"))?;
        for address in allocator.pending_frees() {
            // SAFETY: the caller vouches for the function and its data.
            unsafe { visit(with_exposed_provenance_mut(address), data) };
        }
        Ok(())
    })
}

/// The same for every block and hole.
///
/// # Safety
///
/// As for `npumem_visit_pending`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_visit_pieces(
    device: c_int,
    visit: Option<unsafe extern "C" fn(piece: NpumemPiece, data: *mut c_void)>,
    data: *mut c_void,
) -> c_int {
    if_open(device, |allocator| {
        let visit = visit.ok_or(AllocatorError::BadArgument("visit"))?;
        for piece in allocator.pieces() {
            // SAFETY: the caller vouches for the function and its data.
            unsafe { visit(piece, data) };
        }
        Ok(())
    })
}

/// 1 if the device can map pages, and else 0. Without them, a pool takes its whole limit at once.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_can_map(device: c_int) -> c_int {
    let mut can_map = false;
    guard(|| {
        can_map = crate::device::open(device_of(device)?)?
            .page_size()
            .is_some();
        Ok(())
    });
    can_map.into()
}

/// The limit of a pool that maps pages and is given none, on a device of this size.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_default_limit(device_bytes: u64) -> u64 {
    Pool::default_limit(device_bytes)
}

/// Lowers the peaks to what is live and reserved now.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_reset_peaks(device: c_int) -> c_int {
    if_open(device, |allocator| {
        allocator.reset_peaks();
        Ok(())
    })
}

/// Saves what has been recorded so far. Recording goes on.
///
/// # Safety
///
/// `path` is a C string, or null for the path that was set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_save_recording(device: c_int, path: *const c_char) -> c_int {
    // SAFETY: the caller vouches for the string.
    guard(|| Allocator::open(device_of(device)?)?.save_recording(unsafe { path_of(path) }?))
}
