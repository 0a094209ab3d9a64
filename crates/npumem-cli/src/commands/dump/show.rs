//! `npumem dump show`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::{Options, show};

use super::Answer;
use crate::input::TextArgs;
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem dump show Add.Default_Add-op1.3.7.1700000000000000
  npumem dump show rank_0/Net/0/7/statistic.csv --json")]
pub(super) struct Args {
    /// A device's dump file, a .npy file, a table of statistics, or msprobe's dump.json.
    file: PathBuf,
    #[command(flatten)]
    text: TextArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let options = Options::default().encoding(args.text.encoding);
    printer.print(&show(&args.file, &options)?)?;
    Ok(Answer::Yes)
}
