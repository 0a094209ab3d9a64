//! Runs commands at the root of the workspace.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use cargo_metadata::{Metadata, MetadataCommand, Package};

/// A task builds everything once, so incremental state and debug information only cost time.
pub(crate) const BUILD_ONCE: [(&str, &str); 2] =
    [("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "0")];

pub(crate) struct Shell<'a> {
    pub(crate) root: &'a Path,
    pub(crate) workspace: Metadata,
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
            workspace: MetadataCommand::new().current_dir(root).no_deps().exec()?,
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
        cargo.envs(BUILD_ONCE);
        cargo
    }

    pub(crate) fn python(&self, arguments: &str) -> Command {
        self.command(&self.python, arguments)
    }

    pub(crate) fn target(&self) -> &Path {
        self.workspace.target_directory.as_std_path()
    }

    pub(crate) fn published(&self) -> impl Iterator<Item = &Package> {
        self.workspace
            .packages
            .iter()
            .filter(|it| it.publish.is_none())
    }

    /// The paths that match a glob, in order. They and `pattern` start at the root.
    pub(crate) fn files(&self, pattern: &str) -> Result<Vec<String>> {
        let root = glob::Pattern::escape(&self.root.to_string_lossy());
        glob::glob(&format!("{root}/{pattern}"))?
            .map(|path| Ok(path?.strip_prefix(self.root)?.display().to_string()))
            .collect()
    }
}

pub(crate) fn first_file(folder: &Path) -> Result<PathBuf> {
    let first = folder.read_dir()?.next();
    Ok(first
        .with_context(|| format!("{} is empty", folder.display()))??
        .path())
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

/// Runs so many commands at once, in order, and prints what each said when it has ended. Gives those that failed.
pub(crate) fn run_side_by_side<Name: Send>(
    commands: Vec<(Name, Command)>,
    at_once: usize,
) -> Result<Vec<Name>> {
    let waiting = Mutex::new(commands.into_iter());
    let next = || waiting.lock().ok()?.next();
    let lane = || -> Result<Vec<Name>> {
        let mut failed = Vec::new();
        while let Some((name, mut command)) = next() {
            let (line, started) = (describe(&command), Instant::now());
            let output = command
                .output()
                .with_context(|| format!("cannot start `{line}`"))?;
            let [out, errors] =
                [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
            println!(
                "$ {line}\n{out}{errors}  took {:.0} s",
                started.elapsed().as_secs_f64()
            );
            failed.extend((!output.status.success()).then_some(name));
        }
        Ok(failed)
    };
    std::thread::scope(|scope| {
        let lanes = Vec::from_iter((0..at_once).map(|_| scope.spawn(lane)));
        let mut failed = Vec::new();
        for lane in lanes {
            failed.extend(
                lane.join()
                    .map_err(|_| anyhow!("a thread has panicked"))??,
            );
        }
        Ok(failed)
    })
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
