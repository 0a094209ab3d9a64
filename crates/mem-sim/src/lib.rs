//! Tests a plan by running it, with kernels that check their own inputs.

#![forbid(unsafe_code)]

pub mod run;
pub mod selfcheck;

pub use npumem::analysis::{model, replay};

// So that a user of this crate alone can name the types in its API.
pub use npumem;
