//! Plans an input, lays it on a device and executes it with self-checking kernels.

mod answer;
mod dumping;
mod options;

use std::cell::Cell;
use std::sync::Arc;

use device_abstraction::ascend::Cann;
use device_abstraction::host::Host;
use device_abstraction::mock::MockDevice;
use device_abstraction::{Context, DeviceName};
use kernel_graph::Graph;
use mem_adapter::{ALIGNMENT, Arena};
use mem_executor::Executor;
use mem_executor::ExecutorError;
use mem_recompute::{Means, Random, Recomputation, RecomputeError, ScheduleViolation, recompute};
use mem_recorder::{Mode, Recorder, Settings};
use mem_reuse::{self as reuse, Fit, Placement, Profile, Rules, Search};

pub use answer::{ArenaFigures, Completed, LostValue, RunAnswer};
pub use dumping::{DumpFigures, HostDumpFigures};
pub use options::{Checking, DumpRoute, RunOptions};

use crate::error::{AnalysisError, InFile, Result};
use crate::input::{Input, input_name};
use crate::note::{Note, Setting};
use crate::question::{Asker, Question};
use crate::recompute::TrafficFigures;

use dumping::Dumping;
use mem_sim::selfcheck::{Coverage, Needs, SelfCheck};

/// The mock keeps patterns in host memory, so beyond this it samples unless told otherwise.
const MOST_PATTERN_BYTES: u64 = 2 << 30;
/// Only what is written costs host memory, so the mock can hold any graph that a card could.
const MOCK_BYTES: u64 = 1 << 40;

impl Question for RunOptions {
    type Answer = RunAnswer;

    fn ask(&self, asker: &Asker) -> Result<RunAnswer> {
        self.validate()?;
        let launched = Cell::new(0.0);
        let on_launch = |launches: u64| {
            launched.set(launched.get() + 1.0);
            (asker.on_progress)(launched.get() / launches as f64, "");
        };
        run(self.text.open(&self.input, asker)?, self, on_launch)
    }
}

/// `on_launch` hears how many launches there will be in all, once for each.
fn run(input: Input, options: &RunOptions, on_launch: impl Fn(u64)) -> Result<RunAnswer> {
    let capacity = options.memory.resolve(input.subject(None))?;
    let usable = capacity.map(|capacity| capacity.usable_bytes);
    let (context, mock) = open(options, usable)?;
    let dumping = Dumping::new(options, mock.as_ref())?;
    let file = options
        .plan
        .as_deref()
        .map_or_else(|| input.name(), input_name);
    let Loaded {
        graph,
        placement,
        schedule_violation,
        recomputed,
        traffic,
    } = load(input, options, usable)?;
    let mut answer = RunAnswer::new(&context, &graph, &placement, capacity);
    if let Some(found) = &recomputed {
        if found.fit() != Fit::Fits {
            answer.fits = Some(false);
            let verdict = match found.fit() {
                Fit::DoesNotFit => "it does not fit, even with recomputation",
                _ => "no schedule was found that fits",
            };
            return Ok(answer.failed(Note::with(
                format!("{verdict}; `npumem plan` says more"),
                [Setting::on("recompute")],
            )));
        }
        answer.add_recomputation(found);
    }
    answer.add_traffic(traffic);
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
            return Ok(answer.failed(Note::with(
                format!("the plan is unsafe: {violation}. It can be run anyway"),
                [Setting::on("no_verify")],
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
        usable,
        context,
        mock,
        dumping,
        recorder,
    };
    let mut completed = match session.execute(graph, &placement, on_launch) {
        Ok(completed) => completed,
        Err(source) if is_lack_of_memory(&source) => {
            answer.fits = Some(false);
            return Ok(answer.failed(format!("it does not fit: {source}")));
        }
        Err(source) => return Err(AnalysisError::content(file, source)),
    };
    completed.finding = session
        .mock
        .and_then(|mock| mock.check().err())
        .map(|finding| finding.to_string());
    let fault = completed.fault();
    let exported = match session.recorder.finish().map_err(AnalysisError::failed)? {
        None if fault.is_some() => session.recorder.report_failure(),
        exported => exported,
    };
    completed.record = exported.map(|files| files.json.to_string_lossy().into());
    answer.fits = Some(true);
    answer.completed = Some(completed);
    Ok(match fault {
        Some(fault) => answer.failed(fault),
        None => answer.passed(),
    })
}

fn is_lack_of_memory(error: &ExecutorError) -> bool {
    match error {
        ExecutorError::DoesNotFit { .. } => true,
        ExecutorError::Memory(error) => {
            error.out_of_memory().is_some()
                || matches!(error, mem_adapter::Error::DeviceTooFull { .. })
        }
        ExecutorError::Device(error) => error.is_out_of_memory(),
        ExecutorError::Launch { cause, .. } => cause.downcast_ref().is_some_and(is_lack_of_memory),
        _ => false,
    }
}

fn open(options: &RunOptions, usable: Option<u64>) -> Result<(Context, Option<MockDevice>)> {
    let device = (options.device)
        .ok_or_else(|| AnalysisError::usage("name a device", [Setting::any("device")]))?;
    let context = match device {
        DeviceName::Mock => {
            let capacity = usable.unwrap_or(0).saturating_mul(2).max(MOCK_BYTES);
            let mock = MockDevice::builder()
                .capacity(capacity)
                .seed(options.seed.unwrap_or(0))
                .build();
            return Ok((mock.context().clone(), Some(mock)));
        }
        _ if options.seed.is_some() => {
            return Err(AnalysisError::usage(
                "only the mock's interleaving can be chosen; remove the seed",
                [Setting::any("seed")],
            ));
        }
        DeviceName::Host => Host::new().open(),
        DeviceName::Ascend(index) => Cann::load().and_then(|cann| cann.open(index)),
    };
    let unopened = |error| {
        let problem = format!(
            "cannot open the device: {error}. `npumem doctor` looks into it, and the mock needs none"
        );
        AnalysisError::BadValue(Note::with(problem, [Setting::is("device", "mock")]))
    };
    Ok((context.map_err(unopened)?, None))
}

struct Loaded {
    graph: Arc<Graph>,
    placement: Placement,
    schedule_violation: Option<ScheduleViolation>,
    recomputed: Option<Recomputation>,
    traffic: Option<TrafficFigures>,
}

fn load(input: Input, options: &RunOptions, usable: Option<u64>) -> Result<Loaded> {
    let file = input.name();
    let loaded = match &options.plan {
        Some(path) => input.into_planned_graph(&options.model, path, Random::Once)?,
        None => input.into_graph(&options.model)?,
    };
    let mut graph = loaded.graph;
    let mut recomputed = None;
    let mut traffic = loaded.traffic;
    let rules = options.planning.over(loaded.default_rules);
    let search = usable.map_or_else(Search::new, |capacity| Search::new().capacity(capacity));
    let given = loaded.placement.filter(|_| options.plan.is_some());
    let placement = if let Some(mut given) = given {
        given.set_rules(options.planning.over(given.rules()));
        given
    } else if let Some(source) = loaded.schedule_violation {
        let file = options.plan.as_deref().map_or(file, input_name);
        return Err(AnalysisError::content(file, source));
    } else if let Some(means) = options.planning.means(&options.memory) {
        let link = means.link.map(|link| link.bytes_per_second);
        let found = recompute_beside_pool(&graph, rules, means, search);
        let found = found.in_file(&file)?;
        graph = found.graph().clone();
        traffic = TrafficFigures::new(&graph, found.figures(), link);
        recomputed.insert(found).plan().placement().clone()
    } else {
        let plan = reuse::plan(&graph, rules, &search);
        plan.in_file(&file)?.into_placement()
    };
    Ok(Loaded {
        graph: graph.into(),
        placement,
        schedule_violation: loaded.schedule_violation,
        recomputed,
        traffic,
    })
}

/// The capacity must also hold what a run takes from the pool, and the arena rounds sizes up.
fn recompute_beside_pool(
    graph: &Graph,
    rules: Rules,
    means: Means,
    mut search: Search,
) -> Result<Recomputation, RecomputeError> {
    if let Some(capacity) = search.capacity_bytes() {
        let plain = reuse::plan(graph, rules, &Search::new().effort(0.0))?;
        let needs = Needs::of(graph, plain.placement());
        let pool = needs.arena_bytes().saturating_sub(
            rounded(needs.region_bytes.max(1)).saturating_add(rounded(needs.weight_bytes)),
        );
        let room = capacity.saturating_sub(pool) / ALIGNMENT * ALIGNMENT;
        // Which weights stay on the device is not known yet, if some may move.
        let rounding = match means.link {
            Some(_) if rules.profile() == Profile::Exact => ALIGNMENT,
            _ => rounded(needs.weight_bytes) - needs.weight_bytes,
        };
        search = search.capacity(room.saturating_sub(rounding));
    }
    recompute(graph, rules, means, &search)
}

fn rounded(bytes: u64) -> u64 {
    bytes
        .checked_next_multiple_of(ALIGNMENT)
        .unwrap_or(u64::MAX)
}

/// An open device, and what watches the run.
struct Session<'a> {
    options: &'a RunOptions,
    usable: Option<u64>,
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
    ) -> Result<Completed, ExecutorError> {
        let options = self.options;
        let needs = Needs::of(&graph, placement);
        let written = [needs.region_bytes, needs.dynamic_bytes, needs.host_bytes];
        let is_large = written.into_iter().fold(0, u64::saturating_add) > MOST_PATTERN_BYTES;
        let usual = if self.mock.is_some() && is_large {
            Coverage::Sampled
        } else {
            Coverage::Full
        };
        let coverage = options.coverage.map_or(usual, |checking| match checking {
            Checking::Full => Coverage::Full,
            Checking::Sampled => Coverage::Sampled,
        });
        let allowed = self
            .usable
            .map_or(u64::MAX, |capacity| capacity - capacity % ALIGNMENT);
        let arena = Arena::builder()
            .size(needs.arena_bytes().min(allowed))
            .build(&self.context)?;
        let launches = options
            .step_count()
            .saturating_mul(answer::launched_kernels(&graph) as u64);
        // The plan is the planner's, which verifies its own, or has been through the verifier already.
        let builder = Executor::builder()
            .verify(false)
            .simulate_host(self.mock.is_some() && needs.host_bytes > MOST_PATTERN_BYTES)
            .max_streams(options.streams())
            .recorder(&self.recorder);
        let mut executor = builder.build(&arena, graph, placement)?;
        if let Some(dumping) = &self.dumping {
            dumping.start(&mut executor)?;
        }
        let outcome = SelfCheck::new(&mut executor, placement.rules(), coverage)?.run_with(
            options.step_count(),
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
        Ok(Completed::new(&arena, streams, coverage, &outcome, dump))
    }
}
