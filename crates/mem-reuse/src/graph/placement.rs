//! Offsets for a graph as plain data, and addresses from them.

use std::collections::BTreeMap;

use kernel_graph::{Graph, KernelId, TensorId};

use super::Rules;

/// The scratch area of a kernel with bodies. Their offsets count from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BodyArea {
    offset: u64,
    bodies: Vec<Placement>,
}

impl BodyArea {
    /// An area at `offset`, with one placement for each of the kernel's bodies.
    pub fn new(offset: u64, bodies: Vec<Placement>) -> Self {
        Self { offset, bodies }
    }

    /// Where it starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its size: the largest peak of a body.
    pub fn bytes(&self) -> u64 {
        self.bodies
            .iter()
            .map(Placement::peak_bytes)
            .max()
            .unwrap_or(0)
    }

    /// The placement of each body.
    pub fn bodies(&self) -> &[Placement] {
        &self.bodies
    }
}

/// Where everything of one graph lies, and the kernel order and rules that this relies on.
///
/// One from [`plan`](crate::plan) is verified. One built by hand or read from a file is only a claim until
/// [`verify_graph`](crate::verify_graph) accepts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    rules: Rules,
    peak: u64,
    order: Vec<KernelId>,
    tensors: Vec<Option<u64>>,
    workspaces: Vec<Box<[Option<u64>]>>,
    areas: BTreeMap<KernelId, BodyArea>,
}

impl Placement {
    /// A region of `peak_bytes` with nothing placed yet, in the graph's own order.
    pub fn new(graph: &Graph, rules: Rules, peak_bytes: u64) -> Self {
        Self {
            rules,
            peak: peak_bytes,
            order: graph.order().to_vec(),
            tensors: vec![None; graph.tensors().len()],
            workspaces: graph
                .kernels()
                .map(|(_, kernel)| vec![None; kernel.workspaces().len()].into())
                .collect(),
            areas: BTreeMap::new(),
        }
    }

    /// Sets the rules that it is to be checked and run under.
    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// Sets the launch order.
    pub fn set_order(&mut self, order: Vec<KernelId>) {
        self.order = order;
    }

    /// Places a tensor.
    ///
    /// # Panics
    /// If the id is of another graph.
    pub fn set_tensor(&mut self, tensor: TensorId, offset: u64) {
        self.tensors[tensor.index()] = Some(offset);
    }

    /// Places a workspace.
    ///
    /// # Panics
    /// If the graph has no such workspace.
    pub fn set_workspace(&mut self, kernel: KernelId, index: usize, offset: u64) {
        self.workspaces[kernel.index()][index] = Some(offset);
    }

    /// Places a kernel's bodies.
    pub fn set_body_area(&mut self, kernel: KernelId, area: BodyArea) {
        self.areas.insert(kernel, area);
    }

    /// What it assumes.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// The size of the planned region.
    pub fn peak_bytes(&self) -> u64 {
        self.peak
    }

    /// The order in which kernels are launched, which is also their order on each stream.
    pub fn order(&self) -> &[KernelId] {
        &self.order
    }

    /// A tensor's offset; `None` for one outside the planned region.
    pub fn tensor(&self, tensor: TensorId) -> Option<u64> {
        *self.tensors.get(tensor.index())?
    }

    /// A workspace's offset.
    pub fn workspace(&self, kernel: KernelId, index: usize) -> Option<u64> {
        *self.workspaces.get(kernel.index())?.get(index)?
    }

    /// The scratch area of a kernel with bodies.
    pub fn body_area(&self, kernel: KernelId) -> Option<&BodyArea> {
        self.areas.get(&kernel)
    }

    /// The address table for a region that starts at `base`.
    pub fn addresses<'a>(&'a self, graph: &'a Graph, base: u64) -> Addresses<'a> {
        Addresses {
            placement: self,
            graph,
            base,
        }
    }
}

/// Each kernel's addresses, in constant time. `None` means no such operand, or one outside the region.
///
/// As in indexing a [`Graph`], the id of another graph's kernel may panic.
#[derive(Clone, Copy, Debug)]
pub struct Addresses<'a> {
    placement: &'a Placement,
    graph: &'a Graph,
    base: u64,
}

impl Addresses<'_> {
    /// A tensor's address.
    pub fn tensor(&self, tensor: TensorId) -> Option<u64> {
        self.base.checked_add(self.placement.tensor(tensor)?)
    }

    /// The address of a kernel's input.
    pub fn input(&self, kernel: KernelId, index: usize) -> Option<u64> {
        self.tensor(*self.graph[kernel].inputs().get(index)?)
    }

    /// The address of a kernel's output.
    pub fn output(&self, kernel: KernelId, index: usize) -> Option<u64> {
        self.tensor(*self.graph[kernel].outputs().get(index)?)
    }

    /// The address of a kernel's workspace.
    pub fn workspace(&self, kernel: KernelId, index: usize) -> Option<u64> {
        self.base
            .checked_add(self.placement.workspace(kernel, index)?)
    }
}
