//! Turns a file's events into a [`Recording`], and keeps it in step with the file's own totals.

use hashbrown::HashMap;

use super::{Allocation, Origin, OtherPools, Recording, RecordingKind, Refusal};
use crate::Error;

/// With this, no sum of sizes can wrap.
const MAX_TOTAL_BYTES: u128 = 1 << 61;
const NEVER: i64 = i64::MAX;

/// Builds a [`Recording`] from events in their order.
#[derive(Debug)]
pub struct RecordingBuilder {
    pub(super) recording: Recording,
    now: i64,
    listed: usize,
    streams: HashMap<u64, u32>,
    /// The bytes of all blocks that have not been dropped.
    live_bytes: u128,
    /// Live blocks that only the totals show, oldest first.
    unlisted: Vec<usize>,
    has_totals: bool,
    /// How often a total was below the blocks that the file itself lists as live.
    short_totals: usize,
}

impl RecordingBuilder {
    /// The origin of a block that is older than the recording, and has no stack.
    pub const HELD_BEFORE: usize = 0;
    /// The origin of a block in the recording that has no stack.
    pub const UNKNOWN: usize = 1;
    const UNLISTED: usize = 2;

    /// A recording with no events yet.
    pub fn new(kind: RecordingKind, device: impl Into<String>) -> Self {
        let names = [
            "held before the recording",
            "no stack recorded",
            "only in the file's totals",
        ];
        Self {
            recording: Recording {
                kind,
                device: device.into(),
                device_bytes: None,
                allocations: Vec::new(),
                origins: names.map(Origin::named).into(),
                refusals: Vec::new(),
                reserved: Vec::new(),
                segments: Vec::new(),
                steps: Vec::new(),
                other_pools: OtherPools::default(),
                caveats: Vec::new(),
                end: 0,
            },
            now: 0,
            listed: 0,
            streams: HashMap::new(),
            live_bytes: 0,
            unlisted: Vec::new(),
            has_totals: false,
            short_totals: 0,
        }
    }

    /// Adds a block that is allocated now, and returns its index. `stream` is any number that tells streams apart.
    pub fn alloc(&mut self, bytes: u64, stream: u64, origin: usize) -> usize {
        let born = self.tick();
        let stream = self.stream(stream);
        let index = self.push(bytes, born, stream, origin);
        self.recording.allocations[index].number = Some(self.listed);
        self.listed += 1;
        index
    }

    /// Adds a block that has been there since before the recording.
    pub fn held_before(&mut self, bytes: u64, stream: u64, origin: usize) -> usize {
        let stream = self.stream(stream);
        self.push(bytes, 0, stream, origin)
    }

    /// Frees a block, which can be reused at once.
    pub fn free(&mut self, index: usize) {
        self.let_go(index);
        let now = self.tick();
        self.recording.allocations[index].reusable_at = now;
    }

    /// The program lets go of a block, which stays out of reach until [`free`](Self::free).
    pub fn let_go(&mut self, index: usize) {
        let block = &mut self.recording.allocations[index];
        if block.freed_at == NEVER {
            block.freed_at = self.now + 1;
            self.live_bytes -= u128::from(block.bytes);
        }
    }

    /// Notes a request that was refused.
    pub fn refuse(
        &mut self,
        bytes: u64,
        stream: u64,
        origin: usize,
        device_free_bytes: Option<u64>,
    ) {
        let refusal = Refusal {
            time: self.tick(),
            bytes: bytes.min(MAX_TOTAL_BYTES as u64),
            device_free_bytes,
            room: None,
            stream: self.stream(stream),
            origin,
        };
        self.recording.refusals.push(refusal);
    }

    /// Says what the allocator could have held at the last refusal.
    pub fn set_room(&mut self, limit_bytes: u64, available_bytes: u64) {
        if let Some(refusal) = self.recording.refusals.last_mut() {
            refusal.room = Some(super::Room {
                limit_bytes,
                available_bytes,
            });
        }
    }

    /// Adds a sentence about what the file could not show.
    pub fn caveat(&mut self, sentence: impl Into<String>) {
        self.recording.caveats.push(sentence.into());
    }

    /// Ends the recording.
    ///
    /// # Errors
    /// If the sizes add up past 2^61.
    pub fn finish(mut self) -> Result<Recording, Error> {
        if self.short_totals > 0 {
            self.caveat(format!(
                "At {} events the file's own total is below the blocks that it lists as live. Some frees may be missing, so the peak may be too high.",
                self.short_totals
            ));
        }
        let mut recording = self.recording;
        let total: u128 = recording
            .allocations
            .iter()
            .map(|block| u128::from(block.bytes))
            .sum();
        if total > MAX_TOTAL_BYTES {
            return Err(Error::SizesOverflow);
        }
        recording.end = self.now + 1;
        for block in &mut recording.allocations {
            block.freed_at = block.freed_at.min(recording.end);
            block.reusable_at = block.reusable_at.min(recording.end);
        }
        if recording.peak_reserved_bytes() == Some(0) {
            recording.reserved.clear();
        }
        Ok(recording)
    }

    pub(super) fn add_origin(&mut self, origin: Origin) -> usize {
        self.recording.origins.push(origin);
        self.recording.origins.len() - 1
    }

    pub(super) fn now(&self) -> i64 {
        self.now
    }

    pub(super) fn tick(&mut self) -> i64 {
        self.now += 1;
        self.now
    }

    pub(super) fn note_reserved(&mut self, bytes: u64) {
        let reserved = &mut self.recording.reserved;
        match reserved.last() {
            None => reserved.push((0, bytes)),
            Some(&(_, last)) if last != bytes => reserved.push((self.now, bytes)),
            Some(_) => {}
        }
    }

    pub(super) fn mark_step(&mut self) {
        self.recording.steps.push(self.now);
    }

    /// The file says that `total` bytes are live now. What its blocks do not explain was held before, if this
    /// is the first total, or else came or went without a row of its own.
    pub(super) fn match_total(&mut self, total: u64) {
        let is_first = !std::mem::replace(&mut self.has_totals, true);
        let missing = u128::from(total).saturating_sub(self.live_bytes) as u64;
        if missing > 0 {
            let (born, origin) = if is_first {
                (0, Self::HELD_BEFORE)
            } else {
                (self.tick(), Self::UNLISTED)
            };
            let index = self.push(missing, born, 0, origin);
            self.unlisted.push(index);
        }
        let excess = u64::try_from(self.live_bytes - u128::from(total)).unwrap_or(u64::MAX);
        if self.free_from_unlisted(excess) > 0 {
            self.short_totals += 1;
        }
    }

    /// Frees a block whose allocation the file does not show.
    pub(super) fn free_unlisted(&mut self, bytes: u64) {
        if self.has_totals {
            self.free_from_unlisted(bytes);
        } else {
            let index = self.push(bytes, 0, 0, Self::HELD_BEFORE);
            self.free(index);
        }
    }

    /// Returns the bytes that were not there to free.
    fn free_from_unlisted(&mut self, mut bytes: u64) -> u64 {
        while bytes > 0
            && let Some(mut index) = self.unlisted.pop()
        {
            let blocks = &mut self.recording.allocations;
            if blocks[index].bytes > bytes {
                blocks[index].bytes -= bytes;
                self.unlisted.push(index);
                blocks.push(Allocation {
                    bytes,
                    ..blocks[index].clone()
                });
                index = blocks.len() - 1;
            }
            bytes -= blocks[index].bytes;
            self.free(index);
        }
        bytes
    }

    fn stream(&mut self, handle: u64) -> u32 {
        let next = self.streams.len() as u32;
        *self.streams.entry(handle).or_insert(next)
    }

    fn push(&mut self, bytes: u64, born: i64, stream: u32, origin: usize) -> usize {
        let allocation = Allocation {
            bytes,
            allocated_at: born,
            freed_at: NEVER,
            reusable_at: NEVER,
            stream,
            origin,
            number: None,
            block: None,
        };
        self.live_bytes += u128::from(bytes);
        self.recording.allocations.push(allocation);
        self.recording.allocations.len() - 1
    }
}
