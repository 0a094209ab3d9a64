//! A complete search under every kind of constraint, for small instances.
//!
//! Every item lies as low as the decisions so far allow. While two pieces overlap, it decides which of them
//! lies above the other, and lifts that one and whatever rests on it.

use super::instance::{Instance, Piece, lcm};
use super::meter::Meter;
use super::strategy::{Outcome, Strategy, Task};

/// Larger instances are beyond this search, and its list of pairs is quadratic.
pub(super) const MAX_PIECES: usize = 160;

#[derive(Debug)]
struct Decision {
    /// The lower and the upper piece.
    pair: (usize, usize),
    is_reversed: bool,
    mark: usize,
}

#[derive(Debug)]
pub(super) struct Pairs {
    conflicts: Vec<(usize, usize)>,
    offsets: Vec<u64>,
    /// For each item, the decided pairs in which it has the lower piece.
    above: Vec<Vec<(usize, usize)>>,
    decisions: Vec<Decision>,
    trail: Vec<(usize, u64)>,
    /// Shifting by this keeps every alignment.
    period: u64,
    is_stuck: bool,
}

impl Pairs {
    pub(super) fn new(instance: &Instance) -> Self {
        let pieces = &instance.pieces;
        let mut conflicts: Vec<(usize, usize)> = (0..pieces.len())
            .flat_map(|b| (0..b).map(move |a| (a, b)))
            .filter(|&(a, b)| {
                pieces[a].item != pieces[b].item && instance.conflict(&pieces[a], &pieces[b])
            })
            .collect();
        // Large pairs first: they fail soonest.
        let size = |piece: &Piece| piece.end - piece.start;
        conflicts.sort_by_key(|&(a, b)| std::cmp::Reverse(size(&pieces[a]).min(size(&pieces[b]))));
        Self {
            conflicts,
            offsets: instance
                .items
                .iter()
                .map(|item| item.fixed_offset().unwrap_or(0))
                .collect(),
            above: vec![Vec::new(); instance.items.len()],
            decisions: Vec::new(),
            trail: Vec::new(),
            period: instance
                .items
                .iter()
                .fold(1, |period, item| lcm(period, item.alignment)),
            is_stuck: false,
        }
    }

    fn first_overlap(&self, instance: &Instance, meter: &mut Meter<'_>) -> Option<(usize, usize)> {
        let bytes = |piece: usize| {
            instance.pieces[piece].bytes_at(self.offsets[instance.pieces[piece].item as usize])
        };
        self.conflicts.iter().find_map(|&(a, b)| {
            meter.charge(5);
            let first = bytes(a);
            let second = bytes(b);
            // The order that lifts least is tried first.
            (first.start < second.end && second.start < first.end).then(|| {
                if first.end - second.start <= second.end - first.start {
                    (a, b)
                } else {
                    (b, a)
                }
            })
        })
    }

    /// Records a decision and lifts what it must. Returns whether all stays below `peak`.
    fn decide(
        &mut self,
        instance: &Instance,
        pair: (usize, usize),
        is_reversed: bool,
        peak: u64,
        meter: &mut Meter<'_>,
    ) -> bool {
        let source = instance.pieces[pair.0].item as usize;
        self.decisions.push(Decision {
            pair,
            is_reversed,
            mark: self.trail.len(),
        });
        self.above[source].push(pair);
        let source_offset = self.offsets[source];
        let mut pending = vec![pair];
        while let Some((lower, upper)) = pending.pop() {
            meter.charge(20);
            let lower = &instance.pieces[lower];
            let upper = &instance.pieces[upper];
            let index = upper.item as usize;
            let item = &instance.items[upper.item as usize];
            let needed =
                (self.offsets[lower.item as usize] + lower.end).saturating_sub(upper.start);
            if needed <= self.offsets[index] {
                continue;
            }
            let within_peak = |offset: &u64| offset.saturating_add(item.size) < peak;
            let Some(offset) = needed
                .checked_next_multiple_of(item.alignment)
                .filter(within_peak)
            else {
                return false;
            };
            // An item that lifts itself by a whole period is in a cycle that never settles.
            if item.fixed_offset().is_some()
                || (index == source && offset - source_offset >= self.period)
            {
                return false;
            }
            self.trail
                .push((index, std::mem::replace(&mut self.offsets[index], offset)));
            pending.extend(&self.above[index]);
        }
        true
    }

    fn retract(&mut self, instance: &Instance) -> Option<Decision> {
        let decision = self.decisions.pop()?;
        self.above[instance.pieces[decision.pair.0].item as usize].pop();
        for (item, offset) in self.trail.drain(decision.mark..).rev() {
            self.offsets[item] = offset;
        }
        Some(decision)
    }
}

impl Strategy for Pairs {
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
        let instance = task.instance;
        let mut outcome = Outcome::default();
        while meter.has_allowance() && outcome.peak(task) > task.goal {
            let peak = outcome.peak(task);
            meter.charge(50 + 2 * self.offsets.len());
            if self.is_stuck
                || instance
                    .items
                    .iter()
                    .zip(&self.offsets)
                    .any(|(item, offset)| offset + item.size >= peak)
            {
                let Some(Decision {
                    pair: (lower, upper),
                    is_reversed,
                    ..
                }) = self.retract(instance)
                else {
                    outcome.lower_bound = peak;
                    break;
                };
                self.is_stuck =
                    is_reversed || !self.decide(instance, (upper, lower), true, peak, meter);
            } else if let Some(pair) = self.first_overlap(instance, meter) {
                self.is_stuck = !self.decide(instance, pair, false, peak, meter);
            } else {
                outcome.offer(task, instance.layout(self.offsets.clone()));
            }
        }
        outcome
    }
}
