//! One device's pool, with blocks known by their addresses and streams by their handles.

use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use npumem::adapter::{self, Activity, Block, BlockState, Pool, Request, align_up};
use npumem::device::raw::RawStream;
use npumem::device::{Context, Stream};
use npumem::guide::{Learner, Recorder, Recording};
use npumem::trace::Origin;
use parking_lot::Mutex;

use crate::counts::Counts;
use crate::device::{self, Device};
use crate::error::{AllocatorError, Result};
use crate::gate::{self, Pass};
use crate::journal::{self, Journal, Occasion};
use crate::numbers::{NpumemBlock, NpumemCounts, NpumemPiece, NpumemStats};
use crate::owners::{NpumemOwner, Owners};
use crate::settings::Settings;
use crate::shelves::Shelves;
use crate::tutor::Tutor;

/// One device's pool. It is never destroyed, and any thread may call it.
#[derive(derive_more::Debug)]
#[debug("Allocator({device})")]
pub struct Allocator {
    device: Device,
    context: Context,
    pool: Pool,
    extra_bytes: u64,
    journal: Option<Arc<Journal>>,
    tutor: Option<Arc<Tutor>>,
    is_detached: AtomicBool,
    refusals: AtomicU64,
    shelves: Shelves,
    owners: Owners,
    counts: Option<Arc<Counts>>,
    /// Blocks that were retired while other streams used them.
    unsettled: Mutex<Vec<Block>>,
    has_unsettled: AtomicBool,
}

impl Allocator {
    /// `suffix` is added to the name of its recording.
    pub(crate) fn new(device: Device, settings: &Settings, suffix: &str) -> Result<Self> {
        let context = device::open(device)?;
        let extra_bytes = settings.padding_on(device);
        let mut builder = Pool::builder().virtual_memory(!settings.avoids_virtual_memory);
        if let Some(limit) = settings.limit {
            builder = builder.limit(limit);
        }
        let source = settings.guide_source.as_ref();
        let padded = source.map(|source| source.with_padding(extra_bytes));
        let guide = padded.transpose()?.or(settings.guide.clone());
        let learner = (settings.expected_bytes.map(Learner::expecting))
            .or_else(|| settings.is_learning.then(Learner::new));
        builder = match (&learner, &guide) {
            (Some(learner), guide) => learner.attach(builder, guide.as_ref()),
            (None, Some(guide)) => guide.attach(builder),
            (None, None) => builder,
        };
        if let Some(flush) = settings.flush.clone().filter(|_| device != Device::Host) {
            builder = builder.flush_launches(move |stream| gate::step_out(|| flush(stream.raw())));
        }
        if let Some(framework) = settings.framework {
            builder = framework.attach(device::number_of(device), builder);
        }
        let mut journal = None;
        if let Some(path) = &settings.recording {
            let recorder = Recorder::on_device(device::recorded(device), extra_bytes);
            recorder.note_earlier(settings.earlier_bytes);
            builder = recorder.attach(builder);
            let guide = source.map(|source| source.named.as_path());
            journal = Some(Journal::new(recorder, path, suffix, guide, settings.rank)?.into());
        }
        let counts = (settings.is_counting).then(|| Arc::new(Counts::new(extra_bytes)));
        if let Some(counts) = counts.clone() {
            builder = builder.observer(move |activity| {
                if let Activity::Reclaimed { bytes, .. } = activity {
                    counts.reclaim(bytes);
                }
            });
        }
        let pool = builder.build(&context)?;
        Ok(Self {
            device,
            tutor: learner.map(|learner| Tutor::new(learner, pool.clone())),
            pool,
            context,
            extra_bytes,
            journal,
            is_detached: AtomicBool::new(false),
            refusals: AtomicU64::new(0),
            shelves: Shelves::new(),
            owners: Owners::default(),
            counts,
            unsettled: Mutex::default(),
            has_unsettled: AtomicBool::new(false),
        })
    }

    /// Whose memory it hands out.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Allocates for work on `stream`, and returns the address, which is 0 for 0 bytes and else a multiple of 512.
    /// The host ignores `stream`: there each thread has holes of its own.
    ///
    /// # Safety
    ///
    /// On a card, `stream` is a stream of its default context, and stays so until the allocator is detached.
    #[inline]
    pub unsafe fn alloc(&self, bytes: u64, stream: RawStream) -> Result<usize> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.alloc_for(bytes, stream, None) }
    }

    /// # Safety
    ///
    /// As for [`alloc`](Self::alloc).
    #[inline]
    pub(crate) unsafe fn alloc_for(
        &self,
        bytes: u64,
        stream: RawStream,
        owner: Option<&NpumemOwner>,
    ) -> Result<usize> {
        if bytes == 0 {
            return Ok(0);
        }
        let pass = gate::enter();
        self.check_attached()?;
        self.settle_inside(&pass)?;
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { self.stream(&pass, stream) };
        if let Some(journal) = &self.journal {
            journal.wake();
        }
        if let Some(tutor) = &self.tutor {
            tutor.wake();
        }
        let request = Request::new(bytes.saturating_add(self.extra_bytes));
        let served = self.pool.alloc(
            stream,
            owner.iter().fold(request, |it, owner| owner.sign(it)),
        );
        let block = served.map_err(|error| self.explain(error))?;
        if let Some(counts) = &self.counts {
            counts.allocate(block.size());
        }
        Ok(self.shelves.put(&pass, block))
    }

    pub(crate) fn owner(&self, origin: Origin) -> &'static NpumemOwner {
        let _pass = gate::enter();
        self.owners.of(
            origin,
            self.journal.as_ref().map(|journal| &journal.recorder),
        )
    }

    /// Replaces the limit, as [`Pool::set_limit`] does.
    pub fn set_limit(&self, bytes: u64) {
        let _pass = gate::enter();
        self.pool.set_limit(bytes);
    }

    /// Frees the block at `address`, without waiting. Address 0 is ignored.
    ///
    /// # Errors
    /// [`AllocatorError::NotMine`], and nothing changes. After a failure of the device, the block is never reused.
    #[inline]
    pub fn free(&self, address: usize) -> Result<()> {
        self.let_go(address, |block| Ok(self.pool.free(block)?))
    }

    /// As [`free`](Self::free), but calls neither the device nor the framework. A block that other streams use is
    /// freed by the next request, [`trim`](Self::trim) or [`settle`](Self::settle).
    #[inline]
    pub fn retire(&self, address: usize) -> Result<()> {
        self.let_go(address, |block| {
            let mut unsettled = self.unsettled.lock();
            unsettled.push(block);
            self.has_unsettled.store(true, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Frees the blocks that [`retire`](Self::retire) had to leave.
    pub fn settle(&self) -> Result<()> {
        self.settle_inside(&gate::enter())
    }

    pub(crate) fn describe(&self, address: usize) -> Result<NpumemBlock> {
        let pass = gate::enter();
        let block = self.shelves.get(&pass, address)?;
        Ok(NpumemBlock {
            bytes: align_up(block.size()).unwrap_or(u64::MAX),
            requested_bytes: block.size() - self.extra_bytes,
            stream: with_exposed_provenance_mut(self.pool.stream_of(block)?.0),
            device: device::number_of(self.device),
        })
    }

    /// Every block and hole, lowest first.
    pub(crate) fn pieces(&self) -> Vec<NpumemPiece> {
        let pass = gate::enter();
        let mut pieces = Vec::new();
        for segment in self.pool.segments() {
            pieces.extend(segment.blocks.iter().map(|block| {
                let address = block.address.get() as usize;
                NpumemPiece {
                    address: with_exposed_provenance_mut(address),
                    bytes: block.size,
                    requested_bytes: block.requested.saturating_sub(self.extra_bytes),
                    stream: with_exposed_provenance_mut(segment.stream.map_or(0, |raw| raw.0)),
                    starts_segment: block.address == segment.address,
                    // One that was retired is still live in the pool.
                    is_live: block.state == BlockState::Live
                        && self.shelves.get(&pass, address).is_ok(),
                }
            }));
        }
        pieces
    }

    /// Declares that `stream` uses the block too, as [`Pool::record_use`] does. Address 0 is ignored.
    ///
    /// # Safety
    ///
    /// As for [`alloc`](Self::alloc).
    pub unsafe fn record_stream(&self, address: usize, stream: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.change_use(address, stream, Pool::record_use) }
    }

    /// Undoes [`record_stream`](Self::record_stream), as [`Pool::forget_use`] does.
    ///
    /// # Safety
    ///
    /// As for [`alloc`](Self::alloc).
    pub unsafe fn erase_stream(&self, address: usize, stream: RawStream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.change_use(address, stream, Pool::forget_use) }
    }

    /// Waits for work on freed blocks, gives unused memory back, and returns how many bytes that was.
    pub fn trim(&self) -> Result<u64> {
        let pass = gate::enter();
        self.check_attached()?;
        self.settle_inside(&pass)?;
        let bytes = self.pool.trim()?;
        self.counts.iter().for_each(|counts| counts.trim(bytes));
        Ok(bytes)
    }

    /// The pool's numbers.
    pub fn stats(&self) -> NpumemStats {
        let _pass = gate::enter();
        NpumemStats::new(&self.pool.stats(), self.refusals())
    }

    pub(crate) fn counts(&self) -> NpumemCounts {
        let _pass = gate::enter();
        let read = |counts: &Arc<Counts>| counts.read(&self.pool.stats(), self.refusals());
        self.counts.as_ref().map(read).unwrap_or_default()
    }

    pub(crate) fn reset_sums(&self) {
        let _pass = gate::enter();
        if let Some(counts) = &self.counts {
            counts.reset_sums(&self.pool.stats(), self.refusals());
        }
    }

    /// The addresses of the freed blocks that other streams may still be using, lowest first.
    pub(crate) fn pending_frees(&self) -> Vec<usize> {
        let _pass = gate::enter();
        let addresses = self.pool.pending_frees().into_iter();
        addresses.map(|address| address.get() as usize).collect()
    }

    /// How many requests were refused for lack of memory.
    fn refusals(&self) -> u64 {
        self.refusals.load(Ordering::Relaxed)
    }

    /// Lowers the peaks to what is live and reserved now.
    pub fn reset_peaks(&self) {
        let _pass = gate::enter();
        self.pool.reset_peaks();
        self.counts.iter().for_each(|counts| counts.reset_peaks());
    }

    /// What has been recorded so far.
    pub fn recording(&self) -> Result<Recording> {
        let _pass = gate::enter();
        Ok(self.journal()?.recorder.recording())
    }

    /// Saves what has been recorded so far, to `path` or else to the path in the settings.
    pub fn save_recording(&self, path: Option<&Path>) -> Result<()> {
        match path {
            Some(path) => Ok(self.recording()?.save(path)?),
            None => {
                let _pass = gate::enter();
                self.journal()?.save(Occasion::Asked).map(drop)
            }
        }
    }

    /// Tries now whether a recording can go to `path`, as a card's allocator opens only with its first block.
    pub fn check_recording(path: &Path) -> Result<()> {
        journal::check(path).map(drop)
    }

    /// Ends its recording, if it has one, for a process that may leave by `_exit`.
    pub fn end_recording(&self) -> Result<()> {
        let _pass = gate::enter();
        let saved = self.journal.as_ref().map(|it| it.save(Occasion::Exit));
        saved.transpose().map(drop)
    }

    /// In a forked child, which records to a file of its own: gives its rank, if it has one. A mere helper, such as
    /// one that loads data, writes a file only if it runs out of memory.
    pub fn describe_child(&self, rank: Option<u32>, is_helper: bool) {
        let _pass = gate::enter();
        if let Some(journal) = &self.journal {
            journal.describe_child(rank, is_helper);
        }
    }

    /// From now on, calls neither the device nor the framework: frees are accepted and ignored, and requests fail.
    /// Call it before `aclFinalize`.
    pub fn detach(&self) {
        self.is_detached.store(true, Ordering::Relaxed);
    }

    /// At exit. The host stays attached, as later destructors may still allocate.
    pub(crate) fn exit(&self) {
        if let Err(error) = self.end_recording() {
            tracing::warn!("{}", error.with_causes());
        }
        if self.device != Device::Host {
            self.detach();
        }
    }

    /// CANN cannot be used in a forked child.
    pub(crate) fn after_fork(&self) {
        if self.device != Device::Host {
            self.detach();
        }
        if let Some(journal) = &self.journal {
            journal.after_fork();
        }
        if let Some(tutor) = &self.tutor {
            tutor.after_fork();
        }
    }

    pub(crate) fn records_to(&self, path: Option<&Path>) -> bool {
        let path = path.and_then(|path| std::path::absolute(path).ok());
        (self.journal.as_ref()).is_some_and(|journal| Some(journal.named()) == path.as_deref())
    }

    fn journal(&self) -> Result<&Journal> {
        let journal = self.journal.as_deref();
        journal.ok_or(AllocatorError::NotRecording(self.device))
    }

    /// Frees a block at once if no other stream uses it, and else hands it to `free_shared`.
    #[inline]
    fn let_go(&self, address: usize, free_shared: impl FnOnce(Block) -> Result<()>) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let pass = gate::enter();
        let block = self.shelves.take(&pass, address)?;
        let is_shared = self.is_attached() && !self.pool.free_if_unshared(block)?;
        if let Some(counts) = &self.counts {
            counts.free(block.size(), is_shared);
        }
        if is_shared {
            free_shared(block)
        } else {
            Ok(())
        }
    }

    /// No lock is held during a free, as it may wait for the framework's queue.
    #[inline]
    fn settle_inside(&self, _: &Pass) -> Result<()> {
        while self.has_unsettled.load(Ordering::Relaxed) && self.is_attached() {
            let mut unsettled = self.unsettled.lock();
            let block = unsettled.pop();
            (self.has_unsettled).store(!unsettled.is_empty(), Ordering::Relaxed);
            drop(unsettled);
            block.map_or(Ok(()), |block| self.pool.free(block))?;
        }
        Ok(())
    }

    /// Counts a refusal, and saves it.
    #[cold]
    fn explain(&self, error: adapter::Error) -> AllocatorError {
        if error.out_of_memory().is_some() {
            self.refusals.fetch_add(1, Ordering::Relaxed);
        }
        match (error, &self.journal) {
            (adapter::Error::OutOfMemory(diagnosis), Some(journal)) => {
                AllocatorError::RecordedRefusal {
                    diagnosis,
                    recording: journal.save(Occasion::Refusal).map_err(Box::new),
                }
            }
            (error, _) => error.into(),
        }
    }

    #[inline]
    fn is_attached(&self) -> bool {
        !self.is_detached.load(Ordering::Relaxed)
    }

    #[inline]
    fn check_attached(&self) -> Result<()> {
        if self.is_attached() {
            Ok(())
        } else {
            Err(AllocatorError::Detached(self.device))
        }
    }

    /// # Safety
    ///
    /// As for [`alloc`](Self::alloc).
    unsafe fn change_use(
        &self,
        address: usize,
        stream: RawStream,
        change: fn(&Pool, Block, &Stream) -> npumem::adapter::Result<()>,
    ) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let pass = gate::enter();
        let block = self.shelves.get(&pass, address)?;
        // The host has no work in flight.
        if self.device != Device::Host && self.is_attached() {
            // SAFETY: the caller vouches for the stream.
            change(&self.pool, block, unsafe { self.stream(&pass, stream) })?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`alloc`](Self::alloc).
    #[inline]
    unsafe fn stream(&self, pass: &Pass, raw: RawStream) -> &'static Stream {
        let raw = match self.device {
            Device::Ascend(_) => raw,
            _ => RawStream(pass.slot),
        };
        // SAFETY: the host accepts any handle, and the caller vouches for a card's.
        let adopt = || unsafe { self.context.adopt_stream(raw) };
        self.shelves.stream(pass, raw, adopt)
    }
}
