//! The validated graph.

use std::ops::Index;

use crate::{Kernel, KernelId, Tensor, TensorId};

/// Kernels and the tensors between them. Index it with a [`TensorId`] or a [`KernelId`] of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) contiguous: Vec<Vec<TensorId>>,
    pub(crate) has_unordered_updates: bool,
    pub(crate) order: Vec<KernelId>,
    pub(crate) roots: Vec<(TensorId, u64)>,
    pub(crate) tensors_by_name: Vec<TensorId>,
    pub(crate) kernels_by_name: Vec<KernelId>,
}

impl Graph {
    /// The tensors, in declaration order.
    pub fn tensors(
        &self,
    ) -> impl ExactSizeIterator<Item = (TensorId, &Tensor)> + DoubleEndedIterator + Clone {
        self.tensors
            .iter()
            .enumerate()
            .map(|(index, tensor)| (TensorId(index as u32), tensor))
    }

    /// The kernels, in declaration order.
    pub fn kernels(
        &self,
    ) -> impl ExactSizeIterator<Item = (KernelId, &Kernel)> + DoubleEndedIterator + Clone {
        self.kernels
            .iter()
            .enumerate()
            .map(|(index, kernel)| (KernelId(index as u32), kernel))
    }

    /// Looks a tensor up by name.
    pub fn tensor_named(&self, name: &str) -> Option<TensorId> {
        let found = self
            .tensors_by_name
            .binary_search_by(|&id| self[id].name().cmp(name));
        found.ok().map(|at| self.tensors_by_name[at])
    }

    /// A tensor's name, or that of the tensor that it is a [further result of](Tensor::result_of). Bodies capture by it.
    pub fn given_name(&self, tensor: TensorId) -> &str {
        self[self[tensor].result_of().unwrap_or(tensor)].name()
    }

    /// Looks a kernel up by name.
    pub fn kernel_named(&self, name: &str) -> Option<KernelId> {
        let found = self
            .kernels_by_name
            .binary_search_by(|&id| self[id].name().cmp(name));
        found.ok().map(|at| self.kernels_by_name[at])
    }

    /// An order in which the kernels can be launched: declaration order, unless a kernel waits for one
    /// that is declared later on another stream.
    pub fn order(&self) -> &[KernelId] {
        &self.order
    }

    /// The tensor at the end of `tensor`'s chain of [`Tensor::base`]s, and `tensor`'s offset in it.
    pub fn root(&self, tensor: TensorId) -> (TensorId, u64) {
        self.roots[tensor.index()]
    }

    /// Whether it has kernels and each of them only makes views, so that running it moves no byte.
    ///
    /// ```
    /// use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
    ///
    /// for is_view in [true, false] {
    ///     let mut graph = GraphBuilder::new();
    ///     let x = graph.tensor(TensorSpec::sized("x", 8).role(Role::Input));
    ///     let y = TensorSpec::sized("y", 8);
    ///     let y = graph.tensor(if is_view { y.view_of(x, 0) } else { y });
    ///     graph.kernel(KernelSpec::new("reshape").inputs([x]).outputs([y]));
    ///     assert_eq!(graph.build().unwrap().is_all_views(), is_view);
    /// }
    /// ```
    pub fn is_all_views(&self) -> bool {
        let only_makes_views = |kernel: &Kernel| {
            let outputs = kernel.outputs();
            kernel.updates().is_empty()
                && !outputs.is_empty()
                && outputs
                    .iter()
                    .all(|&output| self[output].view_of().is_some())
        };
        !self.kernels.is_empty() && self.kernels.iter().all(only_makes_views)
    }

    /// Whether races on [`Kernel::updates`] are [left to the framework](crate::GraphBuilder::allow_unordered_updates).
    pub fn has_unordered_updates(&self) -> bool {
        self.has_unordered_updates
    }

    /// Lists of tensors that lie back to back, besides those of collectives.
    pub fn contiguous(&self) -> impl ExactSizeIterator<Item = &[TensorId]> {
        self.contiguous.iter().map(Vec::as_slice)
    }
}

impl Index<TensorId> for Graph {
    type Output = Tensor;
    fn index(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.index()]
    }
}

impl Index<KernelId> for Graph {
    type Output = Kernel;
    fn index(&self, id: KernelId) -> &Kernel {
        &self.kernels[id.index()]
    }
}
