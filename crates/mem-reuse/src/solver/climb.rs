//! Hill climbing on the skyline's scores, a few large items at a time.
//!
//! Promotion blames everything alive when the plan is too high. In a loose partial order that is nearly
//! everything, so here small random changes are kept if they do no harm.

use fastrand::Rng;

use super::instance::{Instance, Layout};
use super::meter::Meter;
use super::promotion::Ranking;
use super::skyline::Skyline;
use super::strategy::{Outcome, Strategy, Task};

/// The smallest items, up to this share of the peak in all, are left out until a layout is worth finishing.
const CRUMBS: u64 = 300;
const PATIENCE_PER_ITEM: usize = 4;
/// Keeps a score finite and above zero, however often it is scaled.
const MIN_SCORE: f32 = 1e-30;
const MAX_SCORE: f32 = 1e30;
/// Of the passes that only equal the record, one in this many is finished.
const STALE_PASSES_PER_FINISH: usize = 32;

#[derive(Debug)]
pub(super) struct Climb {
    /// The large items, and their indices in the whole.
    coarse: Instance,
    members: Vec<usize>,
    skyline: Skyline,
    scores: Vec<f32>,
    /// Running sums of sizes, for picking an item by its size.
    sizes_to: Vec<u64>,
    peak: u64,
    stale_passes: usize,
    rng: Rng,
}

impl Climb {
    pub(super) fn new(instance: &Instance, seed: u64) -> Self {
        let mut members: Vec<usize> = (0..instance.items.len()).collect();
        members.sort_by_key(|&item| instance.items[item].size);
        let mut room = instance.max_load().0 / CRUMBS;
        members.retain(|&item| {
            let left = room
                .checked_sub(instance.items[item].size)
                .filter(|_| instance.items[item].fixed_offset().is_none());
            room = left.unwrap_or(room);
            left.is_none()
        });
        members.sort_unstable();
        let coarse = instance.subset(&members);
        let sizes_to = coarse.items.iter().scan(0, |sum, item| {
            *sum += item.size;
            Some(*sum)
        });
        Self {
            skyline: Skyline::new(&coarse),
            scores: Ranking::Length.scores(&coarse),
            sizes_to: sizes_to.collect(),
            peak: u64::MAX,
            stale_passes: 0,
            rng: Rng::with_seed(seed),
            coarse,
            members,
        }
    }

    fn mutated_scores(&mut self) -> Vec<f32> {
        let mut scores = self.scores.clone();
        let strength = [1.0, 3.0, 50.0][self.rng.u32(..3) as usize];
        for _ in 0..self.rng.u32(1..=2) {
            let byte = self.rng.u64(..self.sizes_to[self.sizes_to.len() - 1]);
            let score = &mut scores[self.sizes_to.partition_point(|&sum| sum <= byte)];
            let factor = 1.0 + strength * self.rng.f32();
            *score = (if self.rng.bool() {
                *score * factor
            } else {
                *score / factor
            })
            .clamp(MIN_SCORE, MAX_SCORE);
        }
        scores
    }

    /// Adds the small items around the large ones.
    fn finish(
        &self,
        instance: &Instance,
        coarse: &Layout,
        meter: &mut Meter<'_>,
    ) -> Option<Layout> {
        let mut offsets = vec![None; instance.items.len()];
        self.members
            .iter()
            .zip(&coarse.offsets)
            .for_each(|(&item, &offset)| offsets[item] = Some(offset));
        meter.charge(300 * offsets.len());
        Skyline::new(instance).place(
            instance,
            &Ranking::Length.scores(instance),
            &mut offsets,
            meter,
        );
        Some(instance.layout(offsets.into_iter().collect::<Option<_>>()?))
    }
}

impl Strategy for Climb {
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        while meter.has_allowance() && outcome.peak(task) > task.goal {
            if self.stale_passes > PATIENCE_PER_ITEM * self.scores.len() {
                (self.scores, self.peak, self.stale_passes) =
                    (Ranking::Length.scores(&self.coarse), u64::MAX, 0);
            }
            let scores = self.mutated_scores();
            let mut offsets = self.coarse.fixed_offsets();
            self.skyline
                .place(&self.coarse, &scores, &mut offsets, meter);
            let Some(layout) = offsets
                .into_iter()
                .collect::<Option<_>>()
                .map(|offsets| self.coarse.layout(offsets))
            else {
                break;
            };
            self.stale_passes = if layout.peak < self.peak {
                0
            } else {
                self.stale_passes + 1
            };
            if layout.peak > self.peak {
                continue;
            }
            self.peak = layout.peak;
            self.scores = scores;
            // Equal layouts differ in how well the small items fit, so some of those are finished too.
            if layout.peak < outcome.peak(task)
                && self.stale_passes.is_multiple_of(STALE_PASSES_PER_FINISH)
                && let Some(finished) = self.finish(task.instance, &layout, meter)
            {
                outcome.offer(task, finished);
            }
        }
        outcome
    }
}
