//! Builds the programs in `tests/c` against the header and the shared library, and runs them.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;

use cann_standin::Form;
use npumem::guide::{Event, Recording};
use tempfile::TempDir;

/// Set by `cargo xtask aarch64`.
const CROSS_COMPILER: &str = "CC_aarch64_unknown_linux_gnu";
const VALGRIND: &[&str] = &[
    "valgrind",
    "--quiet",
    "--error-exitcode=9",
    "--fair-sched=yes",
    "--leak-check=full",
    concat!(
        "--suppressions=",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/c/valgrind.supp"
    ),
    "--show-leak-kinds=definite",
    "--errors-for-leak-kinds=definite",
];

struct Program {
    folder: TempDir,
    launcher: &'static [&'static str],
}

fn succeed(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{said}",
        output.status
    );
}

impl Program {
    fn build(name: &str, launcher: &'static [&'static str]) -> Self {
        let folder = TempDir::new().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR"));
        let library = std::env::current_exe()
            .unwrap()
            .with_file_name("libnpumem_capi.so");
        let mut compile = Command::new(std::env::var(CROSS_COMPILER).unwrap_or("cc".into()));
        compile
            .args([
                "-std=gnu11",
                "-g",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-pthread",
                "-I",
            ])
            .args([
                source.join("include"),
                source.join(format!("tests/c/{name}.c")),
                library,
            ])
            .arg("-o")
            .arg(folder.path().join("program"));
        if name == "ascend" {
            let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
            compile.arg(cann_standin::install(Form::Recent, cache, folder.path()).unwrap());
        }
        succeed(&mut compile);
        Self { folder, launcher }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, arguments: &[&str]) {
        let emulator = std::env::var_os(CROSS_COMPILER).map(|_| "qemu-aarch64");
        let words = [
            emulator.as_slice(),
            self.launcher,
            &["./program"],
            arguments,
        ]
        .concat();
        succeed(
            Command::new(words[0])
                .args(&words[1..])
                .current_dir(&self.folder)
                .env("LD_LIBRARY_PATH", self.path("lib64")),
        );
    }
}

fn on_the_host(launcher: &'static [&'static str]) {
    let program = Program::build("host", launcher);
    for case in ["basics", "threads"] {
        program.run(&[case]);
    }
}

fn recording_on_the_host(launcher: &'static [&'static str]) {
    let program = Program::build("host", launcher);
    for case in ["record", "follow", "fail"] {
        program.run(&[case]);
    }
    let at_exit = Recording::open(program.path("run")).unwrap();
    assert!(at_exit.is_complete() && at_exit.allocations().len() == 10);
    let files = program.folder.path().read_dir().unwrap().flatten();
    let [of_child] = &Vec::from_iter(
        files.filter(|file| file.file_name().to_string_lossy().starts_with("run.pid")),
    )[..] else {
        panic!("the forked child has one file");
    };
    assert_eq!(
        Recording::open(of_child.path())
            .unwrap()
            .allocations()
            .len(),
        12
    );
    let refused = Event::Refuse {
        stream: 0,
        bytes: 100 << 20,
    };
    let failed = Recording::open(program.path("failed")).unwrap();
    assert_eq!(failed.events().last(), Some(refused));
}

#[test]
fn a_c_program_uses_the_host() {
    on_the_host(&[]);
}

#[test]
fn a_c_program_and_its_forked_child_record() {
    recording_on_the_host(&[]);
}

#[test]
fn a_long_run_leaves_a_short_file_with_its_peak_and_its_failure_that_still_guides() {
    let program = Program::build("host", &[]);
    program.run(&["long"]);
    assert!(program.path("run").metadata().unwrap().len() <= 8 << 20);
    let recording = Recording::open(program.path("run")).unwrap();
    assert!(recording.dropped().is_some());
    assert_eq!(recording.peak().1, 250 << 20);
    assert_eq!(recording.fatal_refusal().unwrap().bytes, 100 << 20);
    program.run(&["follow"]);
}

#[test]
fn a_c_program_uses_the_stand_in() {
    Program::build("ascend", &[]).run(&[]);
}

#[test]
#[ignore = "needs valgrind"]
fn the_host_is_clean_needs_valgrind() {
    on_the_host(VALGRIND);
    recording_on_the_host(VALGRIND);
}

#[test]
#[ignore = "needs valgrind"]
fn the_stand_in_is_clean_needs_valgrind() {
    Program::build("ascend", VALGRIND).run(&[]);
}
