//! A slow and plain count of the bytes that are alive at once, with inputs donated.

use kernel_graph::{Graph, Role};

struct Buffer {
    bytes: u64,
    first: usize,
    last: usize,
}

/// Takes every in-place permission whose old value is dead. Bodies are not counted.
pub(crate) fn max_load(graph: &Graph) -> u64 {
    let end = graph.kernels().len();
    let mut buffers: Vec<Option<Buffer>> = graph
        .tensors()
        .map(|(id, tensor)| {
            let first = tensor.producer().map_or(0, |kernel| kernel.index());
            (graph.root(id).0 == id && tensor.role().is_planned()).then_some(Buffer {
                bytes: tensor.bytes(),
                first,
                last: first,
            })
        })
        .collect();
    for (id, tensor) in graph.tensors() {
        if let Some(buffer) = &mut buffers[graph.root(id).0.index()] {
            let uses = tensor.readers().iter().map(|kernel| kernel.index());
            buffer.last = uses
                .chain((tensor.role() == Role::Output).then_some(end))
                .fold(buffer.last, usize::max);
        }
    }

    let mut load = vec![0; end + 1];
    for buffer in buffers.iter().flatten() {
        load[buffer.first..=buffer.last]
            .iter_mut()
            .for_each(|bytes| *bytes += buffer.bytes);
    }
    for (at, (_, kernel)) in graph.kernels().enumerate() {
        for output in kernel.outputs().iter().map(|&output| &graph[output]) {
            let mut old = output
                .may_overwrite()
                .iter()
                .flat_map(|&old| &buffers[graph.root(old).0.index()]);
            if old.any(|buffer| buffer.last == at) {
                load[at] -= output.bytes();
            }
        }
    }
    load.into_iter().max().unwrap_or(0)
}

pub(crate) fn weight_bytes(graph: &Graph) -> u64 {
    graph
        .tensors()
        .filter(|(_, tensor)| tensor.role() == Role::Weight)
        .map(|(_, tensor)| tensor.bytes())
        .sum()
}
