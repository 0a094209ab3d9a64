//! Lists the ten largest activations of a model.
//!
//! `cargo run -p onnx-import --example onnx_tensors -- MODEL.onnx batch=1 seq=128`

use std::cmp::Reverse;
use std::error::Error;
use std::fs::File;
use std::process::ExitCode;

use onnx_import::{Model, Options};

fn list() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments
        .next()
        .ok_or("usage: onnx_tensors MODEL.onnx [NAME=VALUE]...")?;
    let options = arguments.try_fold(Options::new(), |options, binding| {
        options.parse_dim(&binding)
    })?;
    let graph = Model::read(File::open(path)?)?
        .import(&options)?
        .into_graph();

    let tensors = graph.tensors().map(|(_, tensor)| tensor);
    let mut planned: Vec<_> = tensors
        .filter(|tensor| tensor.role().is_planned() && tensor.base().is_none())
        .collect();
    planned.sort_by_key(|tensor| Reverse(tensor.bytes()));
    for tensor in planned.iter().take(10) {
        println!(
            "{:>12}  {:?}  {}",
            tensor.bytes(),
            tensor.shape().unwrap_or(&[]),
            tensor.name()
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    list()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::from(2), |()| ExitCode::SUCCESS)
}
