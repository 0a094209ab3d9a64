//! Runs the targets in `crates/*/fuzz` with cargo-fuzz.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Shell};

/// Past these, an input counts as a fault. The readers forbid `unsafe`, so no sanitizer is needed.
const LIMITS: &str = "-timeout=20 -rss_limit_mb=2048 -max_len=16384";

pub(crate) fn run(shell: &Shell<'_>, chosen: &[String], seconds: u64) -> Result<()> {
    let mut targets = targets(shell.root)?;
    let names: Vec<&str> = targets.iter().map(|(name, _)| name.as_str()).collect();
    for name in chosen {
        ensure!(
            names.contains(&name.as_str()),
            "there is no target `{name}`; choose from {}",
            names.join(", ")
        );
    }
    targets.retain(|(name, _)| chosen.is_empty() || chosen.contains(name));
    shell::output(&mut shell.cargo("fuzz --version"))
        .context("run `cargo install cargo-fuzz` first")?;

    let work = shell.target_folder()?.join("fuzz");
    for (name, folder) in targets {
        let corpus = work.join("corpus").join(&name);
        let faults = work.join("faults").join(&name);
        [&corpus, &faults]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        let seeds = Some(folder.join("seeds").join(&name)).filter(|seeds| seeds.is_dir());
        let mut fuzz = shell.cargo(&format!(
            "fuzz run {name} --sanitizer none --debug-assertions --codegen-units 16"
        ));
        fuzz.arg("--fuzz-dir")
            .arg(folder)
            .arg("--target-dir")
            .arg(&work)
            .arg(corpus)
            .args(seeds);
        fuzz.args(format!("-- -max_total_time={seconds} {LIMITS}").split(' '));
        shell::run(fuzz.arg(format!("-artifact_prefix={}/", faults.display())))?;
    }
    Ok(())
}

/// Each target's name and its `fuzz` folder.
fn targets(root: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut targets = Vec::new();
    for package in root.join("crates").read_dir()? {
        let folder = package?.path().join("fuzz");
        for source in folder.join("fuzz_targets").read_dir().into_iter().flatten() {
            let name = source?
                .path()
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            targets.push((name, folder.clone()));
        }
    }
    targets.sort();
    Ok(targets)
}
