//! Turns events into a [`Recording`].

mod lifetimes;
mod survival;
mod totals;

use std::ops::Range;

use hashbrown::HashMap;

use crate::block::{Allocation, NO_BLOCK, Place, Refusal, Room, StreamUse};
use crate::error::{Result, TraceError};
use crate::facts::{Allocator, Device, OtherPools, RecordingKind};
use crate::omission::Omission;
use crate::origin::{NO_STACK, Origin};
use crate::recording::Recording;
use crate::segments::{self, Segment};

/// With this, no sum of sizes can wrap.
const MAX_TOTAL_BYTES: u64 = 1 << 61;
const NEVER: i64 = i64::MAX;

/// Builds a [`Recording`] from events in their order.
///
/// A stream is any number that tells streams apart. A block or an origin is an index that this builder gave.
#[derive(Debug)]
pub struct RecordingBuilder {
    pub(crate) recording: Recording,
    now: i64,
    listed: usize,
    streams: HashMap<u64, u32>,
    /// The bytes of all blocks that have not been dropped.
    live_bytes: u128,
    totals: Totals,
}

#[derive(Debug, Default)]
struct Totals {
    is_seen: bool,
    /// Live blocks that only the totals show, oldest first.
    unlisted: Vec<usize>,
    /// How often a total was below the blocks that the file itself lists as live.
    short: usize,
}

impl RecordingBuilder {
    /// The origin of a block that is older than the recording, and has no stack.
    pub const HELD_BEFORE: usize = 0;
    /// The origin of a block in the recording that has no stack.
    pub const UNKNOWN: usize = 1;
    const UNLISTED: usize = 2;
    /// How many origins every recording has.
    pub(crate) const STANDARD_ORIGINS: usize = 3;

    /// A recording with no events yet.
    pub fn new(kind: RecordingKind, device: Device) -> Self {
        let names: [_; Self::STANDARD_ORIGINS] = [
            "held before the recording",
            NO_STACK,
            "only in the file's totals",
        ];
        Self {
            recording: Recording {
                kind,
                device,
                device_bytes: None,
                allocator: Allocator::Unknown,
                padding_bytes: 0,
                process: None,
                allocations: Vec::new(),
                places: Vec::new(),
                origins: names.map(Origin::named).into(),
                uses: Vec::new(),
                refusals: Vec::new(),
                cache_emptied_at: Vec::new(),
                reserved: Vec::new(),
                segments: Vec::new(),
                steps: Vec::new(),
                other_pools: OtherPools::default(),
                omissions: Vec::new(),
                dropped: None,
                file_times: Vec::new(),
                end: 0,
            },
            now: 0,
            listed: 0,
            streams: HashMap::new(),
            live_bytes: 0,
            totals: Totals::default(),
        }
    }

    /// Adds an origin, and returns its index.
    pub fn add_origin(&mut self, origin: Origin) -> usize {
        self.recording.origins.push(origin);
        self.recording.origins.len() - 1
    }

    /// Adds a block that is allocated now, and returns its index.
    pub fn alloc(&mut self, bytes: u64, stream: u64, origin: usize) -> usize {
        let born = self.tick();
        let stream = self.stream(stream);
        let index = self.push(bytes, born, stream, origin);
        self.recording.allocations[index].number = self.listed as u32;
        self.listed += 1;
        index
    }

    /// Adds a block that has been there since before the recording, and returns its index.
    pub fn held_before(&mut self, bytes: u64, stream: u64, origin: usize) -> usize {
        let stream = self.stream(stream);
        self.push(bytes, 0, stream, origin)
    }

    /// Says where a block lies.
    pub fn place(&mut self, block: usize, addresses: Range<u64>) {
        let places = &mut self.recording.places;
        places.resize(places.len().max(block + 1), None);
        places[block] = Some(Place {
            addresses,
            pool: None,
        });
    }

    /// Notes that a live block is used on `stream` too. Its own stream is ignored.
    pub fn record_stream(&mut self, block: usize, stream: u64) {
        let stream = self.stream(stream);
        if stream != self.recording.allocations[block].stream {
            self.recording.uses.push(StreamUse {
                time: self.now,
                block,
                stream,
            });
        }
    }

    /// Frees a block, which can be reused at once.
    pub fn free(&mut self, block: usize) {
        self.let_go(block);
        self.recording.allocations[block].reusable_at = self.tick();
    }

    /// The program lets go of a block, which stays out of reach until [`free`](Self::free).
    pub fn let_go(&mut self, block: usize) {
        let block = &mut self.recording.allocations[block];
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
            bytes: bytes.min(MAX_TOTAL_BYTES),
            device_free_bytes,
            room: None,
            stream: self.stream(stream),
            origin,
            was_survived: false,
        };
        self.recording.refusals.push(refusal);
    }

    /// Says what the allocator could have held at the last refusal.
    pub(crate) fn set_room(&mut self, limit_bytes: u64, available_bytes: u64) {
        if let Some(refusal) = self.recording.refusals.last_mut() {
            refusal.room = Some(Room {
                limit_bytes,
                available_bytes,
            });
        }
    }

    /// Notes that the job gives its unused memory back.
    pub fn empty_cache(&mut self) {
        if self.recording.cache_emptied_at.last() != Some(&self.now) {
            self.recording.cache_emptied_at.push(self.now);
        }
    }

    /// Notes a boundary of steps: one begins, or the last one ends.
    pub fn mark_step(&mut self) {
        self.recording.steps.push(self.now);
    }

    /// Notes what the job's allocator holds now.
    pub fn note_reserved(&mut self, bytes: u64) {
        let reserved = &mut self.recording.reserved;
        match reserved.last() {
            None => reserved.push((0, bytes)),
            Some(&(_, last)) if last != bytes => reserved.push((self.now, bytes)),
            Some(_) => {}
        }
    }

    /// Gives all that the job's allocator ever held, in place of [`note_reserved`](Self::note_reserved).
    /// Call it last: the blocks that lie in a private pool's segment are then known to be that pool's.
    pub fn set_segments(&mut self, segments: Vec<Segment>) {
        for (block, segment) in segments::private_homes(&segments, &self.recording) {
            if let Some(place) = &mut self.recording.places[block] {
                place.pool = segments[segment].pool;
            }
        }
        self.recording.reserved = segments::curve(&segments);
        self.recording.segments = segments;
    }

    /// Replaces the device.
    pub fn set_device(&mut self, device: Device) {
        self.recording.device = device;
    }

    /// Gives the size of the device.
    pub fn set_device_bytes(&mut self, bytes: u64) {
        self.recording.device_bytes = Some(bytes);
    }

    /// Names the allocator that served the job.
    pub fn set_allocator(&mut self, allocator: Allocator) {
        self.recording.allocator = allocator;
    }

    /// Says that each size already includes this padding.
    pub fn set_padding(&mut self, bytes: u64) {
        self.recording.padding_bytes = bytes;
    }

    /// Gives what the process held outside the recorded allocator.
    pub fn set_other_pools(&mut self, pools: OtherPools) {
        self.recording.other_pools = pools;
    }

    /// Notes something that the file could not show.
    pub fn omit(&mut self, omission: Omission) {
        if !self.recording.omissions.contains(&omission) {
            self.recording.omissions.push(omission);
        }
    }

    /// The time of the last event.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// The blocks so far. One that is not yet freed lasts until `i64::MAX`.
    pub fn allocations(&self) -> &[Allocation] {
        &self.recording.allocations
    }

    /// Where a block was said to lie.
    pub fn addresses_of(&self, block: usize) -> Option<Range<u64>> {
        self.recording.addresses_of(block)
    }

    /// Ends the recording.
    ///
    /// # Errors
    /// If the sizes add up past 2^61, or the blocks number 2^32.
    pub fn finish(mut self) -> Result<Recording> {
        if let events @ 1.. = self.totals.short {
            self.omit(Omission::TotalsBelowBlocks { events });
        }
        if !self.recording.uses.is_empty() {
            self.omit(Omission::UntimedWaits);
        }
        let mut recording = self.recording;
        let sizes = recording.allocations.iter().map(|block| block.bytes);
        if sizes.fold(0, u64::saturating_add) > MAX_TOTAL_BYTES {
            return Err(TraceError::TooLarge);
        }
        if recording.allocations.len() > NO_BLOCK as usize {
            return Err(TraceError::TooManyBlocks);
        }
        recording.end = self.now + 1;
        for block in &mut recording.allocations {
            block.freed_at = block.freed_at.min(recording.end);
            block.reusable_at = block.reusable_at.min(recording.end);
        }
        if recording.peak_reserved_bytes() == Some(0) {
            recording.reserved.clear();
        }
        survival::judge(&mut recording);
        Ok(recording)
    }

    fn tick(&mut self) -> i64 {
        self.now += 1;
        self.now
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
            number: NO_BLOCK,
        };
        self.live_bytes += u128::from(bytes);
        self.recording.allocations.push(allocation);
        self.recording.allocations.len() - 1
    }
}
