//! Which kernels surely finish before which others start, as vector clocks over chains.

use std::cmp::Reverse;

use hashbrown::HashMap;
use kernel_graph::{Graph, KernelId};
use smallvec::SmallVec;

use super::Streams;
use crate::solver::Stamp;

pub(super) const NEVER: u32 = u32::MAX;
/// Clocks hold at most this many entries, or `MIN_CHAINS` for each kernel. Shorter chains then go untracked,
/// which can only hide an ordering and so costs memory, never safety.
const MAX_ENTRIES: usize = 12_000_000;
const MIN_CHAINS: usize = 16;

/// Kernels are known by their time: the position in the order, from 1. Time 0 is the start of the step.
#[derive(Debug)]
pub(super) struct Precedence {
    pub(super) order: Vec<KernelId>,
    times: Vec<u32>,
    pub(super) predecessors: Vec<SmallVec<[u32; 4]>>,
    chain_at: Vec<u32>,
    previous_on_chain: Vec<u32>,
    chain_ends: Vec<u32>,
    tracked: usize,
    /// For each time and tracked chain, the first time on that chain that comes after it.
    first_after: Vec<u32>,
    /// The kernel itself if its chain is tracked, or else its latest ancestor on one that is.
    anchors: Vec<u32>,
}

impl Precedence {
    pub(super) fn new(graph: &Graph, order: Vec<KernelId>, streams: Streams) -> Self {
        let mut last_on_stream = HashMap::new();
        Self::from_edges(order, |id| {
            let stream = match streams {
                Streams::Single if !graph[id].is_copy() => Some(0),
                Streams::Single | Streams::AsGiven => Some(graph[id].stream()),
                Streams::AnyOrder => None,
            };
            let previous = stream.and_then(|stream| last_on_stream.insert(stream, id));
            previous
                .into_iter()
                .chain(graph[id].waits().iter().rev().copied())
                .collect()
        })
    }

    /// The order that data alone gives.
    pub(super) fn by_data(graph: &Graph, order: Vec<KernelId>) -> Self {
        Self::from_edges(order, |id| {
            graph[id]
                .inputs()
                .iter()
                .filter_map(|&input| graph[input].ready_after())
                .collect()
        })
    }

    fn from_edges(
        order: Vec<KernelId>,
        mut earlier: impl FnMut(KernelId) -> SmallVec<[KernelId; 4]>,
    ) -> Self {
        let mut times = vec![0; order.len()];
        (1..)
            .zip(&order)
            .for_each(|(time, id)| times[id.index()] = time);
        let mut predecessors = vec![SmallVec::new()];
        predecessors.extend(
            order
                .iter()
                .map(|&id| earlier(id).iter().map(|id| times[id.index()]).collect()),
        );
        let (chain_at, chains) = cover_with_chains(&predecessors);
        let tracked = chains.min(MIN_CHAINS.max(MAX_ENTRIES / predecessors.len()));

        let mut first_after = vec![NEVER; predecessors.len() * tracked];
        for time in (1..predecessors.len()).rev() {
            let (before, from_here) = first_after.split_at_mut(time * tracked);
            for &earlier in &predecessors[time] {
                let row = &mut before[earlier as usize * tracked..][..tracked];
                row.iter_mut()
                    .zip(&*from_here)
                    .for_each(|(first, &other)| *first = other.min(*first));
                if let Some(first) = row.get_mut(chain_at[time] as usize) {
                    *first = time as u32;
                }
            }
        }
        let mut anchors = vec![0];
        let mut previous_on_chain = vec![0];
        let mut chain_ends = vec![0; chains];
        for (time, earlier) in (0..).zip(&predecessors).skip(1) {
            let chain = chain_at[time as usize] as usize;
            let inherited = || {
                earlier
                    .iter()
                    .map(|&earlier| anchors[earlier as usize])
                    .max()
                    .unwrap_or(0)
            };
            anchors.push(if chain < tracked { time } else { inherited() });
            previous_on_chain.push(std::mem::replace(&mut chain_ends[chain], time));
        }
        Self {
            order,
            times,
            predecessors,
            chain_at,
            previous_on_chain,
            chain_ends,
            tracked,
            first_after,
            anchors,
        }
    }

    pub(super) fn time(&self, kernel: KernelId) -> u32 {
        self.times[kernel.index()]
    }

    pub(super) fn kernel_at(&self, time: u32) -> KernelId {
        self.order[time as usize - 1]
    }

    /// One past the last kernel's time.
    pub(super) fn end(&self) -> u32 {
        self.order.len() as u32 + 1
    }

    pub(super) fn tracked_chains(&self) -> usize {
        self.tracked
    }

    pub(super) fn is_linear(&self) -> bool {
        self.chain_ends.len() == 1
    }

    /// Whether it knows every ordering.
    pub(super) fn is_complete(&self) -> bool {
        self.tracked == self.chain_ends.len()
    }

    /// Whether `earlier` is `later`, or is known to finish before it starts.
    pub(super) fn reaches(&self, earlier: u32, later: u32) -> bool {
        let (chain, anchor) = self.stamp(later);
        earlier <= later
            && (earlier == 0
                || earlier == anchor
                || self.chain_at[earlier as usize] == self.chain_at[later as usize]
                || self.first_after(earlier)[chain as usize] <= anchor
                || self.predecessors[later as usize].contains(&earlier))
    }

    /// The latest place on a tracked chain that is, or comes before, this time.
    pub(super) fn stamp(&self, time: u32) -> Stamp {
        let anchor = self.anchors[time as usize];
        (self.chain_at[anchor as usize], anchor)
    }

    pub(super) fn first_after(&self, time: u32) -> &[u32] {
        &self.first_after[time as usize * self.tracked..][..self.tracked]
    }

    /// The last time on `chain` before `time`, which is on that chain or `NEVER`.
    pub(super) fn last_before(&self, chain: usize, time: u32) -> u32 {
        if time == NEVER {
            self.chain_ends[chain]
        } else {
            self.previous_on_chain[time as usize]
        }
    }
}

/// Returns each time's chain, the longest numbered 0, and how many there are.
fn cover_with_chains(predecessors: &[SmallVec<[u32; 4]>]) -> (Vec<u32>, usize) {
    // Each kernel is continued by the follower with the longest way to go, so trunks are not cut by twigs.
    let mut depth = vec![0u32; predecessors.len()];
    let mut heir = vec![0u32; predecessors.len()];
    let mut by_first_edge = vec![0u32; predecessors.len()];
    for time in (1..predecessors.len()).rev() {
        for &earlier in &predecessors[time] {
            if depth[time] >= depth[earlier as usize] {
                (depth[earlier as usize], heir[earlier as usize]) = (depth[time] + 1, time as u32);
            }
        }
        if let Some(&first) = predecessors[time].first() {
            by_first_edge[first as usize] = time as u32;
        }
    }
    let cover = |may_follow: &dyn Fn(u32, u32) -> bool| {
        let mut chain_at = vec![0u32];
        let mut lengths = Vec::new();
        for (time, earlier) in (0..).zip(predecessors).skip(1) {
            let continued = earlier.iter().find(|&&earlier| may_follow(earlier, time));
            let chain =
                continued.map_or(lengths.len() as u32, |&earlier| chain_at[earlier as usize]);
            lengths.resize(lengths.len().max(chain as usize + 1), 0u32);
            lengths[chain as usize] += 1;
            chain_at.push(chain);
        }
        (chain_at, lengths)
    };
    // First edges are the streams, if there are any; few of those are the best cover there is.
    let streams = cover(&|earlier, time| by_first_edge[earlier as usize] == time);
    let trunks = cover(&|earlier, time| heir[earlier as usize] == time);
    let (mut chain_at, lengths) = if streams.1.len() <= trunks.1.len().max(MIN_CHAINS) {
        streams
    } else {
        trunks
    };
    let mut by_length: Vec<usize> = (0..lengths.len()).collect();
    by_length.sort_by_key(|&chain| Reverse(lengths[chain]));
    let mut numbers = vec![0; lengths.len()];
    (0..)
        .zip(by_length)
        .for_each(|(number, chain)| numbers[chain] = number);
    chain_at
        .iter_mut()
        .skip(1)
        .for_each(|chain| *chain = numbers[*chain as usize]);
    (chain_at, lengths.len().max(1))
}
