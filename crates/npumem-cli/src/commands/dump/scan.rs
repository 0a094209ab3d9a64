//! `npumem dump scan`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::{BadValue, scan};

use super::{Answer, Reading};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It reads tensors, statistic.csv, or msprobe's dump.json. The exit status is 1 if it finds a bad value or an overflow record.

Examples:
  npumem dump scan /data/dump
  npumem dump scan /data/dump --ignore MaskedFill --allow saturated")]
pub(super) struct Args {
    /// A folder at any level of a dump, or one file.
    input: PathBuf,
    /// Take the bad values of kernels whose name or type contains this as deliberate; repeatable.
    /// `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    ignore: Vec<String>,
    /// Take this kind of value as ordinary everywhere; repeatable.
    #[arg(long, value_enum, value_name = "KIND", allow_hyphen_values = true)]
    allow: Vec<Kind>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Nan,
    #[value(name = "+inf")]
    PositiveInfinity,
    #[value(name = "-inf")]
    NegativeInfinity,
    Saturated,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let mut options = args.reading.options(&args.ignore)?;
    for kind in &args.allow {
        options = options.allow(match kind {
            Kind::Nan => BadValue::Nan,
            Kind::PositiveInfinity => BadValue::PositiveInfinity,
            Kind::NegativeInfinity => BadValue::NegativeInfinity,
            Kind::Saturated => BadValue::Saturated,
        });
    }
    let report = scan(&args.input, &options)?;
    drop(options);
    printer.print(&report)?;
    Ok(super::answer(report.found(), &report.gaps))
}
