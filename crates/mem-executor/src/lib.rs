//! Lays a planned graph on a device, and calls the framework to launch each kernel.
//!
//! [`Executor`] takes the graph's memory from an arena, creates the streams and events that the plan assumes, and
//! records, dumps and refreshes copies around each [`Launch`]. `examples/first_step.rs` runs one step.
//! The [moves](kernel_graph::Move) of a schedule are its own work: it queues them on two more streams, and keeps a
//! place in pinned memory for each tensor that moves.
//! A framework with a scheduler of its own uses [`AddressTable`] alone.
//!
//! Without the default feature `dump`, it cannot dump tensors.
//!
//! **Invariant:** this crate launches no kernel and chooses no device.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod builder;
#[cfg(feature = "dump")]
mod dump;
#[cfg(feature = "dump")]
mod dump_control;
mod error;
mod executor;
mod held;
mod hooks;
mod host;
mod launch;
mod layout;
mod moves;
mod origin;
mod overlay;
mod program;
mod queues;
mod resize;
mod routes;
mod site;
mod sizes;
mod table;

pub use builder::ExecutorBuilder;
pub use error::{ExecutorError, LaunchResult};
pub use executor::Executor;
pub use launch::{BodyRun, Launch};
pub use origin::Origin;
pub use table::AddressTable;

// So that a user of this crate alone can name the types in its API.
#[cfg(feature = "dump")]
pub use datadump;
pub use {
    device_abstraction, kernel_graph, mem_adapter, mem_recorder, mem_reuse, tensor_copy_store,
};
