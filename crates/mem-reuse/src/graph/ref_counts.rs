//! Reference counts, for frameworks that free as they go.

use std::sync::Arc;

use kernel_graph::{Graph, Kernel, KernelId, Lifelong, Role, TensorId};
use smallvec::SmallVec;

use super::Rules;
use super::storage::is_kept;

/// How many kernel operands use each tensor's memory after its producer.
///
/// Views and in-place results count against the tensor that owns the memory: their
/// [`root`](Graph::root).
#[derive(Clone, Debug)]
pub struct RefCounts {
    roots: Arc<[TensorId]>,
    counts: Arc<[Option<u64>]>,
    kernels: Arc<[Operands]>,
}

/// The roots that a kernel uses, and those that it makes.
#[derive(Debug)]
struct Operands {
    used: SmallVec<[TensorId; 4]>,
    made: SmallVec<[TensorId; 4]>,
}

impl RefCounts {
    /// Counts. The rules say whether inputs and summaries are kept.
    pub fn new(graph: &Graph, rules: Rules) -> Self {
        let mut counts = vec![Some(0); graph.tensors().len()];
        for (id, tensor) in graph.tensors() {
            let root = graph.root(id).0;
            let is_freed = (graph[root].role().is_planned() || graph[root].role() == Role::Dynamic)
                && !is_kept(tensor, rules)
                && tensor
                    .lifelong()
                    .is_none_or(|lifelong| lifelong == Lifelong::FromStart);
            counts[root.index()] = counts[root.index()].filter(|_| is_freed);
        }
        let operands = |(id, kernel): (KernelId, &Kernel)| Operands {
            used: uses(graph, id).collect(),
            made: kernel
                .outputs()
                .iter()
                .copied()
                .filter(|&output| graph[output].base().is_none())
                .collect(),
        };
        let kernels: Arc<[Operands]> = graph.kernels().map(operands).collect();
        for root in kernels.iter().flat_map(|kernel| &kernel.used) {
            counts[root.index()]
                .iter_mut()
                .for_each(|count| *count += 1);
        }
        Self {
            roots: graph.tensors().map(|(id, _)| graph.root(id).0).collect(),
            counts: counts.into(),
            kernels,
        }
    }

    /// The count of the tensor's memory, or `None` if it is never freed within a step.
    pub fn get(&self, tensor: TensorId) -> Option<u64> {
        self.counts[self.roots[tensor.index()].index()]
    }

    /// A counter for running steps.
    pub fn counter(&self) -> RefCounter {
        RefCounter {
            counts: self.clone(),
            left: self.counts.to_vec(),
        }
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
    kernel
        .inputs()
        .iter()
        .copied()
        .chain(unlisted)
        .map(|tensor| graph.root(tensor).0)
}

/// Counts down through one step.
#[derive(Clone, Debug)]
pub struct RefCounter {
    counts: RefCounts,
    left: Vec<Option<u64>>,
}

impl RefCounter {
    /// Notes that `kernel` has finished, and calls `free` once for each root tensor that is no longer needed.
    pub fn finish(&mut self, kernel: KernelId, mut free: impl FnMut(TensorId)) {
        let Operands { used, made } = &self.counts.kernels[kernel.index()];
        for root in used {
            self.left[root.index()] = self.left[root.index()].map(|left| left.saturating_sub(1));
        }
        for &tensor in used.iter().chain(made) {
            if self.left[tensor.index()]
                .take_if(|left| *left == 0)
                .is_some()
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
