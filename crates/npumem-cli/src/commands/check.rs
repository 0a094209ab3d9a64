//! `npumem check`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::analysis::{CheckOptions, Input, check};

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::Printer;
use crate::rules::{RuleArgs, random};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A plan JSON is checked under the options that it records; flags override them.

Examples:
  npumem check plan.csv
  npumem check graph.json plan.json --any-order
  npumem check CPU_somas_tensor_offset_0.ir")]
pub(crate) struct Args {
    /// A lifetime CSV, SOMAS dump, graph JSON, ONNX model or recording.
    input: PathBuf,
    /// Its plan, unless the input holds offsets itself.
    plan: Option<PathBuf>,
    /// The device to read from a recording, such as cuda:0.
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<String>,
    /// Let a schedule repeat random kernels, even if the plan does not say that they are replayed.
    #[arg(long)]
    replay_random: bool,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let mut options = CheckOptions::default();
    options.plan = args.plan.clone();
    options.trace_device = args.trace_device.clone();
    options.rules = args.rules.changes();
    options.random = random(args.replay_random);
    options.import = args.model.settings();
    let answer = check(Input::open(&args.input, args.text.encoding)?, &options)?;
    printer.print(&answer)?;
    Ok(answer.valid.into())
}
