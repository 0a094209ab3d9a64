//! What a recording of a real job shows, whatever is then done with its allocations.

mod categories;
mod cause;
mod failure;
mod growth;
mod owners;
mod page;
mod phase;
mod text;
mod verdict;

use mem_trace::{Allocator, Category, DeviceKind, Omission, OtherPools};
use serde::Serialize;

pub use categories::ByCategory;
pub use cause::Cause;
pub(crate) use cause::{BEYOND_ANY_DEVICE, DRIVER_SHARE, FEWER_TENSORS, SEGMENT_SLACK};
pub use failure::RecordedFailure;
pub use growth::{GrowingOwner, Growth};
pub use owners::{Holder, Share};
pub(crate) use phase::Phase;
pub(crate) use verdict::SAME_CARD_SHARE;

use crate::input::{LoadedBuffers, OtherDevice, kind_name};
use crate::options::Capacity;

/// What a recording shows of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Recorded {
    /// The device.
    pub recorded_device: String,
    #[serde(skip)]
    pub(crate) device_kind: DeviceKind,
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
    pub owners: Vec<Holder>,
    /// The same by what they are for, where the file shows that.
    pub by_category: Option<ByCategory>,
    /// One for each block.
    #[serde(skip)]
    categories: Vec<Option<Category>>,
    /// Whether the job checkpoints its activations.
    #[serde(skip)]
    pub(crate) recomputes: bool,
    /// The text of `PYTORCH_CUDA_ALLOC_CONF` or its like, if the file has any.
    pub allocator_settings: Option<String>,
    /// The peak's bytes by module.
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
    omissions: Vec<Omission>,
    #[serde(skip)]
    kind: &'static str,
    /// What was reserved and unused at the peak, largest first, if the file has addresses.
    #[serde(skip)]
    pieces_at_peak: Option<Vec<u64>>,
}

impl Recorded {
    /// `None` if the buffers are a plain CSV's. `card_bytes` is the size of the job's card, if its user knows it.
    pub(crate) fn of(
        loaded: &LoadedBuffers,
        card_bytes: Option<u64>,
        capacity: Option<&Capacity>,
    ) -> Option<Self> {
        let recording = loaded.recording.as_ref()?;
        let categories = categories::of(recording);
        // Where the file leaves the cause open, the card that is asked about settles it, if the job fails there too.
        let failure = RecordedFailure::of(recording, &categories, card_bytes).map(|own| {
            let asked = capacity.filter(|_| own.cause == Cause::Undetermined);
            let there = asked.and_then(|it| {
                RecordedFailure::of(recording, &categories, Some(it.device_bytes()))
            });
            there
                .filter(|it| it.cause != Cause::OtherProcess)
                .unwrap_or(own)
        });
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
        Some(Self {
            recorded_device: recording.device().into(),
            device_kind: recording.device_kind(),
            allocations: blocks.iter().filter_map(|block| block.number()).count(),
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
            recorded_out_of_memory: failure,
            owners: owners::by_name(recording, &categories, peak_time),
            by_category: ByCategory::at(recording, &categories, peak_time),
            categories,
            recomputes: recording.origins().iter().any(phase::is_checkpointed),
            allocator_settings: match recording.allocator() {
                Allocator::Torch(settings) => {
                    settings.configuration.clone().filter(|it| !it.is_empty())
                }
                _ => None,
            },
            modules: owners::by_key(recording, peak_time, |origin| &origin.module),
            operators: owners::by_key(recording, peak_time, |origin| &origin.operator),
            growth: Growth::of(recording),
            outside_bytes: whole
                .zip(reserved)
                .and_then(|(whole, own)| whole.checked_sub(own))
                .filter(|&bytes| bytes > 0),
            other_pools: pools.clone(),
            other_devices: loaded.other_devices.clone(),
            omissions: recording.omissions().into(),
            kind: kind_name(recording),
            pieces_at_peak: recording.unused_pieces(peak_time),
        })
    }
}
