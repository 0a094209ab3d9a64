//! Runs things to see what happens.
//!
//! [`replay_pool`] runs a recording through npumem's real pool on the mock device. A [`TorchPolicy`] runs it through
//! a model of PyTorch's allocator. [`selfcheck`] tests a plan by running it, with kernels that check their inputs.
//!
//! ```
//! use mem_sim::mem_trace::Recording;
//! use mem_sim::{Setup, TorchPolicy, replay_pool};
//!
//! let recording = Recording::from_lifetimes([("a", 0..2, 3 << 20), ("b", 1..3, 3 << 20)])?;
//! let pool = replay_pool(&recording, &Setup::new(), None)?;
//! assert_eq!(pool.needed_bytes, 6 << 20);
//! assert_eq!(TorchPolicy::Cuda.model(&recording, &Setup::new()).peak_reserved_bytes, 20 << 20);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** it gives figures, and never a verdict.

#![forbid(unsafe_code)]

mod pool;
pub mod selfcheck;
mod setup;
mod torch_model;
mod usage;
mod workload;

pub use pool::{PoolRun, SimError, replay_pool};
pub use setup::{Refusals, Setup};
pub use torch_model::TorchPolicy;
pub use usage::{Failure, Request, Usage};

// So that a user of this crate alone can name the types in its API.
pub use {kernel_graph, mem_adapter, mem_executor, mem_guide, mem_reuse, mem_trace};
