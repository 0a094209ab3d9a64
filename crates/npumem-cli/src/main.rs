//! The `npumem` command.

fn main() -> std::process::ExitCode {
    npumem_cli::main(std::env::args_os().collect(), None).into()
}
