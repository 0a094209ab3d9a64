//! The items that wait to be placed, in k-d trees: which is the best one between two others?

use std::cmp::Reverse;

use super::instance::{Instance, Piece};
use super::meter::Meter;

const LEAF: usize = 8;
/// The busiest chains get a tree each, in which a birth can be tested exactly. The others share one.
const OWN_TREES: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Entry {
    birth: u32,
    death: u32,
    /// The score above the entry's own position; 0 while it is not waiting.
    key: u64,
}

/// A summary of the waiting entries below.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Node {
    latest_birth: u32,
    earliest_death: u32,
    best_key: u64,
}

impl Node {
    const EMPTY: Node = Node {
        latest_birth: 0,
        earliest_death: u32::MAX,
        best_key: 0,
    };

    fn join(self, other: Node) -> Node {
        Node {
            latest_birth: self.latest_birth.max(other.latest_birth),
            earliest_death: self.earliest_death.min(other.earliest_death),
            best_key: self.best_key.max(other.best_key),
        }
    }
}

/// A complete binary tree over leaves of `LEAF` entries; node 1 is the root.
#[derive(Debug)]
struct Tree {
    chain: Option<u32>,
    entries: Vec<Entry>,
    anchors: Vec<u32>,
    nodes: Vec<Node>,
    /// For each node and chain, the earliest time from which a piece below is free.
    free_from: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct Waiting {
    trees: Vec<Tree>,
    /// Each item's tree and position.
    places: Vec<(u32, u32)>,
}

impl Waiting {
    /// Indexes each item by its anchor: the piece that must fit in the hole.
    pub(super) fn new(instance: &Instance) -> Self {
        let anchors = instance.items.iter().map(|item| {
            let key = |&at: &usize| {
                (
                    instance.pieces[at].start,
                    Reverse(instance.pieces[at].death - instance.pieces[at].birth),
                )
            };
            item.pieces()
                .min_by_key(key)
                .expect("items without pieces are set aside") as u32
        });
        let trees: Vec<Tree> = by_chain(instance, anchors.collect())
            .into_iter()
            .filter(|(_, anchors)| !anchors.is_empty())
            .map(|(chain, anchors)| Tree::new(instance, chain, &anchors))
            .collect();
        let mut places = vec![(0, 0); instance.items.len()];
        for (index, tree) in (0..).zip(&trees) {
            for (at, &anchor) in (0..).zip(&tree.anchors) {
                places[instance.pieces[anchor as usize].item as usize] = (index, at);
            }
        }
        Self { trees, places }
    }

    /// Makes every item wait for which `score` gives a positive number.
    pub(super) fn fill(&mut self, score: impl Fn(usize) -> Option<f32>) {
        for (item, &(tree, at)) in self.places.iter().enumerate() {
            self.trees[tree as usize].entries[at as usize].key =
                score(item).map_or(0, |score| key(score, at));
        }
        for tree in &mut self.trees {
            for node in (1..tree.nodes.len()).rev() {
                tree.nodes[node] = tree.summary(node);
            }
        }
    }

    /// Lets the item wait with this score, or not at all.
    pub(super) fn set(&mut self, item: usize, score: Option<f32>) {
        let (tree, at) = self.places[item];
        let tree = &mut self.trees[tree as usize];
        tree.entries[at as usize].key = score.map_or(0, |score| key(score, at));
        let mut node = tree.nodes.len() / 2 + at as usize / LEAF;
        while node > 0 {
            let summary = tree.summary(node);
            if std::mem::replace(&mut tree.nodes[node], summary) == summary {
                break;
            }
            node /= 2;
        }
    }

    pub(super) fn anchor(&self, item: usize) -> usize {
        let (tree, at) = self.places[item];
        self.trees[tree as usize].anchors[at as usize] as usize
    }

    /// The anchor of the best-scored waiting item that follows `left` and precedes `right`.
    pub(super) fn best_between(
        &self,
        instance: &Instance,
        left: Option<&Piece>,
        right: Option<&Piece>,
        meter: &mut Meter<'_>,
    ) -> Option<usize> {
        let mut from = left.map_or(0, |left| left.death);
        let until = right.map_or(u32::MAX - 1, |right| right.birth);
        if from >= until {
            return None;
        }
        let mut best_key = 0;
        let mut best = None;
        for tree in &self.trees {
            if let (Some(clocks), Some(left)) = (&instance.clocks, left) {
                from = tree.chain.map_or(left.death, |chain| {
                    clocks.free_from(left.row)[chain as usize].min(left.release)
                });
            }
            let mut query = Query {
                instance,
                tree,
                left,
                right,
                from,
                until,
                best_key,
                visits: 0,
            };
            query.descend(1);
            meter.charge(query.visits * 14);
            if query.best_key > best_key {
                best_key = query.best_key;
                best = Some(tree.anchors[best_key as u32 as usize] as usize);
            }
        }
        best
    }
}

/// Positive floats order as their bits do.
fn key(score: f32, at: u32) -> u64 {
    u64::from(score.to_bits().max(1)) << 32 | u64::from(at)
}

fn by_chain(instance: &Instance, anchors: Vec<u32>) -> Vec<(Option<u32>, Vec<u32>)> {
    let Some(clocks) = &instance.clocks else {
        return vec![(None, anchors)];
    };
    let chain_of = |anchor: &u32| clocks.first_birth(instance.pieces[*anchor as usize].row).0;
    let mut anchors = anchors;
    anchors.sort_by_key(chain_of);
    let mut groups: Vec<&[u32]> = anchors
        .chunk_by(|a, b| chain_of(a) == chain_of(b))
        .collect();
    groups.sort_by_key(|group| Reverse(group.len()));
    let own = groups
        .iter()
        .take(OWN_TREES)
        .take_while(|group| group.len() >= 8 * LEAF)
        .count();
    let shared = groups.split_off(own).concat();
    groups
        .iter()
        .map(|group| (Some(chain_of(&group[0])), group.to_vec()))
        .chain([(None, shared)])
        .collect()
}

impl Tree {
    fn new(instance: &Instance, chain: Option<u32>, anchors: &[u32]) -> Self {
        let entry = |&anchor: &u32| {
            let piece = &instance.pieces[anchor as usize];
            Entry {
                birth: piece.birth,
                death: piece.death,
                key: anchor.into(),
            }
        };
        let mut entries: Vec<Entry> = anchors.iter().map(entry).collect();
        let leaves = entries.len().div_ceil(LEAF).next_power_of_two();
        arrange(&mut entries, leaves * LEAF);
        let anchors: Vec<u32> = entries.iter().map(|entry| entry.key as u32).collect();
        let mut free_from = Vec::new();
        if let Some(clocks) = &instance.clocks {
            let chains = clocks.chains();
            free_from = vec![u32::MAX; 2 * leaves * chains];
            let lower = |target: &mut [u32], source: &[u32]| {
                target
                    .iter_mut()
                    .zip(source)
                    .for_each(|(time, &other)| *time = other.min(*time));
            };
            for (at, &anchor) in anchors.iter().enumerate() {
                let row = clocks.free_from(instance.pieces[anchor as usize].row);
                lower(&mut free_from[(leaves + at / LEAF) * chains..], row);
            }
            for node in (2..2 * leaves).rev() {
                let (above, below) = free_from.split_at_mut(node * chains);
                lower(&mut above[node / 2 * chains..], &below[..chains]);
            }
        }
        Self {
            chain,
            entries,
            anchors,
            nodes: vec![Node::EMPTY; 2 * leaves],
            free_from,
        }
    }

    fn leaf(&self, node: usize) -> Option<&[Entry]> {
        let first = node.checked_sub(self.nodes.len() / 2)? * LEAF;
        Some(
            self.entries
                .get(first..self.entries.len().min(first + LEAF))
                .unwrap_or(&[]),
        )
    }

    fn summary(&self, node: usize) -> Node {
        match self.leaf(node) {
            Some(entries) => {
                entries
                    .iter()
                    .filter(|entry| entry.key != 0)
                    .fold(Node::EMPTY, |sum, entry| {
                        sum.join(Node {
                            latest_birth: entry.birth,
                            earliest_death: entry.death,
                            best_key: entry.key,
                        })
                    })
            }
            None => self.nodes[2 * node].join(self.nodes[2 * node + 1]),
        }
    }
}

/// Splits at the middle of `room`, along whichever of birth and death is more spread out.
fn arrange(entries: &mut [Entry], room: usize) {
    if entries.len() <= LEAF {
        return;
    }
    let half = room / 2;
    if entries.len() <= half {
        return arrange(entries, half);
    }
    let spread = |time: fn(&Entry) -> u32| {
        let (least, most) = entries
            .iter()
            .map(time)
            .fold((u32::MAX, 0), |(a, b), time| (a.min(time), b.max(time)));
        most - least
    };
    if spread(|entry| entry.birth) >= spread(|entry| entry.death) {
        entries.select_nth_unstable_by_key(half, |entry| (entry.birth, entry.key));
    } else {
        entries.select_nth_unstable_by_key(half, |entry| (entry.death, entry.key));
    }
    let (low, high) = entries.split_at_mut(half);
    arrange(low, half);
    arrange(high, half);
}

struct Query<'a> {
    instance: &'a Instance,
    tree: &'a Tree,
    left: Option<&'a Piece>,
    right: Option<&'a Piece>,
    from: u32,
    until: u32,
    best_key: u64,
    visits: usize,
}

impl Query<'_> {
    fn descend(&mut self, node: usize) {
        self.visits += 1;
        let summary = self.tree.nodes[node];
        if summary.best_key <= self.best_key
            || summary.latest_birth < self.from
            || summary.earliest_death > self.until
        {
            return;
        }
        if let (Some(clocks), Some(right)) = (&self.instance.clocks, self.right) {
            let (chain, time) = clocks.first_birth(right.row);
            self.visits += 1;
            if self.tree.free_from[node * clocks.chains() + chain as usize] > time {
                return;
            }
        }
        if self.offer(&self.tree.entries[summary.best_key as u32 as usize]) {
            return;
        }
        if let Some(entries) = self.tree.leaf(node) {
            self.visits += 2;
            for entry in entries {
                self.offer(entry);
            }
        } else {
            let first =
                2 * node + usize::from(self.tree.nodes[2 * node + 1].best_key == summary.best_key);
            self.descend(first);
            self.descend(first ^ 1);
        }
    }

    #[inline(always)]
    fn offer(&mut self, entry: &Entry) -> bool {
        let fits = entry.key > self.best_key
            && entry.birth >= self.from
            && entry.death <= self.until
            && (self.instance.clocks.is_none() || self.is_ordered(entry));
        if fits {
            self.best_key = entry.key;
        }
        fits
    }

    #[inline(never)]
    fn is_ordered(&mut self, entry: &Entry) -> bool {
        self.visits += 1;
        let piece = &self.instance.pieces[self.tree.anchors[entry.key as u32 as usize] as usize];
        self.left
            .is_none_or(|left| self.instance.precedes(left, piece))
            && self
                .right
                .is_none_or(|right| self.instance.precedes(piece, right))
    }
}
