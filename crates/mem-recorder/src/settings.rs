//! Where and when records are written, with MindSpore's names for it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use user_files::{Encoding, read_config};

use crate::{Error, Result};

/// When a record is written without being asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Never.
    #[default]
    Off,
    /// On a failure or a panic: MindSpore's mode 1.
    OnFailure,
    /// At the normal end too: MindSpore's mode 2.
    Always,
}

/// The settings of a [`Recorder`](crate::Recorder).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    pub(crate) capacity: u64,
    enabled: bool,
    at_normal_end: bool,
    path: PathBuf,
    rank: u32,
    /// `MODULE.NAME`, with which its files begin.
    pub(crate) stem: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            capacity: 4 << 20,
            enabled: false,
            at_normal_end: false,
            path: ".".into(),
            rank: 0,
            stem: "KERNEL.mem_address_list".into(),
        }
    }
}

impl Settings {
    /// A ring of 4 MiB, written only on demand, under the current folder, for rank 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Follows `MS_RDR_ENABLE`, `MS_RDR_MODE`, `MS_RDR_PATH` and `RANK_ID`. A bad value is logged and ignored.
    pub fn from_env() -> Self {
        Self::from_variables(user_files::variable)
    }

    /// As [`from_env`](Self::from_env), with variables from `lookup`.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let mut settings = Self::new();
        let mut apply = |name: &str, expected: &str, set: fn(&mut Self, &str) -> Option<()>| {
            if let Some(value) = lookup(name).filter(|value| !value.is_empty())
                && set(&mut settings, value.trim()).is_none()
            {
                tracing::warn!("{name}={value} is ignored; it must be {expected}");
            }
        };
        apply("MS_RDR_ENABLE", "0 or 1", |this, value| {
            either(value, "0", "1").map(|on| this.enabled = on)
        });
        apply("MS_RDR_MODE", "1 or 2", |this, value| {
            either(value, "1", "2").map(|on| this.at_normal_end = on)
        });
        apply("MS_RDR_PATH", PATH_RULE, |this, value| {
            checked_path(value).map(|path| this.path = path)
        });
        match user_files::rank(lookup) {
            Ok(rank) => settings.rank = rank,
            Err(error) => tracing::warn!("rank 0 is assumed, as {error}"),
        }
        settings
    }

    /// Takes `rdr.enable`, `rdr.mode` and `rdr.path` from MindSpore's `env_config_path` file, where it has them.
    pub fn with_config_file(mut self, path: &Path) -> Result<Self> {
        let refuse = |problem: String| Error::Config {
            path: path.into(),
            problem,
        };
        let text =
            read_config(path, Encoding::default()).map_err(|error| refuse(error.to_string()))?;
        let config: Value =
            serde_json::from_str(&text).map_err(|error| refuse(error.to_string()))?;
        let Some(section) = config.get("rdr") else {
            return Ok(self);
        };
        let section = section
            .as_object()
            .ok_or_else(|| refuse("`rdr` must be an object".into()))?;
        for (key, value) in section {
            let (expected, taken) = match key.as_str() {
                "enable" => ("true or false", value.as_bool().map(|on| self.enabled = on)),
                "mode" => (
                    "1 or 2",
                    either(&value.to_string(), "1", "2").map(|on| self.at_normal_end = on),
                ),
                "path" => (
                    PATH_RULE,
                    value
                        .as_str()
                        .and_then(checked_path)
                        .map(|path| self.path = path),
                ),
                _ => {
                    return Err(refuse(format!(
                        "`rdr.{key}` is unknown; use `enable`, `mode` or `path`"
                    )));
                }
            };
            taken
                .ok_or_else(|| refuse(format!("`rdr.{key}` is {value}, but must be {expected}")))?;
        }
        Ok(self)
    }

    /// Sets the ring's size, rounded down to a power of two from 256 bytes to 4 GiB.
    /// A launch with 6 operands and a name of 96 bytes takes 256 bytes, and a larger one more.
    pub fn with_capacity(self, bytes: u64) -> Self {
        Self {
            capacity: bytes,
            ..self
        }
    }

    /// Sets when records are written.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self {
            enabled: mode != Mode::Off,
            at_normal_end: mode == Mode::Always,
            ..self
        }
    }

    /// Sets the folder under which they are written.
    pub fn with_path(self, path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            ..self
        }
    }

    /// Sets the rank, which names the folder under the path.
    pub fn with_rank(self, rank: u32) -> Self {
        Self { rank, ..self }
    }

    /// Names the files `MODULE.NAME.TIME`; by default they are `KERNEL.mem_address_list.TIME`. Each part is cut
    /// to 64 characters, and any character but an ASCII letter, a digit or `-` becomes `_`.
    pub fn with_name(self, module: &str, name: &str) -> Self {
        const LONGEST_PART: usize = 64;
        let plain = |c: char| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        };
        let part = |text: &str| {
            text.chars()
                .take(LONGEST_PART)
                .map(plain)
                .collect::<String>()
        };
        Self {
            stem: format!("{}.{}", part(module), part(name)),
            ..self
        }
    }

    /// When records are written.
    pub fn mode(&self) -> Mode {
        match (self.enabled, self.at_normal_end) {
            (false, _) => Mode::Off,
            (true, false) => Mode::OnFailure,
            (true, true) => Mode::Always,
        }
    }

    /// The folder that they are written to: `PATH/rank_RANK/rdr`.
    pub fn folder(&self) -> PathBuf {
        self.path.join(format!("rank_{}", self.rank)).join("rdr")
    }
}

const PATH_RULE: &str = "an absolute path of at most 1024 letters, digits and `-_./`";

fn checked_path(path: &str) -> Option<PathBuf> {
    let is_plain = path
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (path.starts_with('/') && path.len() <= 1024 && is_plain).then(|| path.into())
}

fn either(value: &str, no: &str, yes: &str) -> Option<bool> {
    (value == no || value == yes).then_some(value == yes)
}
