//! `npumem dump`.

use super::Answer;
use crate::output::Printer;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

pub(super) fn run(_args: &Args, _printer: &Printer) -> anyhow::Result<Answer> {
    anyhow::bail!("this command is not built yet")
}
