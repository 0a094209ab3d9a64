//! A pool's requests, in order.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use hashbrown::HashMap;
use user_files::Draft;

use crate::wire::{END, HEADER_BYTES, MAGIC, Reader, Stop, VERSION, Writer};
use crate::{GuideError, Result};

/// The longest recording that is read: about 30 million requests.
pub(crate) const MOST_BYTES: usize = 256 << 20;

/// One thing that was asked of a pool. A [`Recording`] numbers blocks from 0 in the order of their allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Event {
    /// A block of `bytes` was allocated for a stream.
    Allocate { block: u64, stream: u32, bytes: u64 },
    /// A block was freed.
    Free { block: u64 },
    /// A block was used on a stream other than its own.
    Use { block: u64, stream: u32 },
    /// There was no room for `bytes` on a stream.
    Refuse { stream: u32, bytes: u64 },
    /// For the refusal that follows: the pool's limit, and the part of the device that others did not hold.
    Room { limit: u64, available: u64 },
}

/// A pool's requests, in order. Every free and use in it names a block that is live.
#[derive(Clone, PartialEq, Eq)]
pub struct Recording {
    pub(crate) events: Writer,
    pub(crate) is_complete: bool,
}

impl Recording {
    /// The first bytes of every recording.
    pub const MAGIC: &[u8] = MAGIC;

    /// A recording of events that were made elsewhere. Blocks may have any numbers, such as their addresses,
    /// and a number may be used again after its free.
    pub fn from_events(events: impl IntoIterator<Item = Event>) -> Result<Self> {
        let mut writer = Writer::default();
        let mut live = HashMap::new();
        for (index, mut event) in events.into_iter().enumerate() {
            let inconsistent = |problem| GuideError::Inconsistent { index, problem };
            let not_live = || inconsistent("names a block that is not live; leave it out");
            match &mut event {
                Event::Allocate { block, .. } => {
                    if live.insert(*block, writer.blocks).is_some() {
                        return Err(inconsistent("allocates a live block; free that first"));
                    }
                }
                Event::Free { block } => *block = live.remove(block).ok_or_else(not_live)?,
                Event::Use { block, .. } => *block = *live.get(block).ok_or_else(not_live)?,
                Event::Refuse { .. } | Event::Room { .. } => {}
            }
            writer.push(event);
        }
        Ok(Self {
            events: writer,
            is_complete: true,
        })
    }

    /// Reads what [`write`](Self::write) wrote. Bytes that were cut short give the events before the cut.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some([version, body @ ..]) = bytes.strip_prefix(MAGIC) else {
            return Err(GuideError::NotARecording);
        };
        if *version != VERSION {
            return Err(GuideError::Version {
                found: *version,
                known: VERSION,
            });
        }
        if bytes.len() > MOST_BYTES {
            return Err(GuideError::TooLong {
                most_bytes: MOST_BYTES,
            });
        }
        let mut reader = Reader::new(body);
        let mut is_live = Vec::new();
        loop {
            let done = body.len() - reader.rest.len();
            let damaged = |problem| GuideError::Damaged {
                offset: HEADER_BYTES + done,
                problem,
            };
            match reader.event() {
                Ok(Event::Allocate { .. }) => is_live.push(true),
                Ok(Event::Free { block } | Event::Use { block, .. })
                    if is_live.get(block as usize) != Some(&true) =>
                {
                    return Err(damaged("it names a block that is not live"));
                }
                Ok(Event::Free { block }) => is_live[block as usize] = false,
                Ok(_) => {}
                Err(Stop::Damaged(problem)) => return Err(damaged(problem)),
                Err(stop) => {
                    return Ok(Self {
                        events: Writer {
                            bytes: body[..done].to_vec(),
                            blocks: is_live.len() as u64,
                        },
                        is_complete: matches!(stop, Stop::EndMark),
                    });
                }
            }
        }
    }

    /// As [`from_bytes`](Self::from_bytes).
    pub fn read(reader: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        reader.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Self::from_bytes(&bytes)
    }

    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        in_file(path.as_ref(), |path| Self::read(File::open(path)?))
    }

    /// Writes its bytes.
    pub fn write(&self, mut writer: impl Write) -> io::Result<()> {
        writer.write_all(MAGIC)?;
        writer.write_all(&[VERSION])?;
        writer.write_all(&self.events.bytes)?;
        if self.is_complete {
            writer.write_all(&[END])?;
        }
        Ok(())
    }

    /// Writes a file, which appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        in_file(path.as_ref(), |path| {
            let draft = Draft::new(path)?;
            self.write(draft.file())?;
            Ok(draft.commit()?)
        })
    }

    /// Its events, in order.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let mut reader = Reader::new(&self.events.bytes);
        std::iter::from_fn(move || reader.event().ok())
    }

    /// How many blocks it allocates.
    pub fn block_count(&self) -> u64 {
        self.events.blocks
    }

    /// `false` if later events are missing: the recorder was full, or the file was cut short.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

fn in_file<T>(path: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    work(path).map_err(|error| GuideError::File {
        path: path.into(),
        source: Box::new(error),
    })
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("blocks", &self.events.blocks)
            .field("is_complete", &self.is_complete)
            .finish_non_exhaustive()
    }
}
