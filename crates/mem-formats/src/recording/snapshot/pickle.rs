//! Writes the few kinds of value that a snapshot holds, as a pickle.
//!
//! `serde-pickle` spends nine bytes on each `u64` from 2³¹ up. PyTorch's web viewer reads that as a `BigInt`,
//! and then fails in every view. Here an integer has its shortest encoding, as when Python writes it.

use std::io::{self, Write};

use hashbrown::HashMap;

const PROTOCOL_4: &[u8] = b"\x80\x04";
const STOP: &[u8] = b".";
const MARK: &[u8] = b"(";
const EMPTY_LIST: &[u8] = b"]";
const APPENDS: &[u8] = b"e";
const EMPTY_DICT: &[u8] = b"}";
const SETITEMS: &[u8] = b"u";
const TUPLE2: &[u8] = b"\x86";
const NEWFALSE: &[u8] = b"\x89";
const BINUNICODE: &[u8] = b"X";
const BININT1: &[u8] = b"K";
const BININT2: &[u8] = b"M";
const BININT: &[u8] = b"J";
const MEMOIZE: &[u8] = b"\x94";
const LONG_BINGET: &[u8] = b"j";
const LONG1: u8 = 0x8A;

pub(super) enum Value<'a> {
    False,
    Int(u64),
    Pair(u64, u64),
    Text(&'a str),
    /// Its items are made as they are written.
    List(Box<dyn Iterator<Item = Value<'a>> + 'a>),
    Dict(Vec<(&'static str, Value<'a>)>),
    /// Written once for each key, and referred to after that.
    Shared(usize, Box<Value<'a>>),
}

/// The place of each shared value in the pickle's memo.
type Memo = HashMap<usize, u32>;

impl<'a> Value<'a> {
    pub(super) fn list(items: impl IntoIterator<Item = Self, IntoIter: 'a>) -> Self {
        Self::List(Box::new(items.into_iter()))
    }

    /// Writes a whole pickle.
    pub(super) fn write(self, mut out: impl Write) -> io::Result<()> {
        out.write_all(PROTOCOL_4)?;
        self.encode(&mut Memo::new(), &mut out)?;
        out.write_all(STOP)
    }

    fn encode(self, memo: &mut Memo, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::False => out.write_all(NEWFALSE),
            Self::Int(value) => encode_int(value, out),
            Self::Pair(first, second) => {
                encode_int(first, out)?;
                encode_int(second, out)?;
                out.write_all(TUPLE2)
            }
            Self::Text(text) => {
                let len = u32::try_from(text.len()).map_err(io::Error::other)?;
                out.write_all(BINUNICODE)?;
                out.write_all(&len.to_le_bytes())?;
                out.write_all(text.as_bytes())
            }
            Self::List(items) => {
                out.write_all(EMPTY_LIST)?;
                out.write_all(MARK)?;
                for item in items {
                    item.encode(memo, out)?;
                }
                out.write_all(APPENDS)
            }
            Self::Dict(entries) => {
                out.write_all(EMPTY_DICT)?;
                out.write_all(MARK)?;
                for (key, value) in entries {
                    Self::Text(key).encode(memo, out)?;
                    value.encode(memo, out)?;
                }
                out.write_all(SETITEMS)
            }
            Self::Shared(key, value) => {
                if let Some(place) = memo.get(&key) {
                    out.write_all(LONG_BINGET)?;
                    return out.write_all(&place.to_le_bytes());
                }
                value.encode(memo, out)?;
                memo.insert(key, memo.len() as u32);
                out.write_all(MEMOIZE)
            }
        }
    }
}

fn encode_int(value: u64, out: &mut impl Write) -> io::Result<()> {
    // A long is signed, so its top bit must be clear.
    let long_len = (u64::BITS - value.leading_zeros()) as u8 / 8 + 1;
    let (opcode, len) = match value {
        0..=0xFF => (BININT1, 1),
        0x100..=0xFFFF => (BININT2, 2),
        0x1_0000..=0x7FFF_FFFF => (BININT, 4),
        _ => (&[LONG1, long_len][..], usize::from(long_len)),
    };
    out.write_all(opcode)?;
    out.write_all(&u128::from(value).to_le_bytes()[..len])
}

#[cfg(test)]
mod tests {
    use super::encode_int;

    #[test]
    fn integers_are_written_as_python_writes_them() {
        // From `pickle.dumps(value, 3)`, without its first two bytes and its last.
        let expected: [(u64, &[u8]); 8] = [
            (255, b"K\xff"),
            (256, b"M\x00\x01"),
            ((1 << 31) - 1, b"J\xff\xff\xff\x7f"),
            (1 << 31, b"\x8a\x05\x00\x00\x00\x80\x00"),
            (1 << 32, b"\x8a\x05\x00\x00\x00\x00\x01"),
            ((1 << 39) - 1, b"\x8a\x05\xff\xff\xff\xff\x7f"),
            (1 << 39, b"\x8a\x06\x00\x00\x00\x00\x80\x00"),
            (u64::MAX, b"\x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\x00"),
        ];
        for (value, bytes) in expected {
            let mut written = Vec::new();
            encode_int(value, &mut written).unwrap();
            assert_eq!(written, bytes, "{value}");
        }
    }
}
