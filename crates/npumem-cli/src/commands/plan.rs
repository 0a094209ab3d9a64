//! `npumem plan`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use npumem::analysis::units::printable;
use npumem::analysis::{Answer as _, Input, PlanOptions, plan};

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::{self, Printer};
use crate::progress;
use crate::rules::PlanningArgs;
use crate::units::{parse_duration, parse_size};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem plan model.onnx --dim batch=8 --capacity 16GiB --report plan.html
  npumem plan step.json --capacity 60GiB --recompute --output plan.json
  npumem plan lifetimes.csv --time-limit 10 --output plan.csv
  npumem plan graph.json --single-stream --reorder --explain logits")]
pub(crate) struct Args {
    /// A lifetime CSV, graph JSON, ONNX model, SOMAS dump, memory snapshot, profiler trace or Ascend profile.
    #[arg(value_name = "INPUT", required_unless_present = "input_flag")]
    input: Option<PathBuf>,
    /// Write the plan, if it fits: CSV for lifetimes, plan JSON for a graph.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// The memory that may be used, weights included. The search stops at the first plan that fits.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// Search until then, or until proved optimal. Without it, the plan is the same on every run.
    #[arg(long, visible_alias = "timeout", value_name = "SECONDS", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    /// Multiply the default number of search steps.
    #[arg(long, value_name = "FACTOR", conflicts_with = "time_limit")]
    effort: Option<u32>,
    /// Search on this many threads. [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Say whose bytes this tensor reuses, and why that is legal. Repeatable.
    #[arg(long, value_name = "TENSOR")]
    explain: Vec<String>,
    /// The device to read from a recording, such as cuda:0. [default: one that ran out of memory, or the fullest]
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<String>,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    model: ModelArgs,
    /// The same as INPUT.
    #[arg(
        long = "input",
        value_name = "INPUT",
        conflicts_with = "input",
        help_heading = "As in minimalloc"
    )]
    input_flag: Option<PathBuf>,
    /// Go on lowering the peak after the capacity is met.
    #[arg(long, alias = "minimize_capacity", help_heading = "As in minimalloc")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    minimize_capacity: Option<bool>,
    /// Accepted; every plan is verified.
    #[arg(long, help_heading = "As in minimalloc")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    validate: Option<bool>,
}

impl Args {
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.output.iter().chain(&self.report)
    }

    fn options(&self) -> PlanOptions {
        let mut options = PlanOptions::default();
        options.capacity = self.capacity;
        options.rules = self.planning.changes();
        options.recompute = self.planning.recompute();
        options.import = self.model.settings();
        options.trace_device = self.trace_device.clone();
        options.explain = self.explain.clone();
        options.time_limit = self.time_limit;
        options.files_to_write = self.files().count();
        options.search = options
            .search
            .minimize(self.minimize_capacity == Some(true))
            .effort(self.effort.unwrap_or(1).into());
        if let Some(threads) = self.threads {
            options.search = options.search.threads(threads);
        }
        options
    }
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let path = args
        .input
        .as_ref()
        .or(args.input_flag.as_ref())
        .context("name an input")?;
    let piped = args.files().filter(|file| output::is_stdout(file)).count();
    ensure!(
        piped + usize::from(printer.is_json()) <= 1,
        "only one of --json, --output - and --report - can use standard output; name a file"
    );
    output::check_writable(args.files(), path)?;

    let input = Input::open(path, args.text.encoding)?;
    let bar = progress::bar(1000);
    let mut options = args.options();
    options.search = progress::watch(options.search, &bar).cancel_on(printer.cancel());
    let answer = plan(input, &options)?;
    bar.finish_and_clear();

    match &args.output {
        Some(path) if answer.is_yes() => output::write_file(path, |out| answer.write_plan(out))?,
        Some(_) => tracing::warn!("No plan was written, as it does not fit."),
        None => {}
    }
    if let Some(path) = &args.report {
        output::write_file(path, |out| answer.report().write(out))?;
    }
    if piped == 0 {
        printer.print(&answer)?;
    } else if !answer.is_yes() {
        writeln!(std::io::stderr(), "{}", printable(&answer.to_string())).ok();
    }
    let is_yes = answer.is_yes();
    printer.offer_page(move || answer.report());
    Ok(is_yes.into())
}
