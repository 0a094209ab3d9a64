//! Anonymous memory from the system.

use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::{DeviceError, Result};

/// A huge page on x86-64, and on AArch64 with pages of 4 KiB.
pub(super) const HUGE_PAGE: u64 = 2 << 20;

pub(super) fn pointer(address: u64) -> *mut u8 {
    with_exposed_provenance_mut(address as usize)
}

fn failure(call: &'static str, requested: u64) -> impl Fn(Errno) -> DeviceError {
    move |errno| match errno {
        Errno::NOMEM => DeviceError::OutOfMemory {
            call,
            requested,
            message: "the system refused; check `ulimit -v` and vm.max_map_count".into(),
        },
        _ => DeviceError::Driver {
            call,
            code: errno.raw_os_error(),
            message: errno.to_string(),
        },
    }
}

/// Addresses that are ours until this is dropped. They cannot be touched before [`Self::open`].
#[derive(Debug)]
pub(super) struct Mapping {
    whole: Range<u64>,
    /// The part that was asked for. If it can hold a huge page, it starts at one.
    pub(super) range: Range<u64>,
}

impl Mapping {
    pub(super) fn reserve(bytes: u64) -> Result<Self> {
        let slack = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let failure = failure("mmap", bytes);
        let len =
            usize::try_from(bytes.saturating_add(slack)).map_err(|_| failure(Errno::NOMEM))?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the system chooses the address, so no memory in use is replaced.
        let base = unsafe { mm::mmap_anonymous(null_mut(), len, ProtFlags::empty(), flags) }
            .map_err(failure)?;
        if slack > 0 {
            // SAFETY: the range was just mapped, and this advice changes no byte.
            if let Err(error) = unsafe { mm::madvise(base, len, Advice::LinuxHugepage) } {
                tracing::debug!(%error, "the system gives no huge pages");
            }
        }
        let base = base.expose_provenance() as u64;
        let start = base.next_multiple_of(slack.max(1));
        Ok(Self {
            whole: base..base + len as u64,
            range: start..start + bytes,
        })
    }

    /// Makes a part readable and writable. It reads as zeros.
    pub(super) fn open(&self, part: &Range<u64>) -> Result<()> {
        let len = self.len_of(part);
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the part is ours, and allowing more access invalidates none.
        unsafe { mm::mprotect(pointer(part.start).cast(), len, access) }
            .map_err(failure("mprotect", len as u64))
    }

    /// Gives the memory behind a part back to the system.
    ///
    /// # Safety
    ///
    /// Nothing accesses the part until it is opened again.
    pub(super) unsafe fn close(&self, part: &Range<u64>) -> Result<()> {
        let len = self.len_of(part);
        let start = pointer(part.start).cast();
        // SAFETY: the part is ours, and the caller vouches that it is not in use.
        unsafe {
            mm::madvise(start, len, Advice::LinuxDontNeed).map_err(failure("madvise", 0))?;
            mm::mprotect(start, len, MprotectFlags::empty()).map_err(failure("mprotect", 0))
        }
    }

    fn len_of(&self, part: &Range<u64>) -> usize {
        assert!(
            self.range.start <= part.start && part.end <= self.range.end,
            "a part lies outside its mapping"
        );
        (part.end - part.start) as usize
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let len = (self.whole.end - self.whole.start) as usize;
        // SAFETY: the range is ours, and the device drops a mapping only when its user has released it.
        if let Err(error) = unsafe { mm::munmap(pointer(self.whole.start).cast(), len) } {
            tracing::warn!(%error, "cannot return memory to the system");
        }
    }
}
