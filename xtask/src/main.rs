//! Development tasks, run as `cargo xtask TASK`.

mod codegen;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Regenerates the committed Rust code from `proto/`.
    Codegen {
        /// Fail if the committed code is stale, and write nothing.
        #[arg(long)]
        check: bool,
    },
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace");
    match Task::parse() {
        Task::Codegen { check } => codegen::run(root, check),
    }
}
