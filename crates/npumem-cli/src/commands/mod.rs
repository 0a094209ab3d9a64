//! The commands.

mod check;
mod completions;
mod doctor;
mod dump;
mod fit;
mod import;
mod plan;
mod replay;
mod run;
mod who;

use crate::output::Printer;

/// How a command that understood its input ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Yes,
    /// Does not fit, check failed, bad values found, dumps differ.
    No,
    /// Nothing speaks against a yes, but something was not seen.
    Unknown,
}

impl From<bool> for Answer {
    fn from(is_yes: bool) -> Self {
        if is_yes { Answer::Yes } else { Answer::No }
    }
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Plan a lifetime CSV, graph JSON, ONNX model, SOMAS dump, memory snapshot or profile.
    Plan(Box<plan::Args>),
    /// Verify anyone's plan: a CSV with offsets, a SOMAS dump, or a graph with its plan JSON.
    Check(Box<check::Args>),
    /// Write the kernel graph of an ONNX model or SOMAS dump.
    Import(Box<import::Args>),
    /// Find the largest value of a model's dimension that fits.
    Fit(Box<fit::Args>),
    /// Say why a recorded job needed its memory, and what other allocators would need.
    Replay(Box<replay::Args>),
    /// Plan a graph, lay it on a device and execute it with self-checking kernels.
    Run(Box<run::Args>),
    /// Find the kernels that last touched an address.
    Who(Box<who::Args>),
    /// Read dump files and folders.
    Dump(Box<dump::Args>),
    /// Find CANN, list devices, and run the device conformance checks.
    Doctor(Box<doctor::Args>),
    /// Print a completion script for a shell.
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self, printer: &Printer) -> anyhow::Result<Answer> {
        match self {
            Command::Plan(args) => plan::run(&args, printer),
            Command::Check(args) => check::run(&args, printer),
            Command::Import(args) => import::run(&args, printer),
            Command::Fit(args) => fit::run(&args, printer),
            Command::Replay(args) => replay::run(&args, printer),
            Command::Run(args) => run::run(&args, printer),
            Command::Who(args) => who::run(&args, printer),
            Command::Dump(args) => dump::run(&args, printer),
            Command::Doctor(args) => doctor::run(&args, printer),
            Command::Completions(args) => completions::run(&args),
        }
    }
}
