//! Tells the kinds of file apart, and hands each to its reader.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use user_files::{Encoding, Text};

use super::mapping::{original_name, read_mapping};
use super::source::{MOST_FILE_BYTES, Source, read_text_bytes};
use super::{
    Data, DumpFile, DumpedLaunch, FileKind, KernelDump, StoredTensor, binary, msprobe, tables,
};
use crate::names::{DUMP_FILE, ERROR_FILE, OVER_BUDGET_FILE};
use crate::{DumpError, Result, npy};

impl DumpFile {
    /// Opens a file of any kind, which is told by its content.
    ///
    /// # Errors
    /// [`DumpError::Truncated`] if it is shorter than its header says; [`DumpError::Foreign`] if it is no dump.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_encoding(path, Encoding::default())
    }

    /// [`open`](Self::open), for text that is neither UTF-8 nor marked by a byte order mark.
    pub(crate) fn open_with_encoding(path: impl AsRef<Path>, encoding: Encoding) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mapping = read_mapping(path.parent().unwrap_or(Path::new("")));
        let file = Self::open_as(path, original_name(&mapping, &name), encoding)?;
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
        if name == ERROR_FILE {
            return Err(source.unreadable("msprobe failed to dump the calls that it lists"));
        }
        if name == OVER_BUDGET_FILE {
            return Err(source.unreadable(
                "tensors of this step were over the byte budget; raise it, or dump statistics too",
            ));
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
        if is_json || name == DUMP_FILE {
            Self::parse_text(path, encoding, |text| msprobe::read(&source, text))
        } else if tables::is_table(start) {
            Self::parse_text(path, encoding, |text| tables::read(&source, text))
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
        file.undecodable = Some(undecodable);
        Ok(file)
    }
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
