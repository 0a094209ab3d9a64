//! The device's files: a length, a `DumpData` header, and the tensors' bytes.

use std::io::Read;

use prost::Message;

use super::source::{MOST_FILE_BYTES, Source};
use super::{
    Data, DumpFile, DumpedLaunch, FileKind, KernelDump, OVERFLOW_NAME, OVERFLOW_TYPE,
    OverflowRecord, StoredTensor,
};
use crate::proto::header::{DumpData, Shape};
use crate::{DataType, DumpError, Format, Io, Result, Slot, TensorDesc};

/// Room for ten thousand tensors. Decoding takes more memory than the bytes do, so there is a limit.
const HEADER_LIMIT: u64 = 1 << 20;
/// Both layouts of an overflow record fit in this.
const OVERFLOW_RECORD_LIMIT: u64 = 4096;
const GZIP_MAGIC: [u8; 3] = [0x1F, 0x8B, 8];
const NANO_MAGIC: [u8; 4] = [0x5A; 4];

/// A tensor's entry in the header.
struct Entry {
    slot: Slot,
    desc: TensorDesc,
    size: u64,
    address: u64,
}

pub(super) fn read(source: &Source<'_>, file: &mut impl Read) -> Result<DumpFile> {
    let named = DumpedLaunch::parse(source.name);
    let (header, start) = read_header(source, file, named.is_some())?;
    let entries = entries(&header);
    let extras = header
        .buffer
        .iter()
        .map(|buffer| buffer.size)
        .chain(header.space.iter().map(|space| space.size));
    let expected = entries
        .iter()
        .map(|entry| entry.size)
        .chain(extras)
        .fold(start, u64::saturating_add);

    // A tensor at a null address has an entry and no bytes. Only headers with addresses can show that.
    let null = entries
        .iter()
        .filter(|entry| entry.address == 0)
        .map(|entry| entry.size)
        .fold(0, u64::saturating_add);
    if expected > MOST_FILE_BYTES {
        return Err(source.truncated(expected));
    }
    let skips_null = entries.iter().any(|entry| entry.address != 0) && source.len < expected;
    let expected = expected - if skips_null { null } else { 0 };

    let mut tensors = Vec::new();
    let mut offset = start;
    for entry in entries
        .iter()
        .filter(|entry| entry.address != 0 || !skips_null)
    {
        let Entry {
            slot, desc, size, ..
        } = entry;
        // An optional input that was left out has a type, the shape of a scalar, and no bytes.
        if *size == 0 && desc.bytes() != Some(0) {
            continue;
        }
        let bytes = desc
            .bytes()
            .filter(|_| desc.data_type.width().is_some())
            .unwrap_or(*size);
        if bytes > *size || desc.data_type == DataType::UINT1 && desc.bytes() > Some(*size) {
            let data_type = desc.data_type;
            let shape = &desc.shape;
            return Err(source.unreadable(format!(
                "it is damaged: {slot} has {size} bytes, too few for {data_type} {shape:?}"
            )));
        }
        let mut tensor =
            StoredTensor::new(source, *slot, desc.clone(), bytes, Data::Device { offset });
        tensor.overwritten = slot.io == Io::Input
            && entries
                .iter()
                .any(|other| other.slot.io == Io::Output && overlap(entry, other));
        tensors.push(tensor);
        offset += size;
    }

    let mut launch = named.unwrap_or_else(|| DumpedLaunch {
        name: source.name.into(),
        time: header.dump_time,
        ..DumpedLaunch::default()
    });
    if !header.op_name.is_empty() {
        launch.name = header.op_name;
    }
    let mut overflows = Vec::new();
    if launch.op_type == OVERFLOW_TYPE || launch.name == OVERFLOW_NAME {
        for tensor in tensors.drain(..) {
            let mut record = Vec::new();
            tensor
                .open()?
                .take(OVERFLOW_RECORD_LIMIT)
                .read_to_end(&mut record)
                .map_err(DumpError::reading(&source.path))?;
            overflows
                .extend(OverflowRecord::decode(&record).map_err(|why| source.unreadable(why))?);
        }
    }
    let attributes = header
        .attr
        .into_iter()
        .map(|attr| (attr.name, attr.value))
        .collect();
    let kernel = KernelDump {
        launch,
        tensors,
        attributes,
        overflows,
    };
    Ok(DumpFile::of_values(
        FileKind::Device,
        kernel,
        expected,
        source.len,
    ))
}

/// The header, and where the bytes after it start.
fn read_header(
    source: &Source<'_>,
    file: &mut impl Read,
    named_like_dump: bool,
) -> Result<(DumpData, u64)> {
    let foreign = || {
        source.foreign("it is not an Ascend dump file, a .npy file, a table of statistics or msprobe's dump.json. \
             UTF-16 text without a byte order mark needs its encoding named, utf-16le or utf-16be")
    };
    // The format has no magic number, so only the name tells a short dump from any other file.
    let short = |needed| {
        if named_like_dump {
            source.truncated(needed)
        } else {
            foreign()
        }
    };
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|_| short(8))?;
    if length.starts_with(&GZIP_MAGIC) {
        return Err(source.foreign("it is compressed; unpack it with gunzip"));
    }
    let length = u64::from_le_bytes(length);
    let mut bytes = Vec::new();
    file.take(if length <= HEADER_LIMIT { length } else { 4 })
        .read_to_end(&mut bytes)
        .map_err(DumpError::reading(&source.path))?;
    if bytes.starts_with(&NANO_MAGIC) {
        return Err(source.unreadable(
            "it is in the \"nano\" format of small devices; convert it with CANN's msaccucmp",
        ));
    }
    if length > HEADER_LIMIT {
        return Err(foreign());
    }
    if (bytes.len() as u64) < length {
        return Err(short(8 + length));
    }
    let header = DumpData::decode(&bytes[..]).ok();
    let is_dump = |header: &DumpData| {
        !(header.version.is_empty() && header.input.is_empty() && header.output.is_empty())
    };
    Ok((header.filter(is_dump).ok_or_else(foreign)?, 8 + length))
}

/// In the order of their bytes, which is not that of the header's fields.
fn entries(header: &DumpData) -> Vec<Entry> {
    fn dims(shape: Option<&Shape>) -> &[u64] {
        shape.map_or(&[], |shape| &shape.dim)
    }
    // Inputs and outputs are different types with the same fields.
    macro_rules! side {
        ($io:expr, $tensors:expr) => {
            (0..).zip(&$tensors).map(|(index, tensor)| {
                let (format, packed_groups) = Format::unpack(tensor.format);
                let desc = TensorDesc::new(
                    DataType::from_number(tensor.data_type),
                    dims(tensor.original_shape.as_ref()),
                )
                .on_device(format, dims(tensor.shape.as_ref()))
                .grouped(packed_groups.max(tensor.sub_format as u16));
                Entry {
                    slot: Slot { io: $io, index },
                    desc,
                    size: tensor.size,
                    address: tensor.address,
                }
            })
        };
    }
    side!(Io::Input, header.input)
        .chain(side!(Io::Output, header.output))
        .collect()
}

fn overlap(a: &Entry, b: &Entry) -> bool {
    let end = |entry: &Entry| {
        entry
            .address
            .saturating_add(entry.desc.bytes().unwrap_or(entry.size))
    };
    a.address != 0 && b.address != 0 && a.address.max(b.address) < end(a).min(end(b))
}
