//! `npumem fit`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::analysis::{Answer as _, FitOptions, Input, fit};

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::Printer;
use crate::progress;
use crate::rules::PlanningArgs;
use crate::units::parse_size;

/// About how many values a search plans.
const USUAL_TRIALS: u64 = 40;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem fit resnet.onnx --capacity 16GiB --max batch
  npumem fit llama.onnx --capacity 8GiB --dtype float16 --max past --dim batch=1 --dim seq=1 --dim total=past+seq")]
pub(crate) struct Args {
    /// An ONNX model.
    #[arg(value_name = "MODEL")]
    input: PathBuf,
    /// The memory that may be used, weights included.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: u64,
    /// The dimension to make as large as possible. Other dimensions may be expressions of it.
    #[arg(long, value_name = "DIM")]
    max: String,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let mut options = FitOptions::default();
    options.rules = args.planning.changes();
    options.recompute = args.planning.recompute();
    options.import = args.model.settings();
    let input = Input::open(&args.input, args.text.encoding)?;
    let bar = progress::bar(USUAL_TRIALS);
    let answer = fit(input, &args.max, args.capacity, &options, |value| {
        bar.inc(1);
        bar.set_message(format!("trying {}={value}", args.max));
    })?;
    bar.finish_and_clear();
    printer.print(&answer)?;
    Ok(answer.is_yes().into())
}
