//! `npumem import`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use npumem::analysis::{Input, import};

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::{self, Printer};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  npumem import model.onnx --dim batch=8 --output graph.json")]
pub(crate) struct Args {
    /// An ONNX model or a SOMAS dump.
    input: PathBuf,
    /// Where to write the graph JSON; `-` is standard output.
    #[arg(long, short, value_name = "GRAPH.json")]
    output: PathBuf,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    ensure!(
        !(printer.is_json() && output::is_stdout(&args.output)),
        "--json and --output - both use standard output; name a file"
    );
    output::check_writable([&args.output], &args.input)?;
    let answer = import(
        Input::open(&args.input, args.text.encoding)?,
        &args.model.settings(),
    )?;
    output::write_file(&args.output, |out| answer.write_graph(out))?;
    if !output::is_stdout(&args.output) {
        printer.print(&answer)?;
    }
    Ok(Answer::Yes)
}
