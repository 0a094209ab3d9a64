//! Lowers a long layout where it is highest, by solving a window of time again while the rest stays put.

use std::ops::Range;

use fastrand::Rng;

use super::branching::{Board, Descent, Verdict};
use super::instance::{Instance, Layout};
use super::meter::Meter;
use super::strategy::{Outcome, Strategy, Task};
use super::window;

/// Items per cached latest end.
const GROUP: usize = 64;
/// The least number of items on each side of a window's centre.
const REACH: u32 = 100;
const RUNS_PER_WINDOW: u32 = 4;
const MAX_WINDOW_ITEMS: usize = 4_000;
const RUN_STEPS_PER_ITEM: u64 = 30_000;
const REFUSAL_STEPS: usize = 2_000_000;
/// The first target closes one part in this many of the gap to the goal.
const FIRST_TARGET_DIVISOR: u64 = 3;
/// After this many failures the target is given up for a humbler one.
const FAILURES_PER_TARGET: u32 = 4;
/// Failures double the reach of a window, at most this often.
const FAILURES_PER_DOUBLING: u32 = 2;
const MAX_DOUBLINGS: u32 = 4;

#[derive(Debug)]
pub(super) struct Repair {
    /// Items are in order of their start.
    spans: Vec<Range<u32>>,
    latest_ends: Vec<u32>,
    /// The layout under repair, with its items above `target`, highest last.
    layout: Option<Layout>,
    too_high: Vec<u32>,
    target: u64,
    /// Windows that have failed in a row.
    failures: u32,
    rng: Rng,
}

impl Repair {
    pub(super) fn new(instance: &Instance, seed: u64) -> Self {
        let spans: Vec<Range<u32>> = (0..instance.items.len())
            .map(|item| instance.span(item))
            .collect();
        let latest_ends = spans
            .chunks(GROUP)
            .map(|group| group.iter().map(|span| span.end).max().unwrap_or(0))
            .collect();
        Self {
            spans,
            latest_ends,
            layout: None,
            too_high: Vec::new(),
            target: 0,
            failures: 0,
            rng: Rng::with_seed(seed),
        }
    }

    /// Sets a target below the layout's peak: bolder after successes, humbler after failures.
    fn aim(&mut self, task: &Task<'_>, layout: &Layout, meter: &mut Meter<'_>) {
        meter.charge(4 * self.spans.len());
        let divisor = FIRST_TARGET_DIVISOR + u64::from(self.failures / FAILURES_PER_TARGET);
        self.target = layout.peak - 1 - (layout.peak - 1 - task.goal) / divisor;
        let top =
            |item: u32| layout.offsets[item as usize] + task.instance.items[item as usize].size;
        self.too_high = (0..self.spans.len() as u32)
            .filter(|&item| top(item) > self.target)
            .collect();
        self.too_high.sort_by_key(|&item| top(item));
    }

    /// The items that start within a random reach of `centre`, and the time that they cover.
    fn window(&mut self, centre: usize) -> Range<u32> {
        let doublings = (self.failures / FAILURES_PER_DOUBLING).min(MAX_DOUBLINGS);
        let reach = REACH << self.rng.u32(0..=doublings);
        let [before, after] = [(); 2].map(|()| self.rng.u32(reach..2 * reach) as usize);
        let span = &self.spans[centre];
        let last = self.spans.partition_point(|other| other.start < span.end) + after;
        self.spans[centre.saturating_sub(before)].start
            ..self.spans.get(last).map_or(u32::MAX, |other| other.start)
    }

    /// The items inside `window` as an instance, followed by what reaches into it as fixed ones.
    fn cut_out(
        &self,
        instance: &Instance,
        layout: &Layout,
        window: &Range<u32>,
        meter: &mut Meter<'_>,
    ) -> (Instance, Vec<usize>) {
        let end = self.spans.partition_point(|span| span.start < window.end);
        let groups =
            (0..end.div_ceil(GROUP)).filter(|&group| self.latest_ends[group] > window.start);
        let near = groups.flat_map(|group| group * GROUP..end.min((group + 1) * GROUP));
        let (inside, outside): (Vec<usize>, Vec<usize>) = near
            .filter(|&item| self.spans[item].end > window.start)
            .partition(|&item| {
                let span = &self.spans[item];
                window.start <= span.start
                    && span.end <= window.end
                    && instance.items[item].fixed_offset().is_none()
            });
        meter.charge(end / GROUP + 300 * (inside.len() + outside.len()));
        // What lies above the target is for a later window to bring down.
        let fixed = outside.into_iter().map(|item| (item, layout.offsets[item]));
        let cut = window::cut_out(instance, window, inside.iter().copied(), fixed, self.target);
        (cut, inside)
    }

    fn mend(
        &mut self,
        instance: &Instance,
        layout: &mut Layout,
        item: usize,
        meter: &mut Meter<'_>,
    ) -> bool {
        let window = self.window(item);
        let (cut, inside) = self.cut_out(instance, layout, &window, meter);
        // A window that cuts through more than it frees leaves no room to move.
        let is_loose = inside.len() <= MAX_WINDOW_ITEMS && cut.items.len() <= 2 * inside.len();
        let Some(board) = is_loose.then(|| Board::new(&cut)).flatten() else {
            meter.charge(REFUSAL_STEPS);
            return false;
        };
        meter.charge(board.setup_steps());
        let mut descent = Descent::new(&board, self.rng.u64(0..1 << 60));
        for _ in 0..RUNS_PER_WINDOW {
            match meter.with_allowance(RUN_STEPS_PER_ITEM * inside.len() as u64, |meter| {
                descent.run(&cut, &board, self.target, None, meter)
            }) {
                Verdict::Found(mended) => {
                    inside
                        .iter()
                        .zip(mended.offsets)
                        .for_each(|(&item, offset)| layout.offsets[item] = offset);
                    return true;
                }
                Verdict::GaveUp => {}
                Verdict::Exhausted | Verdict::Paused => break,
            }
        }
        false
    }
}

impl Strategy for Repair {
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        if !Descent::can_handle(task.best.peak) {
            return outcome;
        }
        let mut layout = self
            .layout
            .take()
            .filter(|own| own.peak <= task.best.peak)
            .unwrap_or_else(|| {
                self.too_high.clear();
                task.best.clone()
            });
        while meter.has_allowance() {
            let Some(&item) = self.too_high.last() else {
                layout = task.instance.layout(layout.offsets);
                if layout.peak <= task.goal {
                    break;
                }
                self.aim(task, &layout, meter);
                continue;
            };
            if layout.offsets[item as usize] + task.instance.items[item as usize].size
                <= self.target
            {
                self.too_high.pop();
            } else if self.mend(task.instance, &mut layout, item as usize, meter) {
                self.failures = 0;
            } else {
                self.failures += 1;
                if self.failures.is_multiple_of(FAILURES_PER_TARGET) {
                    self.too_high.clear();
                }
            }
        }
        layout = task.instance.layout(layout.offsets);
        if layout.peak < task.best.peak {
            outcome.layout = Some(layout.clone());
        }
        self.layout = Some(layout);
        outcome
    }
}
