//! The cursors and block lists of an initialised arena. Both ends count up from 0, so nothing underflows.

use device_abstraction::{Context, DeviceAddress, MemoryInfo};

use super::builder::{MOST_BYTES, Memory};
use super::{ArenaBlock, ArenaBlockInfo, ArenaDetails, ArenaStats};
use crate::OutOfMemory;
use crate::error::{Room, largest_owners};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Static,
    Dynamic,
}

#[derive(Debug)]
struct Record {
    /// Its distance from its end of the arena.
    offset: u64,
    size: u64,
    /// `None` for what is lent to pools.
    tag: Option<Box<str>>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) memory: Memory,
    records: [Vec<Record>; 2],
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
        self.records[end as usize].last().map_or(0, |record| record.offset + record.size)
    }

    /// The bytes of both ends, without what is lent.
    fn own_bytes(&self) -> u64 {
        self.cursor(End::Static) - self.lent + self.cursor(End::Dynamic)
    }

    /// The most that can be handed out.
    pub(super) fn capacity(&self) -> u64 {
        if self.memory.buffer.is_some() { self.memory.size } else { MOST_BYTES }
    }

    /// The largest block that `end` can take.
    pub(super) fn room(&self, end: End) -> u64 {
        let bottom = if end == End::Static { self.mark } else { self.cursor(End::Dynamic) };
        self.capacity() - self.cursor(End::Static) - bottom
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

    /// Adds a block for which there is room. Without a tag, it is lent to a pool.
    pub(super) fn push(&mut self, end: End, size: u64, tag: Option<&str>) -> DeviceAddress {
        let offset = self.cursor(end);
        let records = &mut self.records[end as usize];
        match records.last_mut() {
            Some(last) if tag.is_none() && last.tag.is_none() => last.size += size,
            _ => records.push(Record { offset, size, tag: tag.map(Box::from) }),
        }
        self.lent += if tag.is_none() { size } else { 0 };
        self.mark = self.mark.max(self.cursor(End::Dynamic));
        self.dynamic_peak = self.dynamic_peak.max(self.mark);
        self.needed = self.needed.max(self.cursor(End::Static) + self.mark);
        self.actual_peak = self.actual_peak.max(self.needed);
        self.note_pool_use(0);
        self.address(end, offset, size)
    }

    /// Takes back the last `size` bytes of the static end, which were lent.
    pub(super) fn pop_lent(&mut self, size: u64) {
        self.lent -= size;
        self.records[End::Static as usize].pop_if(|last| {
            last.size -= size;
            last.size == 0
        });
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
        let without_mark = held + self.room(End::Dynamic);
        Room {
            now: held + self.room(End::Static),
            without_mark,
            without_others: without_mark + self.memory.lost_to_others,
        }
    }

    pub(super) fn held_by_others(&self, device: MemoryInfo) -> u64 {
        device.total.saturating_sub(device.free).saturating_sub(self.memory.taken)
    }

    /// The tag and size of each block; `None` for what is lent.
    pub(super) fn owners(&self) -> impl Iterator<Item = (Option<&str>, u64)> {
        self.records.iter().flatten().map(|record| (record.tag.as_deref(), record.size))
    }

    pub(super) fn diagnose(&self, context: &Context, requested: u64) -> OutOfMemory {
        let device = context.memory_info().ok();
        OutOfMemory {
            cause: self.room_beside(0).cause(requested),
            requested,
            limit: self.memory.size,
            live: self.own_bytes() + self.lent,
            pending: 0,
            largest_hole: self.room(End::Dynamic),
            device,
            held_by_others: device.map_or(0, |device| self.held_by_others(device)),
            largest_owners: largest_owners(self.owners().map(|(tag, size)| (tag.unwrap_or("pool"), size))),
        }
    }

    pub(super) fn stats(&self) -> ArenaStats {
        ArenaStats {
            device_bytes: self.memory.device_total,
            size: self.memory.size,
            base: DeviceAddress::new(self.memory.base),
            static_bytes: self.cursor(End::Static),
            dynamic_bytes: self.cursor(End::Dynamic),
            dynamic_mark: self.mark,
            dynamic_peak: self.dynamic_peak,
            free_bytes: self.memory.size.saturating_sub(self.cursor(End::Static) + self.mark),
            needed_bytes: self.needed,
            used_peak: self.used_peak,
            actual_peak: self.actual_peak,
        }
    }

    pub(super) fn details(&self) -> ArenaDetails {
        let [static_blocks, dynamic_blocks] = [End::Static, End::Dynamic].map(|end| {
            let describe = |record: &Record| ArenaBlockInfo {
                address: self.address(end, record.offset, record.size),
                size: record.size,
                tag: record.tag.as_deref().unwrap_or("pool").to_owned(),
            };
            self.records[end as usize].iter().map(describe).collect()
        });
        ArenaDetails { static_blocks, dynamic_blocks }
    }
}
