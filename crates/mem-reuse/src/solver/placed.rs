//! Pieces that have an address: which of them are in the way of another?

use std::ops::{ControlFlow, Range};

use super::instance::{Instance, Piece};
use super::meter::Meter;

const LEAF: usize = 8;

/// Pieces numbered in order of birth.
#[derive(Debug)]
pub(super) struct Slots {
    pub(super) piece_at: Vec<u32>,
    pub(super) slot_of: Vec<u32>,
}

impl Slots {
    pub(super) fn new(instance: &Instance) -> Self {
        let mut piece_at: Vec<u32> = (0..instance.pieces.len() as u32).collect();
        piece_at.sort_by_key(|&piece| instance.pieces[piece as usize].birth);
        let mut slot_of = vec![0; piece_at.len()];
        (0..)
            .zip(&piece_at)
            .for_each(|(slot, &piece)| slot_of[piece as usize] = slot);
        Self { piece_at, slot_of }
    }
}

/// The box around the placed pieces below a node, or around one piece.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Bounds {
    birth: u32,
    release: u32,
    start: u64,
    end: u64,
}

impl Bounds {
    const EMPTY: Bounds = Bounds {
        birth: u32::MAX,
        release: 0,
        start: u64::MAX,
        end: 0,
    };

    fn of(piece: &Piece, bytes: Range<u64>) -> Self {
        Self {
            birth: piece.birth,
            release: piece.release,
            start: bytes.start,
            end: bytes.end,
        }
    }

    fn join(self, other: &Bounds) -> Bounds {
        Bounds {
            birth: self.birth.min(other.birth),
            release: self.release.max(other.release),
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    fn meets(&self, other: &Bounds) -> bool {
        self.birth < other.release
            && other.birth < self.release
            && self.start < other.end
            && other.start < self.end
    }
}

/// A segment tree over [`Slots`].
#[derive(Debug)]
pub(super) struct Placed {
    slots: Slots,
    entries: Vec<Bounds>,
    nodes: Vec<Bounds>,
}

impl Placed {
    pub(super) fn new(instance: &Instance) -> Self {
        let leaves = instance.pieces.len().div_ceil(LEAF).next_power_of_two();
        let entries = vec![Bounds::EMPTY; leaves * LEAF];
        let nodes = vec![Bounds::EMPTY; 2 * leaves];
        Self {
            slots: Slots::new(instance),
            entries,
            nodes,
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.fill(Bounds::EMPTY);
        self.nodes.fill(Bounds::EMPTY);
    }

    pub(super) fn insert(&mut self, instance: &Instance, piece: usize, offset: u64) {
        let placed = &instance.pieces[piece];
        self.set(piece, Bounds::of(placed, placed.bytes_at(offset)));
    }

    pub(super) fn insert_item(&mut self, instance: &Instance, item: usize, offset: u64) {
        instance.items[item]
            .pieces()
            .for_each(|piece| self.insert(instance, piece, offset));
    }

    pub(super) fn remove(&mut self, piece: usize) {
        self.set(piece, Bounds::EMPTY);
    }

    fn set(&mut self, piece: usize, bounds: Bounds) {
        let slot = self.slots.slot_of[piece] as usize;
        self.entries[slot] = bounds;
        let mut node = self.nodes.len() / 2 + slot / LEAF;
        let mut summary = self.entries[slot / LEAF * LEAF..][..LEAF]
            .iter()
            .fold(Bounds::EMPTY, Bounds::join);
        while node > 0 && std::mem::replace(&mut self.nodes[node], summary) != summary {
            summary = summary.join(&self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    /// Visits the addresses of each placed piece that conflicts with `piece` and overlaps `bytes`.
    pub(super) fn visit<B>(
        &self,
        instance: &Instance,
        piece: &Piece,
        bytes: Range<u64>,
        meter: &mut Meter<'_>,
        mut visitor: impl FnMut(Range<u64>) -> ControlFlow<B>,
    ) -> Option<B> {
        let query = Bounds::of(piece, bytes);
        let mut node = 1;
        loop {
            meter.charge(6);
            if self.nodes[node].meets(&query) {
                let Some(leaf) = node.checked_sub(self.nodes.len() / 2) else {
                    node *= 2;
                    continue;
                };
                meter.charge(4 * LEAF);
                for slot in leaf * LEAF..(leaf + 1) * LEAF {
                    let entry = &self.entries[slot];
                    let other = || &instance.pieces[self.slots.piece_at[slot] as usize];
                    if entry.meets(&query)
                        && (instance.clocks.is_none() || instance.conflict(piece, other()))
                        && let ControlFlow::Break(found) = visitor(entry.start..entry.end)
                    {
                        return Some(found);
                    }
                }
            }
            // On to the right sibling of the nearest ancestor that has one.
            node = (node >> node.trailing_ones()) + 1;
            if node == 1 {
                return None;
            }
        }
    }

    /// The end of some placed piece that is in the way of `piece` at `bytes`.
    pub(super) fn obstacle(
        &self,
        instance: &Instance,
        piece: &Piece,
        bytes: Range<u64>,
        meter: &mut Meter<'_>,
    ) -> Option<u64> {
        self.visit(instance, piece, bytes, meter, |other| {
            ControlFlow::Break(other.end)
        })
    }
}
