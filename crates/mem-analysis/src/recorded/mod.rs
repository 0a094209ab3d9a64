//! What a recording of a real job shows, whatever is then done with its allocations.

mod failure;
mod growth;
mod owners;
mod text;

use mem_report::{Owner as PageOwner, Report};
use mem_trace::{DeviceKind, OtherPools, Recording, RecordingKind};
use serde::Serialize;

pub use failure::{Cause, RecordedFailure};
pub use growth::{GrowingOwner, Growth};
pub use owners::{Owner, Share};

use crate::input::LoadedBuffers;
use crate::units::{rough_size, size};

/// The kinds of device whose allocators are modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Card {
    Npu,
    Cuda,
}

impl Card {
    fn of(kind: DeviceKind) -> Option<Self> {
        match kind {
            DeviceKind::Npu => Some(Self::Npu),
            DeviceKind::Cuda => Some(Self::Cuda),
            _ => None,
        }
    }
}

/// What a recording shows of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Recorded {
    /// The device.
    pub recorded_device: String,
    #[serde(skip)]
    pub(crate) card: Option<Card>,
    /// How many allocations the file lists.
    pub allocations: usize,
    /// On how many streams.
    pub streams: usize,
    /// The most that was live at once, with what was held before. The answer serialises it.
    #[serde(skip)]
    pub peak_live_bytes: u64,
    /// When, in events from the start.
    pub peak_time: i64,
    /// What was allocated before the recording began.
    pub held_before_bytes: u64,
    /// What had been freed at the peak, and still waited for another stream.
    pub waiting_at_peak_bytes: u64,
    /// The most that the job's allocator held from the device.
    pub recorded_peak_reserved_bytes: Option<u64>,
    /// The last request that was refused.
    pub recorded_out_of_memory: Option<RecordedFailure>,
    /// Who held the memory at the peak, largest first.
    pub owners: Vec<Owner>,
    /// The same by module.
    pub modules: Vec<Share>,
    /// The same by operator.
    pub operators: Vec<Share>,
    /// What grows from step to step; `None` if there are too few steps to tell.
    pub growth: Option<Growth>,
    /// The most that the process held beyond its allocator's peak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_bytes: Option<u64>,
    /// The figures behind that.
    #[serde(flatten)]
    pub other_pools: OtherPools,
    /// The file's other devices.
    pub other_devices: Vec<OtherDevice>,
    #[serde(skip)]
    pub(crate) caveats: Vec<String>,
    #[serde(skip)]
    kind: &'static str,
    /// What was reserved and unused at the peak, largest first, if the file has addresses.
    #[serde(skip)]
    pieces_at_peak: Option<Vec<u64>>,
}

/// A device that the answer is not about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OtherDevice {
    /// Its name, for `--trace-device`.
    pub device: String,
    /// The most that was live on it.
    pub peak_live_bytes: u64,
    /// Whether it ran out of memory.
    pub ran_out_of_memory: bool,
}

impl OtherDevice {
    pub(crate) fn of(recording: &Recording) -> Self {
        Self {
            device: recording.device().into(),
            peak_live_bytes: recording.peak().1,
            ran_out_of_memory: !recording.refusals().is_empty(),
        }
    }
}

pub(crate) fn kind_name(recording: &Recording) -> &'static str {
    match recording.kind() {
        RecordingKind::Snapshot => "a memory snapshot",
        RecordingKind::AscendProfile => "an Ascend profile",
        RecordingKind::ChromeTrace => "a profiler trace",
        _ => "a pool's recording",
    }
}

impl Recorded {
    /// `None` if the buffers are a plain CSV's.
    pub(crate) fn of(loaded: &LoadedBuffers, capacity: Option<u64>) -> Option<Self> {
        let recording = loaded.recording.as_ref()?;
        let blocks = recording.allocations();
        let (peak_time, peak_live_bytes) = recording.peak();
        let reserved = recording.peak_reserved_bytes();
        let pools = recording.other_pools();
        let with_ge = reserved
            .zip(pools.ge_peak_live_bytes)
            .map(|(own, ge)| own.saturating_add(ge));
        let workspaces = pools.workspace_peak_reserved_bytes.unwrap_or(0);
        let all_pools = (pools.with_ge_peak_reserved_bytes.or(with_ge).or(reserved))
            .map(|bytes| bytes.saturating_add(workspaces));
        let whole = pools.process_peak_reserved_bytes.max(all_pools);
        let waiting = blocks
            .iter()
            .filter(|block| (block.freed_at..block.reusable_at).contains(&peak_time));
        let mut recorded = Self {
            recorded_device: recording.device().into(),
            card: Card::of(recording.device_kind()),
            allocations: blocks.iter().filter_map(|block| block.number).count(),
            streams: blocks
                .iter()
                .map(|block| block.stream as usize + 1)
                .max()
                .unwrap_or(1),
            peak_live_bytes,
            peak_time,
            held_before_bytes: recording.held_before_bytes(),
            waiting_at_peak_bytes: waiting.map(|block| block.bytes).sum(),
            recorded_peak_reserved_bytes: reserved,
            recorded_out_of_memory: RecordedFailure::of(recording, capacity),
            owners: owners::by_name(recording, peak_time),
            modules: owners::by_key(recording, peak_time, |origin| &origin.module),
            operators: owners::by_key(recording, peak_time, |origin| &origin.operator),
            growth: Growth::of(recording),
            outside_bytes: whole
                .zip(reserved)
                .and_then(|(whole, own)| whole.checked_sub(own))
                .filter(|&bytes| bytes > 0),
            other_pools: pools.clone(),
            other_devices: loaded.other_devices.clone(),
            caveats: recording
                .omissions()
                .iter()
                .map(ToString::to_string)
                .collect(),
            kind: kind_name(recording),
            pieces_at_peak: recording.unused_pieces(peak_time),
        };
        recorded.add_caveats(capacity);
        Some(recorded)
    }

    fn add_caveats(&mut self, capacity: Option<u64>) {
        if self.recorded_out_of_memory.is_some() {
            self.caveats.push(match capacity {
                Some(_) => "The refused request counts against the capacity. What the job would have needed after it is not in the recording.",
                None => "The peak leaves out the refused request, which counts once you give --capacity.",
            }.into());
        }
        if self.outside_bytes.is_none() {
            self.caveats.push("Not in the recording: what the driver, communication libraries and other processes hold.".into());
        }
        let describe = |other: &OtherDevice| {
            let failed = if other.ran_out_of_memory {
                ", out of memory"
            } else {
                ""
            };
            format!(
                "{} (peak {}{failed})",
                other.device,
                rough_size(other.peak_live_bytes)
            )
        };
        if !self.other_devices.is_empty() {
            let others = Vec::from_iter(self.other_devices.iter().map(describe)).join(", ");
            self.caveats.push(format!(
                "This is about {} alone. --trace-device picks another: {others}.",
                self.recorded_device
            ));
        }
    }

    /// What to add to "fits, with `spare` bytes to spare".
    pub(crate) fn qualifications(&self, capacity: u64, spare: u64) -> Vec<String> {
        let mut sentences = Vec::new();
        if let Some(outside) = self.outside_bytes.filter(|&outside| outside > spare) {
            sentences.push(format!(
                "The process also held {} outside this allocator. If that must fit the capacity too, it does not fit.",
                size(outside)
            ));
        }
        for other in &self.other_devices {
            if other.device != "cpu" && other.peak_live_bytes > capacity {
                sentences.push(format!("{} does not fit.", other.device));
            }
        }
        if let Some(failure) = &self.recorded_out_of_memory {
            sentences.push(
                "That holds up to the recorded failure; the job may need more after it.".into(),
            );
            if failure.device_free_bytes.is_some() && failure.needed() > failure.room() {
                sentences.push(format!(
                    "It does not fit the {} that the job could have when it failed, with any allocator.",
                    rough_size(failure.room())
                ));
            }
        }
        sentences
    }

    /// Adds the owners, the failure and the recorded curve to a page that draws these of `loaded`'s buffers.
    pub(crate) fn add_to(
        &self,
        mut report: Report,
        loaded: &LoadedBuffers,
        drawn: impl Iterator<Item = usize>,
    ) -> Report {
        let Some(recording) = &loaded.recording else {
            return report;
        };
        let owner = |origin: &mem_trace::Origin| {
            let text = |known: &Option<std::sync::Arc<str>>| {
                known.as_deref().unwrap_or_default().to_owned()
            };
            PageOwner::new(&*origin.name)
                .module(text(&origin.module))
                .operator(text(&origin.operator))
                .stack(origin.stack.iter().map(|frame| &**frame))
        };
        let origins: Vec<usize> = loaded.sources().map(|(_, origin)| origin).collect();
        report = report
            .owners(
                recording.origins().iter().map(owner),
                drawn.map(|index| origins[index]),
            )
            .setting(
                "Recording",
                format!("{} of {}", self.kind, self.recorded_device),
            )
            .fact(
                "Held before the recording",
                rough_size(self.held_before_bytes),
            );
        if let Some(peak) = self.recorded_peak_reserved_bytes {
            report = report
                .fact("Reserved, as recorded", rough_size(peak))
                .reserved("reserved, as recorded", recording.reserved());
        }
        if let Some(failure) = &self.recorded_out_of_memory {
            report = report.failure(
                failure.time,
                format!("{} {}", failure.headline(), failure.cause_text),
            );
        }
        if let Some(growth) = self
            .growth
            .as_ref()
            .filter(|growth| !growth.owners.is_empty())
        {
            let rows = growth
                .owners
                .iter()
                .map(|owner| [owner.name.to_string(), rough_size(owner.bytes_per_step)]);
            report = report.table(growth.headline(), ["Owner", "Each step"], rows);
        }
        report
    }
}
