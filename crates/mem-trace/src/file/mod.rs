//! The pool's file of a recording.

mod log;
mod middle;
mod read;
mod wire;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use user_files::Draft;

pub use log::Log;

use crate::builder::RecordingBuilder;
use crate::error::{Result, TraceError};
use crate::events::Event;
use crate::omission::Omission;
use crate::recording::Recording;
use wire::{END, Entry, MAGIC, VERSION, Writer};

/// The longest file that is read: about 30 million requests.
const MOST_BYTES: usize = 256 << 20;

impl Recording {
    /// The first bytes of every pool's file.
    pub const MAGIC: &[u8] = MAGIC;

    /// Reads a pool's file, of any version so far. Bytes that were cut short give the events before the cut.
    ///
    /// # Errors
    /// If it is something else, is damaged, or is over 256 MiB.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MOST_BYTES {
            return Err(TraceError::TooLong {
                most_bytes: MOST_BYTES,
            });
        }
        read::recording(bytes)
    }

    /// Reads the pool's file at `path`.
    ///
    /// # Errors
    /// As [`from_bytes`](Self::from_bytes), or if it cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        in_file(path.as_ref(), |path| {
            let mut bytes = Vec::new();
            let mut file = File::open(path)?.take(MOST_BYTES as u64 + 1);
            file.read_to_end(&mut bytes)?;
            Self::from_bytes(&bytes)
        })
    }

    /// Writes its [`events`](Self::events), origins and device as a pool's file. That has no addresses, no reserved
    /// memory and no private pools. If the recording may have missed the job's peak, the file is cut short.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let mut writer = Writer::default();
        writer.push(&Entry::Device(self.device.clone(), self.padding_bytes));
        if let Some(process) = self.process {
            writer.push(&Entry::Process(process));
        }
        for origin in &self.origins[RecordingBuilder::STANDARD_ORIGINS..] {
            writer.push(&Entry::Origin(origin.clone().into()));
        }
        let mut dropped_events = 0;
        let mut is_whole = true;
        for omission in &self.omissions {
            match omission {
                Omission::EventsDropped { events } => dropped_events = *events,
                Omission::EarlierTensors { bytes } => writer.push(&Entry::EarlierBytes(*bytes)),
                other => is_whole &= !other.could_overturn_fit(),
            }
        }
        let bridge = self.dropped.iter().flat_map(|times| {
            let begin = Entry::BeginBridge { dropped_events };
            [(times.start, begin), (times.end, Entry::EndBridge)]
        });
        let mut bridge = bridge.peekable();
        let mut numbers = vec![0; self.allocations.len()];
        let mut refusals = self.refusals.iter();
        for (time, mut event) in self.timed_events() {
            while let Some((_, mark)) = bridge.next_if(|(start, _)| *start <= time) {
                writer.push(&mark);
            }
            let mut origin = RecordingBuilder::UNKNOWN;
            match &mut event {
                Event::Allocate { block, .. } => {
                    origin = self.allocations[*block as usize].origin;
                    numbers[*block as usize] = writer.blocks;
                    *block = writer.blocks;
                }
                Event::Free { block } | Event::Use { block, .. } => {
                    *block = numbers[*block as usize];
                }
                Event::Refuse { .. } => origin = refusals.next().map_or(origin, |it| it.origin),
                _ => {}
            }
            writer.event(event, origin);
        }
        bridge.for_each(|(_, mark)| writer.push(&mark));
        writer.bytes.extend(is_whole.then_some(END));
        out.write_all(MAGIC)?;
        out.write_all(&[VERSION])?;
        out.write_all(&writer.bytes)
    }

    /// [`write`](Self::write)s a file, which appears whole or not at all.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        in_file(path.as_ref(), |path| {
            Ok(Draft::write(path, |out| self.write(out))?)
        })
    }
}

fn in_file<T>(path: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    work(path).map_err(|error| TraceError::File {
        path: path.into(),
        source: Box::new(error),
    })
}
