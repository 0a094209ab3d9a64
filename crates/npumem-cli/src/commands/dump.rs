//! `npumem dump`: reading the dumps of Ascend devices, of MindSpore, of msprobe and of `npumem run`.

mod convert;
mod diff;
mod scan;
mod show;

use std::num::NonZeroUsize;

use anyhow::Result;
use indicatif::ProgressBar;
use npumem::dump::HostOrder;
use npumem::dump::analysis::{Gap, Options};

use super::Answer;
use crate::input::TextArgs;
use crate::output::Printer;
use crate::progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
No CANN is needed. In a folder, a file that cannot be read is named and skipped; given alone, it exits 2.
scan and diff exit 3 if they found nothing, but part of the dump could not be read, checked or matched.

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

fn answer(found: bool, gaps: &[Gap]) -> Answer {
    match (found, gaps) {
        (true, _) => Answer::No,
        (false, []) => Answer::Yes,
        (false, _) => Answer::Unknown,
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
    #[command(flatten)]
    text: TextArgs,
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
            .encoding(self.text.encoding)
            .progress(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            });
        if let Some(threads) = self.threads {
            options = options.threads(threads.get());
        }
        for pattern in ignored {
            options = options.ignore(pattern)?;
        }
        Ok(options)
    }
}
