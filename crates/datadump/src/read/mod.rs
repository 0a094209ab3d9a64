//! Reading dumps: the device's files, MindSpore's `.npy` files, and both kinds of statistics table.
//!
//! [`DumpFile::open`] reads a header and checks it against the file's length. Tensor data is read only when
//! it is asked for, and in pieces.

mod binary;
mod overflow;
mod stored;
mod tables;
mod tree;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use overflow::{OVERFLOW_NAME, OVERFLOW_TYPE, old_overflow_record};
pub use overflow::{OverflowRecord, OverflowUnit};
pub use stored::StoredTensor;
pub(crate) use stored::{CHUNK_BYTES, Data};
pub use tables::Figures;
pub(crate) use tree::{Folder, Tree};

pub use crate::names::Launch;
pub use crate::table::six_digits;
use crate::{DumpError, Io, Result, Slot, npy};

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
}

/// What a dump holds of one launch of a kernel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelDump {
    /// The launch.
    pub launch: Launch,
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
    /// One kernel, or any number for a `statistic.csv`.
    pub kernels: Vec<KernelDump>,
}

impl DumpFile {
    /// Opens a file of any kind, which is told by its content.
    ///
    /// # Errors
    /// [`DumpError::Truncated`] if it is shorter than its header says; [`DumpError::Unreadable`] if it is no dump.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mapping = tree::read_mapping(path.parent().unwrap_or(Path::new("")));
        Self::open_as(path, tree::original_name(&mapping, &name))
    }

    /// `name` is what the file would be called if names could be of any length.
    pub(crate) fn open_as(path: &Path, name: &str) -> Result<Self> {
        let metadata = path.metadata().map_err(DumpError::reading(path))?;
        if !metadata.is_file() {
            return Err(DumpError::unreadable(
                path,
                "it is not a regular file; name one file of the dump",
            ));
        }
        let mut file = BufReader::new(File::open(path).map_err(DumpError::reading(path))?);
        let start = file.fill_buf().map_err(DumpError::reading(path))?;
        let source = Source {
            path: path.into(),
            name,
            len: metadata.len(),
        };
        let (kind, kernels) = if start.starts_with(npy::MAGIC) {
            (FileKind::Npy, vec![read_npy(&source, &mut file)?])
        } else if let Some(delimiter) = tables::delimiter(start) {
            (
                FileKind::Statistics,
                tables::read(&source, file, delimiter)?,
            )
        } else {
            (FileKind::Device, vec![binary::read(&source, &mut file)?])
        };
        Ok(Self { kind, kernels })
    }
}

/// A file that is being opened.
struct Source<'a> {
    path: Arc<Path>,
    name: &'a str,
    len: u64,
}

impl Source<'_> {
    fn unreadable(&self, problem: impl Into<String>) -> DumpError {
        DumpError::unreadable(&self.path, problem)
    }

    fn truncated(&self, expected: u64) -> DumpError {
        DumpError::Truncated {
            path: PathBuf::from(&*self.path),
            expected,
            actual: self.len,
        }
    }
}

/// An array whose name follows no convention counts as the output of a kernel of that name.
fn read_npy(source: &Source<'_>, file: &mut (impl Read + Seek)) -> Result<KernelDump> {
    let npy::Header {
        mut desc,
        column_major,
        offset,
    } = npy::read_header(file).map_err(|why| source.unreadable(why))?;
    let bytes = desc.bytes().unwrap_or(u64::MAX);
    if offset.saturating_add(bytes) > source.len {
        return Err(source.truncated(offset.saturating_add(bytes)));
    }
    let stem = source.name.strip_suffix(".npy").unwrap_or(source.name);
    let unnamed = || {
        (
            Launch {
                name: stem.into(),
                ..Launch::default()
            },
            Slot {
                io: Io::Output,
                index: 0,
            },
            None,
        )
    };
    let (launch, slot, format) = Launch::parse_tensor(stem).unwrap_or_else(unnamed);
    if let Some(format) = format.filter(|format| !format.is_row_major()) {
        desc.format = format;
        desc.host_shape.clear();
    }
    let data = Data::Array {
        offset,
        column_major,
    };
    let tensors = vec![StoredTensor::new(
        source.path.clone(),
        slot,
        desc,
        bytes,
        data,
    )];
    Ok(KernelDump {
        launch,
        tensors,
        ..KernelDump::default()
    })
}
