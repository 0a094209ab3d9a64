//! `npumem run`.

mod dumping;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use mem_sim::selfcheck::{Coverage, Needs, Outcome, SelfCheck};
use npumem::adapter::{ALIGNMENT, Arena};
use npumem::device::Context;
use npumem::device::ascend::Cann;
use npumem::device::host::Host;
use npumem::device::mock::MockDevice;
use npumem::dump::DumpReport;
use npumem::graph::Graph;
use npumem::recorder::{Mode, Recorder, Settings};
use npumem::reuse::{self, Placement, Search};
use npumem::{Executor, ExecutorError};
use serde_json::{Value, json};

use self::dumping::{DumpArgs, Dumping};
use super::Answer;
use crate::device::{Device, parse_device};
use crate::input::{self, ModelArgs, name};
use crate::output::{self, Printer};
use crate::progress;
use crate::rules::{self, PlanningArgs};
use crate::units::{count, parse_size, size};

/// The mock keeps patterns in host memory, so beyond this it samples unless told otherwise.
const MOST_PATTERN_BYTES: u64 = 2 << 30;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each kernel writes a pattern and checks that its inputs still hold their producers' patterns; no operator is
computed. The exit status is 1 if a value is lost, the mock finds a race, or the graph does not fit.
A dump holds those patterns, which include NaNs when they are read as floats.

Examples:
  npumem run model.onnx --dim batch=8 --device mock
  npumem run graph.json --device mock --steps 10 --dump-config dump.json
  npumem run graph.json --plan plan.json --no-verify --device ascend:1")]
pub(crate) struct Args {
    /// A graph JSON, ONNX model or SOMAS dump.
    input: PathBuf,
    /// Where to run: mock, host, ascend or ascend:N.
    #[arg(long, value_parser = parse_device)]
    device: Device,
    /// How many steps to run.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    /// The memory that may be used, weights included. [default: what the graph needs]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// Run this plan JSON, under the options that it records. A SOMAS dump as its own plan runs MindSpore's offsets.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reorder", "no_reuse"])]
    plan: Option<PathBuf>,
    /// Run the plan even if the verifier refuses it, to see what it destroys.
    #[arg(long, requires = "plan")]
    no_verify: bool,
    /// Check every byte of a tensor, or only its ends and where other buffers start.
    /// [default: full; sampled on the mock beyond 2 GiB]
    #[arg(long, value_parser = ["full", "sampled"])]
    coverage: Option<String>,
    /// Chooses how the mock interleaves streams. [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The most device streams to use. A graph with more has them share.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=64))]
    max_streams: u16,
    /// Write the record of launches under this folder, for `npumem who`. [default: as MS_RDR_* say]
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    dump: DumpArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let (context, mock) = open(args)?;
    let dumping = args.dump.load(mock.as_ref(), args.text.encoding)?;
    let (graph, placement) = load(args)?;
    let needs = Needs::of(&graph, &placement);
    let mut report = Report::new(&context, &graph, &placement, needs);
    let violation = args
        .plan
        .as_ref()
        .and_then(|_| reuse::verify_graph(&graph, &placement).err());
    if let Some(violation) = &violation {
        report.json["violation"] = violation.to_string().into();
        if !args.no_verify {
            return report.end(
                printer,
                Some(format!(
                    "the plan is unsafe: {violation}. --no-verify runs it anyway"
                )),
            );
        }
        report.line("Verifier", violation);
    }
    let recorder = Recorder::with_settings(match &args.record {
        Some(folder) => Settings::from_env()
            .with_path(folder)
            .with_mode(Mode::Always),
        None => Settings::from_env(),
    });
    let coverage = match args.coverage.as_deref() {
        Some("sampled") => Coverage::Sampled,
        None if mock.is_some()
            && needs.region_bytes.saturating_add(needs.dynamic_bytes) > MOST_PATTERN_BYTES =>
        {
            Coverage::Sampled
        }
        _ => Coverage::Full,
    };
    if let Some(capacity) = args.capacity {
        report.line("Capacity", size(capacity));
    }

    let ran = execute(
        args,
        &context,
        graph,
        &placement,
        &recorder,
        coverage,
        dumping.as_ref(),
    );
    let Ran {
        arena,
        streams,
        outcome,
        dumped,
    } = match ran {
        Ok(done) => done,
        Err(error) if is_lack_of_memory(&error) => {
            report.json["fits"] = false.into();
            return report.end(
                printer,
                Some(format!("it does not fit: {}", output::describe(&error))),
            );
        }
        Err(error) => return Err(error.context(name(args.plan.as_ref().unwrap_or(&args.input)))),
    };
    report.add_run(&arena, streams, coverage, &outcome);
    if let Some(dumping) = &dumping {
        let (lines, json) = dumping.describe(&dumped?);
        lines
            .into_iter()
            .for_each(|(label, line)| report.line(label, line));
        report.json["dump"] = json;
    }
    let finding = mock
        .and_then(|mock| mock.check().err())
        .map(|finding| finding.to_string());
    report.json["finding"] = finding.clone().into();
    let fault = outcome.corruption.map(|corruption| corruption.to_string()).or(finding.map(|finding| {
        format!(
            "no value was lost in this interleaving, but {finding}. Another --seed may show what it destroys"
        )
    }));
    let exported = match recorder.finish()? {
        None if fault.is_some() => recorder.report_failure(),
        exported => exported,
    };
    if let Some(files) = exported {
        report.line("Record", files.json.display());
        report.json["record"] = files.json.to_string_lossy().into();
    }
    report.text += &format!("\n{}\n", arena.stats());
    report.end(printer, fault)
}

fn open(args: &Args) -> Result<(Context, Option<MockDevice>)> {
    if args.device == Device::Mock {
        // Only what is written costs host memory, so the mock can hold any graph that a card could.
        let capacity = args.capacity.unwrap_or(0).saturating_mul(2).max(1 << 40);
        let mock = MockDevice::builder()
            .capacity(capacity)
            .seed(args.seed.unwrap_or(0))
            .build();
        return Ok((mock.context().clone(), Some(mock)));
    }
    ensure!(
        args.seed.is_none(),
        "only the mock's interleaving can be chosen; remove --seed"
    );
    let Device::Ascend(index) = args.device else {
        return Ok((Host::new().open()?, None));
    };
    let context = Cann::load().and_then(|cann| cann.open(index));
    Ok((
        context.context(
            "cannot open the card (`npumem doctor` looks into it; `--device mock` needs none)",
        )?,
        None,
    ))
}

fn load(args: &Args) -> Result<(Arc<Graph>, Placement)> {
    let input = input::read(&args.input, args.text.encoding)?;
    let own_offsets =
        matches!(input, input::Input::Somas(_)) && args.plan.as_ref() == Some(&args.input);
    let plan = args
        .plan
        .as_deref()
        .filter(|_| !own_offsets)
        .map(input::read_plan)
        .transpose()?;
    let model = args.model.or_recorded(
        plan.as_ref().map_or(&[], |plan| plan.import_flags()),
        &input,
    )?;
    let loaded = input.into_graph(&args.input, &model)?;
    let given = match plan.zip(args.plan.as_ref()) {
        Some((plan, path)) => Some(
            plan.to_placement(&loaded.graph, loaded.default_rules)
                .with_context(|| name(path))?,
        ),
        None => loaded.somas.filter(|_| own_offsets),
    };
    let placement = match given {
        Some(mut placement) => {
            placement.set_rules(args.planning.over(placement.rules()));
            placement
        }
        None => {
            let search = args
                .capacity
                .map_or_else(Search::new, |capacity| Search::new().capacity(capacity));
            let plan = reuse::plan(
                &loaded.graph,
                args.planning.over(loaded.default_rules),
                &search,
            );
            plan.with_context(|| name(&args.input))?.into_placement()
        }
    };
    Ok((loaded.graph.into(), placement))
}

struct Ran {
    arena: Arena,
    streams: usize,
    outcome: Outcome,
    dumped: Result<DumpReport, ExecutorError>,
}

fn execute(
    args: &Args,
    context: &Context,
    graph: Arc<Graph>,
    placement: &Placement,
    recorder: &Recorder,
    coverage: Coverage,
    dumping: Option<&Dumping>,
) -> Result<Ran> {
    let needed = Needs::of(&graph, placement).arena_bytes();
    let bytes = args
        .capacity
        .map_or(needed, |capacity| capacity - capacity % ALIGNMENT)
        .min(needed);
    let arena = Arena::builder().size(bytes).build(context)?;
    let bar = progress::bar(args.steps.saturating_mul(graph.kernels().len() as u64));
    // The plan is the planner's, which verifies its own, or has been through the verifier already.
    let builder = Executor::builder()
        .verify(false)
        .max_streams(args.max_streams.into())
        .recorder(recorder);
    let mut executor = builder.build(&arena, graph, placement)?;
    dumping.map_or(Ok(()), |dumping| dumping.start(&mut executor))?;
    let outcome = SelfCheck::new(&mut executor, placement.rules(), coverage)?.run_with(
        args.steps,
        |launch| {
            bar.inc(1);
            dumping.map_or(Ok(()), |dumping| dumping.after_launch(launch))
        },
    )?;
    Ok(Ran {
        arena,
        streams: executor.streams().len(),
        outcome,
        dumped: executor.finish_dump(),
    })
}

fn is_lack_of_memory(error: &anyhow::Error) -> bool {
    use npumem::adapter::Error;
    fn is_full(error: &Error) -> bool {
        error.out_of_memory().is_some() || matches!(error, Error::DeviceTooFull { .. })
    }
    fn lacks(error: &ExecutorError) -> bool {
        match error {
            ExecutorError::DoesNotFit { .. } => true,
            ExecutorError::Memory(error) => is_full(error),
            ExecutorError::Device(error) => error.is_out_of_memory(),
            ExecutorError::Launch { cause, .. } => cause.downcast_ref().is_some_and(lacks),
            _ => false,
        }
    }
    error.downcast_ref().is_some_and(is_full) || error.downcast_ref().is_some_and(lacks)
}

/// Both forms of the output, as far as the run got.
struct Report {
    text: String,
    json: Value,
}

impl Report {
    fn new(context: &Context, graph: &Graph, placement: &Placement, needs: Needs) -> Self {
        let (device, kernels) = (context.info(), graph.kernels().len());
        let json = json!({
            "device": format!("{}:{}", device.name, device.index),
            "simulated": device.simulated,
            "kernels": kernels,
            "peak_bytes": needs.region_bytes,
            "weight_bytes": needs.weight_bytes,
        });
        let mut report = Self {
            text: String::new(),
            json,
        };
        report.line("Device", device);
        report.line("Kernels", count(kernels));
        report.line("Rules", rules::describe(placement.rules()));
        report.line("Planned", size(needs.region_bytes));
        report.line("Weights", size(needs.weight_bytes));
        report
    }

    fn line(&mut self, label: &str, value: impl std::fmt::Display) {
        self.text += &format!("{:<10}{value}\n", format!("{label}:"));
    }

    fn add_run(&mut self, arena: &Arena, streams: usize, coverage: Coverage, outcome: &Outcome) {
        let (coverage, stats) = (
            if coverage == Coverage::Full {
                "full"
            } else {
                "sampled"
            },
            arena.stats(),
        );
        self.line("Streams", streams);
        self.line(
            "Steps",
            format!(
                "{}, with {} launches",
                count(outcome.steps),
                count(outcome.launches)
            ),
        );
        self.line(
            "Checked",
            format!("{}, {coverage} coverage", size(outcome.checked_bytes)),
        );
        let corruption = outcome.corruption.as_ref().map(|corruption| {
            let culprit = corruption.culprit.as_ref();
            json!({
                "tensor": corruption.tensor,
                "offset": corruption.offset,
                "address": corruption.address.to_string(),
                "step": corruption.step,
                "reader": corruption.reader,
                "kernel": culprit.and_then(|culprit| culprit.kernel.as_ref()),
                "written": culprit.map(|culprit| &culprit.buffer),
            })
        });
        let arena = json!({
            "size_bytes": stats.size,
            "static_bytes": stats.static_bytes,
            "dynamic_bytes": stats.dynamic_peak,
            "needed_bytes": stats.needed_bytes,
        });
        for (key, value) in [
            ("fits", true.into()),
            ("streams", streams.into()),
            ("steps", outcome.steps.into()),
            ("launches", outcome.launches.into()),
            ("coverage", coverage.into()),
            ("checked_bytes", outcome.checked_bytes.into()),
            ("corruption", corruption.into()),
            ("arena", arena),
        ] {
            self.json[key] = value;
        }
    }

    fn end(mut self, printer: &Printer, fault: Option<String>) -> Result<Answer> {
        self.text += &match &fault {
            None => "\nClean: every check found the value that it expected.".into(),
            Some(fault) => format!("\nFailed: {fault}."),
        };
        let is_clean = fault.is_none();
        (self.json["clean"], self.json["fault"]) = (is_clean.into(), fault.into());
        printer.print(&self.text, &self.json)?;
        Ok(is_clean.into())
    }
}
