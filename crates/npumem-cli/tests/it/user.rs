//! A user in a folder of their own.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct User(TempDir);

pub(crate) fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../benches/workloads")
        .join(name)
}

pub(crate) fn corpus() -> PathBuf {
    std::env::var_os("NPUMEM_CORPUS").unwrap().into()
}

impl User {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let user = Self(TempDir::new().unwrap());
        files
            .iter()
            .for_each(|(name, content)| user.write(name, content));
        user
    }

    /// With a copy of `source`, named `name`.
    pub(crate) fn with_copy(source: &Path, name: &str) -> Self {
        let user = Self::with(&[]);
        user.write(name, fs::read(source).unwrap());
        user
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = cargo_bin_cmd!("npumem");
        command
            .current_dir(&self.0)
            .args(arguments.split_whitespace());
        command
    }

    /// Expects this exit status, and returns standard output, or standard error for status 2.
    #[track_caller]
    pub(crate) fn text(&self, status: i32, arguments: &str) -> String {
        let output = self
            .command(arguments)
            .assert()
            .code(status)
            .get_output()
            .clone();
        assert!(status != 2 || output.stdout.is_empty());
        String::from_utf8(if status == 2 {
            output.stderr
        } else {
            output.stdout
        })
        .unwrap()
    }

    /// Standard error of a command that succeeds.
    #[track_caller]
    pub(crate) fn warnings(&self, arguments: &str) -> String {
        let run = self.command(arguments).assert().success();
        String::from_utf8(run.get_output().stderr.clone()).unwrap()
    }

    #[track_caller]
    pub(crate) fn says(&self, status: i32, arguments: &str, expected: &str) {
        let text = self.text(status, arguments);
        assert!(
            text.contains(expected),
            "`{arguments}` did not say {expected:?}:\n{text}"
        );
    }

    #[track_caller]
    pub(crate) fn json(&self, status: i32, arguments: &str) -> Value {
        self.text(status, &format!("{arguments} --json"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn peak(&self, arguments: &str) -> u64 {
        self.json(0, arguments)["peak_bytes"].as_u64().unwrap()
    }
}
