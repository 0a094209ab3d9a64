//! What can be chosen before an allocator opens.

use std::path::PathBuf;
use std::sync::Arc;

use npumem::adapter::Pool;
use npumem::device::raw::RawStream;
use npumem::guide::Guide;

use crate::device::Device;
use crate::framework::NpumemFramework;
use crate::guide::GuideSource;

/// The settings of one device's allocator.
#[derive(Clone, Default, derive_more::Debug, derive_setters::Setters)]
#[must_use]
#[setters(generate = false)]
pub struct Settings {
    /// The most that the pool may hold. The default is the whole device, or without pages 15/16 of what is free.
    #[setters(generate, strip_option)]
    pub(crate) limit: Option<u64>,
    /// Adds this to every request, before rounding. The default is 0 on the host, and on Ascend the 32 bytes
    /// that its kernels may touch past a tensor. Statistics and recordings include them.
    #[setters(generate, strip_option)]
    pub(crate) extra_bytes: Option<u64>,
    pub(crate) avoids_virtual_memory: bool,
    pub(crate) recording: Option<PathBuf>,
    pub(crate) guide: Option<Guide>,
    /// What that is a plan of, if it was planned here.
    pub(crate) guide_source: Option<GuideSource>,
    pub(crate) rank: Option<u32>,
    pub(crate) is_counting: bool,
    pub(crate) is_learning: bool,
    /// What the job needs at its peak, for a pool that then [learns](npumem::guide::Learner::expecting).
    #[setters(generate)]
    pub(crate) expected_bytes: Option<u64>,
    /// What the job's tensors from before the pool take, for the recording.
    #[setters(generate)]
    pub(crate) earlier_bytes: u64,
    pub(crate) framework: Option<NpumemFramework>,
    #[debug(skip)]
    pub(crate) flush: Option<Arc<dyn Fn(RawStream) + Send + Sync>>,
}

impl Settings {
    pub(crate) fn padding_on(&self, device: Device) -> u64 {
        self.extra_bytes.unwrap_or(device.padding_bytes())
    }

    /// The limit that a pool which maps pages would get.
    pub(crate) fn limit_on(&self, device_bytes: u64) -> u64 {
        Pool::default_limit(self.limit.unwrap_or(u64::MAX).min(device_bytes))
    }

    /// Keeps PyTorch's statistics too, which all threads share.
    pub fn counting(mut self, is_counting: bool) -> Self {
        self.is_counting = is_counting;
        self
    }

    /// Lets the pool plan its own steps, as a [`Learner`](npumem::guide::Learner) does, on a thread of its own.
    pub fn learning(mut self, is_learning: bool) -> Self {
        self.is_learning = is_learning;
        self
    }

    /// With `false`, the pool takes its whole limit at once and maps no pages.
    pub fn virtual_memory(mut self, virtual_memory: bool) -> Self {
        self.avoids_virtual_memory = !virtual_memory;
        self
    }

    /// Records the requests in the file at `path`, which is brought up to date four times a second, when a request
    /// is refused for lack of memory, and at exit. `None` records nothing.
    ///
    /// If another process of the job has that file, `.rankN` or `.pidN` is added to its name. If another device of
    /// this process has it, `.npuN` is.
    pub fn recording(mut self, path: Option<PathBuf>) -> Self {
        self.recording = path;
        self
    }

    /// Guides the pool by a plan.
    pub fn guide(mut self, guide: Option<Guide>) -> Self {
        self.guide = guide;
        self.guide_source = None;
        self
    }

    pub(crate) fn guide_from(mut self, planned: GuideSource) -> Self {
        self.guide = Some(planned.guide.clone());
        self.guide_source = Some(planned);
        self
    }

    /// The process's rank, for a launcher that does not put it in the environment.
    pub fn rank(mut self, rank: Option<u32>) -> Self {
        self.rank = rank;
        self
    }

    /// For a framework that queues launches on the host: `flush` must hand all of a stream's launches to the driver.
    /// It is called before an event is recorded on the stream or the stream is waited for, and so before any
    /// unmapping. No lock is held then, so it may block and may call the allocator. The host never calls it.
    pub fn flush_launches(mut self, flush: impl Fn(RawStream) + Send + Sync + 'static) -> Self {
        self.flush = Some(Arc::new(flush));
        self
    }
}
