//! `npumem completions`.

use clap::CommandFactory;

use super::Answer;
use crate::output;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  npumem completions bash > ~/.local/share/bash-completion/completions/npumem"
)]
pub(crate) struct Args {
    /// The shell.
    shell: clap_complete::Shell,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Cli::command(),
        "npumem",
        &mut script,
    );
    output::to_stdout(|out| out.write_all(&script))?;
    Ok(Answer::Yes)
}
