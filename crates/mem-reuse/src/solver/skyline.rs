//! One skyline pass: raises a level through the address space, filling each hole with its best item.
//!
//! The pieces that cross the level never conflict, so they form a chain even in a partial order, and a hole
//! is the room between two neighbours in that chain. No conflict graph is built.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::instance::{Instance, Piece};
use super::meter::Meter;
use super::placed::{Placed, Slots};
use super::slot_set::SlotSet;
use super::waiting::Waiting;

/// What happens when the level reaches an address, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The top of the piece in this slot.
    Leave(u32),
    /// The bottom of this piece, which was placed ahead of the level.
    Arrive(u32),
    /// The top of what kept this item from being placed.
    Wake(u32),
}

#[derive(Debug)]
pub(super) struct Skyline {
    slots: Slots,
    waiting: Waiting,
    crossing: SlotSet,
    /// Pieces above the level; only fixed offsets and items of several pieces put any there.
    ahead: Option<Placed>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
}

impl Skyline {
    pub(super) fn new(instance: &Instance) -> Self {
        let slots = Slots::new(instance);
        let waiting = Waiting::new(instance);
        Self {
            slots,
            waiting,
            crossing: SlotSet::new(instance.pieces.len()),
            ahead: None,
            events: BinaryHeap::new(),
        }
    }

    /// Gives an offset to each item that has none, higher scores first. Some stay without if told to stop.
    pub(super) fn place(
        &mut self,
        instance: &Instance,
        scores: &[f32],
        offsets: &mut [Option<u64>],
        meter: &mut Meter<'_>,
    ) {
        self.waiting
            .fill(|item| offsets[item].is_none().then(|| scores[item]));
        self.crossing.clear();
        self.events.clear();
        self.ahead.iter_mut().for_each(Placed::clear);
        meter.charge(instance.items.len() * 20);
        let mut pass = Pass {
            skyline: self,
            instance,
            offsets,
            meter,
            level: 0,
            holes: Vec::new(),
        };
        for item in 0..instance.items.len() {
            if let Some(offset) = pass.offsets[item] {
                instance.items[item]
                    .pieces()
                    .for_each(|piece| pass.put_ahead(piece, offset));
            }
        }
        let mut opened = vec![0];
        while !pass.meter.must_stop() {
            pass.take_events(scores, &mut opened);
            opened.sort_unstable_by_key(|&slot| Reverse(slot));
            pass.holes.extend(
                opened
                    .drain(..)
                    .map(|slot| pass.skyline.crossing.last_to(slot)),
            );
            pass.holes.dedup();
            pass.fill_holes();
            let Some(&Reverse((level, _))) = pass.skyline.events.peek() else {
                break;
            };
            pass.level = level;
        }
    }
}

struct Pass<'a, 'm> {
    skyline: &'a mut Skyline,
    instance: &'a Instance,
    offsets: &'a mut [Option<u64>],
    meter: &'a mut Meter<'m>,
    level: u64,
    /// Holes to fill, each known by the slot to its left.
    holes: Vec<Option<u32>>,
}

impl<'a> Pass<'a, '_> {
    fn piece_in(&self, slot: u32) -> &'a Piece {
        &self.instance.pieces[self.skyline.slots.piece_at[slot as usize] as usize]
    }

    fn top_of(&self, piece: &Piece) -> u64 {
        self.offsets[piece.item as usize].expect("only placed pieces reach the level") + piece.end
    }

    fn take_events(&mut self, scores: &[f32], opened: &mut Vec<u32>) {
        while let Some(&Reverse((_, event))) = self
            .skyline
            .events
            .peek()
            .filter(|next| next.0.0 == self.level)
        {
            self.skyline.events.pop();
            self.meter.charge(100);
            match event {
                Event::Leave(slot) => {
                    self.skyline.crossing.remove(slot);
                    opened.push(slot);
                }
                Event::Arrive(piece) => {
                    self.skyline
                        .ahead
                        .iter_mut()
                        .for_each(|ahead| ahead.remove(piece as usize));
                    opened.push(self.cross(piece as usize));
                }
                Event::Wake(item) => {
                    self.skyline
                        .waiting
                        .set(item as usize, Some(scores[item as usize]));
                    opened.push(
                        self.skyline.slots.slot_of[self.skyline.waiting.anchor(item as usize)],
                    );
                }
            }
        }
    }

    fn fill_holes(&mut self) {
        while let Some(left) = self.holes.pop() {
            if self.meter.must_stop() {
                return;
            }
            let right = self
                .skyline
                .crossing
                .first_from(left.map_or(0, |slot| slot + 1));
            let [before, after] = [left, right].map(|slot| slot.map(|slot| self.piece_in(slot)));
            self.meter.charge(30);
            let Some(anchor) =
                self.skyline
                    .waiting
                    .best_between(self.instance, before, after, self.meter)
            else {
                continue;
            };
            let item = self.instance.pieces[anchor].item as usize;
            self.skyline.waiting.set(item, None);
            self.meter.charge(120);
            let offset = self.instance.items[item].align_up(self.level);
            match self.blocked_until(item, anchor, offset) {
                Some(level) => self
                    .skyline
                    .events
                    .push(Reverse((level, Event::Wake(item as u32)))),
                None => self.put(item, offset),
            }
            self.holes.push(left);
        }
    }

    /// The level from which the item is clear of something that is in its way now.
    fn blocked_until(&mut self, item: usize, anchor: usize, offset: u64) -> Option<u64> {
        self.instance.items[item].pieces().find_map(|index| {
            let piece = &self.instance.pieces[index];
            // A bottom piece also claims the alignment padding beneath it.
            let start = if piece.start == 0 {
                self.level
            } else {
                offset + piece.start
            };
            let ahead = self.skyline.ahead.as_ref();
            let end = ahead.and_then(|ahead| {
                ahead.obstacle(self.instance, piece, start..offset + piece.end, self.meter)
            });
            let end = end.or_else(|| {
                if index == anchor {
                    None
                } else {
                    self.crossing_above(index, start)
                }
            })?;
            Some(end - piece.start)
        })
    }

    /// The top of a piece that crosses the level, conflicts with this one and reaches above `start`.
    fn crossing_above(&mut self, index: usize, start: u64) -> Option<u64> {
        let piece = &self.instance.pieces[index];
        let slot = self.skyline.slots.slot_of[index];
        let crossing = &self.skyline.crossing;
        let earlier = std::iter::successors(crossing.last_to(slot), |slot| {
            crossing.last_to(slot.checked_sub(1)?)
        });
        let later = std::iter::successors(crossing.first_from(slot), |slot| {
            crossing.first_from(slot + 1)
        });
        let conflicts = |slot: &u32| self.instance.conflict(piece, self.piece_in(*slot));
        let mut visits = 0;
        let neighbours = earlier
            .take_while(conflicts)
            .chain(later.take_while(conflicts))
            .inspect(|_| visits += 1);
        let found = neighbours
            .map(|slot| self.top_of(self.piece_in(slot)))
            .find(|&top| top > start);
        self.meter.charge(30 * visits);
        found
    }

    fn put(&mut self, item: usize, offset: u64) {
        self.offsets[item] = Some(offset);
        for piece in self.instance.items[item].pieces() {
            if self.instance.pieces[piece].start == 0 {
                let slot = self.cross(piece);
                self.holes.push(Some(slot));
            } else {
                self.put_ahead(piece, offset);
            }
        }
    }

    fn cross(&mut self, piece: usize) -> u32 {
        let slot = self.skyline.slots.slot_of[piece];
        self.skyline.crossing.insert(slot);
        self.skyline.events.push(Reverse((
            self.top_of(&self.instance.pieces[piece]),
            Event::Leave(slot),
        )));
        slot
    }

    fn put_ahead(&mut self, piece: usize, offset: u64) {
        self.meter.charge(150);
        self.skyline
            .ahead
            .get_or_insert_with(|| Placed::new(self.instance))
            .insert(self.instance, piece, offset);
        self.skyline.events.push(Reverse((
            offset + self.instance.pieces[piece].start,
            Event::Arrive(piece as u32),
        )));
    }
}
