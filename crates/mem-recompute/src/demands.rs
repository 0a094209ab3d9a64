//! What the graph and the rules demand of each root.

use kernel_graph::{Graph, Lifelong, Role, TensorId};
use mem_reuse::Rules;

use crate::Means;

/// What the tensors in one root demand of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demands {
    pub(crate) is_modified: bool,
    pub(crate) is_single: bool,
    pub(crate) is_kept: bool,
    pub(crate) from_start: bool,
    pub(crate) may_lie_in_another: bool,
    pub(crate) is_never_remade: bool,
    pub(crate) is_never_moved: bool,
}

pub(crate) fn demands(graph: &Graph, rules: Rules, means: &Means) -> Vec<Demands> {
    let mut all = vec![Demands::default(); graph.tensors().len()];
    let root = |tensor: TensorId| graph.root(tensor).0.index();
    for (id, tensor) in graph.tensors() {
        let demands = &mut all[root(id)];
        let lifelong = tensor.lifelong();
        demands.is_single |= lifelong.is_some();
        demands.from_start |= tensor.role() == Role::Input
            || matches!(lifelong, Some(Lifelong::FromStart | Lifelong::Always));
        demands.is_kept |= matches!(lifelong, Some(Lifelong::ToEnd | Lifelong::Always))
            || match tensor.role() {
                Role::Output => true,
                Role::Summary => rules.keep_summaries(),
                Role::Input => !rules.donate_inputs(),
                _ => false,
            };
        // Whatever the rules say of keeping it, a summary's last result is on the device at the end.
        demands.is_never_moved |= match tensor.role() {
            Role::Input => true,
            Role::Summary if !rules.keep_summaries() => true,
            Role::Output | Role::Summary => graph[graph.root(id).0].role() == Role::Weight,
            _ => false,
        };
        demands.may_lie_in_another |= (rules.slice_views() && tensor.may_view().is_some())
            || (rules.concat_parts() && tensor.may_lie_in().is_some());
    }
    for (id, kernel) in graph.kernels() {
        for modified in graph.modified_by(id) {
            all[modified.index()].is_modified = true;
        }
        for &input in kernel.inputs().iter().filter(|_| kernel.is_collective()) {
            all[root(input)].is_single = true;
        }
        for &output in kernel.outputs().iter().filter(|_| kernel.is_collective()) {
            all[root(output)].is_never_moved = true;
        }
    }
    for &tensor in graph.contiguous().flatten() {
        all[root(tensor)].is_single = true;
    }
    for &tensor in &means.never_remade {
        all[root(tensor)].is_never_remade = true;
    }
    for &tensor in &means.never_moved {
        all[root(tensor)].is_never_moved = true;
    }
    all
}
