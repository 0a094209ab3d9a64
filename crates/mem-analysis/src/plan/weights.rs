//! The weights, which lie outside the planned region and so in no list of buffers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kernel_graph::{Graph, Role};

use super::answer::{LiveBuffer, PlanAnswer, Planned};

impl PlanAnswer {
    /// Largest first, with those of bodies.
    pub(super) fn weights(&self) -> Vec<LiveBuffer> {
        let mut weights = Vec::new();
        if let Planned::Graph { graph, .. } = &self.planned {
            collect(graph, &mut weights);
        }
        weights.sort_by_key(|weight| Reverse(weight.bytes));
        weights
    }
}

/// An exporter's name for a weight often says nothing, so its remark names a reader of it or of a view.
fn collect(graph: &Graph, weights: &mut Vec<LiveBuffer>) {
    let mut readers = BTreeMap::new();
    for (id, tensor) in graph.tensors() {
        let (root, _) = graph.root(id);
        if let (Role::Weight, Some(&kernel)) = (graph[root].role(), tensor.readers().first()) {
            readers.entry(root).or_insert(kernel);
        }
    }
    for (id, tensor) in graph.tensors() {
        if tensor.role() == Role::Weight && tensor.base().is_none() {
            let typed = tensor.dtype().zip(tensor.shape());
            let typed = typed.map(|(dtype, shape)| format!("{dtype}{shape:?}"));
            let reader = readers
                .get(&id)
                .map(|&it| format!("for {}", graph[it].name()));
            weights.push(LiveBuffer {
                name: tensor.name().into(),
                bytes: tensor.bytes(),
                remark: Vec::from_iter(typed.into_iter().chain(reader)).join(" "),
            });
        }
    }
    for body in graph.kernels().flat_map(|(_, kernel)| kernel.bodies()) {
        collect(body.graph(), weights);
    }
}
