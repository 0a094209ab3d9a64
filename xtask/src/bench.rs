//! Builds in release mode and runs each benchmark beside its peers.

use anyhow::Result;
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
    /// Extra time within a budget, beside annealing, checkpointing and PyTorch's min-cut.
    Recompute,
    /// The pool's memory on traces, beside plain best fit and models of PyTorch's allocator.
    Traces,
    /// A large memory snapshot, beside Python's pickle.
    Recordings,
    /// Estimates beside real runs and real cards.
    TorchSteps,
    /// `make_fit` beside checkpointing and a chunked loss.
    MakeFit,
    /// Estimates beside real steps, if this machine has a card.
    Card,
    /// The pool's speed, beside the offset-allocator crate.
    Pool,
    /// The executor, the recorder and the copy store, beside MindSpore's way of doing each.
    Runtime,
    /// Statistics, layout conversion and scanning, beside NumPy.
    Dump,
    /// Time and memory of each command at one and ten times the usual size.
    Scaling,
    /// Time and memory of `replay`, `plan` and `run` on large inputs.
    Commands,
    /// PyTorch's training steps on the pool, beside glibc, tcmalloc and jemalloc.
    Torch,
    /// The pool under torch_npu on the stand-in for CANN, beside torch_npu's own allocator.
    TorchNpu,
}

pub(crate) fn run(shell: &Shell<'_>, sections: &[Section]) -> Result<()> {
    shell::run(
        &mut shell.cargo("build --quiet --release --package npumem-cli --package benches --bins"),
    )?;
    let binaries = shell.target().join("release");
    let figures = |name: &str| {
        shell::run(
            shell
                .python(&format!("benches/figures/{name}.py"))
                .arg(&binaries),
        )
    };
    for section in if sections.is_empty() {
        Section::value_variants()
    } else {
        sections
    } {
        match section {
            Section::Packing => figures("packing"),
            Section::Graphs => figures("graphs"),
            Section::Models => figures("models"),
            Section::Recompute => figures("recompute"),
            Section::Traces => figures("traces"),
            Section::Recordings => figures("recordings"),
            Section::TorchSteps => figures("pytorch_steps"),
            Section::MakeFit => figures("make_fit"),
            Section::Card => figures("card"),
            Section::Pool => {
                shell::run(&mut shell.cargo("bench --quiet --package benches --bench pool"))
            }
            Section::Runtime => {
                shell::run(&mut shell.cargo("bench --quiet --package benches --bench runtime"))
            }
            Section::Dump => figures("dump"),
            Section::Scaling => figures("scaling"),
            Section::Commands => {
                shell::run(&mut std::process::Command::new(binaries.join("commands")))
            }
            Section::Torch => figures("torch_cpu").and_then(|()| figures("torch_recording")),
            Section::TorchNpu => figures("torch_npu_traces"),
        }?;
    }
    Ok(())
}
