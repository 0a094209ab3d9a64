//! Runs an allocation trace through the real pool on the mock device, and through models of PyTorch's policies.

mod torch_model;

use npumem::adapter::{self, ALIGNMENT, Block, OutOfMemory, Pool, Request};
use npumem::device::mock::MockDevice;
use npumem::formats::Snapshot;
use npumem::reuse::{Buffer, Load};
pub use torch_model::{TorchPolicy, model_pytorch};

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
}

/// Allocations and frees in order, as a buffer's index and whether it is allocated. At one instant, frees come first.
fn events(buffers: &[Buffer]) -> impl Iterator<Item = (usize, bool)> + use<> {
    let real = buffers
        .iter()
        .enumerate()
        .filter(|(_, buffer)| buffer.size() > 0 && !buffer.lifetime().is_empty());
    let mut events: Vec<_> = real
        .flat_map(|(index, b)| {
            [
                (b.lifetime().start, true, index),
                (b.lifetime().end, false, index),
            ]
        })
        .collect();
    events.sort_unstable();
    events
        .into_iter()
        .map(|(_, allocates, index)| (index, allocates))
}

/// Replays on one stream. Each buffer is one allocation of its whole size; gaps and offsets play no part.
///
/// # Errors
/// If more than 4 TiB are alive at once. Running out of capacity is a result, not an error.
pub fn replay(buffers: &[Buffer], options: &Options) -> adapter::Result<Replay> {
    let Options {
        capacity,
        virtual_memory,
    } = *options;
    let whole: Vec<Buffer> = buffers
        .iter()
        .map(|buffer| Buffer::new("", buffer.lifetime(), buffer.size()))
        .collect();
    let peak_live_bytes = Load::max_of(&whole).bytes();
    if peak_live_bytes > MAX_LIVE_BYTES {
        return Err(adapter::Error::Invalid(
            "more than 4 TiB are alive at once, which is beyond the mock; check the sizes' unit"
                .into(),
        ));
    }
    // No device is endless, so "unlimited" is the first of these doubling limits that is enough.
    let mut roomy = (4 * peak_live_bytes + SPARE_BYTES).max(CARD_BYTES);
    loop {
        let limit = capacity.map_or(roomy, |capacity| capacity.min(roomy));
        let mut replay = Replay {
            peak_live_bytes,
            usage: Usage::default(),
            out_of_memory: None,
            offsets: vec![None; buffers.len()],
        };
        replay.run(buffers, limit, virtual_memory)?;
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
    fn run(&mut self, buffers: &[Buffer], limit: u64, virtual_memory: bool) -> adapter::Result<()> {
        if limit < ALIGNMENT {
            self.usage.failed_at = events(buffers).next().map(|(index, _)| index);
            return Ok(());
        }
        // With room beside the pool, as an arena warns if it takes nearly the whole device.
        let mock = MockDevice::builder()
            .capacity(limit + limit / 8 + SPARE_BYTES)
            .backed(false)
            .virtual_memory(virtual_memory)
            .build();
        let pool = Pool::builder().limit(limit).build(mock.context())?;
        let stream = mock.context().create_stream()?;
        let mut blocks: Vec<Option<Block>> = vec![None; buffers.len()];
        for (index, _) in events(buffers) {
            if let Some(block) = blocks[index].take() {
                pool.free(block)?;
                continue;
            }
            match pool.alloc(
                &stream,
                Request::new(buffers[index].size()).tag(buffers[index].name()),
            ) {
                Ok(block) => {
                    blocks[index] = Some(block);
                    self.offsets[index] = Some(block.address().get());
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
        blocks
            .into_iter()
            .flatten()
            .try_for_each(|block| pool.free(block))
    }

    /// The run for PyTorch's memory viewer. `buffers` are those that were replayed.
    pub fn snapshot(&self, buffers: &[Buffer]) -> Snapshot {
        let mut snapshot = Snapshot::new();
        for (index, allocates) in events(buffers) {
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
