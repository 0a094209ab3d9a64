//! Runs commands at the root of the workspace.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(crate) struct Shell<'a> {
    pub(crate) root: &'a Path,
    /// Absolute, since tests run in their crate's folder.
    pub(crate) corpus: Option<PathBuf>,
    pub(crate) python: OsString,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(root: &'a Path) -> Result<Self> {
        let corpus = env::var_os("NPUMEM_CORPUS")
            .filter(|path| !path.is_empty())
            .map(std::path::absolute)
            .transpose()?;
        if let Some(corpus) = &corpus {
            ensure!(
                corpus.join("models").is_dir(),
                "NPUMEM_CORPUS is {}, which has no models/ folder; correct or unset it",
                corpus.display()
            );
        }
        let python = match env::var_os("NPUMEM_PYTHON") {
            Some(path) if Path::new(&path).components().count() > 1 => {
                std::path::absolute(path)?.into()
            }
            name => name.unwrap_or_else(|| "python3".into()),
        };
        Ok(Self {
            root,
            corpus,
            python,
        })
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.root)
            .env_remove("NPUMEM_CORPUS");
        command.envs(self.corpus.iter().map(|corpus| ("NPUMEM_CORPUS", corpus)));
        // `cargo run` describes xtask in these, and build scripts that watch them would run again.
        for (name, _) in env::vars_os() {
            if name.to_str().is_some_and(|name| {
                name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
            }) {
                command.env_remove(name);
            }
        }
        command
    }

    pub(crate) fn cargo(&self, arguments: &str) -> Command {
        let program = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
        let mut cargo = self.command(program, arguments);
        // A task builds everything once, so incremental state and debug information only cost time.
        cargo
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_PROFILE_DEV_DEBUG", "0");
        cargo
    }

    pub(crate) fn python(&self, arguments: &str) -> Command {
        self.command(&self.python, arguments)
    }

    pub(crate) fn metadata(&self) -> Result<Value> {
        Ok(serde_json::from_str(&output(
            &mut self.cargo("metadata --format-version 1 --no-deps"),
        )?)?)
    }

    pub(crate) fn target_folder(&self) -> Result<PathBuf> {
        Ok(self.metadata()?["target_directory"]
            .as_str()
            .context("cargo names no target folder")?
            .into())
    }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    std::iter::once(program)
        .chain(command.get_args())
        .map(OsStr::to_string_lossy)
        .collect::<Vec<_>>()
        .join(" ")
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let line = describe(command);
    let started = Instant::now();
    eprintln!("$ {line}");
    let status = command
        .status()
        .with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed");
    eprintln!("  took {:.0} s", started.elapsed().as_secs_f64());
    Ok(())
}

pub(crate) fn output(command: &mut Command) -> Result<String> {
    let line = describe(command);
    let output = command
        .output()
        .with_context(|| format!("cannot start `{line}`"))?;
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
