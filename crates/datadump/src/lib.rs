//! Tensor dumps for Ascend: configuration, wire format, files and statistics.
//!
//! A [`DumpConfig`] is MindSpore's JSON. [`Selection`] applies it to a graph, and one of two routes writes
//! the files:
//!
//! - [`HostDumper`] copies tensors out in stream order and writes `.npy` and `statistic.csv`. It works on
//!   any device.
//! - [`DataDumper`] hands Ascend's runtime an `OpMappingInfo`, and the device does the dumping. **It has not
//!   run on hardware**; [`SimulatedDump`] plays the device's part on the mock.
//!
//! [`read`] opens the files of both routes, of real devices, of MindSpore and of msprobe, and [`analysis`]
//! finds the first bad tensor of a run or the first difference between two.
//!
//! ```
//! use datadump::{DataType, Statistics};
//!
//! // 1 and ±65504, which is what Ascend's saturation mode makes of a float16 infinity.
//! let bytes = [0x3C00_u16, 0x7BFF, 0xFBFF].map(u16::to_le_bytes);
//! let statistics = Statistics::of(DataType::FLOAT16, bytes.as_flattened()).expect("a numeric type");
//! assert_eq!((statistics.nan, statistics.positive_infinity, statistics.saturated), (0, 0, 2));
//! ```
//!
//! **Invariant:** a file appears whole or not at all, and no length read from a file sizes an allocation
//! before it is checked against the file.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

pub mod analysis;
mod config;
mod device;
mod error;
mod files;
mod host;
mod names;
mod npy;
pub mod read;
mod selection;
mod table;
mod tensor;

/// The messages that Ascend's runtime reads and writes, as [`prost`] types.
///
/// They follow Huawei's schema, which gains fields, so build one from `default()`.
#[allow(missing_docs, reason = "generated")]
pub mod proto {
    pub mod header;
    pub mod mapping;

    /// Encodes and decodes them.
    pub use prost::Message;
}

pub use config::{DumpConfig, Note, Route};
#[cfg(feature = "mock")]
pub use device::SimulatedDump;
pub use device::{DataDumper, RuntimeInfo, StepCounters, strip_unique_id, unique_name};
pub use error::{DumpError, Result};
pub use host::{DumpReport, HostDumper};
pub use selection::Selection;
pub use tensor::{
    DataType, Format, HostOrder, Io, Layout, LayoutError, Slot, Statistics, TensorDesc,
};
pub use user_files::{Encoding, Undecodable};

// So that a user of this crate alone can name the types in its API.
pub use device_abstraction;
pub use kernel_graph;
