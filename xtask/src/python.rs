//! The Python environments of the checks, and the tests that run in them.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Shell};
use crate::stacks::{MAIN, Stack};

const FILES_AT_ONCE: usize = 2;
pub(crate) const UV: &str = "uv==0.14.0";
/// Its descriptors check the dump formats. It is only read as a zip file, so one for any Python will do.
const MINDSPORE: &str = "--no-deps --only-binary=:all: --python-version 3.9 --platform manylinux1_x86_64 \
    --requirement .ci/mindspore.txt";
const MINDSPORE_WHEEL: &str = "mindspore_ascend-1.10.0-cp39-cp39-manylinux1_x86_64.whl";

pub(crate) struct Environment<'a> {
    shell: &'a Shell<'a>,
    stack: &'a Stack,
    /// Holds all that is installed or built for this environment.
    folder: PathBuf,
    pub(crate) python: PathBuf,
}

impl<'a> Environment<'a> {
    /// The environment for a version of PyTorch, installed if need be. NPUMEM_PYTHON replaces the main one.
    pub(crate) fn set_up(shell: &'a Shell<'a>, stack: &'a Stack) -> Result<Self> {
        let torch = stack.torch;
        let folder = shell.target().join(format!("python/torch-{torch}"));
        let python = match env::var_os("NPUMEM_PYTHON") {
            Some(_) if torch == MAIN.torch => which::which(&shell.python)?,
            _ => install(shell, torch, &folder.join("venv"))?,
        };
        Ok(Self {
            shell,
            stack,
            folder,
            python,
        })
    }

    pub(crate) fn python(&self, arguments: &str) -> Command {
        self.shell.command(&self.python, arguments)
    }

    pub(crate) fn mindspore_wheel(&self) -> Result<PathBuf> {
        let wheel = self.folder.join(MINDSPORE_WHEEL);
        let mut download = self.python(&format!("-m pip download --quiet {MINDSPORE} --dest"));
        self.named_or_fetched("NPUMEM_MINDSPORE_WHEEL", wheel, download.arg(&self.folder))
    }

    /// In a folder of its own, or every import of torch would load it.
    fn torch_npu(&self) -> Result<PathBuf> {
        let version = self.stack.torch_npu.context("there is no torch_npu")?;
        let folder = self.folder.join(format!("torch-npu-{version}"));
        let mut install = self.python("-m pip install --quiet --no-deps --target");
        install.arg(&folder);
        install.arg(format!("torch-npu=={version}"));
        self.named_or_fetched("NPUMEM_TORCH_NPU", folder, &mut install)
    }

    /// Builds the wheel, and installs it in a folder of its own: the interpreter may not be ours to change.
    fn build_package(&self) -> Result<PathBuf> {
        let wheels = tempfile::tempdir()?;
        let mut build =
            self.python("-m maturin build --quiet --locked --compatibility linux --out");
        build.arg(wheels.path()).envs(shell::BUILD_ONCE);
        shell::run(build.current_dir(self.shell.root.join("crates/npumem-py")))?;
        let site = self.folder.join("site");
        let mut install =
            self.python("-m pip install --quiet --no-deps --no-index --upgrade --target");
        shell::run(install.arg(&site).arg(shell::first_file(wheels.path())?))?;
        Ok(site)
    }

    /// The test files whose paths contain one of `chosen`, or all that can run here.
    pub(crate) fn test_files(&self, chosen: &[impl AsRef<str>]) -> Result<Vec<String>> {
        let chosen: Vec<&str> = chosen.iter().map(AsRef::as_ref).collect();
        let mut files = self.shell.files("crates/*/tests/**/test_*.py")?;
        files.retain(|file| chosen.is_empty() || chosen.iter().any(|part| file.contains(part)));
        files.retain(|file| self.stack.torch_npu.is_some() || !needs_torch_npu(file));
        // The manual shows the figures of the main stack.
        files.retain(|file| self.stack.torch == MAIN.torch || !file.starts_with("crates/manual/"));
        ensure!(!files.is_empty(), "no test file matches {chosen:?}");
        Ok(files)
    }

    pub(crate) fn pytest(&self, chosen: &[impl AsRef<str>], arguments: &[OsString]) -> Result<()> {
        let failed = self.failing(&self.test_files(chosen)?, arguments)?;
        let torch = self.stack.torch;
        ensure!(
            failed.is_empty(),
            "on torch {torch}, tests failed in {}",
            names(&failed)
        );
        Ok(())
    }

    /// Runs test files, and returns those that fail.
    ///
    /// Each gets a pytest of its own, because an allocator or a device cannot be taken out of PyTorch again.
    pub(crate) fn failing(&self, files: &[String], arguments: &[OsString]) -> Result<Vec<String>> {
        let site = self.build_package()?;
        let mut programs = vec![site.join("bin")];
        programs.extend(self.python.parent().map(Path::to_owned));
        programs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));

        let cores = std::thread::available_parallelism()?.get();
        let cann = tempfile::tempdir()?;
        if files.iter().any(|file| needs_torch_npu(file)) {
            cann_standin::install(cann_standin::Form::TorchNpu, &self.folder, cann.path())?;
        }
        let mut commands = Vec::new();
        for file in files {
            // Each worker imports PyTorch anew, so a file gets few. The last has no other to wait beside.
            let workers = match cores / FILES_AT_ONCE {
                _ if Some(file) == files.last() => cores,
                1 => 0,
                share => share,
            };
            let mut pytest =
                self.python("-m pytest --verbose --no-header -rfEs -p no:cacheprovider");
            pytest
                .args([
                    &format!("--numprocesses={workers}"),
                    "--dist=loadgroup",
                    file,
                ])
                .args(arguments)
                .envs(shell::BUILD_ONCE)
                .env("PATH", env::join_paths(&programs)?)
                .env("PYTHONPATH", &site)
                // Where the compiled allocators are kept.
                .env("XDG_CACHE_HOME", self.folder.join("cache"))
                // Threads that spin would take the cores from the other tests.
                .env("OMP_WAIT_POLICY", "PASSIVE")
                // PyTorch's modules would be compiled again by every process.
                .env_remove("PYTHONDONTWRITEBYTECODE");
            if needs_torch_npu(file) {
                self.offer_stand_in(&mut pytest, &site, cann.path())?;
            }
            commands.push((file.clone(), pytest));
        }
        shell::run_side_by_side(commands, FILES_AT_ONCE)
    }

    /// The path in `variable`, which is for the main stack, or else `path`, which `fetch` makes once.
    fn named_or_fetched(
        &self,
        variable: &str,
        path: PathBuf,
        fetch: &mut Command,
    ) -> Result<PathBuf> {
        if let Some(named) = env::var_os(variable).filter(|_| self.stack.torch == MAIN.torch) {
            return Ok(std::path::absolute(named)?);
        }
        if !path.exists() {
            shell::run(fetch)?;
        }
        Ok(path)
    }

    /// Lets `pytest` import torch_npu on the stand-in for CANN, which is in `cann`.
    fn offer_stand_in(&self, pytest: &mut Command, site: &Path, cann: &Path) -> Result<()> {
        let importer = self.shell.root.join("crates/cann-standin/python");
        let path = env::join_paths([site, &self.torch_npu()?, &importer])?;
        pytest
            .env("PYTHONPATH", path)
            .env("LD_LIBRARY_PATH", cann.join("lib64"))
            .env("TORCH_DEVICE_BACKEND_AUTOLOAD", "0");
        Ok(())
    }
}

/// Makes `venv` anew unless it holds today's requirements, and returns its interpreter.
fn install(shell: &Shell<'_>, torch: &str, venv: &Path) -> Result<PathBuf> {
    let file = format!(".ci/torch-{torch}.txt");
    let read = |file: &str| {
        fs::read_to_string(shell.root.join(file)).with_context(|| format!("cannot read {file}"))
    };
    let wanted = read(&file)? + &read(".ci/requirements.txt")?;
    let installed = venv.join("installed.txt");
    let python = venv.join("bin/python");
    if fs::read_to_string(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(python);
    }
    shell::run(shell.python("-m venv --clear").arg(venv))?;
    for step in [
        format!("-m pip install --quiet {UV}"),
        format!("-m uv pip install --quiet --requirement {file}"),
    ] {
        shell::run(shell.command(&python, &step).env("VIRTUAL_ENV", venv))?;
    }
    fs::write(installed, wanted)?;
    Ok(python)
}

fn needs_torch_npu(file: &str) -> bool {
    file.ends_with("_npu.py")
}

/// Files without their folders.
pub(crate) fn names(files: &[String]) -> String {
    let names = files.iter().filter_map(|file| file.rsplit('/').next());
    names.collect::<Vec<_>>().join(", ")
}
