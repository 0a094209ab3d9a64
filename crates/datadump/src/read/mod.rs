//! Reading dumps: the device's files, `.npy` files, tables of statistics, and msprobe's `dump.json`.
//!
//! [`DumpFile::open`] reads a header and checks it against the file's length. Tensor data is read only when
//! it is asked for, and in pieces.

mod binary;
mod msprobe;
mod overflow;
mod stored;
mod tables;
mod tree;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use user_files::{Encoding, Text};

pub(crate) use msprobe::Sites;
pub use msprobe::{Frame, Site};
pub(crate) use overflow::{OVERFLOW_NAME, OVERFLOW_TYPE, old_overflow_record};
pub use overflow::{OverflowRecord, OverflowUnit};
pub use stored::StoredTensor;
pub(crate) use stored::{CHUNK_BYTES, Data};
pub use tables::Figures;
pub(crate) use tree::{Folder, Tree};

pub use crate::names::DumpedLaunch;
use crate::table::STATISTICS_FILE;
pub use crate::table::six_digits;
use crate::{DumpError, Result, npy};

/// A table or a JSON file is held in memory whole while it is parsed.
const MOST_TEXT_BYTES: u64 = 2 << 30;
/// A header that promises more than this is damaged.
const MOST_FILE_BYTES: u64 = 1 << 40;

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
    cut: Option<Cut>,
    /// What its reader should be told, such as that some bytes did not decode.
    pub warnings: Vec<String>,
}

/// How a file ends early.
#[derive(Clone, Copy, Debug)]
enum Cut {
    /// Within its tensors' values.
    Bytes { expected: u64, actual: u64 },
    /// After some whole entries of a text.
    Entries,
}

impl DumpFile {
    fn new(kind: FileKind, kernels: Vec<KernelDump>) -> Self {
        Self {
            kind,
            kernels,
            cut: None,
            warnings: Vec::new(),
        }
    }

    /// The file of one kernel, whose header promises `expected` bytes.
    fn of_values(kind: FileKind, kernel: KernelDump, expected: u64, actual: u64) -> Self {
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

    /// Opens a file of any kind, which is told by its content.
    ///
    /// # Errors
    /// [`DumpError::Truncated`] if it is shorter than its header says; [`DumpError::Foreign`] if it is no dump.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_encoding(path, Encoding::default())
    }

    /// [`open`](Self::open), for text that is neither UTF-8 nor marked by a byte order mark.
    pub fn open_with_encoding(path: impl AsRef<Path>, encoding: Encoding) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mapping = tree::read_mapping(path.parent().unwrap_or(Path::new("")));
        let file = Self::open_as(path, tree::original_name(&mapping, &name), encoding)?;
        match file.cut(path) {
            Some(error @ DumpError::Truncated { .. }) => Err(error),
            _ => Ok(file),
        }
    }

    /// `name` is what the file would be called if names could be of any length. A truncated file opens, with what
    /// it has of each tensor.
    pub(crate) fn open_as(path: &Path, name: &str, encoding: Encoding) -> Result<Self> {
        let metadata = path.metadata().map_err(DumpError::reading(path))?;
        let source = Source {
            path: path.into(),
            name,
            len: metadata.len(),
        };
        if !metadata.is_file() {
            return Err(source.foreign("it is not a regular file; name one file of the dump"));
        }
        if name == msprobe::ERROR_FILE {
            return Err(source.unreadable("msprobe failed to dump the calls that it lists"));
        }
        let mut file = BufReader::new(File::open(path).map_err(DumpError::reading(path))?);
        let start = file.fill_buf().map_err(DumpError::reading(path))?;
        if start.starts_with(npy::MAGIC) {
            return read_npy(&source, &mut file);
        }
        if start.starts_with(b"PK\x03\x04") {
            return Err(source.foreign(
                "it is a zip archive, such as PyTorch's .pt; for a dump of msprobe, give its dump.json",
            ));
        }
        // The device's files start with a length, so they have a zero among their first bytes.
        let start = Text::decode(start, encoding);
        let start = start.as_str();
        let is_json = start.trim_start().starts_with('{')
            && !start.chars().take(size_of::<u64>()).any(|it| it == '\0');
        if is_json || name == msprobe::DUMP_FILE {
            Self::parse_text(path, encoding, |text| msprobe::read(&source, text))
        } else if let Some(delimiter) = tables::delimiter(start) {
            Self::parse_text(path, encoding, |text| {
                tables::read(&source, text, delimiter)
            })
        } else {
            binary::read(&source, &mut file)
        }
    }

    fn parse_text(
        path: &Path,
        encoding: Encoding,
        parse: impl FnOnce(&str) -> Result<Self>,
    ) -> Result<Self> {
        let bytes = read_text_bytes(path)?;
        let text = Text::decode(&bytes, encoding);
        // A file system may fill the end of a file with zeros after a crash.
        let parsed = parse(text.as_str().trim_end_matches('\0'));
        let Some(undecodable) = text.undecodable() else {
            return parsed;
        };
        let mut file = parsed.map_err(|error| match error {
            DumpError::Foreign(_) => error,
            _ => DumpError::Encoding {
                undecodable,
                source: error.into(),
            },
        })?;
        file.warnings.push(undecodable.to_string());
        Ok(file)
    }
}

fn read_text_bytes(path: &Path) -> Result<Vec<u8>> {
    let metadata = path.metadata().map_err(DumpError::reading(path))?;
    if !metadata.is_file() {
        return Err(DumpError::unreadable(path, "it is not a regular file"));
    }
    if metadata.len() > MOST_TEXT_BYTES {
        return Err(DumpError::TooLarge {
            path: path.into(),
            limit: MOST_TEXT_BYTES,
        });
    }
    std::fs::read(path).map_err(DumpError::reading(path))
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

    /// For content that is no dump's. Under a name that dumps use, that is damage.
    fn as_foreign(&self, error: DumpError) -> DumpError {
        match is_named_like_dump(self.name) {
            true => error,
            false => DumpError::Foreign(error.into()),
        }
    }

    fn foreign(&self, problem: &str) -> DumpError {
        self.as_foreign(self.unreadable(problem))
    }

    fn truncated(&self, expected: u64) -> DumpError {
        DumpError::Truncated {
            path: PathBuf::from(&*self.path),
            expected,
            actual: self.len,
        }
    }
}

/// Also with one more extension, as a compressed or half-copied file has.
fn is_named_like_dump(name: &str) -> bool {
    let is_exactly = |name: &str| {
        let is_hash = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        // A companion is listed only where its `dump.json` is missing.
        is_hash
            || [STATISTICS_FILE, msprobe::DUMP_FILE].contains(&name)
            || msprobe::COMPANIONS.contains(&name)
            || name.ends_with(".npy")
            || name.ends_with(".pt") && (name.contains(".input") || name.contains(".output"))
            || DumpedLaunch::parse(name.trim_end_matches(".csv")).is_some()
    };
    let has_more = |(stem, _): (&str, _)| stem.contains('.') && is_exactly(stem);
    is_exactly(name) || name.rsplit_once('.').is_some_and(has_more)
}

fn read_npy(source: &Source<'_>, file: &mut (impl Read + Seek)) -> Result<DumpFile> {
    let npy::Header {
        mut desc,
        column_major,
        offset,
    } = npy::read_header(file).map_err(|why| source.unreadable(why))?;
    let bytes = desc.bytes().unwrap_or(u64::MAX);
    let expected = offset.saturating_add(bytes);
    if expected > MOST_FILE_BYTES {
        return Err(source.truncated(expected));
    }
    let stem = source.name.strip_suffix(".npy").unwrap_or(source.name);
    let (launch, slot, format) = DumpedLaunch::parse_array(stem);
    if let Some(format) = format.filter(|format| !format.is_row_major()) {
        desc.format = format;
        desc.host_shape.clear();
    }
    let data = Data::Array {
        offset,
        column_major,
    };
    let kernel = KernelDump {
        launch,
        tensors: vec![StoredTensor::new(source, slot, desc, bytes, data)],
        ..KernelDump::default()
    };
    Ok(DumpFile::of_values(
        FileKind::Npy,
        kernel,
        expected,
        source.len,
    ))
}
