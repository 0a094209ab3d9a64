//! An answer's verdict, and what that rests on.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::answer::counted;
use crate::DumpError;

/// The answer of [`scan`](super::scan) or [`diff`](super::diff) in a word. It speaks only of what was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// No bad value and no overflow record.
    Clean,
    /// A tensor has a bad value.
    BadValue,
    /// No tensor has one, but the device reported an overflow.
    Overflow,
    /// The runs agree.
    Same,
    /// They do not.
    Different,
}

impl Verdict {
    /// Whether nothing was found.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Clean | Self::Same)
    }
}

/// The subject of a [`Caveat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CaveatKind {
    /// The dump does not show which kernel ran first.
    NoOrder,
    /// Some tensors could not be checked.
    Unchecked,
    /// Some tensors were compared by their statistics alone.
    FiguresOnly,
    /// A file was skipped or cut off.
    Incomplete,
    /// A file was read, with a doubt.
    File,
    /// msprobe's stacks or modules could not be read.
    NoSites,
    /// A pattern to ignore matched no kernel.
    UnmatchedIgnore,
}

/// Something that an answer could not see.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Caveat {
    /// Its subject.
    pub kind: CaveatKind,
    /// It in words.
    pub message: String,
}

impl Caveat {
    fn new(kind: CaveatKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(super) fn no_order() -> Self {
        Self::new(
            CaveatKind::NoOrder,
            "the order is lost where files have no time or counter, where a spreadsheet has rounded the \
             timestamps or a tool has sorted the JSON, and between ranks that ran different kernels; use the files as the dump wrote them, \
             one rank at a time",
        )
    }

    pub(super) fn unordered_nan(kernels: usize) -> Self {
        let message = format!("{kernels} kernels hold NaN, and their order is not known");
        Self::new(CaveatKind::NoOrder, message)
    }

    pub(super) fn unchecked(tensors: u64) -> Self {
        let tensors = counted(tensors, "tensor");
        let message = format!("could not check {tensors}, for their type or for want of figures");
        Self::new(CaveatKind::Unchecked, message)
    }

    pub(super) fn figures_only(pairs: u64) -> Self {
        let pairs = counted(pairs, "tensor");
        let message =
            format!("compared {pairs} by statistics, which can agree where values do not");
        Self::new(CaveatKind::FiguresOnly, message)
    }

    pub(super) fn incomplete() -> Self {
        let message = "this result is incomplete, as not every file could be read";
        Self::new(CaveatKind::Incomplete, message)
    }

    pub(super) fn cut_off(path: &Path, entries: usize) -> Self {
        let message = DumpError::cut_off(path, entries).to_string();
        Self::new(CaveatKind::Incomplete, message)
    }

    pub(super) fn about_file(path: &Path, warning: &str) -> Self {
        Self::new(CaveatKind::File, format!("{}: {warning}", path.display()))
    }

    pub(super) fn no_sites(error: &DumpError) -> Self {
        let message = format!("source lines or modules may be missing: {error}");
        Self::new(CaveatKind::NoSites, message)
    }

    pub(super) fn unmatched_pattern(pattern: &str) -> Self {
        let message = format!("--ignore {pattern:?} matched no kernel");
        Self::new(CaveatKind::UnmatchedIgnore, message)
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
