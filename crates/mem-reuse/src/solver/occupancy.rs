//! The addresses that are taken over a timeline: where is the lowest room for an item?
//!
//! It is a segment tree over time whose nodes hold merged address ranges. Neighbours in memory merge, so a
//! query looks at far fewer ranges than there are conflicts.

use std::ops::Range;

use super::instance::{Instance, Piece};
use super::meter::Meter;

/// Disjoint ranges in ascending order, none touching the next.
#[derive(Clone, Debug, Default)]
struct Taken(Vec<(u64, u64)>);

/// What the parts of a query cost, in the meter's steps.
const ADD_STEPS: usize = 16;
const RANGES_MOVED_PER_STEP: usize = 16;
const NODE_STEPS: usize = 5;

impl Taken {
    /// Returns whether that changed anything.
    fn add(&mut self, bytes: &Range<u64>, meter: &mut Meter<'_>) -> bool {
        let first = self.0.partition_point(|&(_, end)| end < bytes.start);
        let touched = self.0[first..]
            .iter()
            .take_while(|&&(start, _)| start <= bytes.end)
            .count();
        meter.charge(ADD_STEPS + (self.0.len() - first) / RANGES_MOVED_PER_STEP);
        if touched == 0 {
            self.0.insert(first, (bytes.start, bytes.end));
            return true;
        }
        let last = first + touched - 1;
        let merged = (
            self.0[first].0.min(bytes.start),
            self.0[last].1.max(bytes.end),
        );
        let is_new = merged != self.0[first];
        self.0[first] = merged;
        self.0.drain(first + 1..=last);
        is_new
    }
}

#[derive(Clone, Debug, Default)]
struct Node {
    /// By pieces that span the node's time, and are filed here rather than higher up.
    throughout: Taken,
    /// By pieces that are filed here or below. A leaf needs none.
    at_some_time: Taken,
}

#[derive(Debug)]
pub(super) struct Occupancy {
    /// Node 1 is the root, and the second half are the instants.
    nodes: Vec<Node>,
}

/// Ranges that a piece must avoid, of which those below the current offset have been dropped.
struct Obstacles<'a> {
    ranges: &'a [(u64, u64)],
    piece: &'a Piece,
}

impl Occupancy {
    pub(super) fn new(instance: &Instance) -> Self {
        let instants = instance.horizon().next_power_of_two();
        Self {
            nodes: vec![Node::default(); 2 * instants],
        }
    }

    pub(super) fn clear(&mut self) {
        for node in &mut self.nodes {
            node.throughout.0.clear();
            node.at_some_time.0.clear();
        }
    }

    fn leaves(&self, piece: &Piece) -> Range<usize> {
        let first_leaf = self.nodes.len() / 2;
        first_leaf + piece.birth as usize..first_leaf + piece.release as usize
    }

    pub(super) fn insert(&mut self, piece: &Piece, offset: u64, meter: &mut Meter<'_>) {
        let bytes = piece.bytes_at(offset);
        let first_leaf = self.nodes.len() / 2;
        for_each_covering(self.leaves(piece), |mut node| {
            self.nodes[node].throughout.add(&bytes, meter);
            if node >= first_leaf {
                node /= 2;
            }
            while node > 0 && self.nodes[node].at_some_time.add(&bytes, meter) {
                node /= 2;
            }
        });
    }

    /// The lowest offset at which the item meets nothing.
    pub(super) fn lowest_room(
        &self,
        instance: &Instance,
        item: usize,
        meter: &mut Meter<'_>,
    ) -> u64 {
        let mut all = Vec::with_capacity(64);
        for piece in instance.pieces_of(item) {
            self.find_obstacles(piece, &mut all, meter);
        }
        let mut offset = 0;
        let mut steps = 0;
        // Goes round until all agree on one offset.
        let mut agreeing = 0;
        let mut turn = 0;
        while agreeing < all.len() {
            let Obstacles { ranges, piece } = &mut all[turn];
            agreeing += 1;
            steps += 2;
            while let Some((&(start, end), rest)) = ranges.split_first()
                && start < offset + piece.end
            {
                if end > offset + piece.start {
                    offset = instance.items[item].align_up(end - piece.start);
                    agreeing = 1;
                }
                *ranges = rest;
                steps += 1;
            }
            turn = if turn + 1 == all.len() { 0 } else { turn + 1 };
        }
        meter.charge(steps);
        offset
    }

    fn find_obstacles<'a>(
        &'a self,
        piece: &'a Piece,
        all: &mut Vec<Obstacles<'a>>,
        meter: &mut Meter<'_>,
    ) {
        let mut add = |taken: &'a Taken| {
            meter.charge(NODE_STEPS);
            if !taken.0.is_empty() {
                all.push(Obstacles {
                    ranges: &taken.0,
                    piece,
                });
            }
        };
        let leaves = self.leaves(piece);
        let first_leaf = self.nodes.len() / 2;
        let mut left = leaves.start / 2;
        let mut right = (leaves.end - 1) / 2;
        while left > 0 {
            add(&self.nodes[left].throughout);
            if right != left {
                add(&self.nodes[right].throughout);
            }
            left /= 2;
            right /= 2;
        }
        for_each_covering(leaves, |node| {
            let Node {
                throughout,
                at_some_time,
            } = &self.nodes[node];
            add(if node >= first_leaf {
                throughout
            } else {
                at_some_time
            });
        });
    }
}

/// Visits the fewest nodes that together cover these leaves.
fn for_each_covering(Range { mut start, mut end }: Range<usize>, mut visit: impl FnMut(usize)) {
    while start < end {
        if start % 2 == 1 {
            visit(start);
            start += 1;
        }
        if end % 2 == 1 {
            end -= 1;
            visit(end);
        }
        start /= 2;
        end /= 2;
    }
}
