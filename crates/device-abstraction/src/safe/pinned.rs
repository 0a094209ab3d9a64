use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::queue::Hold;
use super::{Context, DeviceBuffer, Event, Stream};
use crate::Result;
use crate::error::{check_range, invalid};
use crate::raw::{Device, Transfer};

struct HostAllocation {
    context: Context,
    base: NonNull<u8>,
}

// SAFETY: this value only owns the memory; `PinnedBuffer` guards all access to it with `&mut self`.
unsafe impl Send for HostAllocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostAllocation {}

impl Drop for HostAllocation {
    fn drop(&mut self) {
        // SAFETY: `base` came from `alloc_host`, and queued copies hold this value, so none is left.
        self.context
            .note_drop(unsafe { self.context.device().free_host(self.base) });
    }
}

/// What is known of one stream's copies to or from the buffer.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Done,
    BeforeEvent,
    /// A copy may be queued with no event after it, so only the whole stream can be waited for.
    Unmarked,
}

struct Use {
    stream: Stream,
    event: Event,
    progress: Progress,
}

/// Host memory for copies on a stream. Reaching its bytes waits for those copies, and for no later work.
#[derive(derive_more::Debug)]
#[debug("PinnedBuffer({len} bytes)")]
pub struct PinnedBuffer {
    memory: Arc<HostAllocation>,
    len: usize,
    uses: SmallVec<[Use; 1]>,
}

impl PinnedBuffer {
    fn alloc(context: &Context, len: usize) -> Result<Self> {
        if len == 0 || isize::try_from(len).is_err() {
            return invalid(format!("cannot allocate {len} bytes of pinned host memory"));
        }
        let base = context.device().alloc_host(len)?;
        // SAFETY: `alloc_host` returned `len` bytes that nothing else refers to.
        unsafe { base.write_bytes(0, len) };
        Ok(Self {
            memory: Arc::new(HostAllocation {
                context: context.clone(),
                base,
            }),
            len,
            uses: SmallVec::new(),
        })
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its copies are known to be done, so that [`Self::bytes`] would not wait.
    pub fn is_ready(&mut self) -> Result<bool> {
        for used in &mut self.uses {
            if used.progress == Progress::Unmarked {
                used.stream.record(&used.event)?;
                used.progress = Progress::BeforeEvent;
            }
            if used.progress == Progress::BeforeEvent && !used.event.is_done()? {
                return Ok(false);
            }
            used.progress = Progress::Done;
        }
        Ok(true)
    }

    /// Waits for the copies queued to or from it, then lends its bytes.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        for used in &mut self.uses {
            match used.progress {
                Progress::Done => {}
                Progress::BeforeEvent => used.event.synchronize()?,
                Progress::Unmarked => used.stream.synchronize()?,
            }
            used.progress = Progress::Done;
        }
        // SAFETY: the bytes are initialised, no copy is in flight, and queueing one needs `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.memory.base.as_ptr(), self.len) })
    }

    /// Lets `queue` put a copy of `len` bytes at `offset` on `stream`, and remembers to wait for it.
    fn lend(
        &mut self,
        stream: &Stream,
        offset: usize,
        len: u64,
        queue: impl FnOnce(*mut u8, Hold) -> Result<()>,
    ) -> Result<()> {
        stream
            .context()
            .check_owns(&self.memory.context, "pinned buffer")?;
        check_range(offset as u64, len, self.len as u64)?;
        if len == 0 {
            return Ok(());
        }
        let own = self.uses.iter().position(|used| used.stream == *stream);
        let index = match own.or_else(|| {
            self.uses
                .iter()
                .position(|used| used.progress == Progress::Done)
        }) {
            Some(index) => index,
            None => {
                let event = stream.context().create_event()?;
                self.uses.push(Use {
                    stream: stream.clone(),
                    event,
                    progress: Progress::Done,
                });
                self.uses.len() - 1
            }
        };
        let used = &mut self.uses[index];
        used.stream = stream.clone();
        used.progress = Progress::Unmarked;
        queue(
            self.memory.base.as_ptr().wrapping_add(offset),
            self.memory.clone(),
        )?;
        stream.record(&used.event)?;
        used.progress = Progress::BeforeEvent;
        Ok(())
    }
}

impl Stream {
    /// Queues a copy into `to` of as many bytes of `from`, starting at `offset`.
    pub fn upload(&self, from: &mut PinnedBuffer, offset: usize, to: &DeviceBuffer) -> Result<()> {
        self.copy_host(to, from, offset, |host| Transfer::Upload {
            from: host,
            to: to.address,
        })
    }

    /// Queues a copy of all of `from` into `to`, starting at `offset`.
    pub fn download(
        &self,
        from: &DeviceBuffer,
        to: &mut PinnedBuffer,
        offset: usize,
    ) -> Result<()> {
        self.copy_host(from, to, offset, |host| Transfer::Download {
            from: from.address,
            to: host,
        })
    }

    fn copy_host(
        &self,
        buffer: &DeviceBuffer,
        pinned: &mut PinnedBuffer,
        offset: usize,
        transfer: impl FnOnce(*mut u8) -> Transfer,
    ) -> Result<()> {
        let device_hold = self.hold(buffer)?;
        pinned.lend(self, offset, buffer.len, |host, host_hold| {
            // SAFETY: `lend` checked the host range and keeps the host off it; both ends are held.
            let copy = |device: &dyn Device| unsafe {
                device.copy(transfer(host), buffer.len, Some(self.raw()))
            };
            self.0.submit([device_hold, host_hold], copy)
        })
    }
}

impl Context {
    /// Allocates zeroed host memory that streams can copy to and from.
    pub fn alloc_pinned(&self, bytes: usize) -> Result<PinnedBuffer> {
        PinnedBuffer::alloc(self, bytes)
    }
}
