//! `npumem import`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Answer;
use crate::input::{self, ModelArgs};
use crate::output::{self, Printer};
use crate::units::count;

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
    let loaded =
        input::read(&args.input, args.text.encoding)?.into_graph(&args.input, &args.model)?;
    output::write_file(&args.output, |out| {
        npumem::formats::write_graph(out, &loaded.graph)
    })?;
    let bounded = loaded.bounded_tensors;
    if bounded > 0 {
        tracing::warn!(
            "the sizes of {} tensors are upper bounds, which the graph does not record",
            count(bounded)
        );
    }
    if !output::is_stdout(&args.output) {
        let (kernels, tensors) = (loaded.graph.kernels().len(), loaded.graph.tensors().len());
        let advice = if loaded.somas.is_some() {
            "\nIts sizes are padded already, so plan it with --profile aligned."
        } else {
            ""
        };
        let text = format!(
            "Wrote {} kernels and {} tensors to {}.{advice}",
            count(kernels),
            count(tensors),
            args.output.display()
        );
        printer.print(
            &text,
            &json!({ "kernels": kernels, "tensors": tensors, "bounded_tensors": bounded }),
        )?;
    }
    Ok(Answer::Yes)
}
