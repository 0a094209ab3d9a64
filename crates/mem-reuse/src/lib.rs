//! Static memory planning: gives every buffer, or every tensor of a kernel graph, an offset in one region.
//!
//! [`pack`] plans plain lifetimes and [`plan`] a [`Graph`](kernel_graph::Graph). [`verify`] and
//! [`verify_graph`] check anyone's offsets, share no liveness code with the planner, and run on every plan
//! before it is returned. Lifetimes are half-open, sizes are `u64` bytes, and without a time limit equal
//! input gives an identical plan.
//!
//! ```
//! use mem_reuse::{Buffer, Search, pack};
//!
//! let buffers = [Buffer::new("a", 0..2, 4096), Buffer::new("b", 1..3, 3072), Buffer::new("c", 2..4, 2048)];
//! let packing = pack(&buffers, &Search::new())?;
//! assert_eq!(packing.peak_bytes(), 7168);
//! assert!(packing.is_optimal());
//! # Ok::<(), mem_reuse::PackError>(())
//! ```
//!
//! **Invariant:** this crate touches no device and no file.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod buffer;
mod graph;
mod load;
mod packing;
mod search;
mod solver;
mod verify;

pub use buffer::{Buffer, Gap};
pub use graph::{
    Addresses, BodyArea, GraphViolation, Occupant, Placement, Plan, PlanError, PlannedBuffer,
    Profile, RefCounter, RefCounts, Reuse, ReuseKind, Rules, Streams, Totals, plan, verify_graph,
};
pub use load::Load;
pub use packing::{PackError, Packing, pack};
pub use search::{Cancel, Fit, Progress, Search};
#[doc(hidden)]
pub use solver::map_in_order;
pub use verify::{Clash, Violation, verify};

// So that a user of this crate alone can name the types in its API.
pub use kernel_graph;
