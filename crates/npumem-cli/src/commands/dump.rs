//! `npumem dump`: reading the dumps of Ascend devices, of MindSpore and of `npumem run`.

mod convert;
mod diff;
mod scan;
mod show;

use std::num::NonZeroUsize;

use anyhow::Result;
use indicatif::ProgressBar;
use npumem::dump::analysis::{Options, Place};
use npumem::dump::read::{Launch, OverflowRecord, six_digits};
use npumem::dump::{DumpError, HostOrder};
use serde_json::{Map, Value, json};

use super::Answer;
use crate::output::Printer;
use crate::progress;

/// The text names this many files of a list. The JSON has them all.
const MOST_NAMED: usize = 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
No CANN is needed. In a folder, a file that cannot be read is named and skipped; given alone, it exits 2.

Examples:
  npumem dump scan /data/dump
  npumem dump diff bad_run good_run --rtol 1e-3")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print a file's header, tensors and statistics, or its overflow record in words.
    Show(show::Args),
    /// Write one .npy file for each tensor, in host layout.
    Convert(convert::Args),
    /// Find the first kernel that makes NaN, infinity or saturated float16 values.
    Scan(scan::Args),
    /// Find the first tensor that differs between two runs.
    Diff(diff::Args),
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    match &args.command {
        Command::Show(args) => show::run(args, printer),
        Command::Convert(args) => convert::run(args, printer),
        Command::Scan(args) => scan::run(args, printer),
        Command::Diff(args) => diff::run(args, printer),
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Order {
    Nchw,
    Nhwc,
    Hwcn,
}

/// The flags of the commands that read folders.
#[derive(Debug, clap::Args)]
struct Reading {
    /// The order of the dimensions of images and filters in the model. Dump files do not record it.
    #[arg(long, value_enum, ignore_case = true, default_value = "nchw")]
    layout: Order,
    /// Threads to use [default: all cores].
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Reading {
    /// The bar is erased when it and the options are dropped.
    fn options(&self, ignored: &[String]) -> Result<Options> {
        let order = match self.layout {
            Order::Nchw => HostOrder::Nchw,
            Order::Nhwc => HostOrder::Nhwc,
            Order::Hwcn => HostOrder::Hwcn,
        };
        let bar: ProgressBar = progress::bar(0);
        let mut options = Options::default()
            .host_order(order)
            .progress(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            });
        if let Some(threads) = self.threads {
            options = options.threads(threads.get());
        }
        Ok(ignored
            .iter()
            .try_fold(options, |options, pattern| options.ignore(pattern))?)
    }
}

/// JSON has no NaN or infinity, so those are strings.
fn real(value: f64) -> Value {
    if value.is_finite() {
        value.into()
    } else {
        six_digits(value).into()
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

fn launch_json(launch: &Launch) -> Value {
    json!({
        "kernel": launch.name, "op_type": launch.op_type,
        "task": launch.task, "stream": launch.stream, "timestamp": launch.time,
    })
}

fn place_json(place: &Place) -> Value {
    let rest = json!({
        "rank": place.rank, "step": place.step, "io": place.slot.io.name(), "slot": place.slot.index,
        "file": place.path.to_string_lossy(),
    });
    merged(launch_json(&place.launch), rest)
}

fn overflow_json(record: &OverflowRecord) -> Value {
    let details: Map<_, _> = record
        .details
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    json!({
        "unit": record.unit.to_string(), "model": record.model, "stream": record.stream, "task": record.task,
        "status": record.status, "causes": record.causes, "details": details,
    })
}

/// One line for each of the first few items, and a count of the rest.
fn listed(label: &str, items: &[String]) -> Vec<String> {
    let mut lines: Vec<_> = items
        .iter()
        .take(MOST_NAMED)
        .map(|item| format!("{label}: {item}"))
        .collect();
    if items.len() > MOST_NAMED {
        lines.push(format!(
            "{label}: {} more; --json lists them all",
            items.len() - MOST_NAMED
        ));
    }
    lines
}

/// Prints a result, and after it what was skipped and which `--ignore` patterns did nothing.
fn print(
    printer: &Printer,
    mut lines: Vec<String>,
    json: Value,
    skipped: &[DumpError],
    unmatched: &[String],
) -> Result<()> {
    let skipped: Vec<_> = skipped.iter().map(ToString::to_string).collect();
    lines.extend(
        (!skipped.is_empty())
            .then(|| "this result is incomplete, as not every file could be read".into()),
    );
    lines.extend(listed("skipped", &skipped));
    lines.extend(
        unmatched
            .iter()
            .map(|pattern| format!("note: --ignore {pattern:?} matched no kernel")),
    );
    printer.print(
        &lines.join("\n"),
        &merged(
            json,
            json!({ "complete": skipped.is_empty(), "skipped": skipped, "unmatched_ignores": unmatched }),
        ),
    )
}
