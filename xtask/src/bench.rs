//! Builds in release mode and runs each benchmark beside its peers.

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::shell::{self, Shell};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Section {
    /// Plain lifetimes, beside largest-first greedy and omnimalloc.
    Packing,
    /// Kernel graphs, beside SOMAS.
    Graphs,
    /// ONNX models, beside ExecuTorch's planner and onnxruntime.
    Models,
    /// The pool, beside the offset-allocator crate.
    Pool,
}

pub(crate) fn run(shell: &Shell<'_>, sections: &[Section]) -> Result<()> {
    shell::run(&mut shell.cargo("build --quiet --release --package npumem-cli --package benches --bins"))?;
    let metadata = shell.metadata()?;
    let binaries = Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?)
        .join("release");
    let figures = |name: &str| shell::run(shell.python(&format!("benches/figures/{name}.py")).arg(&binaries));
    for section in if sections.is_empty() { Section::value_variants() } else { sections } {
        match section {
            Section::Packing => figures("packing"),
            Section::Graphs => figures("graphs"),
            Section::Models => figures("models"),
            Section::Pool => shell::run(&mut shell.cargo("bench --quiet --package benches --bench pool")),
        }?;
    }
    Ok(())
}
