//! What comes before an allocator opens.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use npumem::device::raw::RawStream;

use super::arguments::{device_of, path_of};
use super::report::guard;
use crate::allocator::Allocator;
use crate::error::{AllocatorError, Result};
use crate::framework::NpumemFramework;
use crate::settings::Settings;

fn configure(device: c_int, change: impl FnOnce(Settings) -> Settings) -> Result<()> {
    Allocator::configure(device_of(device)?, change)
}

/// Sets the most that the device's pool may hold. The default is the whole device, or without pages 15/16 of what is
/// free. Every other `npumem_set_` function must come before the allocator is opened. After that, a lower limit
/// only stops the pool's growth.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_limit(device: c_int, bytes: u64) -> c_int {
    guard(
        || match configure(device, |settings| settings.limit(bytes)) {
            Err(AllocatorError::AlreadyOpen(device)) => {
                Allocator::open(device).map(|it| it.set_limit(bytes))
            }
            outcome => outcome,
        },
    )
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

/// With 1, the allocator keeps PyTorch's statistics, for `npumem_counts`.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_counting(device: c_int, is_counting: c_int) -> c_int {
    guard(|| configure(device, |settings| settings.counting(is_counting != 0)))
}

/// With 1, the pool plans the steps that it has seen, on a thread of its own, and then gives back what they do not need.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_set_learning(device: c_int, is_learning: c_int) -> c_int {
    guard(|| configure(device, |settings| settings.learning(is_learning != 0)))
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

/// In place of `npumem_set_flush`, for a framework whose events go through its queue. A free then never waits.
///
/// # Safety
///
/// Any thread may call the functions, until the allocator is detached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_set_framework(device: c_int, framework: NpumemFramework) -> c_int {
    let framework = Some(framework);
    guard(|| {
        configure(device, |settings| Settings {
            framework,
            ..settings
        })
    })
}

/// Replaces the device's settings with those of `source`, so that a guide is planned once for many cards.
/// A `flush` and a framework are not copied.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_copy_settings(device: c_int, source: c_int) -> c_int {
    guard(|| {
        let copy = Allocator::settings(device_of(source)?)?;
        configure(device, |own| Settings {
            flush: own.flush,
            framework: own.framework,
            ..copy
        })
    })
}
