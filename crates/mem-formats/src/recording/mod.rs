//! What a real job allocated, from whichever file recorded it.

mod ascend;
mod builder;
mod chrome;
mod origin;
mod segments;
mod snapshot;

use std::ops::Range;

pub use ascend::{AscendProfile, OtherPools};
pub use builder::RecordingBuilder;
pub use origin::Origin;
use segments::Segment;

/// What wrote a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordingKind {
    /// `_dump_snapshot` of PyTorch or torch_npu. Sizes are as requested.
    Snapshot,
    /// Ascend's profiler. Sizes are whole blocks.
    AscendProfile,
    /// `torch.profiler`. Sizes are whole blocks, except on the CPU.
    ChromeTrace,
    /// npumem's pool. Sizes are as requested.
    Pool,
}

/// One block. Times count the recording's events from 1, and 0 is its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Its size.
    pub bytes: u64,
    /// When it was allocated; 0 if that was before the recording.
    pub allocated_at: i64,
    /// When the program let go of it.
    pub freed_at: i64,
    /// When its bytes could be used again: later than `freed_at` if it waited for another stream.
    pub reusable_at: i64,
    /// Its stream, numbered from 0 in the order in which they appear.
    pub stream: u32,
    /// An index into [`Recording::origins`].
    pub origin: usize,
    /// Its place among the allocations that the file lists; `None` if it is only inferred.
    pub number: Option<usize>,
    /// The addresses that it occupied, if the file says.
    pub(crate) block: Option<Range<u64>>,
}

/// The two bounds on what an allocator could hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// Its limit.
    pub limit_bytes: u64,
    /// The part of the device that others did not hold.
    pub available_bytes: u64,
}

impl Room {
    /// The lower of the two.
    pub fn bytes(self) -> u64 {
        self.limit_bytes.min(self.available_bytes)
    }
}

/// A request that the job's allocator refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// When.
    pub time: i64,
    /// What was asked for.
    pub bytes: u64,
    /// What the driver had left, if the file says.
    pub device_free_bytes: Option<u64>,
    /// What the allocator could have held, if the file says.
    pub room: Option<Room>,
    /// As in [`Allocation`].
    pub stream: u32,
    /// As in [`Allocation`].
    pub origin: usize,
}

/// The allocations on one device, with those that were made before the recording began.
#[derive(Clone, Debug)]
pub struct Recording {
    kind: RecordingKind,
    device: String,
    device_bytes: Option<u64>,
    allocations: Vec<Allocation>,
    origins: Vec<Origin>,
    refusals: Vec<Refusal>,
    reserved: Vec<(i64, u64)>,
    segments: Vec<Segment>,
    steps: Vec<i64>,
    other_pools: OtherPools,
    caveats: Vec<String>,
    end: i64,
}

impl Recording {
    /// What wrote it.
    pub fn kind(&self) -> RecordingKind {
        self.kind
    }

    /// Such as `cpu`, `cuda:0` or `npu:4`; `device:0` if the file does not show the type.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether `name` is its device. The type may also be given by PyTorch's number, as in `type20:0`.
    pub fn is_of_device(&self, name: &str) -> bool {
        let spelled_out = || {
            let (number, index) = name.strip_prefix("type")?.split_once(':')?;
            Some(format!(
                "{}:{index}",
                chrome::type_name(number.parse().ok()?)?
            ))
        };
        self.device() == name || spelled_out().is_some_and(|name| self.device() == name)
    }

    /// The size of the device, if the file says.
    pub fn device_bytes(&self) -> Option<u64> {
        self.device_bytes
    }

    /// Every block. One that is never freed lasts until [`end`](Self::end).
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// Who made the allocations.
    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    /// The times that it ran out of memory, in order.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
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

    /// The boundaries of the steps that the profiler marked.
    pub fn step_boundaries(&self) -> &[i64] {
        &self.steps
    }

    /// What the same process held outside the recorded allocator.
    pub fn other_pools(&self) -> &OtherPools {
        &self.other_pools
    }

    /// What the file could not show, as sentences.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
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

    /// The pieces of reserved memory that no block occupied at `time`, largest first. Only a snapshot has the
    /// addresses for this.
    pub fn unused_pieces(&self, time: i64) -> Option<Vec<u64>> {
        let blocks = self.live_at(time).filter_map(|live| live.block.clone());
        (!self.segments.is_empty()).then(|| segments::holes(&self.segments, time, blocks))
    }
}
