//! The one form in which every strategy sees a problem.
//!
//! An item gets one offset and is made of pieces, each some of its bytes for some time. That covers gaps
//! and contiguous groups alike. Time is a line, or a partial order laid along a line.

use std::ops::Range;
use std::sync::Arc;

use super::clocks::Clocks;

/// Some bytes of an item, for some time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub(crate) item: u32,
    pub(crate) birth: u32,
    /// No piece born before this can follow it.
    pub(crate) death: u32,
    /// Every piece born from here on follows it. Between the two, the clocks decide.
    pub(crate) release: u32,
    /// Its row in the clocks, if there are any.
    pub(crate) row: u32,
    /// Its bytes, counted from the item's offset.
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Piece {
    pub(crate) fn on_timeline(time: Range<u32>, bytes: Range<u64>) -> Self {
        let birth = time.start;
        let death = time.end;
        Self {
            item: 0,
            birth,
            death,
            release: death,
            row: 0,
            start: bytes.start,
            end: bytes.end,
        }
    }

    pub(crate) fn bytes_at(&self, offset: u64) -> Range<u64> {
        offset + self.start..offset + self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wish {
    None,
    Hint(u64),
    Fixed(u64),
}

/// What gets an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    pub(crate) size: u64,
    pub(crate) alignment: u64,
    wish: Wish,
    pieces: (u32, u32),
}

impl Item {
    pub(crate) fn new(size: u64, alignment: u64) -> Self {
        Self {
            size,
            alignment,
            wish: Wish::None,
            pieces: (0, 0),
        }
    }

    pub(crate) fn fixed(self, offset: Option<u64>) -> Self {
        Self {
            wish: offset.map_or(self.wish, Wish::Fixed),
            ..self
        }
    }

    pub(crate) fn hinted(self, offset: Option<u64>) -> Self {
        if self.wish == Wish::None {
            Self {
                wish: offset.map_or(Wish::None, Wish::Hint),
                ..self
            }
        } else {
            self
        }
    }

    pub(crate) fn fixed_offset(&self) -> Option<u64> {
        if let Wish::Fixed(offset) = self.wish {
            Some(offset)
        } else {
            None
        }
    }

    pub(crate) fn hint(&self) -> Option<u64> {
        if let Wish::Hint(offset) = self.wish {
            Some(offset)
        } else {
            None
        }
    }

    pub(crate) fn pieces(&self) -> Range<usize> {
        self.pieces.0 as usize..self.pieces.1 as usize
    }

    pub(crate) fn align_up(&self, offset: u64) -> u64 {
        if self.alignment == 1 {
            offset
        } else {
            offset.next_multiple_of(self.alignment)
        }
    }
}

/// Offsets for an instance's items.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) offsets: Vec<u64>,
    pub(crate) peak: u64,
}

/// Items whose sizes and alignments, stacked above the fixed ones, stay below 2^64.
#[derive(Clone, Debug, Default)]
pub(crate) struct Instance {
    pub(crate) items: Vec<Item>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) clocks: Option<Arc<Clocks>>,
}

impl Instance {
    pub(crate) fn push(&mut self, item: Item, pieces: impl IntoIterator<Item = Piece>) {
        let index = self.items.len() as u32;
        let first = self.pieces.len() as u32;
        self.pieces.extend(pieces.into_iter().map(|piece| Piece {
            item: index,
            ..piece
        }));
        self.items.push(Item {
            pieces: (first, self.pieces.len() as u32),
            ..item
        });
    }

    /// These items alone, in this order.
    pub(crate) fn subset(&self, members: &[usize]) -> Self {
        let mut subset = Self {
            clocks: self.clocks.clone(),
            ..Self::default()
        };
        for &item in members {
            subset.push(self.items[item], self.pieces_of(item).iter().copied());
        }
        subset
    }

    pub(crate) fn pieces_of(&self, item: usize) -> &[Piece] {
        &self.pieces[self.items[item].pieces()]
    }

    /// Whether `later` may take over the bytes of `earlier`.
    pub(crate) fn precedes(&self, earlier: &Piece, later: &Piece) -> bool {
        earlier.release <= later.birth
            || (earlier.death <= later.birth
                && self
                    .clocks
                    .as_ref()
                    .is_some_and(|c| c.precedes(earlier.row, later.row)))
    }

    pub(crate) fn conflict(&self, a: &Piece, b: &Piece) -> bool {
        !self.precedes(a, b) && !self.precedes(b, a)
    }

    /// The time outside of which the item conflicts with nothing.
    pub(crate) fn span(&self, item: usize) -> Range<u32> {
        let (start, end) = self
            .pieces_of(item)
            .iter()
            .fold((u32::MAX, 0), |(start, end), p| {
                (start.min(p.birth), end.max(p.release))
            });
        start..end
    }

    /// Whether the item is one rectangle, as large as itself.
    pub(crate) fn is_solid(&self, item: usize) -> bool {
        matches!(self.pieces_of(item), [piece] if piece.start == 0 && piece.end == self.items[item].size)
    }

    /// Whether time is a line, and no item is fixed.
    pub(crate) fn is_free_timeline(&self) -> bool {
        self.clocks.is_none() && self.items.iter().all(|item| item.fixed_offset().is_none())
    }

    /// The end of time.
    pub(crate) fn horizon(&self) -> usize {
        self.pieces
            .iter()
            .map(|piece| piece.release as usize)
            .max()
            .unwrap_or(0)
    }

    /// The sum of `weight` over the pieces that are surely alive at each time.
    pub(crate) fn loads(&self, weight: impl Fn(&Piece) -> u64) -> Vec<u64> {
        let mut loads = vec![0u64; self.horizon() + 1];
        for piece in &self.pieces {
            let weight = weight(piece);
            loads[piece.birth as usize] = loads[piece.birth as usize].wrapping_add(weight);
            loads[piece.death as usize] = loads[piece.death as usize].wrapping_sub(weight);
        }
        for time in 1..loads.len() {
            loads[time] = loads[time].wrapping_add(loads[time - 1]);
        }
        loads
    }

    /// The most bytes alive at once, and the first time at which they are.
    pub(crate) fn max_load(&self) -> (u64, u32) {
        let loads = self.loads(|piece| piece.end - piece.start);
        (0..).zip(loads).fold(
            (0, 0),
            |best, (time, load)| if load > best.0 { (load, time) } else { best },
        )
    }

    /// On a timeline only births can start a conflict, so a time becomes the number of distinct births before it.
    pub(crate) fn renumber_times(&mut self) {
        let mut births: Vec<u32> = self.pieces.iter().map(|piece| piece.birth).collect();
        births.sort_unstable();
        births.dedup();
        let rank = |time: u32| births.partition_point(|&birth| birth < time) as u32;
        for piece in &mut self.pieces {
            piece.birth = rank(piece.birth);
            piece.release = rank(piece.release);
            piece.death = piece.release;
        }
    }

    pub(crate) fn layout(&self, offsets: Vec<u64>) -> Layout {
        let peak = self
            .items
            .iter()
            .zip(&offsets)
            .map(|(item, offset)| offset + item.size)
            .max()
            .unwrap_or(0);
        Layout { offsets, peak }
    }

    pub(crate) fn fixed_offsets(&self) -> Vec<Option<u64>> {
        self.items.iter().map(Item::fixed_offset).collect()
    }
}

pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 && a != 1 {
        (a, b) = (b, a % b);
    }
    a
}

/// The least common multiple, or `u64::MAX` if it is larger.
pub(crate) fn lcm(a: u64, b: u64) -> u64 {
    if a == b || a == u64::MAX {
        a
    } else {
        (a / gcd(a, b)).saturating_mul(b)
    }
}
