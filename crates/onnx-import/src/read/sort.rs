//! Puts nodes in running order. The format demands it, but some tools do not keep it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;

use crate::Error;
use crate::ir::{Node, ValueId};

/// The nodes with each after its producers, and otherwise in file order.
pub(crate) fn running_order(nodes: Vec<Node>) -> Result<Vec<Node>, Error> {
    let results = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.results().map(move |id| (id, at)));
    let producers: HashMap<ValueId, usize> = results.collect();
    let waits = |at: usize| {
        nodes[at]
            .reads()
            .filter_map(|read| producers.get(&read).copied())
    };
    if (0..nodes.len()).all(|at| waits(at).all(|producer| producer < at)) {
        return Ok(nodes);
    }

    let mut followers = vec![Vec::new(); nodes.len()];
    let mut waiting = vec![0; nodes.len()];
    for (at, count) in waiting.iter_mut().enumerate() {
        for producer in waits(at) {
            followers[producer].push(at);
            *count += 1;
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len())
        .filter(|&at| waiting[at] == 0)
        .map(Reverse)
        .collect();
    let mut pending: Vec<Option<Node>> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::with_capacity(pending.len());
    while let Some(Reverse(at)) = ready.pop() {
        sorted.extend(pending[at].take());
        for &follower in &followers[at] {
            waiting[follower] -= 1;
            if waiting[follower] == 0 {
                ready.push(Reverse(follower));
            }
        }
    }
    match pending.iter().flatten().next() {
        Some(node) => Err(Error::invalid(format!(
            "node {} is in a cycle, or waits for one",
            node.label()
        ))),
        None => Ok(sorted),
    }
}
