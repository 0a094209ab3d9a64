//! What an answer rests on, and what it could not see.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::DumpError;
use crate::read::DumpFile;

/// Something that was not read, checked or matched, and so could overturn an answer that found nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, derive_more::Display)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// Files of the dump are truncated, damaged, or in a form that is not read.
    #[display("{} could not be read whole", counted(*files, "file"))]
    Unread {
        /// How many.
        files: u64,
    },
    /// Tensors that can hold a bad value have neither values nor enough figures.
    #[display("{} could not be checked", counted(*tensors, "tensor"))]
    Unchecked {
        /// How many.
        tensors: u64,
    },
    /// Only one of two runs has these tensors.
    #[display("{} had no match in the other run", counted(*tensors, "tensor"))]
    Unmatched {
        /// How many, in both runs together.
        tensors: u64,
    },
    /// Both runs have these tensors, with no figure in common.
    #[display("{} had no figure to compare", counted(*tensors, "tensor"))]
    Uncompared {
        /// How many pairs.
        tensors: u64,
    },
    /// The statistics of these tensors agree and their checksums do not, as when values have changed places.
    #[display("{} had the same statistics but another checksum", counted(*tensors, "tensor"))]
    OtherChecksums {
        /// How many pairs.
        tensors: u64,
    },
}

impl Gap {
    /// What would settle it, in words.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Unread { .. } => "copy them again, or dump that step again",
            Self::Unchecked { .. } => {
                "dump their values or their maximum and minimum, or ignore their kernels"
            }
            Self::Unmatched { .. } => {
                "dump the same kernels and steps, name one step of each run, or ignore those kernels"
            }
            Self::Uncompared { .. } => {
                "dump their values or the same statistics in both runs, or ignore their kernels"
            }
            Self::OtherChecksums { .. } => {
                "set both tolerances to 0 to find the first, or dump their values"
            }
        }
    }

    /// The gap that skipped files leave. A stray file leaves none.
    pub(super) fn unread(skipped: &[DumpError]) -> Option<Self> {
        let is_stray = |error: &&DumpError| matches!(error, DumpError::Foreign(_));
        let files = skipped.iter().filter(|error| !is_stray(error)).count() as u64;
        (files > 0).then_some(Self::Unread { files })
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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
    /// Some of a file's text did not decode.
    Encoding,
    /// msprobe's stacks or modules could not be read.
    NoSites,
    /// A pattern to ignore matched no kernel.
    UnmatchedIgnore,
}

/// Something that an answer could not see.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, derive_more::Display)]
#[non_exhaustive]
#[display("{message}")]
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

    pub(super) fn cut_off(error: &DumpError) -> Self {
        Self::new(CaveatKind::Incomplete, error.to_string())
    }

    pub(super) fn about_file(path: &Path, file: &DumpFile) -> Vec<Self> {
        let about = |kind, doubt: &dyn fmt::Display| {
            Self::new(kind, format!("{}: {doubt}", path.display()))
        };
        let doubts = file.warnings.iter().map(|it| about(CaveatKind::File, it));
        doubts
            .chain(file.undecodable.map(|it| about(CaveatKind::Encoding, &it)))
            .collect()
    }

    pub(super) fn no_sites(error: &DumpError) -> Self {
        let message = format!("source lines or modules may be missing: {error}");
        Self::new(CaveatKind::NoSites, message)
    }

    pub(super) fn unmatched_pattern(pattern: &str) -> Self {
        let message = format!("the pattern {pattern:?} matched no kernel, so it ignores nothing");
        Self::new(CaveatKind::UnmatchedIgnore, message)
    }
}
