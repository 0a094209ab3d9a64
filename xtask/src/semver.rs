//! Checks that programs written against a release still work.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::layers;
use crate::shell::{self, Shell};

/// What a release shows its users: examples, tests of the public API, and the manual.
const PROGRAMS: [&str; 5] = [
    "README.md",
    "docs",
    "crates/manual/src",
    ":(glob)crates/*/examples/**",
    ":(glob)crates/*/tests/**",
];
/// `cargo-semver-checks` takes an item that is re-exported from another crate for a missing one.
const REEXPORTING: [&str; 2] = ["npumem", "mem-sim"];

pub(crate) fn run(shell: &Shell<'_>, revision: &str) -> Result<()> {
    let mut verify = shell.command("git", "rev-parse --verify --quiet");
    shell::output(verify.arg(format!("{revision}^{{commit}}")))
        .with_context(|| format!("`{revision}` is no commit; name the release's tag or hash"))?;
    let mixed = MixedTree::new(shell, revision)?;
    shell::run(&mut mixed.cargo("check --quiet --workspace --tests"))?;
    mixed.run_examples()?;
    shell::run(&mut mixed.cargo("test --quiet --workspace --doc"))?;
    // The manual's commands and their JSON keys. Its links mean nothing among today's other pages.
    let commands = "test --quiet --workspace --test it -- manual::the_commands keys::";
    shell::run(&mut mixed.cargo(commands))?;
    compare_apis(shell, revision)
}

fn compare_apis(shell: &Shell<'_>, revision: &str) -> Result<()> {
    if shell::output(&mut shell.cargo("semver-checks --version")).is_err() {
        println!(
            "The release's examples and manual work. Left out: comparing the APIs item by item, \
             which needs `cargo install --locked cargo-semver-checks`."
        );
        return Ok(());
    }
    let released = shell::output(
        shell
            .command("git", "ls-tree --name-only")
            .args([revision, "crates/"]),
    )?;
    let compared = layers::libraries()
        .filter(|name| !REEXPORTING.contains(name))
        .filter(|name| released.lines().any(|path| Path::new(path).ends_with(name)));
    // No release may break a program, whatever the version numbers say.
    let mut check = shell.cargo("semver-checks --release-type minor --baseline-rev");
    shell::run(
        check
            .arg(revision)
            .args(compared.flat_map(|name| ["--package", name])),
    )
}

/// Today's tracked files, with the release's [`PROGRAMS`] laid over them.
struct MixedTree<'a> {
    shell: &'a Shell<'a>,
    folder: PathBuf,
    target: PathBuf,
    /// The release's examples, each by its crate and its name.
    examples: Vec<(String, String)>,
}

impl<'a> MixedTree<'a> {
    fn new(shell: &'a Shell<'a>, revision: &str) -> Result<Self> {
        let work = shell.target_folder()?.join("semver");
        let folder = work.join("tree");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        for file in shell::output(&mut shell.command("git", "ls-files"))?.lines() {
            let copy = folder.join(file);
            fs::create_dir_all(copy.parent().context("a file has a folder")?)?;
            fs::copy(shell.root.join(file), copy)?;
        }
        let archive = work.join("release.tar");
        let mut export = shell.command("git", "archive --output");
        shell::output(export.arg(&archive).arg(revision).args(PROGRAMS))?;
        let mut unpack = shell.command("tar", "--touch -xvf");
        let unpacked = shell::output(unpack.arg(archive).current_dir(&folder))?;
        Ok(Self {
            shell,
            folder,
            target: work.join("target"),
            examples: unpacked.lines().filter_map(example_at).collect(),
        })
    }

    fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = self.shell.cargo(arguments);
        cargo
            .current_dir(&self.folder)
            .env("CARGO_TARGET_DIR", &self.target);
        cargo
    }

    fn run_examples(&self) -> Result<()> {
        shell::run(&mut self.cargo("build --quiet --workspace --examples"))?;
        for (package, name) in &self.examples {
            let mut example = self
                .shell
                .command(self.target.join("debug/examples").join(name), "");
            if package == "onnx-import" {
                example.args(["benches/workloads/loop_if_legacy.onnx", "batch=2"]);
            }
            shell::output(&mut example)?;
            println!("{package}: the release's example {name} works");
        }
        Ok(())
    }
}

fn example_at(path: &str) -> Option<(String, String)> {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["crates", package, "examples", name, "main.rs"] => Some((package.into(), name.into())),
        ["crates", package, "examples", file] => {
            Some((package.into(), file.strip_suffix(".rs")?.into()))
        }
        _ => None,
    }
}
