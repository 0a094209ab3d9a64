//! What an allocator reports, as C sees it.

use std::ffi::c_void;

use npumem::adapter::PoolStats;
use serde::Serialize;

/// An allocator's numbers at one moment. Later releases add fields only at the end.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NpumemStats {
    /// The bytes that live blocks asked for, with their extra bytes.
    pub live_bytes: u64,
    /// The bytes that they occupy, with rounding.
    pub allocated_bytes: u64,
    /// The bytes of freed blocks that other streams may still be using.
    pub pending_bytes: u64,
    /// The bytes that the pool holds.
    pub reserved_bytes: u64,
    /// The most that it may hold.
    pub limit: u64,
    /// The most that `live_bytes` has been.
    pub peak_live_bytes: u64,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: u64,
    /// How many blocks are live.
    pub live_blocks: u64,
    /// Driver calls made to obtain, move or return memory.
    pub driver_calls: u64,
    /// How often the host was made to wait for the device.
    pub waits: u64,
    /// How many requests were refused for lack of memory.
    pub refusals: u64,
    /// How many requests there were, if the pool has a guide or learns.
    pub guided_requests: u64,
    /// How many of those went where the plan says.
    pub followed_requests: u64,
}

impl NpumemStats {
    pub(crate) fn new(pool: &PoolStats, refusals: u64) -> Self {
        Self {
            live_bytes: pool.live_bytes,
            allocated_bytes: pool.allocated_bytes,
            pending_bytes: pool.pending_bytes,
            reserved_bytes: pool.reserved_bytes,
            limit: pool.limit,
            peak_live_bytes: pool.peak_live_bytes,
            peak_reserved_bytes: pool.peak_reserved_bytes,
            live_blocks: pool.live_blocks,
            driver_calls: pool.driver_calls,
            waits: pool.waits,
            refusals,
            guided_requests: pool.guided_requests,
            followed_requests: pool.followed_requests,
        }
    }
}

/// One of PyTorch's statistics.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NpumemCount {
    /// Its value.
    pub current: u64,
    /// The most that it has been.
    pub peak: u64,
    /// The sum of its rises.
    pub allocated: u64,
    /// The sum of its falls.
    pub freed: u64,
}

/// PyTorch's statistics. Each three are for all blocks, those of up to 1 MiB, and the larger ones.
/// Later releases add fields only at the end.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NpumemCounts {
    /// The live blocks.
    pub allocation: [NpumemCount; 3],
    /// The bytes that they occupy.
    pub allocated_bytes: [NpumemCount; 3],
    /// The bytes that the active blocks asked for, without their extra bytes.
    pub requested_bytes: [NpumemCount; 3],
    /// The blocks that are live, or wait for another stream.
    pub active: [NpumemCount; 3],
    /// The bytes that they occupy.
    pub active_bytes: [NpumemCount; 3],
    /// The bytes that the pool holds.
    pub reserved_bytes: NpumemCount,
    /// How many requests were refused for lack of memory.
    pub refusals: u64,
}

impl NpumemCounts {
    pub(crate) fn each_mut(&mut self) -> impl Iterator<Item = &mut NpumemCount> {
        let by_class = [
            &mut self.allocation,
            &mut self.allocated_bytes,
            &mut self.requested_bytes,
            &mut self.active,
            &mut self.active_bytes,
        ];
        by_class
            .into_iter()
            .flatten()
            .chain([&mut self.reserved_bytes])
    }
}

/// A live block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct NpumemBlock {
    /// The bytes that it occupies.
    pub bytes: u64,
    /// The bytes that were asked for, without the extra bytes.
    pub requested_bytes: u64,
    /// The stream that it was allocated for.
    pub stream: *mut c_void,
    /// Its device.
    pub device: std::ffi::c_int,
}

/// A block or a hole. A segment is a longest run of them that one stream holds, or none.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct NpumemPiece {
    /// Its first byte.
    pub address: *mut c_void,
    /// Its length.
    pub bytes: u64,
    /// The bytes that were asked for, without the extra bytes; 0 for a hole.
    pub requested_bytes: u64,
    /// The stream that holds it, or null.
    pub stream: *mut c_void,
    /// Whether it is the first of its segment.
    pub starts_segment: bool,
    /// Whether it is a block that has not been freed.
    pub is_live: bool,
}
