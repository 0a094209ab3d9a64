//! The C functions. `cargo xtask codegen` makes `include/npumem.h` from this file.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::with_exposed_provenance_mut;

use npumem::adapter::Pool;
use npumem::device::raw::RawStream;
use serde::Serialize;

use crate::report::{self, guard};
use crate::{Allocator, AllocatorError, Device, Result, Settings};

/// The `device` of the host's memory. Ascend cards are numbered from 0.
pub const NPUMEM_HOST: c_int = -1;

/// The call succeeded.
pub const NPUMEM_OK: c_int = 0;
/// No live block starts at that address. Nothing changed.
pub const NPUMEM_NOT_MINE: c_int = 1;
/// There is no room, and the error's text says why. The allocator is still usable.
pub const NPUMEM_OUT_OF_MEMORY: c_int = 2;
/// An argument is wrong, or a setting came after the allocator was opened.
pub const NPUMEM_BAD_CALL: c_int = 3;
/// The device or its driver is missing, has failed, or may no longer be used.
pub const NPUMEM_DEVICE_ERROR: c_int = 4;
/// A recording cannot be read or written.
pub const NPUMEM_FILE_ERROR: c_int = 5;
/// The library has a bug.
pub const NPUMEM_BUG: c_int = 6;

/// An allocator's numbers at one moment. Later releases add fields only at the end.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NpumemStats {
    /// The bytes that live blocks asked for, with their extra bytes.
    pub live_bytes: u64,
    /// The bytes that they occupy, with rounding.
    pub allocated_bytes: u64,
    /// The bytes of freed blocks that other streams may still be using.
    pub pending_bytes: u64,
    /// The bytes that the pool holds.
    pub reserved_bytes: u64,
    /// The most that it may hold.
    pub limit: u64,
    /// The most that `live_bytes` has been.
    pub peak_live_bytes: u64,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: u64,
    /// How many blocks are live.
    pub live_blocks: u64,
    /// Driver calls made to obtain, move or return memory.
    pub driver_calls: u64,
    /// How often the host was made to wait for the device.
    pub waits: u64,
    /// How many requests were refused for lack of memory.
    pub refusals: u64,
    /// How many requests there were, if there is a guide.
    pub guided_requests: u64,
    /// How many of those went where the plan says.
    pub followed_requests: u64,
}

#[inline]
fn device_of(number: c_int) -> Result<Device> {
    match number {
        NPUMEM_HOST => Ok(Device::Host),
        0.. => Ok(Device::Ascend(number as u32)),
        _ => Err(AllocatorError::NoSuchDevice(number.into())),
    }
}

#[inline]
fn handle(stream: *mut c_void) -> RawStream {
    RawStream(stream.expose_provenance())
}

fn configure(device: c_int, change: impl FnOnce(Settings) -> Settings) -> Result<()> {
    Allocator::configure(device_of(device)?, change)
}

fn if_open(device: c_int, action: impl FnOnce(&Allocator) -> Result<()>) -> c_int {
    guard(|| Allocator::get(device_of(device)?)?.map_or(Ok(()), action))
}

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

/// # Safety
///
/// `path` is null, or a C string that outlives the result.
unsafe fn path_of<'a>(path: *const c_char) -> Result<Option<&'a Path>> {
    if path.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the string.
    let text = unsafe { CStr::from_ptr(path) }.to_str();
    Ok(Some(Path::new(
        text.or(Err(AllocatorError::BadArgument("path")))?,
    )))
}

/// Sets the most that the device's pool may hold. The default is 15/16 of the device, less 10 MiB.
/// Like every `npumem_set_` function, it must come before the allocator is opened.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_limit(device: c_int, bytes: u64) -> c_int {
    guard(|| configure(device, |settings| settings.limit(bytes)))
}

/// Adds `bytes` to every request, before rounding to 512. The default is 32 on Ascend, and 0 on the host.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_extra_bytes(device: c_int, bytes: u64) -> c_int {
    guard(|| configure(device, |settings| settings.extra_bytes(bytes)))
}

/// With 0, the pool takes its whole limit at once and maps no pages.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_virtual_memory(device: c_int, is_used: c_int) -> c_int {
    guard(|| configure(device, |settings| settings.virtual_memory(is_used != 0)))
}

/// Records the requests in the file at `path`, which is brought up to date four times a second, when a request is
/// refused for lack of memory, and at exit. If another process of the job has that file, `.rankN` or `.pidN` is
/// added to its name. If another device of this process has it, `.npuN` is.
///
/// # Safety
///
/// `path` is a C string, or null for no recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_set_recording(device: c_int, path: *const c_char) -> c_int {
    guard(|| {
        // SAFETY: the caller vouches for the string.
        let path = unsafe { path_of(path) }?;
        configure(device, |settings| settings.recording(path.map(Into::into)))
    })
}

/// Reads the recording, snapshot or profile at `path` and plans it now, to guide the pool.
///
/// # Safety
///
/// `path` is a C string, or null for no guide.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_set_guide(device: c_int, path: *const c_char) -> c_int {
    guard(|| {
        // SAFETY: the caller vouches for the string.
        let path = unsafe { path_of(path) }?;
        let Some(path) = path else {
            return configure(device, |settings| settings.guide(None));
        };
        for warning in Allocator::set_guide(&[device_of(device)?], path)?.warnings {
            tracing::warn!("{warning}");
        }
        Ok(())
    })
}

/// For a framework that queues launches on the host: `flush` must hand all of the stream's launches to the driver.
/// It is called before an event is recorded on the stream or the stream is waited for, and so before any unmapping.
/// No lock is held then, so it may block and may call this library. The host never calls it.
///
/// # Safety
///
/// Any thread may call `flush` with `data`, until the allocator is detached. It does not throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_set_flush(
    device: c_int,
    flush: Option<unsafe extern "C" fn(device: c_int, stream: *mut c_void, data: *mut c_void)>,
    data: *mut c_void,
) -> c_int {
    let data = data.expose_provenance();
    guard(|| {
        let flush = flush.ok_or(AllocatorError::BadArgument("flush"))?;
        // SAFETY: the caller vouches for the function and its data.
        let call = move |stream: RawStream| unsafe {
            flush(
                device,
                with_exposed_provenance_mut(stream.0),
                with_exposed_provenance_mut(data),
            );
        };
        configure(device, |settings| settings.flush_launches(call))
    })
}

/// Replaces the device's settings with those of `source`, so that a guide is planned once for many cards.
/// A `flush` is not copied.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_copy_settings(device: c_int, source: c_int) -> c_int {
    guard(|| {
        let copy = Allocator::settings(device_of(source)?)?;
        configure(device, |own| Settings {
            flush: own.flush,
            ..copy
        })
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
    let mut address = 0;
    if size > 0 {
        guard(|| {
            let allocator = Allocator::open(device_of(device)?)?;
            // SAFETY: the caller vouches for the stream.
            address = unsafe { allocator.alloc(size as u64, handle(stream)) }?;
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
    guard(|| {
        let numbers = NpumemStats::of(device_of(device)?)?;
        if stats.is_null() {
            return Err(AllocatorError::BadArgument("stats"));
        }
        let known = size.min(size_of::<NpumemStats>());
        // SAFETY: the caller vouches for `size` bytes, and `numbers` has at least `known`.
        unsafe {
            stats.cast::<u8>().write_bytes(0, size);
            stats
                .cast::<u8>()
                .copy_from((&raw const numbers).cast(), known);
        }
        Ok(())
    })
}

impl NpumemStats {
    /// The device's numbers. All are zero before its allocator is opened.
    pub fn of(device: Device) -> Result<Self> {
        Ok(Allocator::get(device)?.map_or_else(Self::default, stats_of))
    }
}

fn stats_of(allocator: &Allocator) -> NpumemStats {
    let pool = allocator.stats();
    NpumemStats {
        live_bytes: pool.live_bytes,
        allocated_bytes: pool.allocated_bytes,
        pending_bytes: pool.pending_bytes,
        reserved_bytes: pool.reserved_bytes,
        limit: pool.limit,
        peak_live_bytes: pool.peak_live_bytes,
        peak_reserved_bytes: pool.peak_reserved_bytes,
        live_blocks: pool.live_blocks,
        driver_calls: pool.driver_calls,
        waits: pool.waits,
        refusals: allocator.refusals(),
        guided_requests: pool.guided_requests,
        followed_requests: pool.followed_requests,
    }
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

/// From now on, calls neither the device nor `flush`: frees are accepted and ignored, and requests fail.
/// Call it before `aclFinalize`. A card is detached by itself at exit and in a forked child.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_detach(device: c_int) -> c_int {
    if_open(device, |allocator| {
        allocator.detach();
        Ok(())
    })
}

/// The status of this thread's last call that failed, or `NPUMEM_OK` if none has.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_last_status() -> c_int {
    report::last().0
}

/// The text of that failure, in UTF-8. It is never null, and is valid until this thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_last_error() -> *const c_char {
    report::last().1
}
