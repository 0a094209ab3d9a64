//! Kernels, tensors and streams as validated plain data.
//!
//! Describe a graph with [`GraphBuilder`]; [`GraphBuilder::build`] checks it once, so every [`Graph`] is
//! acyclic, has one producer per tensor and has no view past its base.
//!
//! ```
//! use kernel_graph::{DType, GraphBuilder, KernelSpec, Role, TensorSpec};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.tensor(TensorSpec::shaped("x", DType::Float16, [8, 64]).role(Role::Input));
//! let y = graph.tensor(TensorSpec::sized("y", 512).role(Role::Output));
//! let matmul = graph.kernel(KernelSpec::new("k0").op("MatMul").inputs([x]).outputs([y]).workspaces([2048]));
//! let graph = graph.build()?;
//!
//! assert_eq!(graph[x].bytes(), 1024);
//! assert_eq!(graph[y].producer(), Some(matmul));
//! # Ok::<(), kernel_graph::GraphError>(())
//! ```
//!
//! Three things order kernels, and nothing else does: their position on one stream, reading a tensor that
//! another produces, and [`KernelSpec::after`].
//!
//! **Invariant:** this crate knows no offset, no device and no file format.

#![forbid(unsafe_code)]

mod builder;
mod dtype;
mod error;
mod graph;
mod id;
mod kernel;
mod order;
mod schedule;
mod tensor;
mod unroll;
mod validate;

pub use builder::GraphBuilder;
pub use dtype::DType;
pub use error::GraphError;
pub use graph::Graph;
pub use id::{KernelId, KernelRef, TensorId, TensorRef};
pub use kernel::{Body, Kernel, KernelSpec};
pub use schedule::{Move, Schedule, Step};
pub use tensor::{Lifelong, Role, Tensor, TensorSpec};
