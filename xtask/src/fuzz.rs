//! Runs the targets in `crates/*/fuzz` with cargo-fuzz.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Shell};

/// Past these, an input counts as a fault. The readers forbid `unsafe`, so no sanitizer is needed.
const LIMITS: &str = "-timeout=20 -rss_limit_mb=2048 -max_len=16384";

pub(crate) fn run(shell: &Shell<'_>, chosen: &[String], seconds: u64) -> Result<()> {
    let sources = shell.files("crates/*/fuzz/fuzz_targets/*.rs")?;
    let mut targets: Vec<(&str, &str)> = sources
        .iter()
        .filter_map(|source| source.strip_suffix(".rs")?.split_once("/fuzz_targets/"))
        .collect();
    let names: Vec<&str> = targets.iter().map(|&(_, name)| name).collect();
    for name in chosen {
        ensure!(
            names.contains(&name.as_str()),
            "there is no target `{name}`; choose from {}",
            names.join(", ")
        );
    }
    targets.retain(|(_, name)| chosen.is_empty() || chosen.iter().any(|it| it == name));
    shell::output(&mut shell.cargo("fuzz --version"))
        .context("run `cargo install cargo-fuzz` first")?;

    let work = shell.target().join("fuzz");
    for (folder, name) in targets {
        let folder = shell.root.join(folder);
        let corpus = work.join("corpus").join(name);
        let faults = work.join("faults").join(name);
        [&corpus, &faults]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        let seeds = Some(folder.join("seeds").join(name)).filter(|seeds| seeds.is_dir());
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
