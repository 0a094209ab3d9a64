//! NumPy's `.npy` format.

use std::io::{self, Read, Write};

use crate::tensor::{Scalar, Shape, element_count, join_dims};
use crate::{DataType, TensorDesc};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy refuses far shorter headers.
const HEADER_LIMIT: u64 = 1 << 16;

const DESCRIPTIONS: &[(DataType, &str)] = &[
    (DataType::BOOL, "|b1"),
    (DataType::INT8, "|i1"),
    (DataType::UINT8, "|u1"),
    (DataType::INT16, "<i2"),
    (DataType::UINT16, "<u2"),
    (DataType::INT32, "<i4"),
    (DataType::UINT32, "<u4"),
    (DataType::INT64, "<i8"),
    (DataType::UINT64, "<u8"),
    (DataType::FLOAT16, "<f2"),
    (DataType::FLOAT32, "<f4"),
    (DataType::FLOAT64, "<f8"),
    (DataType::COMPLEX64, "<c8"),
    (DataType::COMPLEX128, "<c16"),
    (DataType::QINT8, "|i1"),
    (DataType::QUINT8, "|u1"),
    (DataType::QINT16, "<i2"),
    (DataType::QUINT16, "<u2"),
    (DataType::QINT32, "<i4"),
];

/// The magic number, the version and the length of a version 1 header.
const PREFIX_BYTES: usize = 10;
const DATA_ALIGNMENT: usize = 64;
const BATCHES_PER_WRITE: usize = 64;

/// How a tensor's bytes become those of an array that NumPy has a type for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Widening {
    None,
    ToFloat32(Scalar),
    /// One byte for each bit, the top bit first.
    Bits,
}

/// Writes one array: the header, then its bytes in any number of pieces.
pub(crate) struct Encoder {
    header: Vec<u8>,
    widening: Widening,
    /// Bytes of the array that are still to be written.
    remaining: u64,
}

impl Encoder {
    /// For `bytes` bytes of a row-major tensor. A type that cannot be decoded is written as flat bytes.
    pub(crate) fn new(data_type: DataType, shape: &[u64], bytes: u64) -> Self {
        let native = DESCRIPTIONS.iter().find(|known| known.0 == data_type);
        let count = element_count(shape);
        let (description, shape, widening, remaining) = match (native, data_type.scalar()) {
            (Some(&(_, description)), _) => (description, shape, Widening::None, bytes),
            (None, Some(scalar)) => {
                let description = if data_type.parts() == 2 { "<c8" } else { "<f4" };
                (
                    description,
                    shape,
                    Widening::ToFloat32(scalar),
                    count * data_type.parts() * 4,
                )
            }
            _ if data_type == DataType::UINT1 => ("|u1", shape, Widening::Bits, count),
            _ => ("|u1", &[bytes][..], Widening::None, bytes),
        };
        let comma = if shape.len() == 1 { "," } else { "" };
        let dims = join_dims(shape, ", ");
        let text = format!(
            "{{'descr': '{description}', 'fortran_order': False, 'shape': ({dims}{comma}), }}"
        );
        let padded =
            (PREFIX_BYTES + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - PREFIX_BYTES;
        let mut header = [
            MAGIC,
            &[1, 0],
            &(padded as u16).to_le_bytes(),
            text.as_bytes(),
        ]
        .concat();
        header.resize(padded + 9, b' ');
        header.push(b'\n');
        Self {
            header,
            widening,
            remaining,
        }
    }

    /// The length of the file, before anything is written.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.header.len() as u64 + self.remaining
    }

    pub(crate) fn write_header(&self, file: &mut dyn Write) -> io::Result<()> {
        file.write_all(&self.header)
    }

    /// Writes the next whole elements.
    pub(crate) fn write(&mut self, file: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
        let mut emit = |bytes: &[u8]| {
            let len = self.remaining.min(bytes.len() as u64);
            self.remaining -= len;
            file.write_all(&bytes[..len as usize])
        };
        match self.widening {
            Widening::None => emit(bytes),
            Widening::Bits => bytes
                .iter()
                .try_for_each(|byte| emit(&[7, 6, 5, 4, 3, 2, 1, 0].map(|bit| byte >> bit & 1))),
            Widening::ToFloat32(scalar) => {
                let mut values = [0.0; Scalar::BATCH];
                let mut wide = Vec::new();
                bytes
                    .chunks(BATCHES_PER_WRITE * Scalar::BATCH)
                    .try_for_each(|part| {
                        wide.clear();
                        for batch in part.chunks(Scalar::BATCH * scalar.width()) {
                            let values = &mut values[..batch.len() / scalar.width()];
                            scalar.to_f32(batch, values);
                            wide.extend(values.iter().flat_map(|value| value.to_le_bytes()));
                        }
                        emit(&wide)
                    })
            }
        }
    }
}

/// What a file's header says.
pub(crate) struct Header {
    pub(crate) desc: TensorDesc,
    pub(crate) column_major: bool,
    /// Where the array starts.
    pub(crate) offset: u64,
}

/// Reads a header from the start of a file. The error says what is wrong with it.
pub(crate) fn read_header(file: &mut impl Read) -> Result<Header, String> {
    let cut = |_| "it is truncated within its .npy header; copy the file again".to_owned();
    let mut start = [0; 8];
    let mut length = [0; 8];
    file.read_exact(&mut start).map_err(cut)?;
    let length_bytes = if start[6] == 1 { 2 } else { 4 };
    file.read_exact(&mut length[..length_bytes]).map_err(cut)?;
    let length = u64::from_le_bytes(length);
    if !(1..=3).contains(&start[6]) || length > HEADER_LIMIT {
        return Err(format!(
            "its .npy header is damaged: version {}, {length} bytes",
            start[6]
        ));
    }
    let mut text = vec![0; length as usize];
    file.read_exact(&mut text).map_err(cut)?;

    let text = String::from_utf8_lossy(&text)
        .replace('"', "'")
        .replace(' ', "");
    let field = |key: &str, end: char| {
        let value = text
            .split_once(key)
            .and_then(|(_, rest)| rest.split_once(end));
        value
            .map(|(value, _)| value)
            .ok_or("its .npy header is damaged, or does not describe a plain array")
    };
    let description = field("'descr':'", '\'')?;
    let same_type = |known: &str| match description.split_at_checked(1) {
        Some(("<" | "|" | "=", rest)) => rest == &known[1..],
        _ => false,
    };
    let Some(&(data_type, _)) = DESCRIPTIONS.iter().find(|known| same_type(known.1)) else {
        return Err(format!(
            "its elements are of type {description:?}; save them as little-endian numbers"
        ));
    };
    let dims = field("'shape':(", ')')?
        .split(',')
        .filter(|dim| !dim.is_empty());
    let shape: Shape = dims
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_err(|_| "its .npy shape is damaged")?;
    Ok(Header {
        desc: TensorDesc::new(data_type, &shape),
        column_major: text.contains("'fortran_order':True"),
        offset: 8 + length_bytes as u64 + length,
    })
}
