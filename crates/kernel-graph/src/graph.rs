//! The validated graph.

use std::ops::Index;

use crate::{Kernel, KernelId, Tensor, TensorId};

/// Kernels and the tensors between them. Index it with a [`TensorId`] or a [`KernelId`] of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) contiguous: Vec<Vec<TensorId>>,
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
