//! What some tests need beyond Rust. Such a test is ignored, and its name says what it needs.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Shell};

pub(crate) struct Need {
    /// The part of a test's name that asks for it.
    pub(crate) marker: &'static str,
    pub(crate) is_met: bool,
    /// The checks that are lost without it, and how to get them.
    pub(crate) left_out: &'static str,
}

/// Finds what is there, and tells `test` where.
pub(crate) fn provide(shell: &Shell<'_>, full: bool, test: &mut Command) -> Result<[Need; 7]> {
    if full {
        let chromium = env::var_os("NPUMEM_CHROMIUM")
            .map(PathBuf::from)
            .or_else(|| {
                ["chromium", "chromium-browser", "google-chrome"]
                    .into_iter()
                    .find_map(on_path)
            })
            .context("--full needs Chromium; install it, or name it in NPUMEM_CHROMIUM")?;
        test.env("NPUMEM_PYTHON", &shell.python)
            .env("NPUMEM_CHROMIUM", chromium);
    }
    let has_torch = || shell::output(shell.python("-c").arg("import torch")).is_ok();
    let need = |marker, is_met, left_out| Need {
        marker,
        is_met,
        left_out,
    };
    Ok([
        need(
            "needs_corpus",
            shell.corpus.is_some(),
            "the checks on real models, traces and dumps. NPUMEM_CORPUS names their folder",
        ),
        need(
            "needs_python",
            full,
            "ruff, mypy, and the checks against Python's readers. --full runs them",
        ),
        need(
            "needs_browser",
            full,
            "the report in Chromium. --full runs it",
        ),
        need(
            "needs_wheel",
            full && env::var_os("NPUMEM_MINDSPORE_WHEEL").is_some(),
            "the checks against MindSpore's wheel. They need --full and NPUMEM_MINDSPORE_WHEEL",
        ),
        need(
            "needs_valgrind",
            full && on_path("valgrind").is_some(),
            "the C library under valgrind. It needs --full and valgrind",
        ),
        need(
            "needs_torch",
            full && has_torch(),
            "the checks with PyTorch. They need --full and a Python that has it",
        ),
        need(
            "needs_torch_npu",
            full && env::var_os("NPUMEM_TORCH_NPU").is_some(),
            "torch_npu on the stand-in for CANN. It needs --full, and NPUMEM_TORCH_NPU to name a folder that holds it",
        ),
    ])
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}
