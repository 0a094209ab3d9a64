//! Every check, the quick ones first.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Shell};
use crate::{codegen, layers};

pub(crate) fn run(shell: &Shell<'_>, full: bool) -> Result<()> {
    shell::run(&mut shell.cargo("fmt --all --check"))?;
    layers::check(&shell.metadata()?)?;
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
    check_each_alone(shell)?;

    let mut test = shell.cargo("test --quiet --locked --workspace --no-fail-fast");
    test.env_remove("NPUMEM_PYTHON")
        .env_remove("NPUMEM_CHROMIUM");
    if full {
        let chromium = find_chromium()
            .context("--full needs Chromium; install it, or name it in NPUMEM_CHROMIUM")?;
        test.env("NPUMEM_PYTHON", &shell.python)
            .env("NPUMEM_CHROMIUM", chromium);
    }
    shell::run(&mut test)?;

    if shell.corpus.is_none() {
        println!(
            "Left out: the checks on real models, traces and dumps. NPUMEM_CORPUS names their folder."
        );
    }
    if !full {
        println!(
            "Left out: ruff, mypy, the checks against Python's readers, and the report in Chromium. --full runs them."
        );
    }
    println!("All checks that ran have passed.");
    Ok(())
}

/// In a workspace build, one crate's features can hide what another forgot to ask for.
fn check_each_alone(shell: &Shell<'_>) -> Result<()> {
    for name in layers::published() {
        shell::run(&mut shell.cargo(&format!("check --quiet --locked --package {name}")))?;
    }
    let metadata = shell.metadata()?;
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
    ["benches", "crates", "xtask"]
        .iter()
        .try_for_each(|folder| find_python(&shell.root.join(folder), &mut files))?;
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

fn find_python(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("target") {
            find_python(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "py") {
            files.push(path);
        }
    }
    Ok(())
}

fn find_chromium() -> Option<PathBuf> {
    let on_path = |name| {
        env::split_paths(&env::var_os("PATH")?)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
    };
    env::var_os("NPUMEM_CHROMIUM")
        .map(PathBuf::from)
        .or_else(|| {
            ["chromium", "chromium-browser", "google-chrome"]
                .into_iter()
                .find_map(on_path)
        })
}
