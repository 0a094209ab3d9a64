//! Development tasks, run as `cargo xtask TASK`.

mod aarch64;
mod bench;
mod ci;
mod codegen;
mod dist;
mod dist_python;
mod fuzz;
mod layers;
mod python;
mod shell;
mod stacks;
mod versions;
mod wheels;

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;

use crate::stacks::Stack;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs every check. Those on real data run when NPUMEM_CORPUS names it.
    Ci {
        /// Also run the checks that need Python, Chromium and valgrind. Python's packages are installed under target/, unless NPUMEM_PYTHON has them.
        #[arg(long)]
        full: bool,
    },
    /// Cross-builds the workspace for aarch64, and runs its tests under qemu.
    Aarch64 {
        /// Passed on to `cargo test`.
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Prints the benchmarks beside their peers.
    Bench {
        /// The sections to run. [default: all]
        #[arg(value_enum)]
        sections: Vec<bench::Section>,
    },
    /// Regenerates the committed Rust code from `proto/`.
    Codegen {
        /// Fail if the committed code is stale, and write nothing.
        #[arg(long)]
        check: bool,
    },
    /// Outside the checkout: installs from git and from the packaged archives, builds a project on each crate, and installs the Python package.
    DistCheck {
        /// Check only the Python package, which needs Python and pip.
        #[arg(long)]
        python_only: bool,
    },
    /// Fuzzes the readers, one after another. Needs cargo-fuzz.
    Fuzz {
        /// The targets to run. [default: all]
        targets: Vec<String>,
        /// How long each runs.
        #[arg(long, default_value_t = 300)]
        seconds: u64,
    },
    /// Builds the Python package, and runs its tests and the manual's blocks.
    Pytest {
        /// Parts of the test files' paths. [default: all]
        files: Vec<String>,
        /// The version of PyTorch, which must have a file .ci/torch-VERSION.txt.
        #[arg(long, default_value = stacks::MAIN.torch, value_parser = stacks::named)]
        torch: &'static Stack,
        /// Passed on to pytest.
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Runs the Python tests on each version of PyTorch, and prints the docs' table. Each needs 7 GB of disk.
    Versions {
        /// Parts of the test files' paths. [default: all]
        files: Vec<String>,
        /// A version to test. [default: all]
        #[arg(long, value_parser = stacks::named)]
        torch: Vec<&'static Stack>,
    },
    /// Builds the manylinux wheels for x86-64 and aarch64, and runs a job on this machine's in a clean environment.
    Wheels,
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the workspace");
    let shell = shell::Shell::new(root)?;
    match Task::parse() {
        Task::Ci { full } => ci::run(&shell, full),
        Task::Aarch64 { arguments } => aarch64::test(&shell, &arguments),
        Task::Wheels => wheels::run(&shell),
        Task::Bench { sections } => bench::run(&shell, &sections),
        Task::Codegen { check } => codegen::run(root, check),
        Task::DistCheck { python_only } => dist::run(&shell, python_only),
        Task::Fuzz { targets, seconds } => fuzz::run(&shell, &targets, seconds),
        Task::Pytest {
            files,
            torch,
            arguments,
        } => python::Environment::set_up(&shell, torch)?.pytest(&files, &arguments),
        Task::Versions { files, torch } => versions::run(&shell, &torch, &files),
    }
}
