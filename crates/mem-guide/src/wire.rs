//! A recording's bytes: a header, events, and an end mark. docs/guided-pool.md describes them.

use crate::Event;

pub(crate) const MAGIC: &[u8] = b"\x89npumem-recording\n";
pub(crate) const VERSION: u8 = 1;
pub(crate) const HEADER_BYTES: usize = MAGIC.len() + 1;

pub(crate) const END: u8 = b'.';
const ALLOCATE: u8 = b'a';
const FREE: u8 = b'f';
const USE: u8 = b'u';
const REFUSE: u8 = b'r';
const ROOM: u8 = b'l';

/// In a number's bytes, the bit which says that another follows.
const MORE: u8 = 0x80;

/// Encodes events. A block is written as its age, which is short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Writer {
    pub(crate) bytes: Vec<u8>,
    /// How many blocks have been allocated, and so the number of the next.
    pub(crate) blocks: u64,
}

impl Writer {
    pub(crate) fn push(&mut self, event: Event) {
        match event {
            Event::Allocate { stream, bytes, .. } => {
                self.blocks += 1;
                self.write(ALLOCATE, [stream.into(), bytes]);
            }
            Event::Free { block } => self.write(FREE, [self.blocks - block]),
            Event::Use { block, stream } => self.write(USE, [self.blocks - block, stream.into()]),
            Event::Refuse { stream, bytes } => self.write(REFUSE, [stream.into(), bytes]),
            Event::Room { limit, available } => self.write(ROOM, [limit, available]),
        }
    }

    fn write<const N: usize>(&mut self, kind: u8, numbers: [u64; N]) {
        self.bytes.push(kind);
        for mut number in numbers {
            while number >= MORE.into() {
                self.bytes.push(number as u8 | MORE);
                number >>= 7;
            }
            self.bytes.push(number as u8);
        }
    }
}

/// Why there is no next event.
pub(crate) enum Stop {
    EndMark,
    OutOfBytes,
    Damaged(&'static str),
}

/// Decodes events.
pub(crate) struct Reader<'a> {
    pub(crate) rest: &'a [u8],
    blocks: u64,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            blocks: 0,
        }
    }

    pub(crate) fn event(&mut self) -> Result<Event, Stop> {
        Ok(match self.byte()? {
            ALLOCATE => {
                let event = Event::Allocate {
                    block: self.blocks,
                    stream: self.stream()?,
                    bytes: self.number()?,
                };
                self.blocks += 1;
                event
            }
            FREE => Event::Free {
                block: self.block()?,
            },
            USE => Event::Use {
                block: self.block()?,
                stream: self.stream()?,
            },
            REFUSE => Event::Refuse {
                stream: self.stream()?,
                bytes: self.number()?,
            },
            ROOM => Event::Room {
                limit: self.number()?,
                available: self.number()?,
            },
            END if self.rest.is_empty() => return Err(Stop::EndMark),
            END => return Err(Stop::Damaged("bytes follow the end mark")),
            _ => return Err(Stop::Damaged("no event starts like this")),
        })
    }

    fn byte(&mut self) -> Result<u8, Stop> {
        self.rest.split_off_first().copied().ok_or(Stop::OutOfBytes)
    }

    fn number(&mut self) -> Result<u64, Stop> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            let bits = u64::from(byte & !MORE);
            if bits << shift >> shift != bits {
                break;
            }
            number |= bits << shift;
            if byte & MORE == 0 {
                return Ok(number);
            }
        }
        Err(Stop::Damaged("a number has more than 64 bits"))
    }

    fn stream(&mut self) -> Result<u32, Stop> {
        u32::try_from(self.number()?).map_err(|_| Stop::Damaged("a stream has more than 32 bits"))
    }

    fn block(&mut self) -> Result<u64, Stop> {
        let age = self.number()?;
        self.blocks
            .checked_sub(age)
            .ok_or(Stop::Damaged("it names a block that is not live"))
    }
}
