//! The cursors and block lists of an initialised arena. Both ends count up from 0, so nothing underflows.

use std::collections::BTreeMap;
use std::ops::Range;

use device_abstraction::{Context, DeviceAddress, MemoryInfo};

use super::builder::{MOST_BYTES, Memory};
use super::{ArenaBlock, ArenaBlockInfo, ArenaDetails, ArenaStats};
use crate::error::{Room, largest_owners};
use crate::gaps::Gaps;
use crate::{Cause, OutOfMemory};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Static,
    Dynamic,
}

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
    /// What pools have given back between the records of the static end.
    holes: Gaps,
    hole_bytes: u64,
    lent: u64,
    pub(super) mark: u64,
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
            holes: Gaps::default(),
            hole_bytes: 0,
            lent: 0,
            mark: 0,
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
        self.cursor(End::Static) - self.hole_bytes - self.lent + self.cursor(End::Dynamic)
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
        let holes = self
            .holes
            .fitting(size)
            .take_while(move |_| end == End::Static);
        holes.chain((size <= room).then_some(cursor..cursor + room))
    }

    /// The offset at which `end` would put a block.
    pub(super) fn place(&self, end: End, size: u64) -> Option<u64> {
        self.free_ranges(end, size).next().map(|range| range.start)
    }

    /// The free range of the static end that holds `offset`.
    pub(super) fn free_from(&self, offset: u64) -> Option<Range<u64>> {
        let cursor = self.cursor(End::Static);
        let room = Some(cursor..cursor + self.room(End::Static));
        self.holes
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

    /// Gives `holder` the `size` free bytes at `offset`. At the static end, any that it skips become a hole.
    pub(super) fn take(
        &mut self,
        end: End,
        offset: u64,
        size: u64,
        holder: Holder,
    ) -> DeviceAddress {
        if end == End::Static {
            let cursor = self.cursor(end);
            if offset > cursor {
                self.holes.give(cursor..offset);
                self.hole_bytes += offset - cursor;
            } else if let Some(hole) = self.holes.containing(offset) {
                self.holes.take(&hole, &(offset..offset + size));
                self.hole_bytes -= size;
            }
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
        self.hole_bytes += range.end - range.start;
        let hole = self.holes.give(range);
        if hole.start == self.cursor(End::Static) {
            self.holes.take(&hole, &hole);
            self.hole_bytes -= hole.end - hole.start;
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
        if recycle {
            self.mark = 0;
        }
    }

    /// How much someone who holds `held` bytes of the arena could hold in all.
    pub(super) fn room_beside(&self, held: u64) -> Room {
        let without_mark = held + self.hole_bytes + self.room(End::Dynamic);
        let without_pools = without_mark + self.lent - held;
        Room {
            now: held + self.hole_bytes + self.room(End::Static),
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
        let largest_hole = self
            .holes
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
            static_bytes: self.cursor(End::Static) - self.hole_bytes,
            hole_bytes: self.hole_bytes,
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
