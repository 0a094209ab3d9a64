//! Chooses which of the folds that add to the weights are worth it.

use std::cmp::Reverse;

use kernel_graph::{Graph, Role, TensorId};

use super::Analysis;
use crate::{Error, Folding};

/// The most single folds that are tried; each costs one graph.
const MAX_TRIALS: usize = 12;

/// The graph, and for each of the constants' groups whether it is folded there.
pub(crate) fn choose(analysis: Analysis<'_>) -> Result<(Graph, Vec<bool>), Error> {
    let Analysis {
        program,
        facts,
        constants,
        options,
    } = analysis;
    let groups = &constants.groups;
    let is_known = |name: &str| match options.folding {
        Folding::Off => program.values.iter().any(|value| *value.name == *name),
        _ => groups
            .iter()
            .any(|group| *program[group.largest].name == *name),
    };
    if let Some(name) = options.unfolded.iter().find(|name| !is_known(name)) {
        return Err(Error::UnknownFold { name: name.clone() });
    }
    let allowed: Vec<bool> = groups
        .iter()
        .map(|group| !options.unfolded.contains(&*program[group.largest].name))
        .collect();
    let most = analysis.graph(&allowed)?;
    if options.folding != Folding::Smallest || !allowed.contains(&true) {
        return Ok((most, allowed));
    }

    // Unfolded results share memory with one another, so it is best to start from no folds and add some.
    let most = Trial::of(most, allowed);
    let none = vec![false; groups.len()];
    let mut best = Trial::of(analysis.graph(&none)?, none);
    let possible_saving = best.peak.saturating_sub(most.peak);
    let mut candidates: Vec<usize> = (0..groups.len())
        .filter(|&at| most.is_folded[at] && u128::from(groups[at].weight_growth) <= possible_saving)
        .collect();
    candidates.sort_by_key(|&at| Reverse(facts[groups[at].largest].bytes()));
    for at in candidates.into_iter().take(MAX_TRIALS) {
        let mut is_folded = best.is_folded.clone();
        is_folded[at] = true;
        best = best.or_if_no_larger(Trial::of(analysis.graph(&is_folded)?, is_folded));
    }
    let best = best.or_if_no_larger(most);
    Ok((best.graph, best.is_folded))
}

struct Trial {
    graph: Graph,
    is_folded: Vec<bool>,
    peak: u128,
    total: u128,
}

impl Trial {
    fn of(graph: Graph, is_folded: Vec<bool>) -> Self {
        let peak = peak(&graph);
        Trial {
            total: peak + weights(&graph),
            peak,
            graph,
            is_folded,
        }
    }

    /// A tie goes to `other`, which has more folds and so fewer kernels.
    fn or_if_no_larger(self, other: Trial) -> Trial {
        if other.total <= self.total {
            other
        } else {
            self
        }
    }
}

fn weights(graph: &Graph) -> u128 {
    let own = graph
        .tensors()
        .filter(|(_, tensor)| tensor.role() == Role::Weight);
    let bodies = graph.kernels().flat_map(|(_, kernel)| kernel.bodies());
    own.map(|(_, tensor)| tensor.bytes().into())
        .chain(bodies.map(|body| weights(body.graph())))
        .sum()
}

/// The most bytes alive at once, with inputs preserved, views shared and writes in place where they can be.
fn peak(graph: &Graph) -> u128 {
    let root = |id| graph.root(id).0;
    let bytes = |id: TensorId| {
        if graph[id].role().is_planned() {
            u128::from(graph[id].bytes())
        } else {
            0
        }
    };
    let mut last_use = vec![0; graph.tensors().len()];
    let mut alive = 0;
    for (id, tensor) in graph.tensors() {
        let last = match tensor.role() {
            Role::Input | Role::Output => usize::MAX,
            _ => tensor
                .readers()
                .last()
                .copied()
                .or(tensor.producer())
                .map_or(0, |kernel| kernel.index()),
        };
        last_use[root(id).index()] = last.max(last_use[root(id).index()]);
        alive += if tensor.role() == Role::Input {
            bytes(id)
        } else {
            0
        };
    }

    let mut peak = alive;
    for (at, (_, kernel)) in graph.kernels().enumerate() {
        let mut shared = 0;
        for &output in kernel
            .outputs()
            .iter()
            .filter(|&&output| root(output) == output)
        {
            alive += bytes(output);
            if graph[output]
                .may_overwrite()
                .iter()
                .any(|&old| last_use[root(old).index()] == at && bytes(root(old)) > 0)
            {
                shared += bytes(output);
            }
        }
        let scratch = kernel
            .bodies()
            .iter()
            .map(|body| self::peak(body.graph()))
            .max()
            .unwrap_or(0);
        peak = peak.max(alive - shared + scratch);
        for id in kernel
            .inputs()
            .iter()
            .chain(kernel.outputs())
            .map(|&id| root(id))
        {
            if last_use[id.index()] == at {
                last_use[id.index()] = usize::MAX;
                alive -= bytes(id);
            }
        }
    }
    peak
}
