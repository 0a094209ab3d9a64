//! What is kept of the middle of a long run.

use hashbrown::HashMap;

use super::wire::{Entry, Reader, Writer};
use crate::builder::RecordingBuilder;
use crate::events::Event;

#[derive(Clone, Copy, Debug)]
struct Block {
    stream: u32,
    bytes: u64,
    origin: usize,
}

/// What is live at one point of a run.
#[derive(Clone, Debug, Default)]
struct Moment {
    live: HashMap<u64, Block>,
    live_bytes: u128,
    /// How many blocks have been allocated.
    blocks: u64,
}

impl Moment {
    /// Goes through whole entries, and shows each with the bytes that are then live and the bytes that it has read.
    fn advance(&mut self, bytes: &[u8], mut visit: impl FnMut(Entry, u128, usize)) {
        let mut reader = Reader {
            rest: bytes,
            blocks: self.blocks,
        };
        while let Ok(entry) = reader.entry() {
            match entry {
                Entry::Event(
                    Event::Allocate {
                        block,
                        stream,
                        bytes,
                    },
                    origin,
                ) => {
                    self.live_bytes += u128::from(bytes);
                    let new = Block {
                        stream,
                        bytes,
                        origin,
                    };
                    self.live.insert(block, new);
                }
                Entry::Event(Event::Free { block }, _) => {
                    let freed = self.live.remove(&block);
                    self.live_bytes -= freed.map_or(0, |it| it.bytes.into());
                }
                _ => {}
            }
            visit(entry, self.live_bytes, bytes.len() - reader.rest.len());
        }
        self.blocks = reader.blocks;
    }

    /// The numbers of the blocks that `other` lacks, in order.
    fn beyond(&self, other: &Self) -> Vec<u64> {
        let mut numbers = Vec::from_iter(self.live.keys().copied());
        numbers.retain(|number| !other.live.contains_key(number));
        numbers.sort_unstable();
        numbers
    }

    /// Writes the fewest events that lead to `later`. Frees come first, so they make no peak of their own.
    fn lead_to(&self, later: &Self, writer: &mut Writer) {
        for block in self.beyond(later) {
            writer.event(Event::Free { block }, RecordingBuilder::UNKNOWN);
        }
        for block in later.beyond(self) {
            let new = later.live[&block];
            let event = Event::Allocate {
                block,
                stream: new.stream,
                bytes: new.bytes,
            };
            writer.event(event, new.origin);
        }
    }
}

/// What was live before, at the peak of, and after the events that were dropped.
#[derive(Debug)]
pub(super) struct Middle {
    before: Moment,
    peak: Moment,
    after: Moment,
    dropped_events: u64,
    /// The entries among them that are no events.
    definitions: Writer,
}

impl Middle {
    /// One that follows these entries, with nothing dropped yet.
    pub(super) fn after(head: &[u8]) -> Self {
        let mut moment = Moment::default();
        moment.advance(head, |_, _, _| {});
        Self {
            before: moment.clone(),
            peak: moment.clone(),
            after: moment,
            dropped_events: 0,
            definitions: Writer::default(),
        }
    }

    /// Drops the next entries.
    pub(super) fn absorb(&mut self, entries: &[u8]) {
        let mut start = self.after.clone();
        let mut highest = self.peak.live_bytes;
        let mut peak_offset = None;
        self.after.advance(entries, |entry, live_bytes, offset| {
            match entry {
                Entry::Event(..) => self.dropped_events += 1,
                definition => self.definitions.push(&definition),
            }
            if live_bytes > highest {
                highest = live_bytes;
                peak_offset = Some(offset);
            }
        });
        if let Some(offset) = peak_offset {
            start.advance(&entries[..offset], |_, _, _| {});
            self.peak = start;
        }
    }

    /// The entries that stand in for the dropped ones.
    pub(super) fn bridge(&self) -> Vec<u8> {
        let mut writer = Writer {
            bytes: self.definitions.bytes.clone(),
            blocks: self.before.blocks,
        };
        writer.push(&Entry::BeginBridge {
            dropped_events: self.dropped_events,
        });
        self.before.lead_to(&self.peak, &mut writer);
        self.peak.lead_to(&self.after, &mut writer);
        writer.skip_to(self.after.blocks);
        writer.push(&Entry::EndBridge);
        writer.bytes
    }
}
