//! A pool's file while it grows.

use std::collections::VecDeque;

use super::middle::Middle;
use super::read;
use super::wire::{END, Entry, MAGIC, VERSION, Writer};
use crate::builder::RecordingBuilder;
use crate::error::Result;
use crate::events::Event;
use crate::facts::{Device, Process};
use crate::origin::Origin;
use crate::recording::Recording;

/// The newest events lie in this many pieces, and the oldest piece is dropped whole.
const PIECES: usize = 4;

/// A pool's events as they happen, in the bytes of its file, at about 8 for a request and its free.
///
/// A run of any length stays within a limit, apart from its live blocks. Half of that keeps the first events, which
/// can guide another run, and half the newest, which show a failure. Of those between, the peak is kept.
#[derive(Debug)]
pub struct Log {
    device: Device,
    padding_bytes: u64,
    origins: usize,
    half_limit: usize,
    /// The first events, once they are all there.
    head: Option<Vec<u8>>,
    middle: Option<Middle>,
    pieces: VecDeque<Vec<u8>>,
    newest: Writer,
    /// The length at which `newest` is put aside.
    newest_limit: usize,
    /// The length of all entries before `newest`, dropped ones too.
    earlier_bytes: u64,
}

impl Log {
    /// The last byte of a file whose run has ended. Entries that follow must overwrite it.
    pub const END: u8 = END;

    /// An empty log of about `limit_bytes` at most. Each size that it is given includes `padding_bytes`.
    pub fn new(device: Device, padding_bytes: u64, limit_bytes: usize) -> Self {
        Self {
            device,
            padding_bytes,
            origins: RecordingBuilder::STANDARD_ORIGINS,
            half_limit: limit_bytes / 2,
            head: None,
            middle: None,
            pieces: VecDeque::new(),
            newest: Writer::default(),
            newest_limit: limit_bytes / 2,
            earlier_bytes: 0,
        }
    }

    /// Adds an origin, and returns its index.
    pub fn add_origin(&mut self, origin: Origin) -> usize {
        self.newest.push(&Entry::Origin(origin.into()));
        self.origins += 1;
        self.origins - 1
    }

    /// Notes the size of the tensors from before the pool. Call it before the first event.
    pub fn note_earlier(&mut self, bytes: u64) {
        self.newest.push(&Entry::EarlierBytes(bytes));
    }

    /// How many blocks have been allocated, and so the number that the next must have.
    pub fn blocks(&self) -> u64 {
        self.newest.blocks
    }

    /// Adds an event. A free or a use must name a live block. `origin` is that of a request, or else
    /// [`RecordingBuilder::UNKNOWN`].
    #[inline]
    pub fn push(&mut self, event: Event, origin: usize) {
        self.newest.event(event, origin);
        if self.newest.bytes.len() >= self.newest_limit && !matches!(event, Event::Room { .. }) {
            self.put_aside();
        }
    }

    #[cold]
    fn put_aside(&mut self) {
        let full = std::mem::take(&mut self.newest.bytes);
        self.earlier_bytes += full.len() as u64;
        self.newest_limit = self.half_limit / PIECES;
        let Some(head) = &self.head else {
            self.head = Some(full);
            return;
        };
        self.pieces.push_back(full);
        if self.pieces.len() >= PIECES
            && let Some(oldest) = self.pieces.pop_front()
        {
            let middle = self.middle.get_or_insert_with(|| Middle::after(head));
            middle.absorb(&oldest);
        }
    }

    /// The length of all its entries so far, dropped ones too.
    pub fn position(&self) -> u64 {
        self.earlier_bytes + self.newest.bytes.len() as u64
    }

    /// What a file that was made at `position` lacks; `None` if it must be made afresh, which keeps it short.
    pub fn since(&self, position: u64) -> Option<&[u8]> {
        let known = position.checked_sub(self.earlier_bytes)?;
        self.newest.bytes.get(known as usize..)
    }

    /// Its file so far, without [`END`](Self::END).
    pub fn to_bytes(&self, process: Option<Process>) -> Vec<u8> {
        let mut file = Writer {
            bytes: [MAGIC, &[VERSION]].concat(),
            blocks: 0,
        };
        file.push(&Entry::Device(self.device.clone(), self.padding_bytes));
        if let Some(process) = process {
            file.push(&Entry::Process(process));
        }
        let bridge = self.middle.as_ref().map(Middle::bridge);
        let earlier = self.head.iter().chain(&bridge).chain(&self.pieces);
        for part in earlier.chain([&self.newest.bytes]) {
            file.bytes.extend_from_slice(part);
        }
        file.bytes
    }

    /// What has happened so far.
    ///
    /// # Errors
    /// If its sizes add up past 2^61, or it was given an event that names no live block.
    pub fn recording(&self) -> Result<Recording> {
        let mut bytes = self.to_bytes(None);
        bytes.push(END);
        read::recording(&bytes)
    }
}
