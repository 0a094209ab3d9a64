//! Finds a launch order, or the reason why there is none.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::{Graph, GraphError, KernelId};

/// The topological order that is closest to declaration order.
pub(crate) fn launch_order(graph: &Graph) -> Result<Vec<KernelId>, GraphError> {
    let mut last_on_stream = HashMap::new();
    let previous: Vec<Option<KernelId>> = graph
        .kernels()
        .map(|(id, kernel)| last_on_stream.insert(kernel.stream, id))
        .collect();
    let predecessors = |id: KernelId| graph[id].waits.iter().copied().chain(previous[id.index()]);

    let mut followers = vec![SmallVec::<[KernelId; 4]>::new(); graph.kernels.len()];
    let mut pending = vec![0u32; graph.kernels.len()];
    for (id, _) in graph.kernels() {
        for earlier in predecessors(id) {
            followers[earlier.index()].push(id);
            pending[id.index()] += 1;
        }
    }
    let mut ready: BinaryHeap<_> = graph
        .kernels()
        .filter(|(id, _)| pending[id.index()] == 0)
        .map(|(id, _)| Reverse(id))
        .collect();
    let mut order = Vec::with_capacity(graph.kernels.len());
    while let Some(Reverse(id)) = ready.pop() {
        order.push(id);
        for &follower in &followers[id.index()] {
            pending[follower.index()] -= 1;
            if pending[follower.index()] == 0 {
                ready.push(Reverse(follower));
            }
        }
    }
    let is_stuck = |id: &KernelId| pending[id.index()] > 0;
    let Some(stuck) = graph.kernels().map(|(id, _)| id).find(is_stuck) else {
        return Ok(order);
    };
    // A cycle of data and events is reported as one even if it also contradicts a stream's order.
    let cycle = find_cycle(stuck, |id| {
        predecessors(id)
            .find(is_stuck)
            .expect("a stuck kernel waits for another")
    });
    let closes_without_streams = (0..cycle.len()).all(|at| {
        graph[cycle[at]]
            .waits
            .contains(&cycle[(at + 1) % cycle.len()])
    });
    let early_read = if closes_without_streams {
        None
    } else {
        read_before_write(graph)
    };
    Err(early_read.unwrap_or_else(|| GraphError::Cycle {
        kernels: cycle.iter().map(|&id| graph[id].name().into()).collect(),
    }))
}

fn find_cycle(start: KernelId, waits_for: impl Fn(KernelId) -> KernelId) -> Vec<KernelId> {
    let mut path = Vec::new();
    let mut position = HashMap::new();
    let mut at = start;
    loop {
        if let Some(first) = position.insert(at, path.len()) {
            return path.split_off(first);
        }
        path.push(at);
        at = waits_for(at);
    }
}

fn read_before_write(graph: &Graph) -> Option<GraphError> {
    graph.kernels().find_map(|(id, reader)| {
        reader.inputs.iter().find_map(|&input| {
            let writer = graph[input].ready_after.filter(|&writer| writer >= id)?;
            (graph[writer].stream == reader.stream).then(|| GraphError::ReadBeforeWrite {
                tensor: graph[input].name().into(),
                reader: reader.name().into(),
                writer: graph[writer].name().into(),
            })
        })
    })
}
