//! What would each allocator need for these requests?

use std::io::{self, Write};

use mem_sim::{Failure, PoolRun, Request, Setup};
use mem_trace::{Allocator, DeviceKind, Recording};
use serde::Serialize;

use super::figures::{AllocatorFigures, Comparison, GuideFigures, Rank, Remedy};
use crate::input::LoadedBuffers;
use crate::options::Capacity;
use crate::recorded::Recorded;
use crate::verdict::Conclusion;

/// The request that the pool could not serve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PoolFailure {
    /// Its name.
    pub buffer: String,
    /// Its size.
    pub requested_bytes: u64,
    /// When.
    pub time: i64,
    /// The pool's account of why.
    pub diagnosis: Option<String>,
}

/// The answer to [`ReplayOptions`](crate::ReplayOptions) for recordings.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayAnswer {
    /// Whether the job fits with its own allocator; `None` if that is unknown.
    pub fits: Option<bool>,
    /// The most that npumem's pool held.
    pub peak_reserved_bytes: u64,
    /// Its calls to obtain, move or return memory.
    pub driver_calls: u64,
    /// Whether it served every request.
    pub pool_fits: bool,
    /// What it holds once it follows its own plan of the steps; `None` if it made none.
    pub steady_reserved_bytes: Option<u64>,
    /// How its guide served, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guide: Option<GuideFigures>,
    /// Where the pool ran: always the mock.
    pub device: &'static str,
    /// Whether that could map pages.
    pub virtual_memory: bool,
    /// The memory that each allocator had.
    #[serde(flatten)]
    pub capacity: Option<Capacity>,
    /// With a capacity: whether the pool also fits its default limit on a device of that size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_default_limit: Option<bool>,
    /// The most that is live at once, without refused requests.
    pub peak_live_bytes: u64,
    /// A model of PyTorch's default policy. Each model is `None` on another kind of card.
    pub pytorch_model: Option<AllocatorFigures>,
    /// The same with expandable segments.
    pub pytorch_expandable_model: Option<AllocatorFigures>,
    /// A model of torch_npu's default policy.
    pub torch_npu_model: Option<AllocatorFigures>,
    /// The same with expandable segments.
    pub torch_npu_expandable_model: Option<AllocatorFigures>,
    /// For a recording: the peak of a static plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_plan_bytes: Option<u64>,
    /// If the pool does not fit: where it fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<PoolFailure>,
    /// For a recording.
    #[serde(flatten)]
    pub recorded: Option<Recorded>,
    /// After a recorded failure: which allocators get past it, in the memory that the job had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// A row for each file.
    pub ranks: Vec<Rank>,
    /// How this rank or device differs from the others, if there are any.
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    pub(super) setup: Setup,
    /// The kind of device that is asked about.
    #[serde(skip)]
    pub(super) kind: DeviceKind,
    #[serde(skip)]
    pub(super) allocator: Allocator,
    #[serde(skip)]
    pub(super) conclusion: Conclusion,
    #[serde(skip)]
    pub(super) undecodable: Option<mem_formats::Undecodable>,
    #[serde(skip)]
    pub(super) title: String,
    #[serde(skip)]
    pub(super) loaded: LoadedBuffers,
    #[serde(skip)]
    pub(super) replay: PoolRun,
}

impl PoolFailure {
    pub(super) fn new(
        failure: Failure,
        run: &PoolRun,
        loaded: &LoadedBuffers,
        recording: &Recording,
    ) -> Self {
        Self {
            buffer: match failure.request {
                Request::Block(index) => loaded.name(index),
                Request::Refusal(index) => format!("refused request #r{index}"),
                Request::Segment(_) => "a private pool's segment".into(),
            },
            requested_bytes: failure.bytes,
            time: recording.file_time(failure.time),
            diagnosis: run.out_of_memory.as_ref().map(ToString::to_string),
        }
    }
}

impl ReplayAnswer {
    pub(super) fn pool(&self) -> AllocatorFigures {
        self.replay.usage.into()
    }

    /// The model of PyTorch's allocator on the device that is asked about.
    pub(super) fn torch_model(&self, is_expandable: bool) -> Option<AllocatorFigures> {
        match (self.kind, is_expandable) {
            (DeviceKind::Npu, false) => self.torch_npu_model,
            (DeviceKind::Npu, true) => self.torch_npu_expandable_model,
            (_, false) => self.pytorch_model,
            (_, true) => self.pytorch_expandable_model,
        }
    }

    /// Whether the job had expandable segments; `None` if its file does not say.
    pub(super) fn had_expandable_segments(&self) -> Option<bool> {
        match &self.allocator {
            Allocator::Torch(settings) => settings.expandable_segments,
            _ => None,
        }
    }

    /// Whether the job asked for them, even if its platform then gave none.
    pub(super) fn is_expandable_set(&self) -> bool {
        let is_asked = matches!(&self.allocator, Allocator::Torch(settings) if settings.asks_for_expandable_segments());
        is_asked || self.had_expandable_segments() == Some(true)
    }

    /// Writes the pool's run as a snapshot for PyTorch's memory viewer.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_snapshot(&self, out: impl Write) -> io::Result<()> {
        let replayed = self.loaded.to_recording().map_err(io::Error::other)?;
        let run = self
            .replay
            .to_recording(&replayed)
            .map_err(io::Error::other)?;
        mem_formats::Undecodable::guard(self.undecodable, out, |out| {
            mem_formats::write_snapshot(&run, out)
        })
    }
}
