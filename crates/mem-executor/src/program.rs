//! All that can be decided about a step before the first one.

use std::collections::{BTreeMap, BTreeSet};

use kernel_graph::{Graph, KernelId, Lifelong, Role, TensorId};
use mem_reuse::{Placement, Streams};

use crate::error::{ExecutorError, Result};
use crate::routes::{self, Route};
use crate::table::AddressTable;

/// One launch. Its lists hold roots: tensors that alias no other.
#[derive(Debug)]
pub(crate) struct Instruction {
    pub(crate) kernel: KernelId,
    pub(crate) route: Route,
    /// The weights and externals that it writes.
    pub(crate) modifies: Vec<TensorId>,
    /// The dynamic tensors that it uses in any way, and those that nothing uses after it.
    pub(crate) dynamic: Vec<TensorId>,
    pub(crate) frees: Vec<TensorId>,
}

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) lanes: usize,
    pub(crate) events: usize,
    /// The externals that kernels use.
    pub(crate) externals: Vec<TensorId>,
    /// The dynamic roots.
    pub(crate) dynamic: Vec<TensorId>,
    pub(crate) bodies: BTreeMap<KernelId, Vec<Program>>,
}

impl Program {
    pub(crate) fn new(
        graph: &Graph,
        placement: &Placement,
        mode: Streams,
        most_lanes: usize,
    ) -> Result<Self> {
        let order = placement.order();
        let routed = routes::route(graph, order, &positions(graph, order)?, mode, most_lanes);
        let root = |&tensor: &TensorId| graph.root(tensor).0;
        let mut instructions = Vec::new();
        let mut externals = BTreeSet::new();
        let mut bodies = BTreeMap::new();
        let mut last_use = BTreeMap::new();
        for (&id, route) in order.iter().zip(routed.routes) {
            let kernel = &graph[id];
            let operands = kernel.inputs().iter().chain(kernel.outputs());
            externals.extend(
                operands
                    .clone()
                    .map(root)
                    .filter(|&root| graph[root].role() == Role::External),
            );
            let dynamic = distinct(
                operands
                    .map(root)
                    .filter(|&root| graph[root].role() == Role::Dynamic),
            );
            last_use.extend(dynamic.iter().map(|&root| (root, instructions.len())));
            let written = kernel
                .outputs()
                .iter()
                .filter(|&&output| graph[output].view_of().is_none());
            let lasting =
                |&root: &TensorId| matches!(graph[root].role(), Role::Weight | Role::External);
            let modifies = distinct(written.chain(kernel.updates()).map(root).filter(lasting));
            instructions.push(Instruction {
                kernel: id,
                route,
                modifies,
                dynamic,
                frees: Vec::new(),
            });

            if let Some(area) = placement.body_area(id) {
                let programs = kernel.bodies().iter().zip(area.bodies());
                let programs = programs.map(|(body, placement)| {
                    Self::new(body.graph(), placement, Streams::Single, 1)
                });
                bodies.insert(id, programs.collect::<Result<_>>()?);
            }
        }
        let dynamic = last_use.keys().copied().collect();
        // A value that no kernel reads, even through an alias, can only be meant for the caller.
        let bases: BTreeSet<TensorId> = graph
            .tensors()
            .filter_map(|(_, tensor)| Some(tensor.base()?.0))
            .collect();
        for (id, tensor) in graph.tensors() {
            if matches!(tensor.role(), Role::Output | Role::Summary)
                || matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always))
                || tensor.readers().is_empty() && !bases.contains(&id)
            {
                last_use.remove(&root(&id));
            }
        }
        for (root, position) in last_use {
            instructions[position].frees.push(root);
        }
        let externals = externals.into_iter().collect();
        Ok(Self {
            instructions,
            lanes: routed.lanes,
            events: routed.events,
            externals,
            dynamic,
            bodies,
        })
    }

    pub(crate) fn check_bound(&self, table: &AddressTable) -> Result<()> {
        self.externals
            .iter()
            .try_for_each(|&tensor| table.check_present(tensor))
    }

    pub(crate) fn needs_pool(&self) -> bool {
        !self.dynamic.is_empty() || self.bodies.values().flatten().any(Self::needs_pool)
    }
}

fn distinct(tensors: impl Iterator<Item = TensorId>) -> Vec<TensorId> {
    tensors.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Each kernel's place in `order`, which may be unverified.
fn positions(graph: &Graph, order: &[KernelId]) -> Result<Vec<usize>> {
    let mut positions = vec![None; graph.kernels().len()];
    let mismatch = |id: KernelId, problem| ExecutorError::Mismatch {
        name: graph[id].name().into(),
        problem,
    };
    for (position, &id) in order.iter().enumerate() {
        if id.index() >= positions.len() {
            return Err(ExecutorError::Mismatch {
                name: format!("#{}", id.index()),
                problem: "is no kernel",
            });
        } else if graph[id]
            .waits()
            .iter()
            .any(|wait| positions[wait.index()].is_none())
        {
            return Err(mismatch(id, "comes before a kernel that it waits for"));
        } else if positions[id.index()].replace(position).is_some() {
            return Err(mismatch(id, "appears twice"));
        }
    }
    graph
        .kernels()
        .map(|(id, _)| positions[id.index()].ok_or_else(|| mismatch(id, "never runs")))
        .collect()
}
