//! `npumem plan`.

mod buffers;
mod explain;
mod graph;
mod model;
mod summary;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use npumem::reuse::{Cancel, Search};

use super::Answer;
use crate::input::{self, Input, ModelArgs};
use crate::output::{self, Printer};
use crate::progress;
use crate::rules::PlanningArgs;
use crate::units::{parse_duration, parse_size};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem plan model.onnx --dim batch=8 --capacity 16GiB --report plan.html
  npumem plan lifetimes.csv --time-limit 10 --output plan.csv
  npumem plan graph.json --single-stream --reorder --explain logits")]
pub(crate) struct Args {
    /// A lifetime CSV, graph JSON, ONNX model, SOMAS dump or profiler trace.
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
    /// The device to read from a profiler trace, such as cuda:0.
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

/// One run of the command.
struct Job<'a> {
    args: &'a Args,
    path: &'a Path,
    started: Instant,
    cancel: Cancel,
}

impl Job<'_> {
    /// Without the folder, as reports get passed around.
    fn title(&self) -> String {
        input::name(self.path.file_name().map_or(self.path, Path::new))
    }

    /// Runs `work` with the search that the flags ask for, behind a progress bar.
    fn search<T>(&self, work: impl FnOnce(&Search) -> T) -> T {
        let args = self.args;
        let mut search = Search::new()
            .minimize(args.minimize_capacity == Some(true))
            .effort(args.effort.unwrap_or(1).into());
        search = args.capacity.into_iter().fold(search, Search::capacity);
        search = args.threads.into_iter().fold(search, Search::threads);
        // Writing the results takes about as long as reading the input did.
        let files = [&args.output, &args.report].into_iter().flatten().count() as f64;
        let spent = self.started.elapsed().mul_f64(1.15 + 0.7 * files);
        search = args
            .time_limit
            .map(|limit| limit.saturating_sub(spent))
            .into_iter()
            .fold(search, Search::time_limit);
        let bar = progress::bar(1000);
        let result = work(&progress::watch(search, &bar, &self.cancel));
        bar.finish_and_clear();
        result
    }
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let started = Instant::now();
    let path = args
        .input
        .as_deref()
        .or(args.input_flag.as_deref())
        .context("name an input")?;
    let files = || [&args.output, &args.report].into_iter().flatten();
    let piped = files().filter(|file| output::is_stdout(file)).count();
    ensure!(
        piped + usize::from(printer.is_json()) <= 1,
        "only one of --json, --output - and --report - can use standard output; name a file"
    );
    output::check_writable(files(), path)?;

    let job = Job {
        args,
        path,
        started,
        cancel: Cancel::new(),
    };
    let summary = match input::read(path, args.text.encoding)? {
        input @ (Input::Lifetimes(_) | Input::Trace(_)) => buffers::plan(&job, input),
        Input::Model(model) => model::plan(&job, &model),
        input => graph::plan(&job, input),
    }?;
    if piped == 0 {
        printer.print(&summary.text(&job), &summary.json(&job))?;
    } else if !summary.fits() {
        use std::io::Write;
        writeln!(
            std::io::stderr(),
            "{}",
            output::printable(&summary.text(&job))
        )
        .ok();
    }
    Ok(summary.fits().into())
}
