//! A network that trains on the mock, through the facade.

#[cfg(feature = "dump")]
mod dump;
#[path = "../../examples/train_mlp/mlp.rs"]
mod mlp;
mod training;
