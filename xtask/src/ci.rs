//! Every check, the quick ones first.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::python::Environment;
use crate::shell::{self, Shell};
use crate::stacks::{MAIN, STACKS};
use crate::{codegen, layers};

pub(crate) fn run(shell: &Shell<'_>, full: bool) -> Result<()> {
    shell::run(&mut shell.cargo("fmt --all --check"))?;
    layers::check(&shell.workspace)?;
    check_unit_tests_run(shell)?;
    codegen::run(shell.root, true)?;
    let main = full.then(|| Environment::set_up(shell, MAIN)).transpose()?;
    if let Some(environment) = &main {
        lint_python(shell, environment)?;
    }
    shell::run(
        &mut shell.cargo("clippy --quiet --locked --workspace --all-targets -- -D warnings"),
    )?;
    let mut doc = shell.cargo("doc --quiet --locked --workspace --no-deps");
    shell::run(doc.env("RUSTDOCFLAGS", "-D warnings"))?;
    check_each_alone(shell)?;

    let left_out = test_rust(shell, main.as_ref())?;
    for stack in STACKS.iter().filter(|it| full && !it.in_ci.is_empty()) {
        Environment::set_up(shell, stack)?.pytest(stack.in_ci, &[])?;
    }
    for checks in left_out {
        println!("Left out: {checks}.");
    }
    println!("All checks that ran have passed.");
    Ok(())
}

/// Runs the tests, and returns what was left out.
///
/// A test that needs more than Rust is marked as ignored, and its name says what it needs.
fn test_rust(shell: &Shell<'_>, full: Option<&Environment<'_>>) -> Result<Vec<&'static str>> {
    let mut test = shell.cargo("test --quiet --locked --workspace --no-fail-fast --tests --");
    let chromium = env::var_os("NPUMEM_CHROMIUM")
        .map(PathBuf::from)
        .or_else(|| {
            ["chromium", "chromium-browser", "google-chrome"]
                .iter()
                .find_map(|name| which::which(name).ok())
        });
    test.envs(chromium.iter().map(|path| ("NPUMEM_CHROMIUM", path)));
    if let Some(environment) = full {
        test.env("NPUMEM_PYTHON", &environment.python)
            .env("NPUMEM_MINDSPORE_WHEEL", environment.mindspore_wheel()?);
    }
    let needs = [
        (
            "needs_corpus",
            shell.corpus.is_some(),
            "the checks on real models, traces and dumps. NPUMEM_CORPUS names their folder",
        ),
        (
            "needs_python",
            full.is_some(),
            "ruff, mypy, the Python package, the manual's commands and Python, and the checks against Python's readers. --full runs them",
        ),
        (
            "needs_browser",
            full.is_some() && chromium.is_some(),
            "the report in a browser. It needs --full, and Chromium on the path or in NPUMEM_CHROMIUM",
        ),
        (
            "needs_valgrind",
            full.is_some() && which::which("valgrind").is_ok(),
            "the C library under valgrind. It needs --full and valgrind",
        ),
    ];
    let unmet: Vec<_> = needs.iter().filter(|(_, is_met, _)| !is_met).collect();
    // With nothing to give them, the ignored tests show as such.
    if unmet.len() < needs.len() {
        test.arg("--include-ignored")
            .args(unmet.iter().flat_map(|&(marker, ..)| ["--skip", marker]));
    }
    shell::run(&mut test)?;
    shell::run(&mut shell.cargo("test --quiet --locked --workspace --no-fail-fast --doc"))?;
    Ok(unmet.iter().map(|(.., checks)| *checks).collect())
}

/// A library with no unit tests sets `test = false`, which saves compiling it twice. One added later would never run.
fn check_unit_tests_run(shell: &Shell<'_>) -> Result<()> {
    let targets = shell.workspace.packages.iter().flat_map(|it| &it.targets);
    for target in targets.filter(|target| !target.test) {
        let Some(folder) = target.src_path.parent().filter(|it| it.ends_with("src")) else {
            continue;
        };
        for file in shell.files(&format!("{}/**/*.rs", folder.strip_prefix(shell.root)?))? {
            ensure!(
                !fs::read_to_string(shell.root.join(&file))?.contains("#[test]"),
                "{file} has a unit test that never runs; remove `test = false` from its crate's manifest"
            );
        }
    }
    Ok(())
}

/// In a workspace build, one crate's features can hide what another forgot to ask for.
fn check_each_alone(shell: &Shell<'_>) -> Result<()> {
    let clippy = |selection: &str| {
        let arguments = format!("clippy --quiet --locked --package {selection} -- -D warnings");
        shell::run(&mut shell.cargo(&arguments))
    };
    for package in shell.published() {
        clippy(&package.name)?;
        if package.features.contains_key("default") {
            clippy(&format!("{} --no-default-features", package.name))?;
        }
    }
    let facade = shell.published().find(|package| package.name == "npumem");
    let features = facade.context("there is no facade")?.features.keys();
    for feature in features.filter(|feature| *feature != "default") {
        clippy(&format!(
            "npumem --no-default-features --features {feature}"
        ))?;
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

fn lint_python(shell: &Shell<'_>, environment: &Environment<'_>) -> Result<()> {
    let mut files = [
        shell.files("benches/**/*.py")?,
        shell.files("crates/**/*.py")?,
    ]
    .concat();
    shell::run(environment.python("-m ruff check").args(&files))?;
    shell::run(environment.python("-m ruff format --check").args(&files))?;
    files.retain(|file| !file.contains("/tests/"));
    // Much of PyTorch has no annotations.
    let mut mypy = environment
        .python("-m mypy --strict --ignore-missing-imports --untyped-calls-exclude torch");
    shell::run(mypy.args(&files))
}
