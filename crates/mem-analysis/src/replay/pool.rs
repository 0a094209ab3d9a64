//! Runs a trace through the real pool on the mock device.

use device_abstraction::mock::MockDevice;
use mem_adapter::{self as adapter, ALIGNMENT, Block, OutOfMemory, Pool, Request};
use mem_formats::Snapshot;
use mem_guide::Guide;
use mem_reuse::Buffer;

use super::Usage;
use super::trace::Trace;

/// The mock maps page by page, so traces with more alive than this are refused.
const MAX_LIVE_BYTES: u64 = 4 << 40;
const SPARE_BYTES: u64 = 64 << 20;
/// With no capacity given, the pool has at least the room of a large card.
const CARD_BYTES: u64 = 64 << 30;

/// The device that a trace is replayed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    capacity: Option<u64>,
    virtual_memory: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capacity: None,
            virtual_memory: true,
        }
    }
}

impl Options {
    /// Unlimited memory, in pages that can be mapped.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that the pool may hold; `None` for no limit. With virtual memory, only whole pages count.
    pub fn capacity(self, bytes: impl Into<Option<u64>>) -> Self {
        Self {
            capacity: bytes.into(),
            ..self
        }
    }

    /// With `false`, the device cannot map pages.
    pub fn virtual_memory(self, virtual_memory: bool) -> Self {
        Self {
            virtual_memory,
            ..self
        }
    }
}

/// The pool's run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replay {
    /// The most bytes that the whole trace has alive at once.
    pub peak_live_bytes: u64,
    /// What the pool needed.
    pub usage: Usage,
    /// The pool's diagnosis, if it failed.
    pub out_of_memory: Option<OutOfMemory>,
    /// Each buffer's address, counted from the lowest one used; `None` if it got none.
    pub offsets: Vec<Option<u64>>,
    /// What the pool held from each time on.
    pub reserved: Vec<(i64, u64)>,
    pub(super) followed_requests: u64,
}

/// Replays on one stream. Each buffer is one allocation of its whole size; gaps and offsets play no part.
///
/// # Errors
/// If more than 4 TiB are alive at once. Running out of capacity is a result, not an error.
pub fn replay(buffers: &[Buffer], options: &Options) -> adapter::Result<Replay> {
    replay_trace(&Trace::new(buffers), options, None)
}

pub(super) fn replay_trace(
    trace: &Trace<'_>,
    options: &Options,
    guide: Option<&Guide>,
) -> adapter::Result<Replay> {
    let Options {
        capacity,
        virtual_memory,
    } = *options;
    let peak_live_bytes = trace.peak_live_bytes();
    let most_held = peak_live_bytes.min(capacity.unwrap_or(u64::MAX));
    if most_held > MAX_LIVE_BYTES {
        // `replay` is declared to return the pool's error, which has no variant for a limit of the mock.
        return Err(adapter::Error::Invalid(
            "more than 4 TiB are alive at once, which is beyond the mock; check the sizes' unit"
                .into(),
        ));
    }
    // No device is endless, so "unlimited" is the first of these doubling limits that is enough.
    let mut roomy = (4 * most_held + SPARE_BYTES).max(CARD_BYTES);
    loop {
        let limit = capacity.map_or(roomy, |capacity| capacity.min(roomy));
        let mut replay = Replay {
            peak_live_bytes,
            usage: Usage::default(),
            out_of_memory: None,
            offsets: vec![None; trace.buffers.len()],
            reserved: Vec::new(),
            followed_requests: 0,
        };
        replay.run(trace, limit, virtual_memory, guide)?;
        if replay.usage.failed_at.is_none() || Some(limit) == capacity {
            let lowest = replay.offsets.iter().flatten().copied().min().unwrap_or(0);
            replay
                .offsets
                .iter_mut()
                .flatten()
                .for_each(|address| *address -= lowest);
            return Ok(replay);
        }
        roomy *= 2;
    }
}

impl Replay {
    /// Whether the same run also fits a lower limit. Near its limit the pool moves pages, so the peak cannot tell.
    pub(super) fn fits_within(
        &self,
        limit: u64,
        trace: &Trace<'_>,
        options: &Options,
        guide: Option<&Guide>,
    ) -> adapter::Result<bool> {
        if self.usage.failed_at.is_some() || self.peak_live_bytes > limit {
            return Ok(false);
        }
        Ok(self.usage.peak_reserved_bytes <= limit
            || replay_trace(trace, &options.capacity(limit), guide)?
                .usage
                .failed_at
                .is_none())
    }

    fn run(
        &mut self,
        trace: &Trace<'_>,
        limit: u64,
        virtual_memory: bool,
        guide: Option<&Guide>,
    ) -> adapter::Result<()> {
        let buffers = trace.buffers;
        if limit < ALIGNMENT {
            self.usage.failed_at = trace.events.first().map(|&(.., index)| index);
            return Ok(());
        }
        // With room beside the pool, as an arena warns if it takes nearly the whole device.
        let mock = MockDevice::builder()
            .capacity(limit + limit / 8 + SPARE_BYTES)
            .backed(false)
            .virtual_memory(virtual_memory)
            .build();
        let mut builder = Pool::builder().limit(limit);
        if let Some(guide) = guide {
            builder = guide.attach(builder);
        }
        let pool = builder.build(mock.context())?;
        let streams = (0..trace.stream_count()).map(|_| mock.context().create_stream());
        let streams = streams.collect::<Result<Vec<_>, _>>()?;
        let mut blocks: Vec<Option<Block>> = vec![None; buffers.len()];
        for &(time, _, index) in &trace.events {
            if let Some(block) = blocks[index].take() {
                pool.free(block)?;
                continue;
            }
            match pool.alloc(
                &streams[trace.stream(index)],
                Request::new(buffers[index].size()).tag(buffers[index].name()),
            ) {
                Ok(block) => {
                    blocks[index] = Some(block);
                    self.offsets[index] = Some(block.address().get());
                    let reserved = pool.stats().reserved_bytes;
                    if self
                        .reserved
                        .last()
                        .is_none_or(|&(_, last)| last != reserved)
                    {
                        self.reserved.push((time, reserved));
                    }
                }
                Err(adapter::Error::OutOfMemory(diagnosis)) => {
                    // The mock's own size would only mislead.
                    let mut diagnosis = *diagnosis;
                    diagnosis.device = None;
                    self.usage.failed_at = Some(index);
                    self.out_of_memory = Some(diagnosis);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        let stats = pool.stats();
        self.usage.peak_reserved_bytes = stats.peak_reserved_bytes;
        self.usage.driver_calls = stats.driver_calls;
        self.followed_requests = stats.followed_requests;
        blocks
            .into_iter()
            .flatten()
            .try_for_each(|block| pool.free(block))
    }

    /// The run for PyTorch's memory viewer. `buffers` are those that were replayed.
    pub fn snapshot(&self, buffers: &[Buffer]) -> Snapshot {
        let mut snapshot = Snapshot::new();
        for (_, allocates, index) in Trace::new(buffers).events {
            let name = buffers[index].name();
            let size = buffers[index].size();
            match self.offsets[index] {
                Some(offset) if allocates => snapshot.alloc(
                    name,
                    offset..offset + size.next_multiple_of(ALIGNMENT),
                    size,
                ),
                Some(offset) => snapshot.free(offset),
                None => {
                    snapshot.out_of_memory(
                        name,
                        size,
                        self.out_of_memory
                            .as_ref()
                            .map_or(0, |oom| oom.limit.saturating_sub(oom.live)),
                    );
                    break;
                }
            }
        }
        snapshot
    }
}
