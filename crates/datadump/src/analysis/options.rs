//! What the caller may choose.

use std::sync::Arc;

use regex_lite::Regex;

use super::{BadValue, BadValues};
use crate::config::whole_name_regex;
use crate::names::{DumpedLaunch, file_safe};
use crate::{DumpError, Encoding, HostOrder, Result};

/// The settings of [`scan`](super::scan), [`diff`](super::diff) and [`convert`](super::convert).
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct Options {
    pub(super) order: HostOrder,
    pub(super) encoding: Encoding,
    pub(super) threads: usize,
    pub(super) ignored: Vec<Ignored>,
    pub(super) allowed: BadValues,
    pub(super) relative_tolerance: f64,
    pub(super) absolute_tolerance: f64,
    #[debug(skip)]
    pub(super) progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
    #[debug(skip)]
    pub(super) is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

#[derive(Clone, Debug)]
pub(super) struct Ignored {
    pub(super) pattern: String,
    regex: Option<Regex>,
    /// The pattern as it would stand in a file name, in lower case.
    part: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            order: HostOrder::default(),
            encoding: Encoding::default(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            ignored: Vec::new(),
            allowed: BadValues::default(),
            relative_tolerance: 1e-5,
            absolute_tolerance: 1e-8,
            progress: Arc::new(|_, _| {}),
            is_cancelled: Arc::new(|| false),
        }
    }
}

impl Options {
    /// The defaults: NCHW, every core, nothing ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the order of the host's dimensions.
    pub fn host_order(self, order: HostOrder) -> Self {
        Self { order, ..self }
    }

    /// Sets the encoding of tables and JSON files that have no byte order mark. The default is UTF-8.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Sets the number of threads.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            ..self
        }
    }

    /// Passes over the kernels whose name or type contains `pattern`, in any case and with whole numbers:
    /// `op1` is not in `op12`. `name-regex(…)` must match the whole name instead.
    pub fn ignore(mut self, pattern: &str) -> Result<Self> {
        let regex = whole_name_regex(pattern)?;
        if pattern.is_empty() {
            return Err(DumpError::EmptyPattern);
        }
        self.ignored.push(Ignored {
            pattern: pattern.into(),
            regex,
            part: file_safe(pattern).to_lowercase(),
        });
        Ok(self)
    }

    /// Makes [`scan`](super::scan) take this kind of value for an ordinary one.
    pub fn allow(self, kind: BadValue) -> Self {
        Self {
            allowed: self.allowed.with(kind.into()),
            ..self
        }
    }

    /// Makes [`diff`](super::diff) accept `|a − b| ≤ absolute + relative · |b|`. The defaults are NumPy's, 1e-5 and 1e-8.
    pub fn tolerance(self, relative: f64, absolute: f64) -> Self {
        Self {
            relative_tolerance: relative,
            absolute_tolerance: absolute,
            ..self
        }
    }

    /// Has `progress` called with the bytes read so far and the bytes in all.
    pub fn progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self {
            progress: Arc::new(progress),
            ..self
        }
    }

    /// Once `is_cancelled` says so, no more is read, and the report is of no use.
    pub fn cancel_on(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_cancelled: Arc::new(is_cancelled),
            ..self
        }
    }

    /// The indices of the patterns that match.
    pub(super) fn ignoring(&self, launch: &DumpedLaunch) -> impl Iterator<Item = usize> {
        let matches = |ignored: &Ignored| match &ignored.regex {
            Some(regex) => regex.is_match(&launch.name) || regex.is_match(&file_safe(&launch.name)),
            None => [&launch.name, &launch.op_type]
                .iter()
                .any(|text| has_part(&file_safe(text).to_lowercase(), &ignored.part)),
        };
        self.ignored
            .iter()
            .enumerate()
            .filter(move |(_, ignored)| matches(ignored))
            .map(|(index, _)| index)
    }
}

fn has_part(text: &str, part: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let cuts_a_number =
        |at: usize| text[..at].ends_with(is_digit) && text[at..].starts_with(is_digit);
    text.match_indices(part)
        .any(|(at, _)| !cuts_a_number(at) && !cuts_a_number(at + part.len()))
}
