//! Runs the Python tests on each version of PyTorch, and prints the table for the docs.

use anyhow::{Result, ensure};

use crate::python::{self, Environment};
use crate::shell::{self, Shell};
use crate::stacks::{STACKS, Stack};

const TRANSFORMERS: &str = "from importlib.metadata import version; print(version('transformers'))";

pub(crate) fn run(shell: &Shell<'_>, chosen: &[&'static Stack], files: &[String]) -> Result<()> {
    let is_chosen =
        |stack: &&Stack| chosen.is_empty() || chosen.iter().any(|other| other.torch == stack.torch);
    let mut table = String::from(
        "| torch | torch_npu | transformers | Test files that pass | That fail |\n|---|---|---|---|---|\n",
    );
    let mut all_pass = true;
    for stack in STACKS.iter().filter(is_chosen) {
        let environment = Environment::set_up(shell, stack)?;
        let files = environment.test_files(files)?;
        let failed = environment.failing(&files, &[])?;
        all_pass &= failed.is_empty();
        table += &format!(
            "| {} | {} | {} | {} of {} | {} |\n",
            stack.torch,
            stack.torch_npu.unwrap_or("none yet"),
            shell::output(environment.python("-c").arg(TRANSFORMERS))?.trim(),
            files.len() - failed.len(),
            files.len(),
            python::names(&failed),
        );
    }
    print!("{table}");
    ensure!(all_pass, "some tests failed");
    Ok(())
}
