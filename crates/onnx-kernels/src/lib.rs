//! A small framework on npumem: it plans an ONNX model, and runs it on the host device with ONNX Runtime's
//! kernels, one node at a time, on the plan's addresses.
//!
//! Start at [`Network`]. [`Model`] has what npumem leaves to a framework: attributes, weights and constants.
#![allow(unsafe_code)]

mod model;
mod network;
mod proto;
mod runtime;

pub use model::{Model, Values};
pub use network::Network;
pub use runtime::load_onnx_runtime;
