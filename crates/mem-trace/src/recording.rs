//! What a job allocated on one device.

use std::ops::Range;

use crate::block::{Allocation, Place, PrivatePool, Refusal, StreamUse};
use crate::facts::{Allocator, Device, DeviceKind, OtherPools, Process, RecordingKind};
use crate::omission::Omission;
use crate::origin::Origin;
use crate::segments::{self, Segment};

/// The allocations on one device, with those that were made before the recording began.
///
/// Time counts its allocations, frees and refusals from 1, and 0 is its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    pub(crate) kind: RecordingKind,
    pub(crate) device: Device,
    pub(crate) device_bytes: Option<u64>,
    pub(crate) allocator: Allocator,
    pub(crate) padding_bytes: u64,
    pub(crate) process: Option<Process>,
    pub(crate) allocations: Vec<Allocation>,
    /// By block, up to the last that has one. Most files have none.
    pub(crate) places: Vec<Option<Place>>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) uses: Vec<StreamUse>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) cache_emptied_at: Vec<i64>,
    pub(crate) reserved: Vec<(i64, u64)>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) steps: Vec<i64>,
    pub(crate) other_pools: OtherPools,
    pub(crate) omissions: Vec<Omission>,
    pub(crate) dropped: Option<Range<i64>>,
    pub(crate) file_times: Vec<i64>,
    pub(crate) end: i64,
}

impl Recording {
    /// What wrote it.
    pub fn kind(&self) -> RecordingKind {
        self.kind
    }

    /// Such as `cpu`, `cuda:0` or `npu:4`; `device:0` if the file does not show the kind.
    pub fn device(&self) -> &str {
        &self.device.name
    }

    /// The kind of that device.
    pub fn device_kind(&self) -> DeviceKind {
        self.device.kind
    }

    /// Whether `name` is its device. The type may also be given by PyTorch's number, as in `type20:0`.
    pub fn is_of_device(&self, name: &str) -> bool {
        self.device.is_called(name)
    }

    /// The allocator that served the job.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// The padding that each of its sizes already includes.
    pub fn padding_bytes(&self) -> u64 {
        self.padding_bytes
    }

    /// One of its sizes, as an allocator that adds `padding_bytes` to each request sees it.
    pub fn repadded(&self, bytes: u64, padding_bytes: u64) -> u64 {
        let requested = bytes.saturating_sub(self.padding_bytes);
        requested.saturating_add(padding_bytes)
    }

    /// The process that wrote it, for a pool's file that says.
    pub fn process(&self) -> Option<Process> {
        self.process
    }

    /// The size of the device, if the file says.
    pub fn device_bytes(&self) -> Option<u64> {
        self.device_bytes
    }

    /// Every block. One that is never freed lasts until [`end`](Self::end).
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// The addresses that the block with this index occupied, if the file says.
    pub fn addresses_of(&self, block: usize) -> Option<Range<u64>> {
        Some(self.places.get(block)?.as_ref()?.addresses.clone())
    }

    /// The private pool that the block with this index lies in.
    #[inline]
    pub fn pool_of(&self, block: usize) -> Option<PrivatePool> {
        self.places.get(block)?.as_ref()?.pool
    }

    /// The blocks with addresses that are live at `time`.
    fn placed_at(&self, time: i64) -> impl Iterator<Item = (&Allocation, &Place)> {
        (self.allocations.iter().zip(&self.places))
            .filter(move |(block, _)| self.live_span(block).contains(&time))
            .filter_map(|(block, place)| Some((block, place.as_ref()?)))
    }

    /// Who made the allocations.
    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    /// The times that it ran out of memory, in order.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// The refusal that the job died of.
    pub fn fatal_refusal(&self) -> Option<&Refusal> {
        self.refusals.last().filter(|last| !last.was_survived)
    }

    /// The uses of blocks on other streams, in order.
    pub fn uses(&self) -> &[StreamUse] {
        &self.uses
    }

    /// The times after which the job gave its unused memory back, as by `empty_cache`.
    pub fn cache_emptied_at(&self) -> &[i64] {
        &self.cache_emptied_at
    }

    /// What the job's allocator held from the driver. Only a snapshot says.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The index of each block of a private pool, with that of the segment in which it starts.
    pub fn private_homes(&self) -> Vec<(usize, usize)> {
        segments::private_homes(&self.segments, self)
    }

    /// What private pools held at `time` beyond their live blocks. No other request could have it.
    pub fn private_unused_bytes(&self, time: i64) -> u64 {
        let is_private = |it: &&Segment| it.pool.is_some() && it.during.contains(&time);
        let held = self.segments.iter().filter(is_private).map(Segment::bytes);
        let live = self.placed_at(time).filter(|(_, it)| it.pool.is_some());
        held.fold(0, u64::saturating_add)
            .saturating_sub(live.map(|(block, _)| block.bytes).sum())
    }

    /// What the job's allocator held from the device, from each time on. Empty if the file does not say.
    pub fn reserved(&self) -> &[(i64, u64)] {
        &self.reserved
    }

    /// What it held at `time`.
    pub fn reserved_at(&self, time: i64) -> Option<u64> {
        let later = self.reserved.partition_point(|&(since, _)| since <= time);
        Some(self.reserved.get(later.saturating_sub(1))?.1)
    }

    /// The most that it held.
    pub fn peak_reserved_bytes(&self) -> Option<u64> {
        self.reserved.iter().map(|&(_, bytes)| bytes).max()
    }

    /// The boundaries of the steps that were marked.
    pub fn step_boundaries(&self) -> &[i64] {
        &self.steps
    }

    /// What the same process held outside the recorded allocator.
    pub fn other_pools(&self) -> &OtherPools {
        &self.other_pools
    }

    /// What the file could not show.
    pub fn omissions(&self) -> &[Omission] {
        &self.omissions
    }

    /// `false` if events are missing: the job was killed, the file was cut, or the middle of a long run was dropped.
    pub fn is_complete(&self) -> bool {
        self.dropped.is_none() && !self.omissions.contains(&Omission::CutShort)
    }

    /// The times of the events that stand in for the dropped middle of a long run. They only lead from what was
    /// live before it, by way of its peak, to what was live after it.
    pub fn dropped(&self) -> Option<Range<i64>> {
        self.dropped.clone()
    }

    /// One of its times, as its file would give it. Only lifetimes have times of their own.
    pub fn file_time(&self, time: i64) -> i64 {
        *self.file_times.get(time as usize).unwrap_or(&time)
    }

    /// The time after the last event.
    pub fn end(&self) -> i64 {
        self.end
    }

    /// What was allocated before the recording began.
    pub fn held_before_bytes(&self) -> u64 {
        let held = self
            .allocations
            .iter()
            .filter(|block| block.allocated_at == 0);
        held.map(|block| block.bytes).sum()
    }

    /// When `allocation` counts as live, the way that the file's own totals count it.
    pub fn live_span(&self, allocation: &Allocation) -> Range<i64> {
        match self.kind {
            RecordingKind::AscendProfile => allocation.allocated_at..allocation.freed_at,
            _ => allocation.allocated_at..allocation.reusable_at,
        }
    }

    /// The blocks that are live at `time`.
    pub fn live_at(&self, time: i64) -> impl Iterator<Item = &Allocation> {
        let is_live = move |block: &&Allocation| self.live_span(block).contains(&time);
        self.allocations.iter().filter(is_live)
    }

    /// The first time at which the most bytes are live, and those bytes.
    pub fn peak(&self) -> (i64, u64) {
        let mut changes = vec![0i64; self.end as usize + 1];
        for block in &self.allocations {
            let span = self.live_span(block);
            changes[span.start as usize] += block.bytes as i64;
            changes[span.end as usize] -= block.bytes as i64;
        }
        let mut live = 0;
        let mut peak = (0, 0);
        for (time, change) in (0..).zip(changes) {
            live += change;
            if live as u64 > peak.1 {
                peak = (time, live as u64);
            }
        }
        peak
    }

    /// The pieces of reserved memory that no block occupied at `time`, largest first, without those of private
    /// pools. Only a snapshot has the addresses for this.
    pub fn unused_pieces(&self, time: i64) -> Option<Vec<u64>> {
        let blocks = self.placed_at(time).map(|(_, it)| it.addresses.clone());
        (!self.segments.is_empty()).then(|| segments::holes(&self.segments, time, blocks))
    }
}
