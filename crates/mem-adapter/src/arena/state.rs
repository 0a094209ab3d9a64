//! The cursors and block lists of an initialised arena. Both ends count up from 0, so nothing underflows.

use std::collections::BTreeMap;
use std::ops::Range;

use device_abstraction::{Context, DeviceAddress, MemoryInfo};

use super::block::End;
use super::builder::{MOST_BYTES, Memory};
use super::{ArenaBlock, ArenaBlockInfo, ArenaDetails, ArenaStats};
use crate::error::{Room, largest_owners};
use crate::gaps::Gaps;
use crate::{Cause, OutOfMemory};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Holder {
    /// A block of the arena's own, with its tag.
    Block(Box<str>),
    /// The pool with this lease.
    Pool(u32),
}

impl Holder {
    fn tag(&self) -> &str {
        match self {
            Self::Block(tag) => tag,
            Self::Pool(_) => "pool",
        }
    }
}

#[derive(Debug)]
struct Record {
    size: u64,
    holder: Holder,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) memory: Memory,
    /// By their distance from their end of the arena.
    records: [BTreeMap<u64, Record>; 2],
    /// What has been given back between the records of each end.
    holes: [Gaps; 2],
    hole_bytes: [u64; 2],
    lent: u64,
    pub(super) mark: u64,
    /// The mark at the last reset. The graphs of earlier rounds may come back, so a free leaves that much.
    kept_mark: u64,
    dynamic_peak: u64,
    needed: u64,
    pub(super) used_peak: u64,
    pub(super) actual_peak: u64,
    pub(super) overflow: Option<ArenaBlock>,
}

impl State {
    pub(super) fn new(memory: Memory) -> Self {
        let records = Default::default();
        Self {
            memory,
            records,
            holes: Default::default(),
            hole_bytes: [0; 2],
            lent: 0,
            mark: 0,
            kept_mark: 0,
            dynamic_peak: 0,
            needed: 0,
            used_peak: 0,
            actual_peak: 0,
            overflow: None,
        }
    }

    pub(super) fn cursor(&self, end: End) -> u64 {
        self.records[end as usize]
            .last_key_value()
            .map_or(0, |(offset, record)| offset + record.size)
    }

    /// The bytes of both ends, without what is lent.
    fn own_bytes(&self) -> u64 {
        self.taken(End::Static) - self.lent + self.taken(End::Dynamic)
    }

    fn taken(&self, end: End) -> u64 {
        self.cursor(end) - self.hole_bytes[end as usize]
    }

    /// The most that can be handed out.
    pub(super) fn capacity(&self) -> u64 {
        if self.memory.buffer.is_some() {
            self.memory.size
        } else {
            MOST_BYTES
        }
    }

    /// How far `end` can grow.
    fn room(&self, end: End) -> u64 {
        let bottom = if end == End::Static {
            self.mark
        } else {
            self.cursor(End::Dynamic)
        };
        self.capacity() - self.cursor(End::Static) - bottom
    }

    /// The free ranges of `end` that have at least `size` bytes: holes, smallest first, then the room to grow.
    pub(super) fn free_ranges(&self, end: End, size: u64) -> impl Iterator<Item = Range<u64>> {
        let cursor = self.cursor(end);
        let room = self.room(end);
        let holes = self.holes[end as usize].fitting(size);
        holes.chain((size <= room).then_some(cursor..cursor + room))
    }

    /// The offset at which `end` would put a block.
    pub(super) fn place(&self, end: End, size: u64) -> Option<u64> {
        self.free_ranges(end, size).next().map(|range| range.start)
    }

    /// The offset of `size` bytes just past the last block of `end`.
    pub(super) fn place_last(&self, end: End, size: u64) -> Option<u64> {
        (size <= self.room(end)).then(|| self.cursor(end))
    }

    /// The free range of the static end that holds `offset`.
    pub(super) fn free_from(&self, offset: u64) -> Option<Range<u64>> {
        let cursor = self.cursor(End::Static);
        let room = Some(cursor..cursor + self.room(End::Static));
        self.holes[End::Static as usize]
            .containing(offset)
            .or(room.filter(|room| room.contains(&offset)))
    }

    /// Whether a dynamic block has ever covered this offset from the base.
    pub(super) fn may_have_held_data(&self, offset: u64) -> bool {
        offset < self.dynamic_peak
    }

    fn address(&self, end: End, offset: u64, size: u64) -> DeviceAddress {
        DeviceAddress::new(match end {
            End::Static => self.memory.base + self.memory.size - offset - size,
            End::Dynamic => self.memory.base + offset,
        })
    }

    /// Gives `holder` the `size` free bytes at `offset`. Any that it skips become a hole.
    pub(super) fn take(
        &mut self,
        end: End,
        offset: u64,
        size: u64,
        holder: Holder,
    ) -> DeviceAddress {
        let cursor = self.cursor(end);
        let holes = &mut self.holes[end as usize];
        if offset > cursor {
            holes.give(cursor..offset);
            self.hole_bytes[end as usize] += offset - cursor;
        } else if let Some(hole) = holes.containing(offset) {
            holes.take(&hole, &(offset..offset + size));
            self.hole_bytes[end as usize] -= size;
        }
        let records = &mut self.records[end as usize];
        let mut start = offset;
        let mut stop = offset + size;
        if matches!(holder, Holder::Pool(_)) {
            // One record for each run, so that whatever a pool gives back lies in a single one.
            self.lent += size;
            if records.get(&stop).is_some_and(|next| next.holder == holder) {
                stop += records.remove(&stop).map_or(0, |next| next.size);
            }
            if let Some((&before, record)) = records.range(..start).next_back()
                && (before + record.size, &record.holder) == (start, &holder)
            {
                start = before;
            }
        }
        records.insert(
            start,
            Record {
                size: stop - start,
                holder,
            },
        );
        self.mark = self.mark.max(self.cursor(End::Dynamic));
        self.dynamic_peak = self.dynamic_peak.max(self.mark);
        self.needed = self.needed.max(self.cursor(End::Static) + self.mark);
        self.actual_peak = self.actual_peak.max(self.needed);
        self.note_pool_use(0);
        self.address(end, offset, size)
    }

    /// Takes back a range that was lent to one pool.
    pub(super) fn take_back(&mut self, range: Range<u64>) {
        let records = &mut self.records[End::Static as usize];
        let (&start, record) = records
            .range(..=range.start)
            .next_back()
            .expect("the range was lent");
        let stop = start + record.size;
        let holder = record.holder.clone();
        records.remove(&start);
        for kept in [start..range.start, range.end..stop]
            .into_iter()
            .filter(|kept| !kept.is_empty())
        {
            records.insert(
                kept.start,
                Record {
                    size: kept.end - kept.start,
                    holder: holder.clone(),
                },
            );
        }
        self.lent -= range.end - range.start;
        self.add_hole(End::Static, range);
    }

    /// Takes back the `size` bytes that a block occupies at `address`. One that has grown has several records.
    pub(super) fn free(&mut self, end: End, address: DeviceAddress, size: u64) {
        let start = match end {
            End::Static => self.memory.base + self.memory.size - address.get() - size,
            End::Dynamic => address.get() - self.memory.base,
        };
        let records = &mut self.records[end as usize];
        records
            .extract_if(start..start + size, |_, _| true)
            .for_each(drop);
        self.add_hole(end, start..start + size);
        self.mark = self.kept_mark.max(self.cursor(End::Dynamic));
    }

    fn add_hole(&mut self, end: End, range: Range<u64>) {
        let cursor = self.cursor(end);
        let holes = &mut self.holes[end as usize];
        self.hole_bytes[end as usize] += range.end - range.start;
        let hole = holes.give(range);
        if hole.start == cursor {
            holes.take(&hole, &hole);
            self.hole_bytes[end as usize] -= hole.end - hole.start;
        }
    }

    /// The ranges that are lent to one pool.
    pub(super) fn lent_to(&self, pool: u32) -> Vec<Range<u64>> {
        let records = self.records[End::Static as usize].iter();
        let lent = records.filter(|(_, record)| record.holder == Holder::Pool(pool));
        lent.map(|(offset, record)| *offset..offset + record.size)
            .collect()
    }

    pub(super) fn note_pool_use(&mut self, live: u64) {
        self.used_peak = self.used_peak.max(self.own_bytes() + live);
    }

    pub(super) fn reset_dynamic(&mut self, recycle: bool) {
        self.records[End::Dynamic as usize].clear();
        self.holes[End::Dynamic as usize] = Gaps::default();
        self.hole_bytes[End::Dynamic as usize] = 0;
        if recycle {
            self.mark = 0;
        }
        self.kept_mark = self.mark;
    }

    /// How much someone who holds `held` bytes of the arena could hold in all.
    pub(super) fn room_beside(&self, held: u64) -> Room {
        let holes = self.hole_bytes[End::Static as usize];
        let without_mark = held + holes + self.room(End::Dynamic);
        let without_pools = without_mark + self.lent - held;
        Room {
            now: held + holes + self.room(End::Static),
            without_mark,
            without_pools,
            without_others: without_pools + self.memory.lost_to_others,
        }
    }

    pub(super) fn held_by_others(&self, device: MemoryInfo) -> u64 {
        device
            .total
            .saturating_sub(device.free)
            .saturating_sub(self.memory.taken)
    }

    /// The holder and size of each block.
    pub(super) fn owners(&self) -> impl Iterator<Item = (&Holder, u64)> {
        self.records
            .iter()
            .flat_map(BTreeMap::values)
            .map(|record| (&record.holder, record.size))
    }

    pub(super) fn diagnose(&self, context: &Context, end: End, requested: u64) -> OutOfMemory {
        let device = context.memory_info().ok();
        let largest_hole = self.holes[End::Static as usize]
            .iter()
            .map(|hole| hole.end - hole.start)
            .max()
            .unwrap_or(0);
        OutOfMemory {
            cause: match self.room_beside(0).cause(requested) {
                // The mark does not hold the dynamic end back.
                Cause::DynamicMark if end == End::Dynamic => Cause::Holes,
                cause => cause,
            },
            requested,
            limit: self.memory.size,
            live: self.own_bytes(),
            page_size: None,
            pending: 0,
            largest_hole: largest_hole.max(self.room(End::Dynamic)),
            device,
            held_by_others: device.map_or(0, |device| self.held_by_others(device)),
            largest_owners: largest_owners(
                self.owners().map(|(holder, size)| (holder.tag(), size)),
            ),
        }
    }

    pub(super) fn stats(&self) -> ArenaStats {
        ArenaStats {
            device_bytes: self.memory.device_total,
            size: self.memory.size,
            base: DeviceAddress::new(self.memory.base),
            static_bytes: self.taken(End::Static),
            hole_bytes: self.hole_bytes[End::Static as usize],
            dynamic_bytes: self.cursor(End::Dynamic),
            dynamic_mark: self.mark,
            dynamic_peak: self.dynamic_peak,
            free_bytes: self
                .memory
                .size
                .saturating_sub(self.cursor(End::Static) + self.mark),
            needed_bytes: self.needed,
            used_peak: self.used_peak,
            actual_peak: self.actual_peak,
        }
    }

    pub(super) fn details(&self) -> ArenaDetails {
        let [static_blocks, dynamic_blocks] = [End::Static, End::Dynamic].map(|end| {
            let describe = |(offset, record): (&u64, &Record)| ArenaBlockInfo {
                address: self.address(end, *offset, record.size),
                size: record.size,
                tag: record.holder.tag().to_owned(),
            };
            self.records[end as usize].iter().map(describe).collect()
        });
        ArenaDetails {
            static_blocks,
            dynamic_blocks,
        }
    }
}
