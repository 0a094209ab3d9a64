//! The `npumem` command line: flags in, text out. The questions and their options are `mem-analysis`'s.
//!
//! This library is the `main` of the `npumem` binary and of the Python package's command.

#![forbid(unsafe_code)]

mod commands;
mod terminal;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::Parser;
use npumem::analysis::estimate::DryRunner;
use npumem::analysis::make_fit::LaunchOptions;
use npumem::analysis::{AnalysisError, Verdict};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;

use commands::{Cli, Command};
use terminal::Terminal;

/// Runs the command line, and returns its exit status. `arguments` start with the program's name.
/// Only the Python package has a `dry_runner`.
pub fn main(arguments: Vec<OsString>, dry_runner: Option<DryRunner>) -> u8 {
    let cli = Cli::parse_from(with_command(arguments));
    start_logging(cli.verbose);
    let mut terminal = Terminal::new(cli.json);
    terminal.asker.dry_runner = dry_runner;
    match cli.command.run(&terminal) {
        Ok(Verdict::Yes) => 0,
        Ok(Verdict::No) => 1,
        Ok(Verdict::Unknown) => 3,
        Err(AnalysisError::Interrupted) => terminal::INTERRUPTED,
        Err(error) => {
            // With standard error closed there is nobody left to tell.
            writeln!(
                std::io::stderr(),
                "error: {}",
                error.spelled(terminal::as_flag)
            )
            .ok();
            2
        }
    }
}

/// What to launch, if the command line asks for that. Only the Python package can.
pub fn launch_options(arguments: Vec<OsString>) -> Option<LaunchOptions> {
    match Cli::try_parse_from(arguments).ok()?.command {
        Command::Launch(options) => Some(options),
        _ => None,
    }
}

/// minimalloc has no commands, so its `--input` alone means `plan`.
fn with_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_input =
        |argument: &OsString| argument.to_string_lossy().split('=').next() == Some("--input");
    let has_command = arguments.iter().any(|argument| {
        argument
            .to_str()
            .is_some_and(<Command as clap::Subcommand>::has_subcommand)
    });
    if arguments.iter().any(is_input) && !has_command {
        arguments.insert(1, "plan".into());
    }
    arguments
}

fn start_logging(verbosity: u8) {
    let level = ["warn", "debug", "trace"][usize::from(verbosity).min(2)];
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level)),
        )
        .with_span_events(FmtSpan::CLOSE)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .try_init()
        .ok();
}
