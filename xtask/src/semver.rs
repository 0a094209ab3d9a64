//! Compares the libraries' public API with that of a release.

use anyhow::{Context, Result};

use crate::layers;
use crate::shell::{self, Shell};

pub(crate) fn run(shell: &Shell<'_>, revision: &str) -> Result<()> {
    shell::output(
        shell
            .command("git", "rev-parse --verify --quiet")
            .arg(format!("{revision}^{{commit}}")),
    )
    .with_context(|| format!("`{revision}` is no commit; name the release's tag or hash"))?;
    shell::output(&mut shell.cargo("semver-checks --version"))
        .context("run `cargo install --locked cargo-semver-checks` first")?;
    // No release may break a program, whatever the version numbers say.
    let mut check = shell.cargo("semver-checks --release-type minor --baseline-rev");
    shell::run(
        check
            .arg(revision)
            .args(layers::libraries().flat_map(|name| ["--package", name])),
    )
}
