//! Generates the `prost` messages from `proto/`.

pub(crate) fn run(_root: &std::path::Path, _check: bool) -> anyhow::Result<()> {
    Ok(())
}
