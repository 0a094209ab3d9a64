//! Maximum flow, by Dinic's method.

use crate::limits::Limits;

pub(crate) const SOURCE: usize = 0;
pub(crate) const SINK: usize = 1;
pub(crate) const UNLIMITED: u128 = 1 << 126;

/// Keeps the time linear on a graph that needs very long paths. The flow so far is still a lower bound.
const MAX_PHASES: usize = 400;

/// Arcs `2n` and `2n + 1` are each other's reverse.
#[derive(Debug)]
pub(crate) struct Network {
    arcs_from: Vec<smallvec::SmallVec<[u32; 6]>>,
    heads: Vec<u32>,
    room: Vec<u128>,
}

impl Network {
    pub(crate) fn new(vertices: usize) -> Self {
        Self {
            arcs_from: vec![Default::default(); vertices],
            heads: Vec::new(),
            room: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, from: usize, to: usize, capacity: u128) {
        if capacity > 0 {
            for (tail, head, room) in [(from, to, capacity), (to, from, 0)] {
                self.arcs_from[tail].push(self.heads.len() as u32);
                self.heads.push(head as u32);
                self.room.push(room);
            }
        }
    }

    /// The flow, and the vertices that the source still reaches. If that includes the sink, it was cut short.
    pub(crate) fn solve(mut self, limits: &Limits<'_>) -> (u128, Vec<bool>) {
        let mut flow = 0;
        for _ in 0..MAX_PHASES {
            let levels = self.distances(SINK, 1);
            if levels[SOURCE].is_none() || limits.is_over() {
                break;
            }
            flow += self.block(&levels);
        }
        let reached = self.distances(SOURCE, 0);
        (flow, reached.iter().map(Option::is_some).collect())
    }

    /// The number of arcs with room from `start` to each vertex, or with `reversed` 1, to `start`.
    fn distances(&self, start: usize, reversed: usize) -> Vec<Option<u32>> {
        let mut distances = vec![None; self.arcs_from.len()];
        distances[start] = Some(0);
        let mut queue = std::collections::VecDeque::from([(start, 0)]);
        while let Some((vertex, distance)) = queue.pop_front() {
            for &arc in &self.arcs_from[vertex] {
                let head = self.heads[arc as usize] as usize;
                if distances[head].is_none() && self.room[arc as usize ^ reversed] > 0 {
                    distances[head] = Some(distance + 1);
                    // Paths through the source would hide each vertex's own way to the sink.
                    if head != SOURCE {
                        queue.push_back((head, distance + 1));
                    }
                }
            }
        }
        distances
    }

    /// Fills every path that leaves the source by any arc and then goes down the levels.
    fn block(&mut self, levels: &[Option<u32>]) -> u128 {
        let mut tried = vec![0; levels.len()];
        let mut path: Vec<usize> = Vec::new();
        let mut flow = 0;
        loop {
            let vertex = path.last().map_or(SOURCE, |&arc| self.heads[arc] as usize);
            if vertex == SINK {
                let amount = path.iter().map(|&arc| self.room[arc]).min().unwrap_or(0);
                for &arc in &path {
                    self.room[arc] -= amount;
                    self.room[arc ^ 1] += amount;
                }
                flow += amount;
                let full = path.iter().position(|&arc| self.room[arc] == 0);
                path.truncate(full.unwrap_or(0));
            } else if let Some(&arc) = self.arcs_from[vertex].get(tried[vertex]) {
                let head = self.heads[arc as usize] as usize;
                let leads_on = head != SOURCE
                    && levels[head].is_some()
                    && (vertex == SOURCE || levels[head] < levels[vertex])
                    && (head == SINK || tried[head] < self.arcs_from[head].len());
                if leads_on && self.room[arc as usize] > 0 {
                    path.push(arc as usize);
                } else {
                    tried[vertex] += 1;
                }
            } else if path.pop().is_none() {
                return flow;
            }
        }
    }
}
