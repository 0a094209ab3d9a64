//! Hands out device memory: an [`Arena`] for what is planned, and a [`Pool`] for what is not.
//!
//! ```
//! use device_abstraction::mock::MockDevice;
//! use mem_adapter::{Arena, Pool};
//!
//! let mock = MockDevice::new(32 << 30);
//! let arena = Arena::builder().limit(8 << 30).build(mock.context())?;
//! let weights = arena.alloc_static(1 << 30, "weights")?;
//! let activations = arena.alloc_dynamic(2 << 30, "graph 0")?;
//! assert!(activations.address() < weights.address());
//!
//! let pool = Pool::builder().build_in(&arena)?;
//! let stream = mock.context().create_stream()?;
//! let block = pool.alloc(&stream, 1000)?;
//! stream.fill(&pool.buffer(block)?, 0)?;
//! pool.free(block)?; // at once: whatever reuses it on this stream runs after the fill
//! assert!(pool.free(block).is_err());
//! # Ok::<(), mem_adapter::Error>(())
//! ```
//!
//! Blocks start at multiples of [`ALIGNMENT`] and are rounded up to it. Any further padding that kernels
//! need is the caller's to add. [`RangeAllocator`] is the pool's core, and can manage any range of numbers.
//!
//! **Invariant:** a failed allocation leaves every block and every byte count as it was, and
//! [`OutOfMemory`] says why it failed.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod arena;
mod error;
mod gaps;
mod pool;
mod range;

use std::sync::atomic::{AtomicU32, Ordering};

pub use arena::{Arena, ArenaBlock, ArenaBlockInfo, ArenaBuilder, ArenaDetails, ArenaStats};
pub use error::{Cause, Error, OutOfMemory, Result, TagTotal};
pub use pool::{
    Activity, Block, BlockInfo, BlockState, Meter, Pool, PoolBuilder, PoolStats, QueuedEvent,
    Request, Segment,
};
#[doc(hidden)]
pub use pool::{Advisor, Place, Spot, Survey};
pub use range::{Allocation, RangeAllocator};

/// Every block's address and footprint are multiples of this many bytes.
pub const ALIGNMENT: u64 = 512;

/// The least multiple of [`ALIGNMENT`] that is at least `bytes`; `None` past 2⁶⁴.
pub const fn align_up(bytes: u64) -> Option<u64> {
    bytes.checked_next_multiple_of(ALIGNMENT)
}

/// The greatest multiple of [`ALIGNMENT`] that is at most `bytes`.
///
/// ```
/// use mem_adapter::{align_down, align_up};
///
/// assert_eq!([0, 511, 512, 1025].map(align_down), [0, 0, 512, 1024]);
/// assert_eq!([0, 1, 512, u64::MAX].map(align_up), [Some(0), Some(512), Some(512), None]);
/// ```
pub const fn align_down(bytes: u64) -> u64 {
    round_down(bytes, ALIGNMENT)
}

/// The bytes that a request occupies. Zero takes a unit too, so that its address is its own.
/// A size that cannot be rounded saturates, and so fits nowhere.
#[inline]
fn footprint(bytes: u64) -> u64 {
    align_up(bytes.max(1)).unwrap_or(u64::MAX)
}

const fn round_down(bytes: u64, unit: u64) -> u64 {
    bytes - bytes % unit
}

/// A number by which an allocator tells its own handles from those of others.
fn new_identity() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

// So that a user of this crate alone can name the types in its API.
pub use device_abstraction;
