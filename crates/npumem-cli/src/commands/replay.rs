//! `npumem replay`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use npumem::analysis;
use npumem::analysis::replay::ReplayOptions;
use npumem::analysis::{Answer as _, Input};

use super::Answer;
use crate::input;
use crate::output::{self, Printer};
use crate::units::parse_size;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem replay oom_snapshot.pickle --capacity 64GiB --report why.html
  npumem replay ASCEND_PROFILER_OUTPUT
  npumem replay long_run.pickle --guide three_steps.pickle --no-virtual-memory
  npumem replay trace.csv.gz --capacity 30GiB --report replay.html
  npumem replay profile.json --no-virtual-memory --snapshot memory.pickle")]
pub(crate) struct Args {
    /// A memory snapshot, a torch.profiler trace, an Ascend profile or its folder, or a lifetime CSV.
    trace: PathBuf,
    /// The memory that the pool may use, with no reserve taken off. [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// A device that cannot map pages.
    #[arg(long)]
    no_virtual_memory: bool,
    /// Guide the pool by a plan of this earlier recording, in any format that TRACE may have.
    #[arg(long, value_name = "RECORDING")]
    guide: Option<PathBuf>,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a snapshot for PyTorch's memory viewer.
    #[arg(long, value_name = "FILE.pickle")]
    snapshot: Option<PathBuf>,
    /// The device to read from a recording, such as cuda:0. [default: one that ran out of memory, or the fullest]
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<String>,
    #[command(flatten)]
    text: input::TextArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let files = || [&args.report, &args.snapshot].into_iter().flatten();
    ensure!(
        !files().any(|file| output::is_stdout(file)),
        "the summary uses standard output; name a file for --report and --snapshot"
    );
    for input in args.guide.iter().chain([&args.trace]) {
        output::check_writable(files(), input)?;
    }
    let mut options = ReplayOptions::default();
    options.capacity = args.capacity;
    options.no_virtual_memory = args.no_virtual_memory;
    options.trace_device = args.trace_device.clone();
    let open = |path| Input::open(path, args.text.encoding);
    options.guide = args.guide.as_ref().map(open).transpose()?;
    let answer = analysis::replay(open(&args.trace)?, options)?;
    if let Some(path) = &args.report {
        output::write_file(path, |out| answer.report().write(out))?;
    }
    if let Some(path) = &args.snapshot {
        output::write_file(path, |out| answer.write_snapshot(out))?;
    }
    printer.print(&answer)?;
    let is_yes = answer.is_yes();
    printer.offer_page(move || answer.report());
    Ok(is_yes.into())
}
