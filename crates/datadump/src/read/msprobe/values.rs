//! The values that msprobe's task `tensor` saves beside its figures, one file a tensor.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::names::VALUES_FOLDER;
use crate::read::source::Source;
use crate::read::{Data, DumpFile, StoredTensor};
use crate::{DumpError, Result};

const ENTRY_MARK: &[u8] = b"PK\x03\x04";
/// What follows an entry whose header lacks its size.
const SIZES_MARK: &[u8] = b"PK\x07\x08";
const END_MARK: &[u8] = b"PK\x05\x06";
const ENTRY_HEADER_BYTES: usize = 30;
const END_RECORD_BYTES: u64 = 22;
/// Only the pickle of one tensor, and a few short entries, come before its storage.
const MOST_BYTES_BEFORE: u64 = 16 << 10;

impl StoredTensor {
    /// It with its values. `None` if the dump has no file of them, or one with only a part.
    pub(crate) fn with_saved_values(&self) -> Result<Option<StoredTensor>> {
        let Some(name) = self.values_file.as_deref() else {
            return Ok(None);
        };
        let path = self.path().with_file_name(VALUES_FOLDER).join(name);
        if Path::new(name).file_name() != Some(name.as_ref()) || !path.is_file() {
            return Ok(None);
        }
        if name.ends_with(".npy") {
            let kernels = DumpFile::open(&path)?.kernels;
            let mut arrays = kernels.into_iter().flat_map(|kernel| kernel.tensors);
            let count = |it: &StoredTensor| crate::tensor::element_count(it.desc().shape());
            return Ok(arrays.find(|array| count(array) == count(self)));
        }
        let found = File::open(&path).and_then(|mut file| {
            let len = file.metadata()?.len();
            Ok((len, storage_offset(&mut file, len, self.bytes())?))
        });
        let (len, offset) = found.map_err(DumpError::reading(&path))?;
        let source = Source {
            path: path.into(),
            name,
            len,
        };
        Ok(offset.map(|offset| {
            let data = Data::Array {
                offset,
                column_major: false,
            };
            StoredTensor::new(
                &source,
                self.slot(),
                self.desc().clone(),
                self.bytes(),
                data,
            )
        }))
    }
}

/// Where the storage lies in a file of `torch.save`, if it has exactly `bytes`.
///
/// That is a zip archive with no compression. msprobe saves a contiguous copy, so the pickle need not be read.
fn storage_offset(file: &mut File, len: u64, bytes: u64) -> io::Result<Option<u64>> {
    let mut read = |offset: u64, most: u64| {
        let mut found = Vec::new();
        file.seek(SeekFrom::Start(offset.min(len)))?;
        file.take(most).read_to_end(&mut found).map(|_| found)
    };
    if read(len.saturating_sub(END_RECORD_BYTES), 4)? != END_MARK {
        let problem = "it is no whole file of torch.save";
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    let start = read(0, MOST_BYTES_BEFORE)?;
    let storage_at = |at: usize| {
        let (header, rest) = start[at..].split_first_chunk::<ENTRY_HEADER_BYTES>()?;
        let number = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let [compression, name_bytes, extra_bytes] = [8, 26, 28].map(number);
        let is_storage = header.starts_with(ENTRY_MARK)
            && compression == 0
            && rest.get(..name_bytes)?.ends_with(b"/data/0");
        is_storage.then_some((at + ENTRY_HEADER_BYTES + name_bytes + extra_bytes) as u64)
    };
    let Some(offset) = (0..start.len()).find_map(storage_at) else {
        return Ok(None);
    };
    let after = read(offset.saturating_add(bytes), 4)?;
    Ok([SIZES_MARK, ENTRY_MARK]
        .contains(&&*after)
        .then_some(offset))
}
