//! Answers, many at a time, whether one kernel surely finishes before another starts.

use hashbrown::HashMap;
use kernel_graph::{Graph, KernelId};

use super::GraphViolation;
use crate::graph::Streams;

/// With more streams than this, one pass for each costs more than passes over blocks of kernels.
const FEW_STREAMS: usize = 64;
const BLOCK_WORDS: usize = 8;

/// The claim that the kernel at position `earlier` precedes the one at `later`, and who needs it.
pub(super) struct Claim<T> {
    pub(super) earlier: u32,
    pub(super) later: u32,
    pub(super) about: T,
}

pub(super) struct Ordering<'a> {
    pub(super) order: &'a [KernelId],
    positions: Vec<u32>,
    /// Each position's stream, numbered densely, and the positions that it directly follows.
    streams: Vec<u32>,
    stream_count: usize,
    edge_starts: Vec<usize>,
    edges: Vec<u32>,
}

impl<'a> Ordering<'a> {
    pub(super) fn new(
        graph: &Graph,
        order: &'a [KernelId],
        mode: Streams,
    ) -> Result<Self, GraphViolation> {
        let fault = |id: KernelId, problem: String| GraphViolation::Order {
            kernel: graph[id].name().into(),
            problem,
        };
        let mut positions = vec![None; graph.kernels().len()];
        for (position, &id) in (0..).zip(order) {
            let foreign = || GraphViolation::Order {
                kernel: format!("#{}", id.index()),
                problem: "is unknown".into(),
            };
            if positions
                .get_mut(id.index())
                .ok_or_else(foreign)?
                .replace(position)
                .is_some()
            {
                return Err(fault(id, "appears twice".into()));
            }
        }
        let position = |(id, _): (KernelId, _)| {
            positions[id.index()].ok_or_else(|| fault(id, "is missing".into()))
        };
        let positions: Vec<u32> = graph.kernels().map(position).collect::<Result<_, _>>()?;
        let too_early = |id: KernelId, other: KernelId, why| {
            fault(id, format!("comes before `{}`, {why}", graph[other].name()))
        };

        let mut this = Self {
            order,
            positions,
            streams: Vec::new(),
            stream_count: 0,
            edge_starts: vec![0],
            edges: Vec::new(),
        };
        let mut tails: HashMap<u32, (u32, u32)> = HashMap::new();
        for (position, &id) in (0..).zip(order) {
            if let Some(&wait) = graph[id]
                .waits()
                .iter()
                .find(|&&wait| this.position(wait) > position)
            {
                return Err(too_early(id, wait, "which it waits for"));
            }
            let stream = match mode {
                Streams::Single if !graph[id].is_copy() => 0,
                Streams::Single | Streams::AsGiven => graph[id].stream(),
                Streams::AnyOrder => position,
            };
            let tail = tails.get(&stream).copied();
            this.streams
                .push(tail.map_or(tails.len() as u32, |(number, _)| number));
            tails.insert(stream, (this.streams[position as usize], position));
            this.edges.extend(
                graph[id]
                    .waits()
                    .iter()
                    .map(|wait| this.positions[wait.index()])
                    .chain(tail.map(|(_, last)| last)),
            );
            this.edge_starts.push(this.edges.len());
        }
        this.stream_count = tails.len();

        let collectives: Vec<KernelId> = graph
            .order()
            .iter()
            .copied()
            .filter(|&id| graph[id].is_collective())
            .collect();
        if let Some(pair) = collectives
            .windows(2)
            .find(|pair| this.position(pair[0]) > this.position(pair[1]))
        {
            return Err(too_early(
                pair[1],
                pair[0],
                "but collectives must keep their order",
            ));
        }
        Ok(this)
    }

    pub(super) fn position(&self, kernel: KernelId) -> u32 {
        self.positions[kernel.index()]
    }

    pub(super) fn kernel_at(&self, position: u32) -> KernelId {
        self.order[position as usize]
    }

    pub(super) fn stream_at(&self, position: u32) -> u32 {
        self.streams[position as usize]
    }

    fn edges_into(&self, position: usize) -> &[u32] {
        &self.edges[self.edge_starts[position]..self.edge_starts[position + 1]]
    }

    /// One of the claims that do not hold.
    pub(super) fn refute<T>(&self, mut claims: Vec<Claim<T>>) -> Option<Claim<T>> {
        claims.retain(|claim| {
            claim.earlier >= claim.later
                || self.stream_at(claim.earlier) != self.stream_at(claim.later)
        });
        let backwards = claims.iter().position(|claim| claim.earlier >= claim.later);
        let refuted = backwards.or_else(|| match self.stream_count <= FEW_STREAMS {
            true => self.refute_by_stream(&claims),
            false => self.refute_by_block(&mut claims),
        });
        refuted.map(|at| claims.swap_remove(at))
    }

    fn refute_by_stream<T>(&self, claims: &[Claim<T>]) -> Option<usize> {
        (0..self.stream_count as u32).find_map(|stream| {
            // One more than the latest position on this stream that is, or precedes, each kernel.
            let mut seen = vec![0u32; self.order.len()];
            for position in 0..seen.len() {
                let inherited = self
                    .edges_into(position)
                    .iter()
                    .map(|&earlier| seen[earlier as usize])
                    .max()
                    .unwrap_or(0);
                seen[position] = if self.streams[position] == stream {
                    position as u32 + 1
                } else {
                    inherited
                };
            }
            claims.iter().position(|claim| {
                self.stream_at(claim.earlier) == stream
                    && seen[claim.later as usize] <= claim.earlier
            })
        })
    }

    fn refute_by_block<T>(&self, claims: &mut [Claim<T>]) -> Option<usize> {
        const BLOCK: usize = 64 * BLOCK_WORDS;
        claims.sort_by_key(|claim| claim.earlier);
        let mut checked = 0;
        for block in
            claims.chunk_by(|a, b| a.earlier as usize / BLOCK == b.earlier as usize / BLOCK)
        {
            let first = block[0].earlier as usize / BLOCK * BLOCK;
            let last = block.iter().map(|claim| claim.later as usize).max()?;
            // Which kernels of the block are, or precede, each kernel from the block's start on.
            let mut ancestors = vec![[0u64; BLOCK_WORDS]; last + 1 - first];
            for at in 0..ancestors.len() {
                for earlier in self
                    .edges_into(first + at)
                    .iter()
                    .filter_map(|&earlier| (earlier as usize).checked_sub(first))
                {
                    ancestors[at] =
                        std::array::from_fn(|word| ancestors[at][word] | ancestors[earlier][word]);
                }
                if at < BLOCK {
                    ancestors[at][at / 64] |= 1 << (at % 64);
                }
            }
            let holds = |claim: &Claim<T>| {
                let bit = claim.earlier as usize - first;
                ancestors[claim.later as usize - first][bit / 64] >> (bit % 64) & 1 == 1
            };
            if let Some(at) = block.iter().position(|claim| !holds(claim)) {
                return Some(checked + at);
            }
            checked += block.len();
        }
        None
    }
}
