//! The stream-ordered pool.
//!
//! Each stream has a cache with a lock of its own, and most calls touch nothing else. A request that its cache
//! cannot serve locks the whole pool, and gets a range from the source: mapped pages, or the arena. If the source
//! has none, the request reclaims what streams have freed.
//!
//! **Invariant:** no lock is held while the device is polled or waited for, or while a stream is dropped.

mod advice;
mod advised;
mod block;
mod builder;
mod cache;
mod calls;
mod class;
mod fence;
mod guidance;
mod hooks;
mod inner;
mod locked;
mod meter;
mod pages;
mod pending;
mod reclaim;
mod report;
mod request;
mod runs;
mod source;
mod table;

pub use advice::{Advisor, Place, Spot, Survey};
pub use block::Block;
pub use builder::PoolBuilder;
pub use calls::Pool;
pub use fence::QueuedEvent;
pub use hooks::Activity;
pub use meter::Meter;
pub use report::{BlockInfo, BlockState, PoolStats, Segment};
pub use request::Request;
