//! Where a tensor's bytes come from.

use kernel_graph::{Graph, TensorId};

/// How a tensor gets its bytes under a plan, by demand of the graph or by a permission that the plan took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// They are its own.
    Fresh,
    /// They are already there, so its kernel must not write them.
    View {
        /// The tensor whose bytes they are.
        base: TensorId,
        /// Where in `base` they start.
        offset: u64,
    },
    /// Its kernel writes it over this tensor.
    InPlace(TensorId),
}

pub(crate) fn is_planned(graph: &Graph, tensor: TensorId) -> bool {
    graph[graph.root(tensor).0].role().is_planned()
}
