//! Uses the committed workspace from outside the checkout, as a newcomer would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::dist_python;
use crate::shell::{self, Shell};

const MODEL: &str = "benches/workloads/loop_if_legacy.onnx";
const EXAMPLES_ALSO_USE: &str = "fastrand = \"2\"\ntempfile = \"3\"\n";

/// A fresh clone, and a folder beside it for everything that is made from it.
struct Outside<'a> {
    shell: &'a Shell<'a>,
    folder: &'a Path,
    clone: PathBuf,
}

pub(crate) fn run(shell: &Shell<'_>, python_only: bool) -> Result<()> {
    if !shell::output(&mut shell.command("git", "status --porcelain"))?.is_empty() {
        println!("Left out: the changes that are not committed.");
    }
    let folder = tempfile::tempdir()?;
    let outside = Outside {
        shell,
        folder: folder.path(),
        clone: folder.path().join("clone"),
    };
    shell::run(shell.command("git", "clone --quiet .").arg(&outside.clone))?;

    dist_python::run(shell, folder.path(), &outside.clone, MODEL)?;
    if python_only {
        return Ok(());
    }
    let url = format!("file://{}", outside.clone.display());
    outside.install("from-git", &["--locked", "--git", &url, "npumem-cli"])?;
    let version = shell.workspace.packages[0].version.to_string();
    let published: Vec<&str> = shell.published().map(|it| it.name.as_str()).collect();
    outside.unpack_archives(&published, &version)?;
    outside.install("from-archives", &["--path", "archives/npumem-cli"])?;
    for name in published.iter().filter(|name| **name != "npumem-cli") {
        outside.depend_on(name, &version)?;
    }
    println!("Both installs work, and so does a new project on each library.");
    Ok(())
}

impl Outside<'_> {
    /// One target folder serves all builds, so that dependencies are compiled once.
    fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = self.shell.cargo(arguments);
        cargo
            .current_dir(self.folder)
            .env("CARGO_TARGET_DIR", self.folder.join("target"));
        cargo
    }

    fn install(&self, root: &str, source: &[&str]) -> Result<()> {
        shell::run(
            self.cargo(&format!("install --quiet --debug --root {root}"))
                .args(source),
        )?;
        for (job, expected) in [("plan", "Lower bound"), ("run --device mock", "mock")] {
            let mut npumem = self
                .shell
                .command(self.folder.join(root).join("bin/npumem"), job);
            let said = shell::output(
                npumem
                    .current_dir(&self.clone)
                    .args([MODEL, "--dim", "batch=2"]),
            )?;
            ensure!(
                said.contains(expected),
                "`npumem {job}` did not say {expected:?}:\n{said}"
            );
        }
        Ok(())
    }

    /// Unpacks what `cargo package` makes, and lets it stand in for the registry.
    fn unpack_archives(&self, published: &[&str], version: &str) -> Result<()> {
        let mut package = self.cargo("package --quiet --locked --no-verify");
        shell::run(
            package
                .current_dir(&self.clone)
                .args(published.iter().flat_map(|name| ["--package", name])),
        )?;
        let mut patches = String::from("[patch.crates-io]\n");
        for name in published {
            let unpacked = self.folder.join("archives").join(name);
            fs::create_dir_all(&unpacked)?;
            let archive = self
                .folder
                .join(format!("target/package/{name}-{version}.crate"));
            shell::output(
                self.shell
                    .command("tar", "--strip-components 1 -xzf")
                    .arg(archive)
                    .current_dir(&unpacked),
            )?;
            ensure!(
                unpacked.join("LICENSE").is_file(),
                "the archive of {name} has no licence"
            );
            patches += &format!("{name} = {{ path = \"archives/{name}\" }}\n");
        }
        fs::create_dir(self.folder.join(".cargo"))?;
        fs::write(self.folder.join(".cargo/config.toml"), patches)?;
        Ok(())
    }

    /// A new project that depends on `name` alone of our crates, and whose program is that crate's example.
    fn depend_on(&self, name: &str, version: &str) -> Result<()> {
        let project = self.folder.join(format!("uses-{name}"));
        let examples = self.folder.join("archives").join(name).join("examples");
        let example =
            shell::first_file(&examples).with_context(|| format!("{name} has no example"))?;
        let main = if example.is_dir() {
            example.join("main.rs")
        } else {
            example
        };
        fs::create_dir(&project)?;
        let manifest = format!(
            "[package]\nname = \"uses-{name}\"\nedition = \"2024\"\n\n[[bin]]\nname = \"uses-{name}\"\npath = {main:?}\n\n\
             [dependencies]\n{name} = \"{version}\"\n{EXAMPLES_ALSO_USE}"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        let mut run = self.cargo("run --quiet");
        if name == "onnx-import" {
            run.arg(self.clone.join(MODEL)).arg("batch=2");
        }
        let said = shell::output(run.current_dir(&project))?;
        let last = said
            .lines()
            .last()
            .with_context(|| format!("the example of {name} printed nothing"))?;
        println!("{name}: {last}");
        Ok(())
    }
}
