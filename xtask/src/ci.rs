//! Every check, the quick ones first.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{self, Shell};
use crate::{codegen, layers, needs};

pub(crate) fn run(shell: &Shell<'_>, full: bool) -> Result<()> {
    shell::run(&mut shell.cargo("fmt --all --check"))?;
    let metadata = shell.metadata()?;
    layers::check(&metadata)?;
    check_unit_tests_run(&metadata)?;
    codegen::run(shell.root, true)?;
    if full {
        lint_python(shell)?;
    }
    shell::run(
        &mut shell.cargo("clippy --quiet --locked --workspace --all-targets -- -D warnings"),
    )?;
    shell::run(
        shell
            .cargo("doc --quiet --locked --workspace --no-deps")
            .env("RUSTDOCFLAGS", "-D warnings"),
    )?;
    check_each_alone(shell, &metadata)?;

    let mut test = shell.cargo("test --quiet --locked --workspace --no-fail-fast --tests --");
    let needs = needs::provide(shell, full, &mut test)?;
    let unmet = || needs.iter().filter(|need| !need.is_met);
    // With nothing to give them, the ignored tests show as such.
    if unmet().count() < needs.len() {
        test.arg("--include-ignored")
            .args(unmet().flat_map(|need| ["--skip", need.marker]));
    }
    shell::run(&mut test)?;
    shell::run(&mut shell.cargo("test --quiet --locked --workspace --no-fail-fast --doc"))?;

    for need in unmet() {
        println!("Left out: {}.", need.left_out);
    }
    println!("All checks that ran have passed.");
    Ok(())
}

/// A library with no unit tests sets `test = false`, which saves compiling it twice. One added later would never run.
fn check_unit_tests_run(metadata: &Value) -> Result<()> {
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages
        .filter_map(|package| package["targets"].as_array())
        .flatten();
    for target in targets.filter(|target| target["test"] == false) {
        let root = Path::new(
            target["src_path"]
                .as_str()
                .context("a target has a source")?,
        );
        let Some(folder) = root.parent().filter(|folder| folder.ends_with("src")) else {
            continue;
        };
        let mut files = Vec::new();
        find_files(folder, "rs", &mut files)?;
        for file in files {
            ensure!(
                !fs::read_to_string(&file)?.contains("#[test]"),
                "{} has a unit test that never runs; remove `test = false` from its crate's manifest",
                file.display()
            );
        }
    }
    Ok(())
}

/// In a workspace build, one crate's features can hide what another forgot to ask for.
fn check_each_alone(shell: &Shell<'_>, metadata: &Value) -> Result<()> {
    for name in layers::published() {
        shell::run(&mut shell.cargo(&format!(
            "clippy --quiet --locked --package {name} -- -D warnings"
        )))?;
    }
    let facade = metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|package| package["name"] == "npumem");
    let features = facade
        .and_then(|facade| facade["features"].as_object())
        .context("the facade has no features")?;
    for feature in features.keys().filter(|feature| *feature != "default") {
        shell::run(&mut shell.cargo(&format!("clippy --quiet --locked --package npumem --no-default-features --features {feature} -- -D warnings")))?;
    }
    let tree = shell::output(
        &mut shell.cargo("tree --locked --package mem-reuse --edges normal --prefix none"),
    )?;
    for heavy in ["prost", "libloading", "clap"] {
        ensure!(
            !tree.lines().any(|line| line.starts_with(heavy)),
            "mem-reuse must not pull in {heavy}"
        );
    }
    Ok(())
}

fn lint_python(shell: &Shell<'_>) -> Result<()> {
    let mut files = Vec::new();
    for folder in ["benches", "crates", "xtask"] {
        find_files(&shell.root.join(folder), "py", &mut files)?;
    }
    files.sort();
    shell::run(shell.python("-m ruff check").args(&files))?;
    shell::run(shell.python("-m ruff format --check").args(&files))?;
    files.retain(|file| {
        !file
            .strip_prefix(shell.root)
            .unwrap_or(file)
            .components()
            .any(|part| part.as_os_str() == "tests")
    });
    shell::run(
        shell
            .python("-m mypy --strict --ignore-missing-imports")
            .args(&files),
    )
}

fn find_files(folder: &Path, extension: &str, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("target") {
            find_files(&path, extension, files)?;
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    Ok(())
}
