//! One first-fit pass: each item in turn takes the lowest offset at which it meets nothing.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use super::instance::Instance;
use super::meter::Meter;
use super::placed::Placed;

#[derive(Debug)]
pub(super) struct FirstFit {
    placed: Placed,
}

impl FirstFit {
    pub(super) fn new(instance: &Instance) -> Self {
        Self {
            placed: Placed::new(instance),
        }
    }

    /// Roughly the steps of one pass, which grow with the number of conflicts.
    pub(super) fn cost(instance: &Instance) -> u64 {
        let mut born_before = vec![0u64; instance.horizon() + 1];
        instance
            .pieces
            .iter()
            .for_each(|piece| born_before[piece.birth as usize + 1] += 1);
        (1..born_before.len()).for_each(|time| born_before[time] += born_before[time - 1]);
        let pairs = instance
            .pieces
            .iter()
            .map(|p| born_before[p.release as usize] - born_before[p.birth as usize]);
        30 * pairs.sum::<u64>()
    }

    /// Gives an offset to each item that has none, higher scores first. Some stay without if told to stop.
    pub(super) fn place(
        &mut self,
        instance: &Instance,
        scores: &[f32],
        offsets: &mut [Option<u64>],
        meter: &mut Meter<'_>,
    ) {
        self.placed.clear();
        let mut queue = Vec::with_capacity(offsets.len());
        for (item, offset) in offsets.iter().enumerate() {
            match *offset {
                Some(offset) => self.placed.insert_item(instance, item, offset),
                None => queue.push(item),
            }
        }
        queue.sort_by_cached_key(|&item| {
            Reverse((scores[item].to_bits(), instance.span(item).len()))
        });
        // Half-open ranges of offsets that the item cannot have.
        let mut barred: Vec<(u64, u64)> = Vec::new();
        for item in queue {
            if meter.must_stop() {
                return;
            }
            barred.clear();
            for piece in instance.pieces_of(item) {
                self.placed
                    .visit(instance, piece, piece.start..u64::MAX, meter, |other| {
                        barred.push((
                            (other.start + 1).saturating_sub(piece.end),
                            other.end - piece.start,
                        ));
                        ControlFlow::<()>::Continue(())
                    });
            }
            meter.charge(200 + 25 * barred.len());
            barred.sort_unstable_by_key(|&(start, _)| start);
            let mut offset = 0;
            for &(start, end) in &barred {
                if start > offset {
                    break;
                }
                if end > offset {
                    offset = instance.items[item].align_up(end);
                }
            }
            offsets[item] = Some(offset);
            self.placed.insert_item(instance, item, offset);
        }
    }
}
