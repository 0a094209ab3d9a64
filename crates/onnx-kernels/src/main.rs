//! Runs a model on the executor, and compares its outputs and memory with ONNX Runtime's own.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use npumem::Executor;
use npumem::graph::Role;
use npumem::onnx::Options;
use npumem::reuse::{Profile, Rules, Search, plan};
use onnx_kernels::{Model, Network, load_onnx_runtime};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [library, path, dims @ ..] = &arguments[..] else {
        bail!("usage: onnx-kernels LIBONNXRUNTIME MODEL [DIM=VALUE]...");
    };
    load_onnx_runtime(Path::new(library))?;
    let options = dims
        .iter()
        .try_fold(Options::new(), |options, dim| options.parse_dim(dim))?;
    let model = Model::new(&std::fs::read(path).context(path.clone())?, &options)?;
    println!(
        "{} weights that the file does not hold were generated",
        model.generated_weights()
    );

    let (expected, scratch) = model.reference()?;
    let ends = model
        .graph()
        .tensors()
        .filter(|(_, it)| matches!(it.role(), Role::Input | Role::Output));
    let ends: u64 = ends.map(|(_, tensor)| tensor.bytes()).sum();
    println!(
        "ONNX Runtime: a peak of {}, and {} of inputs and outputs",
        ByteSize(scratch),
        ByteSize(ends)
    );
    for (name, reorder) in [("in the file's order", false), ("reordered", true)] {
        let rules = Rules::new()
            .with_profile(Profile::Aligned)
            .with_reorder(reorder);
        let plan = plan(model.graph(), rules, &Search::new())?;
        let outputs = Network::new(&model, plan.placement(), Executor::builder())?.run()?;
        ensure!(
            outputs == expected,
            "{name}, the outputs differ from ONNX Runtime's"
        );
        println!(
            "npumem, {name}: a region of {} with inputs and outputs, without kernels' scratch; the same bits",
            ByteSize(plan.placement().peak_bytes())
        );
    }
    Ok(())
}
