//! The device-memory layer of an ML framework, for Huawei Ascend first.
//!
//! This crate re-exports each part behind a feature, and has no code of its own. `Executor` lays a planned graph on a
//! device and calls the framework to launch each kernel. From a graph to its first step:
//!
//! ```
//! # #[cfg(feature = "executor")] {
//! use npumem::graph::{DType, GraphBuilder, KernelSpec, Role, TensorSpec};
//! use npumem::reuse::{Rules, Search, plan};
//! use npumem::{Executor, adapter::Arena, device::mock::MockDevice};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.tensor(TensorSpec::shaped("x", DType::Float32, [1]).role(Role::Input));
//! let y = graph.tensor(TensorSpec::shaped("y", DType::Float32, [1]).role(Role::Output));
//! graph.kernel(KernelSpec::new("double").inputs([x]).outputs([y]));
//! let graph = graph.build()?;
//! let plan = plan(&graph, Rules::new(), &Search::new())?;
//!
//! let mock = MockDevice::new(32 << 30); // on a card: Cann::load()?.open(0)?
//! let arena = Arena::builder().build(mock.context())?;
//! let mut executor = Executor::new(&arena, graph, plan.placement())?;
//! executor.write(x, &21f32.to_le_bytes())?;
//! executor.step(|launch| {
//!     let from = launch.inputs()[0].address;
//!     let to = launch.outputs()[0].address;
//!     mock.launch(launch.stream(), launch.kernel().name(), move |memory| {
//!         let value = memory.read_f32(from, 1)?[0];
//!         Ok(memory.write_f32(to, &[2.0 * value])?)
//!     })?;
//!     Ok(())
//! })?;
//! assert_eq!(executor.read(y)?, 42f32.to_le_bytes());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A framework with a scheduler of its own uses `AddressTable` alone.

#![forbid(unsafe_code)]

#[cfg(feature = "executor")]
pub use mem_executor::{
    AddressTable, BodyRun, Executor, ExecutorBuilder, ExecutorError, Launch, LaunchResult, Origin,
};

#[cfg(feature = "dump")]
pub use datadump as dump;
#[cfg(feature = "device")]
pub use device_abstraction as device;
#[cfg(feature = "graph")]
pub use kernel_graph as graph;
#[cfg(feature = "adapter")]
pub use mem_adapter as adapter;
#[cfg(feature = "analysis")]
pub use mem_analysis as analysis;
#[cfg(feature = "formats")]
pub use mem_formats as formats;
#[cfg(feature = "guide")]
pub use mem_guide as guide;
#[cfg(feature = "recompute")]
pub use mem_recompute as recompute;
#[cfg(feature = "recorder")]
pub use mem_recorder as recorder;
#[cfg(feature = "report")]
pub use mem_report as report;
#[cfg(feature = "reuse")]
pub use mem_reuse as reuse;
#[cfg(feature = "sim")]
pub use mem_sim as sim;
#[cfg(feature = "trace")]
pub use mem_trace as trace;
#[cfg(feature = "onnx")]
pub use onnx_import as onnx;
#[cfg(feature = "copy-store")]
pub use tensor_copy_store as copy_store;
