//! A pool's statistics, layout and diagnosis, as plain data.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use device_abstraction::raw::RawStream;
use device_abstraction::{DeviceAddress, MemoryInfo, Stream};

use super::advice::Survey;
use super::cache::{Note, StreamCache};
use super::class::Class;
use super::inner::Layout;
use super::locked::LockedPool;
use crate::error::largest_owners;
use crate::{Cause, OutOfMemory};

/// A pool's numbers at one moment. `live_bytes <= allocated_bytes`, and
/// `allocated_bytes + pending_bytes <= reserved_bytes <= limit`, unless the limit was lowered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The bytes that live blocks asked for.
    pub live_bytes: u64,
    /// The bytes that they occupy, with rounding.
    pub allocated_bytes: u64,
    /// The bytes of freed blocks that other streams may still be using.
    pub pending_bytes: u64,
    /// The bytes that the pool holds: its mapped pages, or its extent in the arena.
    pub reserved_bytes: u64,
    /// The most that it may hold.
    pub limit: u64,
    /// The most that `live_bytes` has been, over all streams at once.
    pub peak_live_bytes: u64,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: u64,
    /// How many blocks are live.
    pub live_blocks: u64,
    /// Driver calls made to size, obtain, move or return memory. Calls on events and streams are not counted.
    pub driver_calls: u64,
    /// How often the pool has made the host wait for the device.
    pub waits: u64,
    /// How many requests a pool with a guide or a learner has had; 0 without one.
    pub guided_requests: u64,
    /// How many of those went where the plan says.
    pub followed_requests: u64,
}

/// What a stretch of a [`Segment`] is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlockState {
    /// Allocated.
    Live,
    /// Freed, but perhaps still in use on another stream.
    PendingFree,
    /// A hole.
    Free,
}

/// A block or a hole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockInfo {
    /// Its first byte.
    pub address: DeviceAddress,
    /// The bytes that it occupies.
    pub size: u64,
    /// The bytes that were asked for; 0 for a hole.
    pub requested: u64,
    /// What it is used for.
    pub state: BlockState,
    /// The tag of its request.
    pub tag: Option<Arc<str>>,
}

/// A longest run of reserved memory of one stream and class.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// Its first byte.
    pub address: DeviceAddress,
    /// Its length.
    pub size: u64,
    /// The stream that holds it; `None` if it is free for any.
    pub stream: Option<RawStream>,
    /// Whether it is of the persistent class.
    pub persistent: bool,
    /// The blocks and holes that tile it, lowest first.
    pub blocks: Vec<BlockInfo>,
}

/// Every block and hole of a cache; the blocks have a note.
fn pieces(cache: &StreamCache) -> impl Iterator<Item = (Class, Range<u64>, Option<&Note>)> {
    let draining = cache
        .draining
        .iter()
        .map(|hole| (hole.class, hole.range.clone(), None));
    [Class::Common, Class::Persistent]
        .into_iter()
        .flat_map(|class| {
            let heap = &cache.heaps[class as usize];
            heap.ranges
                .pieces()
                .map(move |(range, index)| (class, range, index.map(|index| &heap.notes[index])))
        })
        .chain(draining)
}

impl LockedPool<'_> {
    pub(super) fn stats(&self) -> PoolStats {
        PoolStats {
            live_bytes: self.sum(|cache| cache.live),
            allocated_bytes: self.sum(|cache| cache.allocated),
            pending_bytes: self.sum(|cache| cache.pending),
            reserved_bytes: self.central.source.reserved(),
            limit: self.central.limit,
            peak_live_bytes: self.central.peak_live,
            peak_reserved_bytes: self.central.peak_reserved,
            live_blocks: self.sum(|cache| cache.blocks),
            driver_calls: self.central.source.driver_calls(),
            waits: self.pool.waits.load(Ordering::Relaxed),
            guided_requests: self.central.tally.requests + self.sum(|cache| cache.tally.requests),
            followed_requests: self.central.tally.followed + self.sum(|cache| cache.tally.followed),
        }
    }

    pub(super) fn pending_frees(&self) -> Vec<DeviceAddress> {
        let mut addresses = Vec::new();
        for cache in &self.caches {
            addresses.extend(
                cache
                    .pending_frees
                    .blocks()
                    .filter_map(|(class, allocation)| {
                        let size = cache.heaps[class as usize].ranges.size_of(allocation)?;
                        Some(self.pool.address(allocation.offset(), size))
                    }),
            );
        }
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    pub(super) fn survey(&self, own: usize) -> Survey {
        let (runs, end) = self.central.source.runs();
        let mut survey = Survey {
            blocks: Vec::new(),
            taken: Vec::new(),
            runs,
            end,
        };
        for (index, cache) in self.caches.iter().enumerate() {
            for (_, range, note) in pieces(cache) {
                let live = note.filter(|note| note.waits == 0);
                match live.map(|note| note.label) {
                    Some(Some(label)) if index == own => survey.blocks.push((range, label)),
                    None if index == own => {}
                    _ => survey.taken.push(range),
                }
            }
        }
        survey
    }

    pub(super) fn segments(&self) -> Vec<Segment> {
        let describe = |range: Range<u64>, note: Option<&Note>| BlockInfo {
            address: self.pool.address(range.start, range.end - range.start),
            size: range.end - range.start,
            requested: note.map_or(0, |note| note.requested),
            state: match note {
                None => BlockState::Free,
                Some(note) if note.waits > 0 => BlockState::PendingFree,
                Some(_) => BlockState::Live,
            },
            tag: note.and_then(|note| note.tag.clone()),
        };
        let mut blocks: Vec<_> = self
            .central
            .source
            .idle()
            .into_iter()
            .map(|gap| (None, false, describe(gap, None)))
            .collect();
        for cache in &self.caches {
            let stream = cache.stream.as_ref().map(Stream::raw);
            blocks.extend(pieces(cache).map(|(class, range, note)| {
                (stream, class == Class::Persistent, describe(range, note))
            }));
        }
        blocks.sort_unstable_by_key(|(.., block)| block.address);

        let mut segments: Vec<Segment> = Vec::new();
        for (stream, persistent, block) in blocks {
            match segments.last_mut() {
                Some(last)
                    if (last.stream, last.persistent, last.address.offset(last.size))
                        == (stream, persistent, block.address) =>
                {
                    last.size += block.size;
                    last.blocks.push(block);
                }
                _ => segments.push(Segment {
                    address: block.address,
                    size: block.size,
                    stream,
                    persistent,
                    blocks: vec![block],
                }),
            }
        }
        segments
    }

    pub(super) fn diagnose(
        &self,
        device: Option<MemoryInfo>,
        requested: u64,
        waited: bool,
    ) -> OutOfMemory {
        let source = &self.central.source;
        let live = self.sum(|cache| cache.allocated);
        let unreclaimed = self.reclaimable();
        let room = self.room(device);
        let needed = live.saturating_add(requested);
        let lost_to_rounding = source.page_size().is_some()
            && self
                .central
                .asked_limit
                .is_some_and(|asked| needed <= asked)
            && needed <= source.room(device).without_others;
        let cause = match room.cause(needed) {
            Cause::LiveData if lost_to_rounding => Cause::PageRounding,
            Cause::Holes if !waited && unreclaimed > 0 => Cause::PendingFrees,
            cause => cause,
        };
        let all = || self.caches.iter().flat_map(|cache| pieces(cache));
        let holes = all()
            .filter(|(.., note)| note.is_none())
            .map(|(_, range, _)| range)
            .chain(source.idle());
        let blocks = all().filter_map(|(_, range, note)| {
            let note = note.filter(|note| note.waits == 0)?;
            Some((note.tag.as_deref().unwrap_or(""), range.end - range.start))
        });
        let neighbours = source.neighbours();
        OutOfMemory {
            cause,
            requested,
            limit: if matches!(self.pool.layout, Layout::DownFrom(_)) {
                room.without_pools
            } else {
                self.central.limit
            },
            page_size: source.page_size(),
            live,
            pending: if cause == Cause::PendingFrees {
                unreclaimed
            } else {
                self.sum(|cache| cache.pending)
            },
            largest_hole: holes.map(|hole| hole.end - hole.start).max().unwrap_or(0),
            device,
            held_by_others: device.map_or(0, |device| source.held_by_others(device)),
            largest_owners: largest_owners(
                blocks.chain(neighbours.iter().map(|(tag, size)| (&**tag, *size))),
            ),
        }
    }
}
