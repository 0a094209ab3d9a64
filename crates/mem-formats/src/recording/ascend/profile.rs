//! A profile's rows, and the recordings that they make.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use mem_trace::{
    Allocator, DeviceKind, Omission, Origin, OtherPools, Recording, RecordingBuilder, RecordingKind,
};

use super::row::{ROUNDING_BYTES, Row};
use super::workspaces;
use crate::Error;

pub(super) const WORKSPACE: &str = "WORKSPACE";

#[derive(Clone, Debug, Default)]
pub(super) struct Device {
    pub(super) rows: Vec<Row>,
    pub(super) other_pools: OtherPools,
    /// By time, the live bytes in each sample of the allocator of workspaces.
    pub(super) workspace_samples: HashMap<i128, u64>,
}

/// The memory tables of one process's profile.
#[derive(Clone, Debug, Default)]
pub struct AscendProfile {
    pub(super) devices: BTreeMap<String, Device>,
    /// The boundaries of steps, in order.
    pub(super) steps: Vec<i128>,
}

/// What happens to a row. At one instant, they happen in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    LetGo,
    Free,
    Alloc,
    /// Of a block that was allocated in the same instant.
    FreeAtOnce,
}

impl AscendProfile {
    /// One recording for each device.
    ///
    /// # Errors
    /// If the profile holds no allocation.
    pub fn into_recordings(self) -> Result<Vec<Recording>, Error> {
        let used = self
            .devices
            .into_iter()
            .filter(|(_, device)| !device.rows.is_empty());
        let recordings = used.map(|(name, device)| device.into_recording(&name, &self.steps));
        let recordings = recordings.collect::<Result<Vec<_>, _>>()?;
        if recordings.is_empty() {
            return Err(Error::NoAllocations {
                kind: "profile",
                how_to_record: "profile again with profile_memory=True",
            });
        }
        Ok(recordings)
    }
}

impl Device {
    /// Takes in one of the profiler's samples.
    pub(super) fn sample(
        &mut self,
        component: &str,
        allocated: Option<u64>,
        reserved: Option<u64>,
    ) {
        let pools = &mut self.other_pools;
        let raise = |peak: &mut Option<u64>, bytes: Option<u64>| *peak = bytes.max(*peak);
        match component.to_ascii_uppercase().as_str() {
            "GE" => raise(&mut pools.ge_peak_live_bytes, allocated),
            "APP" => raise(&mut pools.process_peak_reserved_bytes, reserved),
            "DEVICE" => raise(&mut pools.device_peak_used_bytes, reserved),
            WORKSPACE => {
                raise(&mut pools.workspace_peak_live_bytes, allocated);
                raise(&mut pools.workspace_peak_reserved_bytes, reserved);
            }
            both if both.ends_with("+GE") => {
                raise(&mut pools.with_ge_peak_live_bytes, allocated);
                raise(&mut pools.with_ge_peak_reserved_bytes, reserved);
            }
            _ => {}
        }
    }

    fn into_recording(mut self, name: &str, steps: &[i128]) -> Result<Recording, Error> {
        let device = mem_trace::Device::named(name);
        let is_npu = device.kind() == DeviceKind::Npu;
        let mut builder = RecordingBuilder::new(RecordingKind::AscendProfile, device);
        if is_npu {
            builder.set_padding(DeviceKind::Npu.padding_bytes());
        }
        let all = std::mem::take(&mut self.rows);
        let (mut rows, of_ge): (Vec<_>, _) = all.into_iter().partition(|row| !row.is_ge);
        if rows.is_empty() {
            builder.omit(Omission::OnlyGraphEngine);
            rows = of_ge;
        } else {
            for row in of_ge {
                self.sample("GE", row.total_allocated, row.total_reserved);
            }
            for row in workspaces::take_from(&mut rows, &self.workspace_samples) {
                self.sample(WORKSPACE, row.total_allocated, row.total_reserved);
            }
            builder.set_allocator(Allocator::Torch(Default::default()));
            builder.set_other_pools(self.other_pools);
        }
        if rows.iter().all(|row| row.total_allocated.is_none()) {
            builder.omit(Omission::NoTotals);
        }
        if has_rounded_times(&rows) {
            builder.omit(Omission::RoundedTimes);
        }
        replay(&rows, steps, &mut builder);
        crate::recording::finish(builder, ROUNDING_BYTES)
    }
}

/// The profiler's clock counts nanoseconds, so it hardly ever gives two allocations one time.
fn has_rounded_times(rows: &[Row]) -> bool {
    let times: Vec<i128> = rows.iter().filter_map(|row| row.allocated_at).collect();
    2 * HashSet::<_>::from_iter(&times).len() < times.len()
}

fn events(rows: &[Row]) -> Vec<(i128, Event, usize)> {
    let mut events = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        events.extend(row.allocated_at.map(|time| (time, Event::Alloc, index)));
        let Some(released) = row.released_at else {
            continue;
        };
        match (row.allocated_at, row.reusable_at) {
            (Some(born), _) if released <= born => events.push((born, Event::FreeAtOnce, index)),
            (Some(_), Some(reusable)) if reusable > released => {
                events.extend([
                    (released, Event::LetGo, index),
                    (reusable, Event::Free, index),
                ]);
            }
            _ => events.push((released, Event::Free, index)),
        }
    }
    // Where times tie, a rising total gives the order, however the rows were sorted.
    events.sort_by_key(|&(time, event, index)| (time, event, rows[index].total_allocated));
    events
}

fn replay(rows: &[Row], steps: &[i128], builder: &mut RecordingBuilder) {
    let events = events(rows);
    let mut origins: HashMap<&str, usize> = HashMap::new();
    let mut blocks = vec![None; rows.len()];
    let mut steps = steps.iter().peekable();
    let has_totals = rows
        .iter()
        .any(|row| row.allocated_at.is_some() && row.total_allocated.is_some());
    for (time, event, index) in events {
        while steps.next_if(|&&boundary| boundary <= time).is_some() {
            builder.mark_step();
        }
        let row = &rows[index];
        match (event, blocks[index]) {
            (Event::Alloc, _) => {
                if let Some(total) = row.total_allocated {
                    builder.match_total(total.saturating_sub(row.bytes));
                }
                let origin = *origins
                    .entry(&row.name)
                    .or_insert_with(|| match row.name.as_str() {
                        "" => RecordingBuilder::UNKNOWN,
                        name => builder.add_origin(Origin::of_operator(name)),
                    });
                blocks[index] = Some(builder.alloc(row.bytes, row.stream, origin));
                if let Some(reserved) = row.total_reserved {
                    builder.note_reserved(reserved);
                }
            }
            (Event::LetGo, Some(block)) => builder.let_go(block),
            (_, Some(block)) => builder.free(block),
            // The next total shows it.
            (_, None) if has_totals && builder.now() > 0 => {}
            (_, None) => builder.free_unlisted(row.bytes),
        }
    }
    steps.for_each(|_| builder.mark_step());
}
