//! `npumem dump`: reading the dumps of Ascend devices, of MindSpore, of msprobe and of `npumem run`.

use std::path::PathBuf;

use npumem::analysis::{
    AnalysisError, DiffOptions, DumpReadingOptions, ScanOptions, TextOptions, Verdict, remedy_for,
};
use npumem::dump::analysis::{Options, convert, show};

use crate::terminal::Terminal;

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
    #[command(after_help = "\
Examples:
  npumem dump show Add.Default_Add-op1.3.7.1700000000000000
  npumem dump show rank_0/Net/0/7/statistic.csv --json")]
    Show {
        /// A device's dump file, a .npy file, a table of statistics, or msprobe's dump.json.
        file: PathBuf,
        #[command(flatten)]
        text: TextOptions,
    },
    /// Write one .npy file for each tensor, in host layout.
    #[command(after_help = "\
bfloat16 and 8-bit floats are widened to float32.

Examples:
  npumem dump convert rank_0/Net/0/7 --output arrays
  npumem dump convert /data/dump --output arrays --layout nhwc")]
    Convert {
        /// A dump file, or a folder at any level of a dump.
        input: PathBuf,
        /// The folder to write to. The dump's own folders are repeated in it.
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        #[command(flatten)]
        reading: DumpReadingOptions,
    },
    /// Find the first kernel that makes NaN, infinity or saturated float16 values.
    #[command(after_help = "\
It reads tensors, statistic.csv, or msprobe's dump.json. The exit status is 1 if it finds a bad value or an overflow
record, and else 3 if it could not check everything.

Examples:
  npumem dump scan /data/dump
  npumem dump scan /data/dump --ignore MaskedFill --allow saturated")]
    Scan(ScanOptions),
    /// Find the first tensor that differs between two runs.
    #[command(after_help = "\
The exit status is 1 if the runs differ, and else 3 if it could not compare everything.

Examples:
  npumem dump diff bad_run good_run
  npumem dump diff float16_run float32_run --rtol 1e-2 --atol 1e-3 --ignore Dropout")]
    Diff(DiffOptions),
}

pub(super) fn run(args: &Args, terminal: &Terminal) -> Result<Verdict, AnalysisError> {
    let caveats = match &args.command {
        Command::Scan(options) => return terminal.ask(options),
        Command::Diff(options) => return terminal.ask(options),
        Command::Show { file, text } => {
            let options = Options::new().encoding(text.encoding());
            let report = show(file, &options).map_err(AnalysisError::failed)?;
            terminal.print(&report)?;
            report.caveats
        }
        Command::Convert {
            input,
            output,
            reading,
        } => {
            let options = reading.for_datadump(&terminal.asker);
            let report = convert(input, output, &options).map_err(AnalysisError::failed)?;
            terminal.print(&report)?;
            report.caveats
        }
    };
    if let Some(note) = remedy_for(&caveats).filter(|_| !terminal.json) {
        terminal.print_line(&note.spelled(terminal.asker.spelling))?;
    }
    Ok(Verdict::Yes)
}
