//! A window of time as an instance of its own, in which everything else stays put.

use std::ops::Range;

use super::instance::{Instance, Item, Piece};

/// A thin instance has at least this many items, and this many for each that is alive at once.
const MIN_THIN_ITEMS: usize = 1_000;
const THIN_ITEMS_PER_ALIVE: u64 = 20;
const MAX_THIN_ALIVE: u64 = 1_000;

/// The `free` items, which lie within `window`, followed by the `fixed` ones at their offsets.
///
/// Fixed items are cut off at `ceiling`. A partial order is replaced by a timeline with more conflicts.
pub(super) fn cut_out(
    instance: &Instance,
    window: &Range<u32>,
    free: impl Iterator<Item = usize>,
    fixed: impl Iterator<Item = (usize, u64)>,
    ceiling: u64,
) -> Instance {
    let clip = |time: u32| time.clamp(window.start, window.end) - window.start;
    let clipped = |piece: &Piece| {
        Piece::on_timeline(
            clip(piece.birth)..clip(piece.release),
            piece.start..piece.end,
        )
    };
    let mut cut = Instance::default();
    for item in free {
        cut.push(
            instance.items[item],
            instance.pieces_of(item).iter().map(clipped),
        );
    }
    for (item, offset) in fixed {
        let room = ceiling.saturating_sub(offset);
        let pieces = instance
            .pieces_of(item)
            .iter()
            .map(clipped)
            .map(|piece| Piece {
                end: piece.end.min(room),
                ..piece
            });
        let mut pieces = pieces
            .filter(|piece| piece.birth < piece.release && piece.start < piece.end)
            .peekable();
        if pieces.peek().is_some() {
            cut.push(
                Item::new(instance.items[item].size.min(room), 1).fixed(Some(offset)),
                pieces,
            );
        }
    }
    cut
}

/// Whether the instance is a long timeline on which few items are alive at once, so that windows are loose.
pub(super) fn is_thin(instance: &Instance) -> bool {
    let most_alive = || instance.loads(|_| 1).into_iter().max().unwrap_or(0);
    instance.clocks.is_none()
        && instance.items.len() >= MIN_THIN_ITEMS
        && most_alive() <= (instance.items.len() as u64 / THIN_ITEMS_PER_ALIVE).min(MAX_THIN_ALIVE)
}
