//! The `npumem` command line: arguments and printing, one module for each command.
//!
//! This library serves the `npumem` binary and the Python package, and may change in any release.

#![forbid(unsafe_code)]

mod commands;
mod embedded;
mod input;
mod output;
mod progress;
mod rules;
mod units;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;

use commands::{Answer, Command};
pub use embedded::{CommandError, Reply, reply};
use output::Printer;
pub use units::parse_size;

/// Plans, checks and runs the device memory of ML models.
#[derive(Debug, Parser)]
#[command(
    name = "npumem",
    version,
    after_help = "\
Inputs are recognised by content, gzip included; `-` is standard input.
Exit status: 0 success; 1 a clear no (does not fit, check failed, bad values); 2 bad usage or input."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object on standard output, and nothing else there.
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    /// Log each phase to standard error; repeat for more. RUST_LOG overrides it.
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 901)]
    verbose: u8,
}

/// Runs the command line, and returns its exit status. `arguments` start with the program's name.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let cli = Cli::parse_from(with_command(arguments));
    start_logging(cli.verbose);
    match cli.command.run(&Printer::new(cli.json)) {
        Ok(Answer::Yes) => 0,
        Ok(Answer::No) => 1,
        Ok(Answer::Unknown) => 3,
        Err(error) => {
            // With standard error closed there is nobody left to tell.
            writeln!(std::io::stderr(), "error: {}", output::describe(&error)).ok();
            2
        }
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
