//! A fixed ring of slots that many threads write at once.
//!
//! One atomic addition claims as many consecutive slots as a launch needs. Each slot has a lock of its own,
//! which is contended only by a snapshot or by a writer that is a whole lap ahead.

use std::sync::atomic::{AtomicU64, Ordering};

use device_abstraction::DeviceAddress;
use parking_lot::{Mutex, MutexGuard};

use crate::{Launch, Record, RecordedLaunch, Region};

const SLOT_BYTES: usize = size_of::<Aligned>();
/// A launch is a sequence of cells: two of header, one for each operand, and then its name.
const CELL: usize = 16;
const CELLS_PER_SLOT: usize = 14;
const HEADER_CELLS: usize = 2;

type Cell = [u8; CELL];

#[derive(Clone, Default)]
struct Slot {
    /// Where in the endless sequence of slots it was last written. The sequence starts at 1.
    position: u64,
    /// How many launches that began here have been lost.
    dropped: u64,
    starts_launch: bool,
    cells: [Cell; CELLS_PER_SLOT],
}

/// So that two threads never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Aligned(Mutex<Slot>);

#[repr(align(128))]
struct Cursor(AtomicU64);

pub(crate) struct Ring {
    /// A power of two of them.
    slots: Box<[Aligned]>,
    next: Cursor,
}

fn cell(low: u64, high: u64) -> Cell {
    (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
}

fn halves(cell: Cell) -> (u64, u64) {
    let both = u128::from_le_bytes(cell);
    (both as u64, (both >> 64) as u64)
}

fn pair(low: usize, high: usize) -> u64 {
    (high as u64) << 32 | low as u64
}

fn unpair(both: u64) -> (usize, usize) {
    (both as u32 as usize, (both >> 32) as usize)
}

impl Ring {
    /// The ring is at most 4 GiB, so the lengths of whatever fits in it fit in 32 bits.
    pub(crate) fn new(bytes: u64) -> Self {
        let count = 1 << (bytes.min(1 << 32) / SLOT_BYTES as u64).max(1).ilog2();
        Self {
            slots: (0..count).map(|_| Aligned::default()).collect(),
            next: Cursor(AtomicU64::new(1)),
        }
    }

    #[inline]
    fn lock(&self, position: u64) -> MutexGuard<'_, Slot> {
        self.slots[position as usize & (self.slots.len() - 1)]
            .0
            .lock()
    }

    /// The slot for `position`, unless a later launch has it already.
    #[inline]
    fn claim(&self, position: u64, starts_launch: bool) -> Option<MutexGuard<'_, Slot>> {
        let mut slot = self.lock(position);
        if slot.position > position {
            slot.dropped += u64::from(starts_launch);
            return None;
        }
        slot.dropped += u64::from(slot.starts_launch);
        slot.position = position;
        slot.starts_launch = starts_launch;
        Some(slot)
    }

    pub(crate) fn push(&self, launch: &Launch<'_>) {
        let name = launch.name.as_bytes();
        let [inputs, workspaces, outputs] = launch.operands;
        let count = HEADER_CELLS
            + inputs.len()
            + workspaces.len()
            + outputs.len()
            + name.len().div_ceil(CELL);
        let slots = count.div_ceil(CELLS_PER_SLOT);
        if slots > self.slots.len() {
            self.lock(0).dropped += 1;
            return;
        }
        let first = self.next.0.fetch_add(slots as u64, Ordering::Relaxed);
        let header = [
            cell(launch.step, pair(launch.stream as usize, name.len())),
            cell(pair(inputs.len(), workspaces.len()), outputs.len() as u64),
        ];
        let operand = |region: &Region| cell(region.address.get(), region.size);
        let mut lists = launch.operands;
        let mut name = name;
        for position in first..first + slots as u64 {
            let Some(mut slot) = self.claim(position, position == first) else {
                return;
            };
            let mut at = 0;
            if position == first {
                slot.cells[..HEADER_CELLS].copy_from_slice(&header);
                at = HEADER_CELLS;
            }
            for list in &mut lists {
                let (now, later) = list.split_at(list.len().min(CELLS_PER_SLOT - at));
                slot.cells[at..]
                    .iter_mut()
                    .zip(now)
                    .for_each(|(cell, region)| *cell = operand(region));
                at += now.len();
                *list = later;
            }
            let room = slot.cells[at..].as_flattened_mut();
            let (now, later) = name.split_at(name.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            name = later;
        }
    }

    /// A launch that is being written meanwhile is left out, or counted as dropped.
    pub(crate) fn snapshot(&self) -> Record {
        let mut slots: Vec<Slot> = self
            .slots
            .iter()
            .map(|slot| slot.0.lock().clone())
            .collect();
        slots.sort_by_key(|slot| slot.position);
        let mut record = Record {
            dropped: slots.iter().map(|slot| slot.dropped).sum(),
            launches: Vec::new(),
        };
        for at in (0..slots.len()).filter(|&at| slots[at].starts_launch) {
            match decode(&slots[at..]) {
                Some(launch) => record.launches.push(launch),
                None => record.dropped += 1,
            }
        }
        record
    }

    pub(crate) fn clear(&self) {
        let end = self.next.0.load(Ordering::Relaxed);
        for slot in &self.slots {
            let mut slot = slot.0.lock();
            slot.starts_launch &= slot.position >= end;
            slot.dropped = 0;
        }
    }
}

/// The launch that starts in the first of `slots`, if all of it is there.
fn decode(slots: &[Slot]) -> Option<RecordedLaunch> {
    let run = slots
        .iter()
        .zip(slots[0].position..)
        .take_while(|(slot, position)| slot.position == *position);
    let mut cells = run.flat_map(|(slot, _)| slot.cells);
    let (step, stream_and_name) = halves(cells.next()?);
    let (counts, outputs) = halves(cells.next()?);
    let (stream, name_len) = unpair(stream_and_name);
    let (inputs, workspaces) = unpair(counts);
    let mut regions = |count: usize| -> Option<Vec<Region>> {
        let region = |(address, size)| Region::new(DeviceAddress::new(address), size);
        (0..count)
            .map(|_| cells.next().map(halves).map(region))
            .collect()
    };
    let inputs = regions(inputs)?;
    let workspaces = regions(workspaces)?;
    let outputs = regions(outputs as usize)?;
    let name: Vec<u8> = cells.flatten().take(name_len).collect();
    let name = String::from_utf8(name)
        .ok()
        .filter(|name| name.len() == name_len)?;
    Some(RecordedLaunch {
        name,
        step: Some(step),
        stream: Some(stream as u32),
        inputs,
        workspaces,
        outputs,
    })
}
