//! Packs the fullest instant first, and works outwards from it in both directions of time.
//!
//! The items nearest to that instant have the least room to spare, so they get a free choice. Each window of
//! items is solved around those already placed, and only its nearer half is kept: the rest is a look ahead.
//! That suits a cache which is replaced by a larger one at every step, where a pass over all of time leaves
//! holes between the generations.

use std::cmp::Reverse;
use std::ops::Range;

use fastrand::Rng;

use super::branching::{Board, Descent, Verdict};
use super::first_fit::FirstFit;
use super::instance::{Instance, Item, Layout, Piece};
use super::meter::Meter;
use super::relays::Relays;

/// The least number of items in a window.
const MIN_WINDOW: usize = 64;
/// A window reaches this many times as far as most of the bytes at the fullest instant live.
const WINDOW_LIFETIMES: u32 = 2;
/// Larger windows get only greedy passes.
const MAX_SEARCHED_ITEMS: usize = 8_000;
const SEARCH_STEPS_PER_ITEM: u64 = 40_000;
/// How often a window is widened, and earlier ones are undone, before the target is raised.
const RETRIES: u32 = 3;
/// Trouble within this many windows of the centre is the centre's own.
const NEAR_WINDOWS: usize = 2;
const CUT_STEPS_PER_ITEM: usize = 100;

pub(super) struct Outward {
    relays: Relays,
    centre: u32,
    /// Items by their distance from the centre.
    order: Vec<usize>,
    /// How many are alive at the centre.
    central: usize,
    window_items: usize,
    /// The start of the first window in which greedy passes missed the target.
    first_trouble: Option<usize>,
    rng: Rng,
}

/// A sweep under way.
struct Sweep {
    /// The offsets of the first items of the order.
    offsets: Vec<u64>,
    /// Those of them that later items may meet, by position in the order.
    in_reach: Vec<usize>,
    /// Which greedy pass did best last time.
    favourite: Pass,
}

impl Outward {
    /// `whole` is a timeline with no fixed item.
    pub(super) fn from_fullest(whole: &Instance) -> Self {
        let relays = Relays::new(whole);
        let (_, fullest) = relays.instance.max_load();
        let mut outward = Self {
            relays,
            centre: 0,
            order: Vec::new(),
            central: 0,
            window_items: 0,
            first_trouble: None,
            rng: Rng::with_seed(0),
        };
        outward.centre_on(fullest);
        outward
    }

    fn centre_on(&mut self, centre: u32) {
        let instance = &self.relays.instance;
        self.centre = centre;
        self.order = (0..instance.items.len()).collect();
        self.order.sort_by_cached_key(|&item| {
            let span = instance.span(item);
            (distance(&span, centre), Reverse(span.len()))
        });
        let within = |reach: u32| {
            self.order
                .partition_point(|&item| distance(&instance.span(item), centre) <= reach)
        };
        self.central = within(0);
        self.window_items = within(WINDOW_LIFETIMES * typical_lifetime(instance)).max(MIN_WINDOW);
    }

    /// If greedy passes first fail far from the centre, starts from the fullest instant beyond there instead.
    /// A sweep copes with room that grows, and hardly with room that shrinks.
    /// Returns whether it moved.
    pub(super) fn move_to_trouble(&mut self, goal: u64, meter: &mut Meter<'_>) -> bool {
        meter.with_allowance(0, |meter| self.sweep(goal, goal + 1, meter));
        let Some(first) = self
            .first_trouble
            .filter(|&first| first > NEAR_WINDOWS * self.window_items)
        else {
            return false;
        };
        let instance = &self.relays.instance;
        let reach = distance(&instance.span(self.order[first]), self.centre);
        let loads = instance.loads(|piece| piece.end - piece.start);
        let beyond = (0..)
            .zip(loads)
            .filter(|&(time, _)| self.centre.abs_diff(time) >= reach);
        let Some((fullest, _)) = beyond.max_by_key(|&(_, load): &(u32, u64)| load) else {
            return false;
        };
        self.centre_on(fullest);
        true
    }

    /// A layout below `to_beat`, as near to `goal` as the allowance lets it get.
    pub(super) fn sweep(
        &mut self,
        goal: u64,
        to_beat: u64,
        meter: &mut Meter<'_>,
    ) -> Option<Layout> {
        let mut sweep = Sweep {
            offsets: Vec::new(),
            in_reach: Vec::new(),
            favourite: Pass::Nearest,
        };
        let mut target = goal;
        let mut failures = 0;
        // Until the sweep is past this item, a success does not show that the trouble is over.
        let mut trouble: usize = 0;
        while sweep.offsets.len() < self.order.len() {
            if meter.must_stop() {
                return None;
            }
            let first = sweep.offsets.len();
            let width = self.window_items + trouble.saturating_sub(first);
            let window = first
                ..self
                    .order
                    .len()
                    .min(first + width + width / 2 * failures as usize);
            let cut = self.cut_out(&sweep, &window, meter);
            let central = self.central.saturating_sub(first).min(window.len());
            let mut layout = sweep.pack_greedily(&cut, window.len(), central, target, meter)?;
            if layout.peak > target {
                self.first_trouble.get_or_insert(first);
            }
            if layout.peak > target && meter.has_allowance() {
                layout = self
                    .search(&cut, window.len(), target, meter)
                    .unwrap_or(layout);
            }
            if layout.peak > target
                && failures < RETRIES
                && meter.has_allowance()
                && window.len() <= MAX_SEARCHED_ITEMS
            {
                failures += 1;
                trouble = trouble.max(first + self.window_items / 2);
                self.undo(
                    &mut sweep,
                    first.saturating_sub(self.window_items / 2 * failures as usize),
                );
                continue;
            }
            if layout.peak >= to_beat {
                return None;
            }
            target = target.max(layout.peak);
            let kept = if window.end == self.order.len() {
                window.len()
            } else {
                window.len() - self.window_items / 2
            };
            sweep.offsets.extend(&layout.offsets[..kept]);
            sweep.in_reach.extend(first..first + kept);
            self.drop_out_of_reach(&mut sweep);
            if first > trouble {
                failures = 0;
            }
        }
        let mut offsets = vec![0; self.order.len()];
        for (&item, offset) in self.order.iter().zip(sweep.offsets) {
            offsets[item] = offset;
        }
        Some(self.relays.expand(self.relays.instance.layout(offsets)))
    }

    fn undo(&self, sweep: &mut Sweep, kept: usize) {
        sweep.offsets.truncate(kept);
        sweep.in_reach = (0..kept).collect();
        self.drop_out_of_reach(sweep);
    }

    fn drop_out_of_reach(&self, sweep: &mut Sweep) {
        let span_at = |position: usize| self.relays.instance.span(self.order[position]);
        if sweep.offsets.len() < self.order.len() {
            let frontier = distance(&span_at(sweep.offsets.len()), self.centre);
            sweep.in_reach.retain(|&position| {
                let span = span_at(position);
                span.end > self.centre + frontier || span.start + frontier <= self.centre
            });
        }
    }

    /// The window's items, followed by the placed ones within reach as fixed, on a timeline of their own.
    fn cut_out(&self, sweep: &Sweep, window: &Range<usize>, meter: &mut Meter<'_>) -> Instance {
        let instance = &self.relays.instance;
        let mut cut = Instance::default();
        for position in window.clone().chain(sweep.in_reach.iter().copied()) {
            let index = self.order[position];
            let item = &instance.items[index];
            let offset = sweep.offsets.get(position).copied();
            let pieces = instance.pieces_of(index).iter();
            let pieces = pieces.map(|piece| {
                Piece::on_timeline(piece.birth..piece.release, piece.start..piece.end)
            });
            cut.push(Item::new(item.size, item.alignment).fixed(offset), pieces);
        }
        meter.charge(CUT_STEPS_PER_ITEM * cut.items.len());
        cut.renumber_times();
        cut
    }

    fn search(
        &mut self,
        cut: &Instance,
        free: usize,
        target: u64,
        meter: &mut Meter<'_>,
    ) -> Option<Layout> {
        if free > MAX_SEARCHED_ITEMS || !Descent::can_handle(target) {
            return None;
        }
        let board = Board::new(cut)?;
        meter.charge(board.setup_steps());
        let mut descent = Descent::new(&board, self.rng.u64(..1 << 60));
        meter.with_allowance(SEARCH_STEPS_PER_ITEM * free as u64, |meter| {
            loop {
                match descent.run(cut, &board, target, None, meter) {
                    Verdict::Found(layout) => return Some(layout),
                    Verdict::GaveUp if meter.has_allowance() => {}
                    _ => return None,
                }
            }
        })
    }
}

/// The order of a first-fit pass over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Nearest,
    Largest,
    /// Like `Nearest`, with the items at the centre stacked by age, as a ring buffer would have them.
    YoungestLowest,
    OldestLowest,
}

impl Pass {
    const ALL: [Pass; 4] = [
        Pass::Nearest,
        Pass::YoungestLowest,
        Pass::OldestLowest,
        Pass::Largest,
    ];

    /// The first `central` of the `free` items are alive at the centre.
    fn order(self, cut: &Instance, free: usize, central: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..free).collect();
        match self {
            Pass::Nearest => {}
            Pass::Largest => order.sort_by_key(|&item| Reverse(cut.items[item].size)),
            Pass::YoungestLowest => {
                order[..central].sort_by_key(|&item| Reverse(cut.span(item).start))
            }
            Pass::OldestLowest => order[..central].sort_by_key(|&item| cut.span(item).start),
        }
        order
    }
}

impl Sweep {
    /// The first pass that is within `target`, or else the lowest.
    fn pack_greedily(
        &mut self,
        cut: &Instance,
        free: usize,
        central: usize,
        target: u64,
        meter: &mut Meter<'_>,
    ) -> Option<Layout> {
        let mut first_fit = FirstFit::new(cut);
        let mut best: Option<Layout> = None;
        let favourite = self.favourite;
        let others = Pass::ALL.into_iter().filter(|&pass| pass != favourite);
        for pass in [favourite].into_iter().chain(others) {
            let to_beat = best.as_ref().map_or(u64::MAX, |layout| layout.peak);
            if to_beat <= target {
                break;
            }
            let is_repeat =
                central == 0 && matches!(pass, Pass::YoungestLowest | Pass::OldestLowest);
            if !is_repeat
                && let Some(layout) =
                    first_fit.pass(cut, &pass.order(cut, free, central), to_beat, meter)
            {
                best = Some(layout);
                self.favourite = if pass == Pass::Largest {
                    pass
                } else {
                    Pass::Nearest
                };
            }
        }
        best
    }
}

/// How long before or after `centre` the span lies; 0 if it holds it.
fn distance(span: &Range<u32>, centre: u32) -> u32 {
    span.start
        .saturating_sub(centre)
        .max((centre + 1).saturating_sub(span.end))
}

/// The median lifetime, where each item counts by its bytes.
fn typical_lifetime(instance: &Instance) -> u32 {
    let mut lifetimes: Vec<(u32, u64)> = (0..instance.items.len())
        .map(|item| (instance.span(item).len() as u32, instance.items[item].size))
        .collect();
    lifetimes.sort_unstable();
    let area = |&(length, size): &(u32, u64)| u128::from(length) * u128::from(size);
    let mut rest = lifetimes.iter().map(area).sum::<u128>() / 2;
    for lifetime in &lifetimes {
        match rest.checked_sub(area(lifetime)) {
            Some(less) => rest = less,
            None => return lifetime.0,
        }
    }
    0
}
