//! What every allocator is given, and what each reports.

use mem_formats::{Recording, RecordingKind};
use mem_reuse::Buffer;

/// A trace with more streams has them share, as no card has many more.
const MAX_STREAMS: u32 = 256;

/// What an allocator needed for a trace, up to its end or its first failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The most bytes held from the device at once.
    pub peak_reserved_bytes: u64,
    /// Calls to obtain, move or return memory.
    pub driver_calls: u64,
    /// The index of the buffer that could not be allocated.
    pub failed_at: Option<usize>,
}

/// Buffers as a sequence of requests.
pub(super) struct Trace<'a> {
    pub(super) buffers: &'a [Buffer],
    /// Each event's time, whether it allocates, and its buffer. At one instant, frees come first.
    pub(super) events: Vec<(i64, bool, usize)>,
    /// By buffer; empty if there is only one.
    streams: Vec<u32>,
    /// The sizes are torch_npu's blocks, with its padding.
    pub(super) is_padded: bool,
}

impl<'a> Trace<'a> {
    pub(super) fn new(buffers: &'a [Buffer]) -> Self {
        let mut events = Vec::with_capacity(2 * buffers.len());
        for (index, buffer) in buffers.iter().enumerate() {
            let life = buffer.lifetime();
            if buffer.size() > 0 && !life.is_empty() {
                events.extend([(life.start, true, index), (life.end, false, index)]);
            }
        }
        events.sort_unstable();
        Self {
            buffers,
            events,
            streams: Vec::new(),
            is_padded: false,
        }
    }

    /// `streams` has one entry for each buffer. `recording` is where they came from, if from one.
    pub(super) fn recorded(
        buffers: &'a [Buffer],
        streams: impl Iterator<Item = u32>,
        recording: Option<&Recording>,
    ) -> Self {
        Self {
            streams: streams.map(|stream| stream % MAX_STREAMS).collect(),
            is_padded: recording.map(Recording::kind) == Some(RecordingKind::AscendProfile),
            ..Self::new(buffers)
        }
    }

    pub(super) fn stream(&self, buffer: usize) -> usize {
        self.streams
            .get(buffer)
            .map_or(0, |&stream| stream as usize)
    }

    pub(super) fn stream_count(&self) -> usize {
        self.streams
            .iter()
            .max()
            .map_or(1, |&last| last as usize + 1)
    }

    /// Each buffer counts whole, whatever gaps it has.
    pub(super) fn peak_live_bytes(&self) -> u64 {
        let mut live = 0u128;
        let mut peak = 0;
        for &(_, allocates, index) in &self.events {
            let size = u128::from(self.buffers[index].size());
            live = if allocates { live + size } else { live - size };
            peak = peak.max(live);
        }
        u64::try_from(peak).unwrap_or(u64::MAX)
    }
}
