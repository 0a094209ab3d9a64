//! Repeats a greedy pass, promoting the items that are alive where the last one came out too high.

use fastrand::Rng;

use super::first_fit::FirstFit;
use super::instance::{Instance, Layout};
use super::meter::Meter;
use super::skyline::Skyline;
use super::strategy::{Outcome, Strategy, Task};

/// Passes without a record before going back to it, and before starting afresh for the first time.
const WALK: u32 = 4;
const PATIENCE: u32 = 20;
/// Below 1, so that size only breaks ties between equal lengths.
pub(super) const SIZE_TIE_BREAK: f32 = 0.9;

/// What a greedy pass prefers before any promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ranking {
    Length,
    Area,
    Size,
}

impl Ranking {
    pub(super) fn scores(self, instance: &Instance) -> Vec<f32> {
        let largest = instance
            .items
            .iter()
            .map(|item| item.size)
            .max()
            .unwrap_or(1) as f32;
        let score = |item: usize| {
            let length = instance.span(item).len() as f32;
            let size = instance.items[item].size as f32 / largest;
            match self {
                Ranking::Length => length + SIZE_TIE_BREAK * size,
                Ranking::Area => length * size,
                Ranking::Size => size,
            }
        };
        (0..instance.items.len()).map(score).collect()
    }
}

#[derive(Debug)]
pub(super) enum Greedy {
    Skyline(Skyline),
    FirstFit(FirstFit),
}

#[derive(Debug)]
pub(super) struct Promotion {
    greedy: Greedy,
    ranking: Ranking,
    scores: Vec<f32>,
    rng: Rng,
    /// The best pass since the scores were last reset, its scores, and the passes since.
    record: Option<(Layout, Vec<f32>)>,
    stale_passes: u32,
    episodes: u32,
}

impl Promotion {
    pub(super) fn new(instance: &Instance, greedy: Greedy, ranking: Ranking, seed: u64) -> Self {
        let scores = ranking.scores(instance);
        let rng = Rng::with_seed(seed);
        Self {
            greedy,
            ranking,
            scores,
            rng,
            record: None,
            stale_passes: 0,
            episodes: 0,
        }
    }

    fn pass(&mut self, instance: &Instance, meter: &mut Meter<'_>) -> Option<Layout> {
        match &mut self.greedy {
            Greedy::Skyline(skyline) => {
                let mut offsets = instance.fixed_offsets();
                skyline.place(instance, &self.scores, &mut offsets, meter);
                Some(instance.layout(offsets.into_iter().collect::<Option<_>>()?))
            }
            Greedy::FirstFit(first_fit) => {
                let order = FirstFit::order_by(instance, |item| self.scores[item].to_bits());
                first_fit.pass(instance, &order, u64::MAX, meter)
            }
        }
    }

    /// Chooses the next pass's scores.
    fn learn(&mut self, instance: &Instance, layout: &Layout, goal: u64) {
        let record = self.record.as_ref().map_or(u64::MAX, |(best, _)| best.peak);
        self.stale_passes = if layout.peak < record {
            0
        } else {
            self.stale_passes + 1
        };
        if layout.peak <= record {
            self.record = Some((layout.clone(), self.scores.clone()));
        }
        if self.stale_passes > PATIENCE + WALK * self.episodes
            || self.scores.iter().any(|&score| score > 1e30)
        {
            self.episodes += 1;
            self.scores = self.ranking.scores(instance);
            self.record = None;
        } else if let Some((best, scores)) = self.record.take() {
            // A walk that leads nowhere for a while starts again from the record.
            if self.stale_passes % WALK == WALK - 1 {
                self.scores.clone_from(&scores);
                self.promote(instance, &best, goal, best.peak);
            } else {
                self.promote(instance, layout, goal, best.peak);
            }
            self.record = Some((best, scores));
        }
    }

    fn promote(&mut self, instance: &Instance, layout: &Layout, goal: u64, record: u64) {
        let threshold = self.rng.u64(goal.min(record - 1)..record);
        let too_high = |item: usize| layout.offsets[item] + instance.items[item].size > threshold;
        let mut hot_before = instance.loads(|piece| u64::from(too_high(piece.item as usize)));
        let mut count = 0;
        for hot in &mut hot_before {
            count += u64::from(std::mem::replace(hot, count) > 0);
        }
        let strength = [1.0, 3.0, 6.0, 12.0][self.rng.u32(0..4) as usize];
        for (item, score) in self.scores.iter_mut().enumerate() {
            let span = instance.span(item);
            if hot_before[span.end as usize] > hot_before[span.start as usize] {
                *score *= 1.0 + strength * self.rng.f32();
            }
        }
    }
}

impl Strategy for Promotion {
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        while meter.has_allowance() && outcome.peak(task) > task.goal {
            let Some(layout) = self.pass(task.instance, meter) else {
                break;
            };
            meter.charge(30 * task.instance.items.len());
            self.learn(task.instance, &layout, task.goal);
            outcome.offer(task, layout);
        }
        outcome
    }
}
