//! Which sizes may change, and which a pass has changed.

use std::collections::BTreeMap;

use kernel_graph::{Graph, TensorId};

use crate::origin::{Origin, is_planned};

const IN_CONCAT: &str = "cannot change its size, as the plan puts a Concat's inputs inside its output; plan \
                         with `Rules::with_concat_parts(false)`";
const IN_SLICE: &str = "cannot change its size, as the plan makes a slice a view of its input; plan with \
                        `Rules::with_slice_views(false)`";
const IN_COLLECTIVE: &str =
    "cannot change its size, as a collective's operands lie back to back; plan for that size";

#[derive(Debug, Default)]
pub(crate) struct Sizes {
    /// The tensors whose size decides where the plan put another, each with the refusal to change it.
    pub(crate) fixed: BTreeMap<TensorId, &'static str>,
    /// Whether an alias may reach past its base: it was declared so, or some size has changed.
    pub(crate) need_checks: bool,
    /// For each tensor that a launch has resized, the size to go back to.
    pub(crate) lasting: BTreeMap<TensorId, Option<u64>>,
    /// The outputs of the present launch that were cut to fit, and the size that each had.
    pub(crate) cut: Vec<(TensorId, u64)>,
}

impl Sizes {
    pub(crate) fn new(graph: &Graph, origins: &[Origin], is_part: &[bool]) -> Self {
        let mut fixed = BTreeMap::new();
        for (id, tensor) in graph.tensors() {
            if let Some((whole, _)) = tensor.may_lie_in().filter(|_| is_part[id.index()]) {
                fixed.extend([(id, IN_CONCAT), (whole, IN_CONCAT)]);
            }
            if let (None, Origin::View { base, .. }) = (tensor.view_of(), origins[id.index()]) {
                fixed.extend([(id, IN_SLICE), (base, IN_SLICE)]);
            }
        }
        for (_, kernel) in graph.kernels().filter(|(_, kernel)| kernel.is_collective()) {
            let runs = [kernel.inputs(), kernel.outputs()]
                .into_iter()
                .filter(|run| run.len() > 1);
            fixed.extend(
                runs.flatten()
                    .filter(|&&id| is_planned(graph, id))
                    .map(|&id| (id, IN_COLLECTIVE)),
            );
        }
        let need_checks = graph.tensors().any(|(_, tensor)| {
            tensor.base().is_some_and(|(base, offset)| {
                offset.saturating_add(tensor.bytes()) > graph[base].bytes()
            })
        });
        Self {
            fixed,
            need_checks,
            ..Self::default()
        }
    }
}
