//! Finds the step that repeats, with no markers.
//!
//! Each request becomes a token. For a few anchors, the Z algorithm gives the length of the match between the
//! anchor and every other place. The distance with the longest match is the step: layers repeat too, but only
//! within one pass.

use std::cmp::Reverse;
use std::ops::Range;

use crate::demand::{self, Demand, peak_of};
use crate::scatter;

/// A cycle has as many steps as its longest-lived block needs, up to this.
pub(crate) const MOST_STEPS_IN_CYCLE: usize = 4;
/// Older blocks all look alike, as the first step's one-off requests change their exact age.
const OLDEST_AGE: usize = 32;
/// The anchors lie at these tenths of the recording.
const ANCHOR_TENTHS: [usize; 5] = [3, 5, 7, 8, 9];
const CANDIDATES_PER_ANCHOR: usize = 4;
/// The steps leave at most this part of the peak allocated for good, and miss it by no more.
const PEAK_PER_STRAY_BYTE: u64 = 50;
/// The stretch that repeats is at least this part of the recording.
const RECORDING_PER_STRETCH: usize = 4;

/// Small requests are left out of the plan if this many times more of the recording then repeats.
const MUCH_BETTER: f64 = 1.5;

/// A step, and where it repeats.
#[derive(Clone, Debug)]
pub(crate) struct Period {
    /// The stretch of the recording that repeats. The step is taken to begin at its start.
    pub(crate) stretch: Range<usize>,
    /// The step's requests.
    pub(crate) phases: Vec<Phase>,
}

/// A request of the step, over all its repeats.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Phase {
    /// The largest size.
    pub(crate) size: u64,
    pub(crate) varies: bool,
    /// How often it was seen.
    pub(crate) count: usize,
    /// The longest life, in requests; `None` if it is never freed.
    pub(crate) life: Option<usize>,
    pub(crate) is_shared: bool,
}

/// For each request, a token of the frees just before it. Those repeat even when sizes do not.
pub(crate) fn shapes(demands: &[Demand]) -> Vec<u64> {
    let mut tokens = vec![0u64; demands.len()];
    for (birth, demand) in demands.iter().enumerate() {
        if let Some(death) = demand.death.filter(|death| *death < demands.len()) {
            let age = (death - birth).min(OLDEST_AGE);
            tokens[death] = tokens[death].wrapping_add(scatter(age as u64));
        }
    }
    tokens
}

/// The step, if it leaves next to nothing behind, so that one plan can serve for ever.
///
/// Irregular logging hides the step, but makes only small requests. So the step may be one of the large requests
/// alone, which then come with it.
pub(crate) fn find_in_all_or_large(
    demands: &[Demand],
    small_limit: u64,
) -> (Option<Vec<Demand>>, Option<Period>) {
    let large = demand::larger_than(demands, small_limit);
    let share = |period: &Option<Period>, all: &[Demand]| {
        let repeated = period
            .as_ref()
            .map_or(0, |it| it.stretch.len() - it.phases.len());
        repeated as f64 / all.len().max(1) as f64
    };
    let [of_all, of_large] = [demands, &large].map(|it| find_where(it, is_steady));
    if share(&of_large, &large) > MUCH_BETTER * share(&of_all, demands) {
        (Some(large), of_large)
    } else {
        (None, of_all)
    }
}

/// The step, even if it leaks.
pub(crate) fn find_leaking(demands: &[Demand]) -> Option<Period> {
    find_where(demands, is_step)
}

/// Judges a candidate, given the recording's peak.
type Test = fn(&[Demand], &Period, u64) -> bool;

fn find_where(demands: &[Demand], is_wanted: Test) -> Option<Period> {
    let shapes = shapes(demands);
    let with_sizes: Vec<u64> = shapes
        .iter()
        .zip(demands)
        .map(|(shape, demand)| scatter(shape ^ demand.size))
        .collect();
    let exact = longest(demands, &with_sizes, is_wanted);
    let loose = longest(demands, &shapes, is_wanted);
    // The exact step is the better one, unless it misses much or leaves out the largest sizes.
    match (exact, loose) {
        (Some(exact), Some(loose))
            if exact.stretch.len() + exact.phases.len() / 2 >= loose.stretch.len() =>
        {
            Some(exact)
        }
        (exact, loose) => loose.or(exact),
    }
}

fn longest(demands: &[Demand], tokens: &[u64], is_wanted: Test) -> Option<Period> {
    let mut candidates = Vec::new();
    for anchor in ANCHOR_TENTHS.map(|tenths| tokens.len() * tenths / 10) {
        let mut found: Vec<(usize, Range<usize>)> = matches(tokens, anchor)
            .take(anchor)
            .enumerate()
            .map(|(other, matched)| {
                let length = anchor - other;
                (length, matched.start - length..matched.end)
            })
            .filter(|(length, stretch)| {
                2 * stretch.len() >= 3 * length
                    && stretch.len() >= tokens.len() / RECORDING_PER_STRETCH
            })
            .collect();
        found.sort_unstable_by_key(rank);
        candidates.extend(found.into_iter().take(CANDIDATES_PER_ANCHOR));
    }
    candidates.sort_unstable_by_key(rank);
    candidates.dedup();
    let peak = peak_of(demands, |_| true);
    candidates
        .into_iter()
        .map(|(length, stretch)| fold(demands, length, stretch))
        .find(|period| is_wanted(demands, period, peak))
}

/// The layers of one pass repeat too, but they pile blocks up or use them up, or the peak comes after them.
fn is_steady(demands: &[Demand], period: &Period, peak: u64) -> bool {
    let Period { stretch, phases } = period;
    let step = phases.len();
    let is_kept = |phase: &&Phase| {
        phase
            .life
            .is_none_or(|life| life > MOST_STEPS_IN_CYCLE * step)
    };
    let kept: u64 = phases.iter().filter(is_kept).map(|phase| phase.size).sum();
    let piled_up = kept.saturating_mul((stretch.len() / step) as u64);
    let missed = peak - peak_of(&demands[..stretch.end], |_| true);
    piled_up.max(used_up(demands, period)).max(missed) <= peak / PEAK_PER_STRAY_BYTE
}

/// Steps make up most of a run. What layers pile up, the rest of their step frees; what steps leak, nothing does.
fn is_step(demands: &[Demand], period: &Period, peak: u64) -> bool {
    let Period { stretch, phases } = period;
    let early = stretch.start
        ..stretch
            .end
            .saturating_sub(MOST_STEPS_IN_CYCLE * phases.len());
    let afterwards = stretch.end..demands.len().saturating_sub(phases.len());
    let is_piled = |it: &&Demand| it.death.is_some_and(|death| afterwards.contains(&death));
    let piled = demands.get(early).into_iter().flatten().filter(is_piled);
    let piled_up: u64 = piled.map(|demand| demand.size).sum();
    2 * stretch.len() >= demands.len()
        && piled_up.max(used_up(demands, period)) <= peak / PEAK_PER_STRAY_BYTE
}

/// The bytes of the older blocks that the stretch frees long after its start.
fn used_up(demands: &[Demand], Period { stretch, phases }: &Period) -> u64 {
    let longest_life = phases.iter().filter_map(|phase| phase.life).max();
    let late = stretch.start + longest_life.unwrap_or(0) + 1..stretch.end;
    let is_used_up = |demand: &&Demand| demand.death.is_some_and(|death| late.contains(&death));
    let older = demands[..stretch.start].iter();
    older.filter(is_used_up).map(|demand| demand.size).sum()
}

/// The most requests that repeat an earlier one come first.
fn rank((length, stretch): &(usize, Range<usize>)) -> (Reverse<usize>, usize, usize) {
    (Reverse(stretch.len() - length), *length, stretch.start)
}

/// Lays the repeats of a step over each other.
fn fold(demands: &[Demand], length: usize, mut stretch: Range<usize>) -> Period {
    let mut phases = vec![Phase::default(); length];
    for birth in stretch.clone() {
        let death = demands[birth].death.filter(|death| *death <= stretch.end);
        let phase = &mut phases[birth % length];
        phase.life = phase.life.max(death.map(|death| death - birth));
    }
    // A block of the last step may be freed only after the recording ends. The step before shows when.
    for birth in (stretch.end - length..stretch.end).filter(|birth| *birth >= length) {
        let earlier = birth - length;
        let phase = &mut phases[birth % length];
        if phase.life.is_none() && earlier < stretch.start {
            let death = demands[earlier].death;
            let is_due_later =
                |death: &usize| (stretch.end..=stretch.end + length).contains(&(death + length));
            phase.life = death.filter(is_due_later).map(|death| death - earlier);
        }
    }
    // Blocks that stay, such as an optimiser's state, can look like the first requests of the stretch.
    let stays = |&birth: &usize| {
        let life = phases[birth % length].life;
        demands[birth].death.is_none() && life.is_some_and(|life| birth + life < stretch.end)
    };
    if let Some(last) = (stretch.start..stretch.start + length).rfind(stays) {
        stretch.start = (last + 1).min(stretch.end - length);
    }
    for birth in stretch.clone() {
        let demand = demands[birth];
        let phase = &mut phases[birth % length];
        phase.varies |= phase.count > 0 && phase.size != demand.size;
        phase.count += 1;
        phase.size = phase.size.max(demand.size);
        phase.is_shared |= demand.is_shared;
    }
    phases.rotate_left(stretch.start % length);
    Period { stretch, phases }
}

/// For each place, the stretch around `anchor` that matches the stretch around that place.
pub(crate) fn matches(tokens: &[u64], anchor: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let end = tokens.len();
    let after = common_prefixes(&tokens[anchor..], tokens);
    let reversed: Vec<u64> = tokens.iter().rev().copied().collect();
    let before = common_prefixes(&reversed[end - anchor..], &reversed);
    (0..end).map(move |other| {
        anchor - before.get(end - other).copied().unwrap_or(0)..anchor + after[other]
    })
}

/// For each suffix of `text`, the length of its common prefix with `pattern`.
fn common_prefixes(pattern: &[u64], text: &[u64]) -> Vec<usize> {
    let joined = [pattern, text].concat();
    let mut lengths = vec![0; joined.len()];
    let mut known = 0..0;
    for at in 1..joined.len() {
        let mut length = if at < known.end {
            lengths[at - known.start].min(known.end - at)
        } else {
            0
        };
        while joined.get(at + length) == Some(&joined[length]) {
            length += 1;
        }
        if at + length > known.end {
            known = at..at + length;
        }
        lengths[at] = length;
    }
    let of_text = lengths.into_iter().skip(pattern.len());
    of_text.map(|length| length.min(pattern.len())).collect()
}
