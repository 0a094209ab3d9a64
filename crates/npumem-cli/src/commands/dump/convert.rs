//! `npumem dump convert`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::convert;

use super::{Answer, Reading};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
bfloat16 and 8-bit floats are widened to float32.

Examples:
  npumem dump convert rank_0/Net/0/7 --output arrays
  npumem dump convert /data/dump --output arrays --layout nhwc")]
pub(super) struct Args {
    /// A dump file, or a folder at any level of a dump.
    input: PathBuf,
    /// The folder to write to. The dump's own folders are repeated in it.
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let report = convert(&args.input, &args.output, &args.reading.options(&[])?)?;
    printer.print(&report)?;
    Ok(Answer::Yes)
}
