//! Cross-builds the workspace for aarch64, which most Ascend hosts are, and runs its tests under qemu.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, Shell};

pub(crate) const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const BEYOND_QEMU: &str = "a_c_program_and_its_forked_child_record";

pub(crate) fn test(shell: &Shell<'_>, arguments: &[OsString]) -> Result<()> {
    for tool in [COMPILER, "qemu-aarch64"] {
        which::which(tool).with_context(|| {
            format!("there is no {tool}; on Debian, install gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
        })?;
    }
    let flags = format!("{} -Clinker={COMPILER}", rust_flags(shell)?);
    let mut test = shell.cargo("test --quiet --locked --workspace --no-fail-fast --tests");
    println!("Left out: {BEYOND_QEMU}, as qemu aborts when a forked child starts a thread.");
    test.args(arguments)
        .args(["--", "--skip", BEYOND_QEMU])
        .env("CARGO_BUILD_TARGET", TARGET)
        .env("RUSTFLAGS", flags)
        // Unoptimised, the tests take most of an hour under qemu.
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
        .env("CC_aarch64_unknown_linux_gnu", COMPILER)
        .env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu")
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            shell.root.join("xtask/under-qemu"),
        );
    shell::run(&mut test)
}

/// What rustc needs to find the target's standard library: nothing, if rustup has installed that.
pub(crate) fn rust_flags(shell: &Shell<'_>) -> Result<String> {
    let mut print = shell.command("rustc", &format!("--print target-libdir --target {TARGET}"));
    if Path::new(shell::output(&mut print)?.trim()).exists() {
        return Ok(String::new());
    }
    Ok(format!("--sysroot={}", build_sysroot(shell)?.display()))
}

/// Builds the standard library from conda-forge's copy of its source.
fn build_sysroot(shell: &Shell<'_>) -> Result<PathBuf> {
    let version = shell::output(&mut shell.command("rustc", "--version"))?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let sysroot = shell.target().join(format!("sysroot-{version}"));
    let libraries = sysroot.join(format!("lib/rustlib/{TARGET}/lib"));
    if libraries.exists() {
        return Ok(sysroot);
    }
    let scratch = tempfile::tempdir_in(shell.target())?;
    let [source, built] = ["source", "built"].map(|name| scratch.path().join(name));
    let fetch =
        format!("create --quiet --yes --no-deps --channel conda-forge rust-src={version} --prefix");
    shell::run(shell.command("micromamba", &fetch).arg(&source))
        .with_context(|| format!("run `rustup target add {TARGET}`, or install micromamba"))?;
    let mut build = shell.cargo(&format!(
        "build --quiet --release --target {TARGET} --features backtrace,panic-unwind --manifest-path"
    ));
    build
        .arg(source.join("lib/rustlib/src/rust/library/sysroot/Cargo.toml"))
        .env("CARGO_TARGET_DIR", &built)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "RUSTFLAGS",
            format!("-Zforce-unstable-if-unmarked --cap-lints=allow -Clinker={COMPILER}"),
        );
    shell::run(&mut build)?;
    fs::create_dir_all(sysroot.join(format!("lib/rustlib/{TARGET}")))?;
    fs::rename(built.join(TARGET).join("release/deps"), libraries)?;
    Ok(sysroot)
}
