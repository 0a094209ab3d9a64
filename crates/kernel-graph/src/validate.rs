//! Links tensors to their kernels and bases, refusing what contradicts itself.

use hashbrown::HashSet;

use crate::{Graph, GraphError, KernelId, Role, Tensor, TensorId};

/// Fills in producers, readers, roots and waits.
pub(crate) fn link(graph: &mut Graph) -> Result<(), GraphError> {
    link_kernels(graph)?;
    for (id, tensor) in graph.tensors() {
        check_role(tensor)?;
        check_aliases(graph, id)?;
    }
    link_bases(graph)?;
    check_updates(graph)?;
    for kernel in &mut graph.kernels {
        let producers = kernel
            .inputs
            .iter()
            .filter_map(|input| graph.tensors[input.index()].ready_after);
        kernel.waits = producers.chain(kernel.after.iter().copied()).collect();
        kernel.waits.sort_unstable();
        kernel.waits.dedup();
    }
    Ok(())
}

fn inconsistent<T>(tensor: &Tensor, problem: impl Into<String>) -> Result<T, GraphError> {
    Err(GraphError::Inconsistent {
        tensor: tensor.name().into(),
        problem: problem.into(),
    })
}

fn link_kernels(graph: &mut Graph) -> Result<(), GraphError> {
    for (id, kernel) in (0..).map(KernelId).zip(&graph.kernels) {
        for input in &kernel.inputs {
            graph.tensors[input.index()].readers.push(id);
        }
        for output in &kernel.outputs {
            let tensor = &mut graph.tensors[output.index()];
            if let Some(first) = tensor.producer.replace(id) {
                return Err(GraphError::TwoProducers {
                    tensor: tensor.name().into(),
                    first: graph.kernels[first.index()].name().into(),
                    second: kernel.name().into(),
                });
            }
        }
    }
    Ok(())
}

fn check_role(tensor: &Tensor) -> Result<(), GraphError> {
    let produced = tensor.producer.is_some();
    let aliased = tensor.base().is_some();
    match tensor.role {
        Role::Folded if produced || !tensor.readers.is_empty() || tensor.aliases.is_some() => {
            inconsistent(
                tensor,
                "is folded away, yet it is used; give it the role `weight`",
            )
        }
        Role::Host if produced || aliased || !tensor.readers.is_empty() => inconsistent(
            tensor,
            "is on the host, yet a kernel uses it; only a weight can start there",
        ),
        Role::Input if produced || aliased => inconsistent(
            tensor,
            "is a graph input, so it cannot be produced or alias another; remove its role",
        ),
        Role::Weight if produced && !aliased => inconsistent(
            tensor,
            "is a weight, yet a kernel produces it; let a new tensor `overwrites` it instead",
        ),
        Role::Input | Role::Weight | Role::Folded | Role::Host => Ok(()),
        Role::External if !aliased => Ok(()),
        _ if produced || tensor.view_of().is_some() => Ok(()),
        _ => Err(GraphError::NoProducer {
            tensor: tensor.name().into(),
        }),
    }
}

fn check_aliases(graph: &Graph, id: TensorId) -> Result<(), GraphError> {
    let tensor = &graph[id];
    if tensor.view_of().is_some() && tensor.overwrites().is_some() {
        return inconsistent(tensor, "has both `view_of` and `overwrites`; keep one");
    }
    for (base, offset) in [tensor.base(), tensor.may_view(), tensor.may_lie_in()]
        .into_iter()
        .flatten()
    {
        check_extent(tensor, &graph[base], offset)?;
    }
    for source in tensor
        .may_overwrite()
        .iter()
        .copied()
        .chain(tensor.may_view().map(|(base, _)| base))
    {
        if !reads(graph, tensor.producer, source) {
            let source = graph[source].name();
            return inconsistent(
                tensor,
                format!("may only alias inputs of its kernel, and `{source}` is not one"),
            );
        }
    }
    if let Some((whole, _)) = tensor.may_lie_in()
        && !reads(graph, graph[whole].producer, id)
    {
        let whole = graph[whole].name();
        return inconsistent(
            tensor,
            format!("may lie in `{whole}` only if the kernel that produces that reads it"),
        );
    }
    if let (Some((base, _)), Some(kernel)) = (tensor.view_of(), tensor.producer)
        && graph[base].producer != Some(kernel)
        && !reads(graph, Some(kernel), base)
    {
        let base = graph[base].name();
        let kernel = graph[kernel].name();
        return inconsistent(
            tensor,
            format!("is a view of `{base}`; add that to the inputs of `{kernel}`"),
        );
    }
    Ok(())
}

fn reads(graph: &Graph, kernel: Option<KernelId>, tensor: TensorId) -> bool {
    kernel.is_some_and(|kernel| graph[tensor].readers.binary_search(&kernel).is_ok())
}

fn check_extent(tensor: &Tensor, base: &Tensor, offset: u64) -> Result<(), GraphError> {
    if base.role == Role::Folded {
        return inconsistent(
            base,
            format!(
                "is folded away, yet `{}` aliases it; give it the role `weight`",
                tensor.name
            ),
        );
    }
    // A run-time size cannot be checked here.
    if base.role == Role::Dynamic
        || offset
            .checked_add(tensor.bytes)
            .is_some_and(|end| end <= base.bytes)
    {
        return Ok(());
    }
    Err(GraphError::PastBase {
        tensor: tensor.name().into(),
        bytes: tensor.bytes,
        offset,
        base: base.name().into(),
        base_bytes: base.bytes,
    })
}

/// Walks each chain of bases once, without recursion: a chain may be as long as the graph.
fn link_bases(graph: &mut Graph) -> Result<(), GraphError> {
    let mut roots: Vec<Option<(TensorId, u64)>> = vec![None; graph.tensors.len()];
    let mut entered = vec![false; graph.tensors.len()];
    let mut chain = Vec::new();
    for start in (0..graph.tensors.len() as u32).map(TensorId) {
        let mut next = Some(start);
        while let Some(id) = next.filter(|id| roots[id.index()].is_none()) {
            if std::mem::replace(&mut entered[id.index()], true) {
                return inconsistent(
                    &graph[id],
                    "aliases itself through `view_of` or `overwrites`; break the cycle",
                );
            }
            chain.push(id);
            next = graph[id].base().map(|(base, _)| base);
        }
        while let Some(id) = chain.pop() {
            let tensor = &graph[id];
            let mut root = (id, 0);
            let mut ready_after = tensor.producer;
            if let Some((base, offset)) = tensor.base() {
                let (base_root, base_offset) = roots[base.index()].expect("bases are linked first");
                let Some(offset) = base_offset.checked_add(offset) else {
                    return Err(GraphError::TooLarge {
                        tensor: tensor.name().into(),
                    });
                };
                root = (base_root, offset);
                ready_after = ready_after.or(graph[base].ready_after);
                if !tensor.role.is_planned() && graph[base_root].role.is_planned() {
                    let root = graph[base_root].name();
                    return inconsistent(
                        tensor,
                        format!("aliases `{root}`, which is planned; remove its role"),
                    );
                }
            }
            roots[id.index()] = Some(root);
            graph.tensors[id.index()].ready_after = ready_after;
        }
    }
    graph.roots = roots.into_iter().flatten().collect();
    Ok(())
}

fn check_updates(graph: &Graph) -> Result<(), GraphError> {
    for kernel in graph
        .kernels
        .iter()
        .filter(|kernel| !kernel.updates.is_empty())
    {
        let inputs: HashSet<TensorId> = kernel.inputs.iter().copied().collect();
        if let Some(&id) = kernel.updates.iter().find(|id| !inputs.contains(*id)) {
            return inconsistent(
                &graph[id],
                format!(
                    "is in `updates` of `{}`; add it to its inputs too",
                    kernel.name
                ),
            );
        }
    }
    Ok(())
}
