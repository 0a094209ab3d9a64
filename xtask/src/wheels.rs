//! Builds the manylinux wheels that a release publishes, and tries this machine's one where there is no Rust.

use std::env::consts::ARCH;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::aarch64;
use crate::shell::{self, Shell};
use crate::stacks::MAIN;

/// Zig links against the glibc of manylinux2014, for either processor.
const TOOLS: &str = "maturin==1.17.3 ziglang==0.15.2";
const TARGETS: [&str; 2] = ["x86_64-unknown-linux-gnu", aarch64::TARGET];
/// Will it fit, and does it then run on the pool?
const MAIN_JOB: &str = r#"
import npumem, torch

def make_step():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1024))
    optimiser = torch.optim.AdamW(model.parameters())
    def step():
        model(torch.randn(512, 1024)).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    return step

estimate = npumem.torch.estimate(make_step, device="cpu", capacity="1GiB")
print(estimate)
npumem.torch.install("cpu", guide=estimate)
step = make_step()
for _ in range(3):
    step()
assert estimate.fits and abs(npumem.torch.stats().peak_live_bytes / estimate.needed_bytes - 1) < 0.05
"#;

pub(crate) fn run(shell: &Shell<'_>) -> Result<()> {
    let scratch = tempfile::tempdir_in(shell.target())?;
    let [tools, clean] = ["tools", "clean"].map(|name| scratch.path().join(name));
    for venv in [&tools, &clean] {
        shell::run(shell.python("-m venv").arg(venv))?;
    }
    let install = format!("install --quiet {TOOLS} {}", crate::python::UV);
    shell::run(&mut shell.command(tools.join("bin/pip"), &install))?;

    let wheels = shell.target().join("wheels");
    _ = fs::remove_dir_all(&wheels);
    for target in TARGETS {
        let arguments = format!(
            "build --quiet --locked --release --strip --zig --compatibility manylinux2014 --target {target} --out"
        );
        let mut build = shell.command(tools.join("bin/maturin"), &arguments);
        if target == aarch64::TARGET {
            build.env("RUSTFLAGS", aarch64::rust_flags(shell)?);
        }
        build.env("CARGO_ZIGBUILD_PYTHON_PATH", tools.join("bin/python"));
        shell::run(
            build
                .arg(&wheels)
                .current_dir(shell.root.join("crates/npumem-py")),
        )?;
    }

    let mut built = glob::glob(&format!(
        "{}/*-abi3-manylinux*_{ARCH}.whl",
        wheels.display()
    ))?;
    let wheel = built.next().context("no wheel is for this machine")??;
    let python = clean.join("bin/python");
    let torch = format!("pip install --quiet numpy torch=={} --python", MAIN.torch);
    shell::run(shell.command(tools.join("bin/uv"), &torch).arg(&python))?;
    let as_user = |arguments: &str| {
        let mut command = shell.command(&python, arguments);
        command.current_dir(&clean).env("PATH", "/usr/bin:/bin");
        command
            .env_remove("PYTHONPATH")
            .env("XDG_CACHE_HOME", &clean);
        command
    };
    let version = || shell::output(as_user("-c").arg("import torch; print(torch.__version__)"));
    let before = version()?;
    shell::run(as_user("-m pip install --quiet").arg(format!("{}[torch]", wheel.display())))?;
    ensure!(version()? == before, "installing the wheel replaced torch");
    shell::run(&mut as_user("-m npumem cards"))?;
    shell::run(as_user("-c").arg(MAIN_JOB))?;
    println!("The wheels are in {}.", wheels.display());
    Ok(())
}
