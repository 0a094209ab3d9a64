//! Experiments on npumem: trace replay, self-checking kernels and the search for what fits.

#![forbid(unsafe_code)]

pub mod model;
pub mod replay;
pub mod selfcheck;

// So that a user of this crate alone can name the types in its API.
pub use npumem;
