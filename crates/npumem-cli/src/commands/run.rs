//! `npumem run`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::analysis::Input;
use npumem::analysis::run::RunOptions;
use npumem::device::DeviceName;
use npumem::dump::Route;
use npumem::sim::selfcheck::Coverage;

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::Printer;
use crate::progress;
use crate::rules::PlanningArgs;
use crate::units::parse_size;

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
    #[arg(long)]
    device: DeviceName,
    /// How many steps to run.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    /// The memory that may be used, weights included. [default: what the graph needs]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// Run this plan JSON, under the options that it records. A SOMAS dump as its own plan runs MindSpore's offsets.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reorder", "no_reuse", "recompute"])]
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
    /// Dump tensors as this MindSpore dump configuration says. [default: the file in MINDSPORE_DUMP_CONFIG]
    #[arg(long, value_name = "FILE")]
    dump_config: Option<PathBuf>,
    /// Who writes the dump: the host (.npy), or the mock as an Ascend device would.
    /// [default: as the configuration says; host on a card]
    #[arg(long, value_name = "ROUTE", value_parser = ["host", "device"])]
    dump_route: Option<String>,
    /// The most that the host route may write in .npy files. A tensor that does not fit is skipped and counted.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    dump_budget: Option<u64>,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    fn options(&self) -> RunOptions {
        let coverage = |name| {
            if name == "full" {
                Coverage::Full
            } else {
                Coverage::Sampled
            }
        };
        let route = |name| {
            if name == "host" {
                Route::Host
            } else {
                Route::Device
            }
        };
        let mut options = RunOptions::new(self.device);
        options.steps = self.steps;
        options.capacity = self.capacity;
        options.plan = self.plan.clone();
        options.no_verify = self.no_verify;
        options.coverage = self.coverage.as_deref().map(coverage);
        options.seed = self.seed;
        options.max_streams = self.max_streams.into();
        options.record = self.record.clone();
        options.dump.config = self.dump_config.clone();
        options.dump.route = self.dump_route.as_deref().map(route);
        options.dump.budget = self.dump_budget;
        options.encoding = self.text.encoding;
        options.rules = self.planning.changes();
        options.recompute = self.planning.recompute();
        options.import = self.model.settings();
        options
    }
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let input = Input::open(&args.input, args.text.encoding)?;
    let bar = progress::bar(0);
    let answer = npumem::analysis::run::run(input, &args.options(), |launches| {
        bar.set_length(launches);
        bar.inc(1);
    })?;
    bar.finish_and_clear();
    printer.print(&answer)?;
    Ok(answer.clean.into())
}
