//! What a file of a dump holds, whatever its kind.

use std::path::Path;

use super::{DumpedLaunch, OverflowRecord, StoredTensor};
use crate::DumpError;

/// The kinds of file in a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// One task's tensors, as the device writes them.
    Device,
    /// One tensor, as a NumPy array.
    Npy,
    /// Figures of tensors, without their values.
    Statistics,
    /// msprobe's `dump.json`: the figures of one step on one rank.
    Msprobe,
}

/// What a dump holds of one launch of a kernel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelDump {
    /// The launch.
    pub launch: DumpedLaunch,
    /// Its inputs, then its outputs.
    pub tensors: Vec<StoredTensor>,
    /// The names and values of the attributes in its header.
    pub attributes: Vec<(String, String)>,
    /// What the device reports, if this is its overflow task. The records name the kernels at fault.
    pub overflows: Vec<OverflowRecord>,
}

/// An opened file of a dump.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpFile {
    /// What it is.
    pub kind: FileKind,
    /// One kernel, or any number for a `statistic.csv` or a `dump.json`.
    pub kernels: Vec<KernelDump>,
    /// Set if it ends early. The kernels are then those before the cut.
    pub(super) cut: Option<Cut>,
    /// What its reader should be told.
    pub warnings: Vec<String>,
    /// Where its text first did not decode.
    pub undecodable: Option<crate::Undecodable>,
}

/// How a file ends early.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    /// Within its tensors' values.
    Bytes { expected: u64, actual: u64 },
    /// After some whole entries of a text.
    Entries,
}

impl DumpFile {
    pub(super) fn new(kind: FileKind, kernels: Vec<KernelDump>) -> Self {
        Self {
            kind,
            kernels,
            cut: None,
            warnings: Vec::new(),
            undecodable: None,
        }
    }

    /// The file of one kernel, whose header promises `expected` bytes.
    pub(super) fn of_values(
        kind: FileKind,
        kernel: KernelDump,
        expected: u64,
        actual: u64,
    ) -> Self {
        Self {
            cut: (actual < expected).then_some(Cut::Bytes { expected, actual }),
            ..Self::new(kind, vec![kernel])
        }
    }

    /// What is missing, if the file at `path` ends early.
    pub(crate) fn cut(&self, path: &Path) -> Option<DumpError> {
        let path = path.into();
        Some(match self.cut? {
            Cut::Bytes { expected, actual } => DumpError::Truncated {
                path,
                expected,
                actual,
            },
            Cut::Entries => DumpError::CutOff {
                path,
                entries: self.kernels.len(),
            },
        })
    }
}
