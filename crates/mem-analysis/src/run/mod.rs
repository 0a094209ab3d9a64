//! Plans an input, lays it on a device and executes it with self-checking kernels.

mod answer;
mod dumping;
mod error;

use std::path::PathBuf;
use std::sync::Arc;

use crate::{ImportSettings, Input, RuleChanges, input_name};
use device_abstraction::ascend::Cann;
use device_abstraction::host::Host;
use device_abstraction::mock::MockDevice;
use device_abstraction::{Context, DeviceName};
use kernel_graph::Graph;
use mem_adapter::{ALIGNMENT, Arena};
use mem_executor::Executor;
use mem_formats::Encoding;
use mem_recompute::{Random, Recomputation, RecomputeError, ScheduleViolation, recompute};
use mem_recorder::{Mode, Recorder, Settings};
use mem_reuse::{self as reuse, Fit, Placement, Rules, Search};

pub use answer::{ArenaFigures, Completed, LostValue, RunAnswer};
pub use dumping::{DumpFigures, DumpOptions, HostDumpFigures};
pub use error::RunError;

use dumping::Dumping;
use mem_sim::selfcheck::{Coverage, Needs, SelfCheck};

/// The mock keeps patterns in host memory, so beyond this it samples unless told otherwise.
const MOST_PATTERN_BYTES: u64 = 2 << 30;
/// Only what is written costs host memory, so the mock can hold any graph that a card could.
const MOCK_BYTES: u64 = 1 << 40;

/// What [`run`] takes beside its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// Where to run.
    pub device: DeviceName,
    /// How many steps.
    pub steps: u64,
    /// The memory that may be used, weights included.
    pub capacity: Option<u64>,
    /// With a capacity and no plan: run kernels again so as to fit, and what that means for random ones.
    pub recompute: Option<Random>,
    /// The plan to run, in place of a new one. A SOMAS dump can be its own plan.
    pub plan: Option<PathBuf>,
    /// Run that plan even if the verifier refuses it.
    pub no_verify: bool,
    /// Without it: full, or sampled on the mock beyond 2 GiB.
    pub coverage: Option<Coverage>,
    /// Chooses how the mock interleaves streams.
    pub seed: Option<u64>,
    /// The most device streams to use.
    pub max_streams: usize,
    /// The folder for the record of launches. Without it, `MS_RDR_*` decide.
    pub record: Option<PathBuf>,
    /// Tensors to dump.
    pub dump: DumpOptions,
    /// That of the dump configuration.
    pub encoding: Encoding,
    /// Changes to the rules.
    pub rules: RuleChanges,
    /// How to read a model.
    pub import: ImportSettings,
}

impl RunOptions {
    /// Three steps on `device`, on at most eight streams.
    pub fn new(device: DeviceName) -> Self {
        Self {
            device,
            steps: 3,
            capacity: None,
            recompute: None,
            plan: None,
            no_verify: false,
            coverage: None,
            seed: None,
            max_streams: 8,
            record: None,
            dump: DumpOptions::default(),
            encoding: Encoding::default(),
            rules: RuleChanges::default(),
            import: ImportSettings::default(),
        }
    }
}

/// Runs `input`. `on_launch` hears how many launches there will be in all, once for each.
///
/// # Errors
/// If the input cannot be planned or the device fails. A lost value, or too little memory, is an answer.
pub fn run(
    input: Input,
    options: &RunOptions,
    on_launch: impl Fn(u64),
) -> Result<RunAnswer, RunError> {
    let (context, mock) = open(options)?;
    let dumping = Dumping::new(&options.dump, mock.as_ref(), options.encoding)?;
    let file = options
        .plan
        .as_deref()
        .map_or_else(|| input.name(), input_name);
    let Loaded {
        graph,
        placement,
        schedule_violation,
        recomputed,
    } = load(input, options)?;
    let mut answer = RunAnswer::new(&context, &graph, &placement, options.capacity);
    if let Some(found) = &recomputed {
        if found.fit() != Fit::Fits {
            answer.fits = Some(false);
            let verdict = match found.fit() {
                Fit::DoesNotFit => "it does not fit, even with recomputation",
                _ => "no schedule was found that fits",
            };
            return Ok(answer.failed(format!("{verdict}; `npumem plan --recompute` says more")));
        }
        answer.add_recomputation(found);
    }
    let unsafe_offsets = || {
        reuse::verify_graph(&graph, &placement)
            .err()
            .map(|v| v.to_string())
    };
    if options.plan.is_some()
        && let Some(violation) = schedule_violation
            .map(|v| v.to_string())
            .or_else(unsafe_offsets)
    {
        answer.violation = Some(violation.clone());
        if !options.no_verify {
            return Ok(answer.failed(format!(
                "the plan is unsafe: {violation}. --no-verify runs it anyway"
            )));
        }
    }
    let recorder = Recorder::with_settings(match &options.record {
        Some(folder) => Settings::from_env()
            .with_path(folder)
            .with_mode(Mode::Always),
        None => Settings::from_env(),
    });
    let session = Session {
        options,
        context,
        mock,
        dumping,
        recorder,
    };
    let mut completed = match session.execute(graph, &placement, on_launch) {
        Ok(completed) => completed,
        Err(source) if error::is_lack_of_memory(&source) => {
            answer.fits = Some(false);
            return Ok(answer.failed(format!("it does not fit: {source}")));
        }
        Err(source) => {
            return Err(RunError::Execution {
                file,
                source: source.into(),
            });
        }
    };
    completed.finding = session
        .mock
        .and_then(|mock| mock.check().err())
        .map(|finding| finding.to_string());
    let fault = completed.fault();
    let exported = match session.recorder.finish()? {
        None if fault.is_some() => session.recorder.report_failure(),
        exported => exported,
    };
    completed.record = exported.map(|files| files.json.to_string_lossy().into());
    answer.fits = Some(true);
    answer.completed = Some(completed);
    Ok(match fault {
        Some(fault) => answer.failed(fault),
        None => answer,
    })
}

fn open(options: &RunOptions) -> Result<(Context, Option<MockDevice>), RunError> {
    let context = match options.device {
        DeviceName::Mock => {
            let capacity = options
                .capacity
                .unwrap_or(0)
                .saturating_mul(2)
                .max(MOCK_BYTES);
            let mock = MockDevice::builder()
                .capacity(capacity)
                .seed(options.seed.unwrap_or(0))
                .build();
            return Ok((mock.context().clone(), Some(mock)));
        }
        _ if options.seed.is_some() => return Err(RunError::SeedWithoutMock),
        DeviceName::Host => Host::new().open(),
        DeviceName::Ascend(index) => Cann::load().and_then(|cann| cann.open(index)),
    };
    Ok((context.map_err(RunError::NoDevice)?, None))
}

struct Loaded {
    graph: Arc<Graph>,
    placement: Placement,
    schedule_violation: Option<ScheduleViolation>,
    recomputed: Option<Recomputation>,
}

fn load(input: Input, options: &RunOptions) -> Result<Loaded, RunError> {
    let file = input.name();
    let loaded = match &options.plan {
        Some(path) => input.into_graph_with_plan(&options.import, path)?,
        None => input.into_graph(&options.import)?,
    };
    let mut graph = loaded.graph;
    let mut recomputed = None;
    let rules = options.rules.over(loaded.default_rules);
    let search = options
        .capacity
        .map_or_else(Search::new, |capacity| Search::new().capacity(capacity));
    let given = loaded.placement.filter(|_| options.plan.is_some());
    let placement = if let Some(mut given) = given {
        given.set_rules(options.rules.over(given.rules()));
        given
    } else if let Some(source) = loaded.schedule_violation {
        let file = options.plan.as_deref().map_or(file, input_name);
        return Err(RunError::Schedule { file, source });
    } else if let Some(random) = options.recompute {
        let found = recompute_beside_pool(&graph, rules, random, search);
        let found = found.map_err(|source| RunError::Recompute {
            file,
            source: source.into(),
        })?;
        graph = found.graph().clone();
        recomputed.insert(found).plan().placement().clone()
    } else {
        let plan = reuse::plan(&graph, rules, &search);
        plan.map_err(|source| RunError::Plan {
            file,
            source: source.into(),
        })?
        .into_placement()
    };
    Ok(Loaded {
        graph: graph.into(),
        placement,
        schedule_violation: loaded.schedule_violation,
        recomputed,
    })
}

/// The capacity must also hold what a run takes from the pool, and the arena rounds sizes up.
fn recompute_beside_pool(
    graph: &Graph,
    rules: Rules,
    random: Random,
    mut search: Search,
) -> Result<Recomputation, RecomputeError> {
    if let Some(capacity) = search.capacity_bytes() {
        let plain = reuse::plan(graph, rules, &Search::new().effort(0.0))?;
        let region = plain.peak_bytes().next_multiple_of(ALIGNMENT);
        let beside = Needs::of(graph, plain.placement())
            .arena_bytes()
            .saturating_sub(region);
        let room = capacity.saturating_sub(beside);
        search = search.capacity(room - room % ALIGNMENT + plain.weight_bytes());
    }
    recompute(graph, rules, random, &search)
}

/// An open device, and what watches the run.
struct Session<'a> {
    options: &'a RunOptions,
    context: Context,
    mock: Option<MockDevice>,
    dumping: Option<Dumping>,
    recorder: Recorder,
}

impl Session<'_> {
    fn execute(
        &self,
        graph: Arc<Graph>,
        placement: &Placement,
        on_launch: impl Fn(u64),
    ) -> Result<Completed, mem_executor::ExecutorError> {
        let options = self.options;
        let needs = Needs::of(&graph, placement);
        let is_large = needs.region_bytes.saturating_add(needs.dynamic_bytes) > MOST_PATTERN_BYTES;
        let usual = if self.mock.is_some() && is_large {
            Coverage::Sampled
        } else {
            Coverage::Full
        };
        let coverage = options.coverage.unwrap_or(usual);
        let allowed = options
            .capacity
            .map_or(u64::MAX, |capacity| capacity - capacity % ALIGNMENT);
        let arena = Arena::builder()
            .size(needs.arena_bytes().min(allowed))
            .build(&self.context)?;
        let launches = options.steps.saturating_mul(graph.kernels().len() as u64);
        // The plan is the planner's, which verifies its own, or has been through the verifier already.
        let builder = Executor::builder()
            .verify(false)
            .max_streams(options.max_streams)
            .recorder(&self.recorder);
        let mut executor = builder.build(&arena, graph, placement)?;
        if let Some(dumping) = &self.dumping {
            dumping.start(&mut executor)?;
        }
        let outcome = SelfCheck::new(&mut executor, placement.rules(), coverage)?.run_with(
            options.steps,
            |launch| {
                on_launch(launches);
                self.dumping
                    .as_ref()
                    .map_or(Ok(()), |dumping| dumping.after_launch(launch))
            },
        )?;
        let dump = match &self.dumping {
            Some(dumping) => Some(dumping.figures(&executor.finish_dump()?)),
            None => None,
        };
        let streams = executor.streams().len();
        drop(executor);
        Ok(Completed::new(&arena, streams, coverage, &outcome, dump))
    }
}
