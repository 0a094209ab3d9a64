//! Streams a model by, keeping its structure and seeking past its weights.
//!
//! The output is again protobuf, small enough for `prost` to decode whole.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use prost::Message as _;
use prost::encoding::encode_varint;

use super::proto;
use crate::Error;
use crate::limits::{MAX_ELEMENTS, MAX_NESTING};

/// Payloads up to this size are kept whatever their type: scales, bounds and the like.
const SMALL_PAYLOAD: u64 = 1024;
/// Index tensors are kept up to the element limit. A varint with its key takes at most 11 bytes.
const INDEX_PAYLOAD: u64 = 11 * MAX_ELEMENTS as u64;
/// ONNX's codes for `int32`, `int64` and `bool`.
const INDEX_TYPES: [u64; 3] = [6, 7, 9];
/// The key of a tensor's `data_type`: field 2, a varint.
const DATA_TYPE_KEY: u64 = 2 << 3;
/// Longer attribute strings and metadata are blobs, which no rule reads.
const MAX_TEXT: u64 = 1 << 16;
/// Lengths are written before they are known, as varints padded to this width.
const LENGTH_WIDTH: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Entry,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
}

enum Action {
    Copy,
    CopyIfShort,
    Enter(Kind),
    Payload,
    Skip,
}

/// What to do with each field of `proto/onnx.proto`.
fn action(kind: Kind, field: u64) -> Action {
    use Kind::*;
    match (kind, field) {
        (Model, 7) | (Attribute, 6) => Action::Enter(Graph),
        (Model, 25) => Action::Enter(Function),
        (Function, 7) | (Graph, 1) => Action::Enter(Node),
        (Function, 11) | (Node, 5) => Action::Enter(Attribute),
        (Graph, 5) | (Attribute, 5) | (SparseTensor, 1) => Action::Enter(Tensor),
        (Graph, 15) | (Attribute, 22) => Action::Enter(SparseTensor),
        (Graph, 11..=13) => Action::Enter(ValueInfo),
        (Node, 9) => Action::Enter(Entry),
        (Tensor, 4 | 5 | 7 | 9..=11) => Action::Payload,
        (Attribute, 4) | (Entry, 2) | (Tensor, 13) => Action::CopyIfShort,
        (Model, 1 | 8)
        | (Function, 1 | 4 | 5 | 9 | 10 | 13)
        | (Node, 1..=4 | 7 | 8)
        | (Entry, 1)
        | (Attribute, 1..=3 | 7..=9 | 14 | 20 | 21)
        | (Tensor, 1 | 2 | 8)
        | (SparseTensor, 3)
        | (ValueInfo, 1 | 2) => Action::Copy,
        _ => Action::Skip,
    }
}

pub(crate) trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Reads the model that runs from the source's position to its end, and takes its graph out.
pub(crate) fn read(source: &mut dyn Source) -> Result<(proto::Model, proto::Graph), Error> {
    let start = source.stream_position()?;
    let length = source.seek(SeekFrom::End(0))?.saturating_sub(start);
    source.seek(SeekFrom::Start(start))?;

    let mut stream = Stream {
        source: BufReader::new(source),
        at: 0,
        length,
        kept: Vec::new(),
    };
    stream.message(Kind::Model, length, 0)?;
    let mut model =
        proto::Model::decode(&stream.kept[..]).map_err(|error| not_onnx(error.to_string()))?;
    match (model.graph.take(), model.opsets.is_empty()) {
        (None, _) => Err(not_onnx("it holds no graph")),
        // The opsets follow the graph, so this is also what a cut just after the graph looks like.
        (_, true) => Err(not_onnx("it names no opset")),
        (Some(graph), false) => Ok((model, graph)),
    }
}

fn not_onnx(problem: impl Into<String>) -> Error {
    Error::NotOnnx {
        problem: problem.into(),
    }
}

struct Stream<'a> {
    source: BufReader<&'a mut dyn Source>,
    at: u64,
    length: u64,
    kept: Vec<u8>,
}

/// A field whose key has been read.
struct Field {
    key: u64,
    /// The value of a varint field, or the length of a delimited one.
    number: Option<u64>,
    /// The bytes that are still to be read.
    size: u64,
}

impl Field {
    fn is_delimited(&self) -> bool {
        self.key & 7 == 2
    }
}

impl Stream<'_> {
    fn message(&mut self, kind: Kind, end: u64, graphs: usize) -> Result<(), Error> {
        let graphs = graphs + usize::from(kind == Kind::Graph);
        if graphs > MAX_NESTING + 1 {
            return Err(Error::too_deep());
        }
        let mut payload = Vec::new();
        let mut payload_size = 0;
        let mut payload_limit = INDEX_PAYLOAD;
        while self.at < end {
            let field = self.field(kind, end)?;
            if kind == Kind::Tensor
                && field.key == DATA_TYPE_KEY
                && !field.number.is_some_and(|code| INDEX_TYPES.contains(&code))
            {
                payload_limit = SMALL_PAYLOAD;
            }
            match action(kind, field.key >> 3) {
                Action::Enter(inner) if field.is_delimited() => {
                    self.enter(inner, &field, graphs)?
                }
                Action::Enter(_) => return Err(self.malformed()),
                Action::CopyIfShort if field.size > MAX_TEXT => self.skip(&field)?,
                Action::Copy | Action::CopyIfShort => {
                    let mut kept = std::mem::take(&mut self.kept);
                    self.copy(&field, &mut kept)?;
                    self.kept = kept;
                }
                Action::Payload => {
                    payload_size += field.size.max(1);
                    if payload_size <= payload_limit {
                        self.copy(&field, &mut payload)?;
                    } else {
                        self.skip(&field)?;
                    }
                }
                Action::Skip => self.skip(&field)?,
            }
        }
        if payload_size <= payload_limit {
            self.kept.extend(payload);
        }
        Ok(())
    }

    fn enter(&mut self, kind: Kind, field: &Field, graphs: usize) -> Result<(), Error> {
        let key_at = self.kept.len();
        encode_varint(field.key, &mut self.kept);
        let length_at = self.kept.len();
        let start = length_at + LENGTH_WIDTH;
        self.kept.resize(start, 0);
        self.message(kind, self.at + field.size, graphs)?;

        // Exporters attach whole stack traces to each node; only the module path is of use.
        if kind == Kind::Entry && !self.kept[start..].starts_with(b"\x0a\x09namespace") {
            self.kept.truncate(key_at);
            return Ok(());
        }
        let length = (self.kept.len() - start) as u64;
        for (index, byte) in self.kept[length_at..start].iter_mut().enumerate() {
            let more = if index + 1 < LENGTH_WIDTH { 0x80 } else { 0 };
            *byte = (length >> (7 * index)) as u8 & 0x7f | more;
        }
        Ok(())
    }

    fn field(&mut self, kind: Kind, end: u64) -> Result<Field, Error> {
        let key = self.varint()?;
        let (number, size) = match key & 7 {
            _ if key >> 3 == 0 => return Err(self.malformed()),
            0 => (Some(self.varint()?), 0),
            1 => (None, 8),
            2 => self.varint().map(|length| (Some(length), length))?,
            5 => (None, 4),
            _ => return Err(self.malformed()),
        };
        let needed = self.at.saturating_add(size);
        match (needed <= end, kind, key >> 3) {
            (true, ..) => Ok(Field { key, number, size }),
            (false, Kind::Model, 2..=8 | 14 | 20 | 25 | 26) => Err(Error::Truncated {
                length: self.length,
                needed,
            }),
            _ => Err(self.malformed()),
        }
    }

    fn varint(&mut self) -> Result<u64, Error> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            if self.at == self.length {
                return Err(Error::Truncated {
                    length: self.length,
                    needed: self.length + 1,
                });
            }
            let mut byte = [0];
            self.source.read_exact(&mut byte)?;
            self.at += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(self.malformed())
    }

    fn copy(&mut self, field: &Field, into: &mut Vec<u8>) -> io::Result<()> {
        encode_varint(field.key, into);
        if let Some(number) = field.number {
            encode_varint(number, into);
        }
        self.at += field.size;
        if (&mut self.source).take(field.size).read_to_end(into)? as u64 == field.size {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    fn skip(&mut self, field: &Field) -> io::Result<()> {
        self.at += field.size;
        self.source
            .seek_relative(field.size.try_into().map_err(io::Error::other)?)
    }

    fn malformed(&self) -> Error {
        not_onnx(format!(
            "the protobuf encoding breaks near byte {}",
            self.at
        ))
    }
}
