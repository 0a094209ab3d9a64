//! The device-memory layer of an ML framework, for Huawei Ascend first.

#![forbid(unsafe_code)]

#[cfg(feature = "dump")]
pub use datadump as dump;
#[cfg(feature = "device")]
pub use device_abstraction as device;
#[cfg(feature = "graph")]
pub use kernel_graph as graph;
#[cfg(feature = "adapter")]
pub use mem_adapter as adapter;
#[cfg(feature = "formats")]
pub use mem_formats as formats;
#[cfg(feature = "recorder")]
pub use mem_recorder as recorder;
#[cfg(feature = "report")]
pub use mem_report as report;
#[cfg(feature = "reuse")]
pub use mem_reuse as reuse;
#[cfg(feature = "onnx")]
pub use onnx_import as onnx;
#[cfg(feature = "copy-store")]
pub use tensor_copy_store as copy_store;
