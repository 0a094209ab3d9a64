//! Planned offsets for a framework that has no graph.
//!
//! A [`Recorder`] notes a pool's requests in a [`Recording`]. A [`Guide`] finds the step that repeats in it and
//! plans that step. A later pool, for a run of any length, then puts its blocks where the plan says.
//! A [`Learner`] does the same for a pool while it runs, and needs no earlier run.
//!
//! ```
//! use mem_guide::mem_adapter::{Pool, device_abstraction::mock::MockDevice};
//! use mem_guide::{Guide, Recorder};
//!
//! let mock = MockDevice::new(1 << 30);
//! let stream = mock.context().create_stream()?;
//! let train = |pool: &Pool, steps| -> mem_guide::mem_adapter::Result<()> {
//!     for _ in 0..steps {
//!         let input = pool.alloc(&stream, 2 << 20)?;
//!         let hidden = pool.alloc(&stream, 1 << 20)?;
//!         pool.free(input)?;
//!         pool.free(pool.alloc(&stream, 3 << 20)?)?;
//!         pool.free(hidden)?;
//!     }
//!     Ok(())
//! };
//!
//! let recorder = Recorder::new();
//! let first = recorder.attach(Pool::builder()).build(mock.context())?;
//! train(&first, 3)?;
//! assert_eq!(first.stats().peak_reserved_bytes, 6 << 20);
//!
//! let guide = Guide::new(&recorder.recording())?;
//! let second = guide.attach(Pool::builder()).build(mock.context())?;
//! train(&second, 100)?;
//! assert_eq!(second.stats().peak_reserved_bytes, 4 << 20);
//! assert_eq!(second.stats().followed_requests, 300);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** a plan is only advice. The pool checks each planned range against its own holes, so a wrong
//! guess here costs memory, and never corrupts it.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod demand;
mod error;
mod first_step;
mod follower;
mod guide;
mod learner;
mod period;
mod recorder;
mod script;
mod steps;
mod timeline;

pub use error::GuideError;
pub use guide::Guide;
pub use learner::{Learner, Lesson, Plan};
pub use mem_trace::{Event, Recording};
pub use recorder::Recorder;
pub use steps::{StepEvidence, Steps};

// So that a user of this crate alone can name the types in its API.
pub use {mem_adapter, mem_reuse, mem_trace};

/// Spreads a number over 64 bits (SplitMix64), so that sums of results identify sets.
fn scatter(value: u64) -> u64 {
    let mut bits = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}
