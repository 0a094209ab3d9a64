//! Models of PyTorch's caching allocator, which keeps each stream's blocks apart. They run none of PyTorch's code.

mod expandable;
mod fixed;

use mem_reuse::Buffer;

use super::Usage;
use super::trace::Trace;
use expandable::ExpandableSegments;
use fixed::FixedSegments;

// Addresses only ever grow, so the models count in a type that is wider than sizes.
const MIB: u128 = 1 << 20;
/// Requests are rounded up to a multiple of this.
const MIN_BLOCK: u128 = 512;
/// What torch_npu adds to each request on an Ascend 910B.
const NPU_PADDING: u128 = 32;

/// An allocator of PyTorch's that can be modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TorchPolicy {
    /// The default on CUDA.
    Cuda,
    /// CUDA with `expandable_segments:True`.
    CudaExpandable,
    /// torch_npu's default on an Ascend 910B: the same, with 32 bytes added to each request.
    Npu,
    /// torch_npu with `expandable_segments:True`, which maps pages as npumem's pool does.
    NpuExpandable,
}

impl TorchPolicy {
    /// What the policy would reserve, holding at most `capacity` bytes.
    pub(super) fn model_trace(self, trace: &Trace<'_>, capacity: Option<u64>) -> Usage {
        let pads = matches!(self, Self::Npu | Self::NpuExpandable) && !trace.is_padded;
        let padding = if pads { NPU_PADDING } else { 0 };
        let streams = 0..trace.stream_count();
        match self {
            Self::Cuda | Self::Npu => run(
                streams.map(|_| FixedSegments::default()).collect(),
                padding,
                trace,
                capacity,
            ),
            Self::CudaExpandable => run(
                streams.map(|_| ExpandableSegments::on_cuda()).collect(),
                padding,
                trace,
                capacity,
            ),
            Self::NpuExpandable => run(
                streams.map(|_| ExpandableSegments::on_npu()).collect(),
                padding,
                trace,
                capacity,
            ),
        }
    }
}

/// What PyTorch's default policy would reserve on CUDA.
pub fn model_pytorch(buffers: &[Buffer], capacity: Option<u64>) -> Usage {
    TorchPolicy::Cuda.model_trace(&Trace::new(buffers), capacity)
}

/// PyTorch keeps small and large blocks apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SizeClass {
    Small,
    Large,
}

impl SizeClass {
    fn of(size: u128) -> Self {
        if size <= MIB {
            Self::Small
        } else {
            Self::Large
        }
    }

    /// The least that is taken from the driver for a block of this class.
    fn growth(self) -> u128 {
        match self {
            Self::Small => 2 * MIB,
            Self::Large => 20 * MIB,
        }
    }
}

/// The memory that a model holds.
struct Driver {
    capacity: u128,
    reserved: u128,
    usage: Usage,
}

impl Driver {
    fn has_room(&self, bytes: u128) -> bool {
        self.reserved + bytes <= self.capacity
    }

    fn take(&mut self, bytes: u128, calls: u64) {
        self.reserved += bytes;
        self.usage.driver_calls += calls;
        self.usage.peak_reserved_bytes = self.usage.peak_reserved_bytes.max(self.reserved as u64);
    }

    fn give(&mut self, bytes: u128, calls: u64) {
        self.reserved -= bytes;
        self.usage.driver_calls += calls;
    }
}

/// The blocks of one stream.
trait Allocator {
    /// The address of a new block, or `None` if the driver has no room.
    fn alloc(&mut self, size: u128, driver: &mut Driver) -> Option<u128>;
    fn free(&mut self, address: u128, class: SizeClass);
    /// Gives back to the driver what it can.
    fn empty_cache(&mut self, driver: &mut Driver);
}

fn run(
    mut streams: Vec<impl Allocator>,
    padding: u128,
    trace: &Trace<'_>,
    capacity: Option<u64>,
) -> Usage {
    let mut driver = Driver {
        capacity: capacity.unwrap_or(u64::MAX).into(),
        reserved: 0,
        usage: Usage::default(),
    };
    let mut addresses = vec![0; trace.buffers.len()];
    for &(_, allocates, index) in &trace.events {
        let size = (u128::from(trace.buffers[index].size()) + padding).next_multiple_of(MIN_BLOCK);
        let stream = trace.stream(index);
        if !allocates {
            streams[stream].free(addresses[index], SizeClass::of(size));
            continue;
        }
        let address = streams[stream].alloc(size, &mut driver).or_else(|| {
            streams
                .iter_mut()
                .for_each(|any| any.empty_cache(&mut driver));
            streams[stream].alloc(size, &mut driver)
        });
        let Some(address) = address else {
            driver.usage.failed_at = Some(index);
            break;
        };
        addresses[index] = address;
    }
    driver.usage
}
