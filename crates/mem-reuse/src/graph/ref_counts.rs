//! Reference counts, for frameworks that free as they go.

use kernel_graph::{Graph, KernelId, Lifelong, Role, TensorId};

use super::Rules;
use super::storage::is_kept;

/// How many kernel operands use each tensor's memory after its producer.
///
/// Views and in-place results count against the tensor that owns the memory: their
/// [`root`](Graph::root).
#[derive(Clone, Debug)]
pub struct RefCounts<'a> {
    graph: &'a Graph,
    counts: Vec<Option<u64>>,
}

impl<'a> RefCounts<'a> {
    /// Counts. The rules say whether inputs and summaries are kept.
    pub fn new(graph: &'a Graph, rules: Rules) -> Self {
        let mut counts = vec![Some(0); graph.tensors().len()];
        for (id, tensor) in graph.tensors() {
            let root = graph.root(id).0;
            let is_freed = (graph[root].role().is_planned() || graph[root].role() == Role::Dynamic)
                && !is_kept(tensor, rules)
                && tensor.lifelong().is_none_or(|lifelong| lifelong == Lifelong::FromStart);
            counts[root.index()] = counts[root.index()].filter(|_| is_freed);
        }
        for (kernel, _) in graph.kernels() {
            uses(graph, kernel)
                .for_each(|root| counts[root.index()].iter_mut().for_each(|count| *count += 1));
        }
        Self { graph, counts }
    }

    /// The count of the tensor's memory, or `None` if it is never freed within a step.
    pub fn get(&self, tensor: TensorId) -> Option<u64> {
        self.counts[self.graph.root(tensor).0.index()]
    }

    /// A counter for running steps.
    pub fn counter(&self) -> RefCounter<'_> {
        RefCounter { counts: self, left: self.counts.clone() }
    }
}

/// Its inputs, and whatever it writes over without listing it as one.
fn uses(graph: &Graph, kernel: KernelId) -> impl Iterator<Item = TensorId> {
    let kernel = &graph[kernel];
    let unlisted = kernel
        .outputs()
        .iter()
        .filter_map(|&output| graph[output].overwrites())
        .filter(|old| !kernel.inputs().contains(old));
    kernel.inputs().iter().copied().chain(unlisted).map(|tensor| graph.root(tensor).0)
}

/// Counts down through one step.
#[derive(Clone, Debug)]
pub struct RefCounter<'a> {
    counts: &'a RefCounts<'a>,
    left: Vec<Option<u64>>,
}

impl RefCounter<'_> {
    /// Notes that `kernel` has finished, and calls `free` once for each root tensor that is no longer needed.
    pub fn finish(&mut self, kernel: KernelId, mut free: impl FnMut(TensorId)) {
        let graph = self.counts.graph;
        for root in uses(graph, kernel) {
            self.left[root.index()] = self.left[root.index()].map(|left| left.saturating_sub(1));
        }
        for tensor in uses(graph, kernel).chain(graph[kernel].outputs().iter().copied()) {
            if graph[tensor].base().is_none()
                && self.left[tensor.index()].take_if(|left| *left == 0).is_some()
            {
                free(tensor);
            }
        }
    }

    /// Restores every count for the next step.
    pub fn reset(&mut self) {
        self.left.copy_from_slice(&self.counts.counts);
    }
}
