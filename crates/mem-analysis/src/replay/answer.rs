//! What would each allocator need for these requests?

use std::io::{self, Write};

use mem_adapter::Pool;
use mem_reuse::Search;
use mem_sim::{Failure, PoolRun, Refusals, Request, Setup, TorchPolicy, Usage, replay_pool};
use mem_trace::Recording;
use serde::Serialize;

use super::guided::{self, GuideFigures};
use super::remedies::{self, Remedy};
use crate::error::{InFile, Result};
use crate::input::LoadedBuffers;
use crate::{Answer, Input, Recorded};

/// Beyond this, the static plan is a first one, with no search.
const MAX_SEARCHED_BUFFERS: usize = 50_000;

/// What [`replay`](crate::replay()) takes beside its input.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// The memory that an allocator may use.
    pub capacity: Option<u64>,
    /// The pool's device cannot map pages.
    pub no_virtual_memory: bool,
    /// The device to read from a recording.
    pub trace_device: Option<String>,
    /// An earlier recording, by whose plan the pool is guided.
    pub guide: Option<Input>,
}

/// What an allocator needed, up to the end or its first failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AllocatorFigures {
    /// The most that it held from the device.
    pub peak_reserved_bytes: u64,
    /// Its calls to obtain, move or return memory.
    pub driver_calls: u64,
    /// Whether it served every request.
    pub fits: bool,
}

impl From<Usage> for AllocatorFigures {
    fn from(usage: Usage) -> Self {
        Self {
            peak_reserved_bytes: usage.peak_reserved_bytes,
            driver_calls: usage.driver_calls,
            fits: usage.fits(),
        }
    }
}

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

/// The answer of `replay`. It is a yes if npumem's pool fits.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayAnswer {
    /// What npumem's pool needed.
    #[serde(flatten)]
    pub pool: AllocatorFigures,
    /// How its guide served, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guide: Option<GuideFigures>,
    /// Where the pool ran: always the mock.
    pub device: &'static str,
    /// Whether that could map pages.
    pub virtual_memory: bool,
    /// The capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    /// With a capacity: whether the pool also fits its default limit on a device of that size, which is lower.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_default_limit: Option<bool>,
    /// The most that is live at once, without refused requests.
    pub peak_live_bytes: u64,
    /// A model of PyTorch's default policy.
    pub pytorch_model: AllocatorFigures,
    /// The same with expandable segments.
    pub pytorch_expandable_model: AllocatorFigures,
    /// A model of torch_npu's default policy.
    pub torch_npu_model: AllocatorFigures,
    /// The same with expandable segments.
    pub torch_npu_expandable_model: AllocatorFigures,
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
    /// For a recording: what would help, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// With a capacity: the verdict, and which allocators it speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict_text: Option<String>,
    /// What the answer could not see, or takes as given.
    pub caveats: Vec<String>,
    #[serde(skip)]
    undecodable: Option<mem_formats::Undecodable>,
    #[serde(skip)]
    pub(super) title: String,
    #[serde(skip)]
    pub(super) loaded: LoadedBuffers,
    #[serde(skip)]
    pub(super) replay: PoolRun,
}

impl PoolFailure {
    fn new(failure: Failure, run: &PoolRun, loaded: &LoadedBuffers, recording: &Recording) -> Self {
        Self {
            buffer: match failure.request {
                Request::Block(index) => loaded.buffers()[index].name().into(),
                Request::Refusal(index) => format!("refused request #r{index}"),
                Request::Segment(_) => "a private pool's segment".into(),
            },
            requested_bytes: failure.bytes,
            time: recording.file_time(failure.time),
            diagnosis: run.out_of_memory.as_ref().map(ToString::to_string),
        }
    }
}

/// Replays a lifetime CSV or a recording.
///
/// # Errors
/// For any other input, or if more than 4 TiB are live at once. Running out of capacity is an answer.
pub fn answer(input: Input, options: ReplayOptions) -> Result<ReplayAnswer> {
    let title = input.title();
    let caveat = input.caveat();
    let undecodable = input.undecodable;
    let capacity = options.capacity;
    let mut loaded = input.into_buffers(options.trace_device.as_deref())?;
    let recorded = Recorded::of(&loaded, capacity);
    if capacity.is_some() {
        loaded.add_refusals();
    }
    let setup = Setup::new()
        .capacity(capacity)
        .virtual_memory(!options.no_virtual_memory)
        .refusals(capacity.map_or(Refusals::Skip, |_| Refusals::Fatal));
    let recording = loaded.to_recording()?;
    let padding = setup.padding_for(&recording);
    let mut replay = replay_pool(&recording, &setup, None).in_file(&loaded.file)?;
    let mut guide = None;
    let plan = options
        .guide
        .map(|earlier| guided::plan(earlier, options.trace_device.as_deref(), padding))
        .transpose()?;
    if let Some(plan) = &plan {
        let unguided = replay;
        replay = replay_pool(&recording, &setup, Some(plan)).in_file(&loaded.file)?;
        guide = Some(GuideFigures::new(plan, &replay, &unguided));
    }
    let fits_default_limit = capacity
        .map(|capacity| {
            replay.fits_within(
                Pool::default_limit(capacity),
                &recording,
                &setup,
                plan.as_ref(),
            )
        })
        .transpose()
        .in_file(&loaded.file)?;
    let model = |policy: TorchPolicy| policy.model(&recording, &setup).into();
    for (time, _) in &mut replay.reserved {
        *time = recording.file_time(*time);
    }
    let mut answer = ReplayAnswer {
        pool: replay.usage.into(),
        guide,
        device: "mock",
        virtual_memory: !options.no_virtual_memory,
        capacity_bytes: capacity,
        fits_default_limit,
        peak_live_bytes: recorded
            .as_ref()
            .map_or(replay.needed_bytes, |recorded| recorded.peak_live_bytes),
        pytorch_model: model(TorchPolicy::Cuda),
        pytorch_expandable_model: model(TorchPolicy::CudaExpandable),
        torch_npu_model: model(TorchPolicy::Npu),
        torch_npu_expandable_model: model(TorchPolicy::NpuExpandable),
        static_plan_bytes: recorded
            .as_ref()
            .map(|_| static_plan_bytes(&loaded))
            .transpose()?,
        failure: (replay.usage.failure)
            .map(|it| PoolFailure::new(it, &replay, &loaded, &recording)),
        remedies: Vec::new(),
        advice: None,
        verdict_text: None,
        caveats: recorded.as_ref().map(caveats).unwrap_or_default(),
        recorded,
        undecodable,
        title,
        loaded,
        replay,
    };
    answer.caveats.extend(caveat);
    answer.remedies = remedies::try_each(&answer, &setup)?;
    answer.advice = remedies::advice(&answer);
    answer.verdict_text = capacity.map(|capacity| answer.verdict(capacity));
    Ok(answer)
}

fn static_plan_bytes(loaded: &LoadedBuffers) -> Result<u64> {
    let effort = if loaded.buffers().len() <= MAX_SEARCHED_BUFFERS {
        1.0
    } else {
        0.0
    };
    let packing = mem_reuse::pack(loaded.buffers(), &Search::new().effort(effort));
    Ok(packing.in_file(&loaded.file)?.peak_bytes())
}

fn caveats(recorded: &Recorded) -> Vec<String> {
    let mut caveats = recorded.caveats.clone();
    if recorded.held_before_bytes > 0 {
        caveats.push("Each allocator starts with the memory held before the recording laid out afresh, so the holes that the job had made by then are missing from its figure.".into());
    }
    caveats
}

impl ReplayAnswer {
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

impl Answer for ReplayAnswer {
    fn is_yes(&self) -> bool {
        self.pool.fits
    }
}
