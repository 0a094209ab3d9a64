//! `npumem dump diff`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::diff;

use super::{Answer, Reading};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is 1 if the runs differ.

Examples:
  npumem dump diff bad_run good_run
  npumem dump diff float16_run float32_run --rtol 1e-2 --atol 1e-3 --ignore Dropout")]
pub(super) struct Args {
    /// One run: a folder at any level of a dump, or one file.
    a: PathBuf,
    /// The run to compare it with, which is the reference for relative errors.
    b: PathBuf,
    /// Values agree if |a - b| <= ATOL + RTOL * |b|.
    #[arg(long, default_value = "1e-5", value_parser = tolerance, allow_negative_numbers = true)]
    rtol: f64,
    /// See --rtol.
    #[arg(long, default_value = "1e-8", value_parser = tolerance, allow_negative_numbers = true)]
    atol: f64,
    /// Leave out kernels whose name or type contains this; repeatable. `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    ignore: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value))
        .ok_or("give a number of 0 or more, like 1e-3")
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let options = args.reading.options(&args.ignore)?;
    let report = diff(&args.a, &args.b, &options.tolerance(args.rtol, args.atol))?;
    printer.print(&report)?;
    Ok(super::answer(report.found(), &report.gaps))
}
