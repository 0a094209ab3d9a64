//! The bytes of a pool's file: [`MAGIC`], a version, entries, and an end mark.
//!
//! An entry is a letter and unsigned LEB128 numbers. A text is its length and its UTF-8, and is empty if absent.
//! Blocks are numbered as they are allocated, and named by their age: 1 is the newest.
//!
//! | Letter | Then | Means | Since |
//! |---|---|---|---|
//! | `a` | stream, bytes | A block is allocated. | 1 |
//! | `f` | age | It is freed. | 1 |
//! | `u` | age, stream | Another stream uses it. | 1 |
//! | `l` | limit, available | The room at the next refusal | 1 |
//! | `r` | stream, bytes | A request is refused. | 1 |
//! | `.` | | The end. Without it, later events are missing. | 1 |
//! | `A`, `R` | stream, bytes, origin | `a` and `r`, for an origin | 2 |
//! | `o` | name, line, caller, module, operator, category, count, frames | The next origin, from 3 on | 2 |
//! | `e`, `s` | | The cache is emptied; a step's boundary | 2 |
//! | `d` | name, padding | The device, and the padding that each size includes | 2 |
//! | `p` | rank + 1 or 0, ranks, parent, started, recorded | The process | 2 |
//! | `(`, `)` | events, after `(` | Those between stand in for that many dropped events. | 2 |
//! | `b` | bytes | Tensors from before the pool took so much. | 2 |
//! | `n` | blocks | So many blocks were allocated and freed unseen. | 2 |

use std::sync::Arc;

use prost::encoding::{decode_varint, encode_varint};

use crate::builder::RecordingBuilder;
use crate::events::Event;
use crate::facts::{Device, Process};
use crate::origin::{Category, Origin};

pub(super) const MAGIC: &[u8] = b"\x89npumem-recording\n";
pub(super) const VERSION: u8 = 2;
pub(super) const END: u8 = b'.';
const LONGEST_NUMBER_BYTES: usize = 10;

#[derive(Debug)]
pub(super) enum Entry {
    /// With the origin of a request.
    Event(Event, usize),
    Origin(Box<Origin>),
    Device(Device, u64),
    Process(Process),
    EarlierBytes(u64),
    BeginBridge {
        dropped_events: u64,
    },
    EndBridge,
}

/// Encodes entries.
#[derive(Clone, Debug, Default)]
pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
    /// How many blocks have been allocated, and so the number of the next.
    pub(super) blocks: u64,
}

impl Writer {
    pub(super) fn push(&mut self, entry: &Entry) {
        match entry {
            Entry::Event(event, origin) => self.event(*event, *origin),
            Entry::Origin(origin) => self.origin(origin),
            Entry::Device(device, padding) => {
                self.bytes.push(b'd');
                self.text(&device.name);
                encode_varint(*padding, &mut self.bytes);
            }
            Entry::Process(process) => {
                let rank = process.rank.map_or(0, |rank| u64::from(rank) + 1);
                let [ranks, parent] = [process.ranks, process.parent].map(u64::from);
                self.write(
                    b'p',
                    [rank, ranks, parent, process.started_at, process.recorded_at],
                );
            }
            Entry::EarlierBytes(bytes) => self.write(b'b', [*bytes]),
            Entry::BeginBridge { dropped_events } => self.write(b'(', [*dropped_events]),
            Entry::EndBridge => self.write(b')', []),
        }
    }

    /// A new block's number is at least [`blocks`](Self::blocks).
    #[inline]
    pub(super) fn event(&mut self, event: Event, origin: usize) {
        match event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => {
                self.skip_to(block);
                self.blocks += 1;
                self.request(b'a', stream, bytes, origin);
            }
            Event::Free { block } => self.write(b'f', [self.blocks - block]),
            Event::Use { block, stream } => self.write(b'u', [self.blocks - block, stream.into()]),
            Event::Refuse { stream, bytes } => self.request(b'r', stream, bytes, origin),
            Event::Room { limit, available } => self.write(b'l', [limit, available]),
            Event::EmptyCache => self.write(b'e', []),
            Event::Step => self.write(b's', []),
        }
    }

    #[inline]
    pub(super) fn skip_to(&mut self, block: u64) {
        if block > self.blocks {
            self.write(b'n', [block - self.blocks]);
            self.blocks = block;
        }
    }

    #[inline]
    fn request(&mut self, letter: u8, stream: u32, bytes: u64, origin: usize) {
        if origin == RecordingBuilder::UNKNOWN {
            self.write(letter, [stream.into(), bytes]);
        } else {
            let letter = letter.to_ascii_uppercase();
            self.write(letter, [stream.into(), bytes, origin as u64]);
        }
    }

    fn origin(&mut self, origin: &Origin) {
        self.bytes.push(b'o');
        self.text(&origin.name);
        for detail in [
            &origin.line,
            &origin.called_from,
            &origin.module,
            &origin.operator,
        ] {
            self.text(detail.as_deref().unwrap_or_default());
        }
        self.text(origin.category.map_or("", Category::name));
        encode_varint(origin.stack.len() as u64, &mut self.bytes);
        origin.stack.iter().for_each(|frame| self.text(frame));
    }

    #[inline]
    fn write<const N: usize>(&mut self, letter: u8, numbers: [u64; N]) {
        self.bytes.push(letter);
        for number in numbers {
            encode_varint(number, &mut self.bytes);
        }
    }

    fn text(&mut self, text: &str) {
        encode_varint(text.len() as u64, &mut self.bytes);
        self.bytes.extend(text.bytes());
    }
}

/// Why there is no next entry.
pub(super) enum Stop {
    EndMark,
    OutOfBytes,
    Damaged(&'static str),
}

/// Decodes entries.
pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    /// As in [`Writer`].
    pub(super) blocks: u64,
}

impl Reader<'_> {
    pub(super) fn entry(&mut self) -> Result<Entry, Stop> {
        let mut letter = self.letter()?;
        while letter == b'n' {
            let unseen = self.number()?;
            self.count_blocks(unseen)?;
            letter = self.letter()?;
        }
        Ok(match letter {
            b'o' => Entry::Origin(self.origin()?.into()),
            b'd' => Entry::Device(Device::named(&self.text()?), self.number()?),
            b'p' => Entry::Process(Process {
                rank: self.small()?.checked_sub(1),
                ranks: self.small()?,
                parent: self.small()?,
                started_at: self.number()?,
                recorded_at: self.number()?,
            }),
            b'b' => Entry::EarlierBytes(self.number()?),
            b'(' => Entry::BeginBridge {
                dropped_events: self.number()?,
            },
            b')' => Entry::EndBridge,
            b'A' | b'R' => {
                let request = self.event(letter.to_ascii_lowercase())?;
                Entry::Event(request, self.small()? as usize)
            }
            END if self.rest.is_empty() => return Err(Stop::EndMark),
            END => return Err(Stop::Damaged("bytes follow the end mark")),
            _ => Entry::Event(self.event(letter)?, RecordingBuilder::UNKNOWN),
        })
    }

    fn event(&mut self, letter: u8) -> Result<Event, Stop> {
        Ok(match letter {
            b'a' => Event::Allocate {
                stream: self.small()?,
                bytes: self.number()?,
                block: self.count_blocks(1)?,
            },
            b'f' => Event::Free {
                block: self.block()?,
            },
            b'u' => Event::Use {
                block: self.block()?,
                stream: self.small()?,
            },
            b'r' => Event::Refuse {
                stream: self.small()?,
                bytes: self.number()?,
            },
            b'l' => Event::Room {
                limit: self.number()?,
                available: self.number()?,
            },
            b'e' => Event::EmptyCache,
            b's' => Event::Step,
            _ => return Err(Stop::Damaged("no event starts like this")),
        })
    }

    fn origin(&mut self) -> Result<Origin, Stop> {
        Ok(Origin {
            name: self.text()?,
            line: self.detail()?,
            called_from: self.detail()?,
            module: self.detail()?,
            operator: self.detail()?,
            category: Category::named(&self.text()?),
            stack: (0..self.number()?)
                .map(|_| self.text())
                .collect::<Result<_, _>>()?,
        })
    }

    /// Returns the number of the first.
    fn count_blocks(&mut self, more: u64) -> Result<u64, Stop> {
        let all = self.blocks.checked_add(more);
        let all = all.ok_or(Stop::Damaged("it counts more than 2^64 blocks"))?;
        Ok(std::mem::replace(&mut self.blocks, all))
    }

    fn letter(&mut self) -> Result<u8, Stop> {
        self.rest.split_off_first().copied().ok_or(Stop::OutOfBytes)
    }

    fn number(&mut self) -> Result<u64, Stop> {
        let available = self.rest.len();
        decode_varint(&mut self.rest).map_err(|_| match available {
            ..LONGEST_NUMBER_BYTES => Stop::OutOfBytes,
            _ => Stop::Damaged("a number has more than 64 bits"),
        })
    }

    fn small(&mut self) -> Result<u32, Stop> {
        u32::try_from(self.number()?).map_err(|_| Stop::Damaged("an index has more than 32 bits"))
    }

    fn block(&mut self) -> Result<u64, Stop> {
        let age = self.number()?;
        let block = self.blocks.checked_sub(age);
        block.ok_or(Stop::Damaged("it names a block that is not live"))
    }

    fn text(&mut self) -> Result<Arc<str>, Stop> {
        let length = self.small()? as usize;
        let bytes = self.rest.split_off(..length).ok_or(Stop::OutOfBytes)?;
        let text = str::from_utf8(bytes).map_err(|_| Stop::Damaged("a name is not UTF-8"))?;
        Ok(text.into())
    }

    fn detail(&mut self) -> Result<Option<Arc<str>>, Stop> {
        Ok(Some(self.text()?).filter(|text| !text.is_empty()))
    }
}
