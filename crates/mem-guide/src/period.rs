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
        if let Some(death) = demand.death().filter(|death| *death < demands.len()) {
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
    let peak = peak_of(demands, |_| true);
    let is_wanted = |period: &Period| is_wanted(demands, period, peak);
    let mut tokens = shapes(demands);
    let loose = candidates(demands, &tokens).find(is_wanted);
    for (token, demand) in tokens.iter_mut().zip(demands) {
        *token = scatter(*token ^ demand.size);
    }
    let exact = candidates(demands, &tokens).find(is_wanted);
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

/// The steps by which the tokens repeat, the best first.
fn candidates(demands: &[Demand], tokens: &[u64]) -> impl Iterator<Item = Period> {
    let mut candidates = Vec::new();
    for anchor in ANCHOR_TENTHS.map(|tenths| tokens.len() * tenths / 10) {
        let mut best = Vec::new();
        for (other, matched) in matches(tokens, anchor, 0..anchor) {
            let length = anchor - other;
            let stretch = matched.start - length..matched.end;
            if 2 * stretch.len() >= 3 * length
                && stretch.len() >= tokens.len() / RECORDING_PER_STRETCH
            {
                best.push((length, stretch));
                best.sort_unstable_by_key(rank);
                best.truncate(CANDIDATES_PER_ANCHOR);
            }
        }
        candidates.extend(best);
    }
    candidates.sort_unstable_by_key(rank);
    candidates.dedup();
    (candidates.into_iter()).map(|(length, stretch)| fold(demands, length, stretch))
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
    let is_piled = |it: &&Demand| it.death().is_some_and(|death| afterwards.contains(&death));
    let piled = demands.get(early).into_iter().flatten().filter(is_piled);
    let piled_up: u64 = piled.map(|demand| demand.size).sum();
    2 * stretch.len() >= demands.len()
        && piled_up.max(used_up(demands, period)) <= peak / PEAK_PER_STRAY_BYTE
}

/// The bytes of the older blocks that the stretch frees long after its start.
fn used_up(demands: &[Demand], Period { stretch, phases }: &Period) -> u64 {
    let longest_life = phases.iter().filter_map(|phase| phase.life).max();
    let late = stretch.start + longest_life.unwrap_or(0) + 1..stretch.end;
    let is_used_up = |demand: &&Demand| demand.death().is_some_and(|death| late.contains(&death));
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
        let death = demands[birth].death().filter(|death| *death <= stretch.end);
        let phase = &mut phases[birth % length];
        phase.life = phase.life.max(death.map(|death| death - birth));
    }
    // A block of the last step may be freed only after the recording ends. The step before shows when.
    for birth in (stretch.end - length..stretch.end).filter(|birth| *birth >= length) {
        let earlier = birth - length;
        let phase = &mut phases[birth % length];
        if phase.life.is_none() && earlier < stretch.start {
            let death = demands[earlier].death();
            let is_due_later =
                |death: &usize| (stretch.end..=stretch.end + length).contains(&(death + length));
            phase.life = death.filter(is_due_later).map(|death| death - earlier);
        }
    }
    // Blocks that stay, such as an optimiser's state, can look like the first requests of the stretch.
    let stays = |&birth: &usize| {
        let life = phases[birth % length].life;
        demands[birth].death().is_none() && life.is_some_and(|life| birth + life < stretch.end)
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

/// For each of `places`, the stretch around `anchor` that matches the stretch around that place.
pub(crate) fn matches(
    tokens: &[u64],
    anchor: usize,
    places: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = places;
    let back_from = |place: usize| move |at: usize| tokens[place - 1 - at];
    let on_from = |place: usize| move |at: usize| tokens[place + at];
    let last = end.saturating_sub(1);
    let before = common_prefixes((anchor, back_from(anchor)), (last, back_from(last)));
    let before = Vec::from_iter(before.take(places.len()).map(|length| length as u32));
    let after = common_prefixes(
        (tokens.len() - anchor, on_from(anchor)),
        (tokens.len().saturating_sub(start), on_from(start)),
    );
    places.zip(after).map(move |(place, after)| {
        let before = before.get(last - place).map_or(0, |&it| it as usize);
        (place, anchor - before..anchor + after)
    })
}

/// For each suffix of a text, the length of its common prefix with a pattern. Each is a length and its tokens.
fn common_prefixes(
    (pattern_len, pattern): (usize, impl Fn(usize) -> u64),
    (text_len, text): (usize, impl Fn(usize) -> u64),
) -> impl Iterator<Item = usize> {
    let overlaps = self_overlaps(pattern_len, &pattern);
    let mut known = 0..0;
    (0..text_len).map(move |at| {
        let most = pattern_len.min(text_len - at);
        let goes_on = |length| length < most && text(at + length) == pattern(length);
        common_prefix(at, &overlaps, &mut known, goes_on)
    })
}

/// For each proper suffix of a pattern, the length of its common prefix with the whole.
fn self_overlaps(len: usize, token: impl Fn(usize) -> u64) -> Vec<u32> {
    let mut lengths = vec![0; len];
    let mut known = 0..0;
    for at in 1..len {
        let goes_on = |length| at + length < len && token(at + length) == token(length);
        lengths[at] = common_prefix(at, &lengths, &mut known, goes_on) as u32;
    }
    lengths
}

/// How far a text matches a pattern from `at` on. `known` is the earlier match that reaches furthest.
fn common_prefix(
    at: usize,
    overlaps: &[u32],
    known: &mut Range<usize>,
    goes_on: impl Fn(usize) -> bool,
) -> usize {
    let mut length = known.end.saturating_sub(at);
    if length > 0 && (overlaps[at - known.start] as usize) < length {
        return overlaps[at - known.start] as usize;
    }
    while goes_on(length) {
        length += 1;
    }
    *known = at..at + length;
    length
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_are_those_that_comparing_token_by_token_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let tokens = Vec::from_iter((0..rng.usize(..30)).map(|_| rng.u64(..5) / 4));
            let [anchor, start, end] = [(); 3].map(|()| rng.usize(..=tokens.len()));
            let same = |(one, other): &(&u64, &u64)| one == other;
            let naive = (start..end).map(|place| {
                let before = tokens[..anchor]
                    .iter()
                    .rev()
                    .zip(tokens[..place].iter().rev());
                let after = tokens[anchor..].iter().zip(&tokens[place..]);
                (
                    place,
                    anchor - before.take_while(same).count()
                        ..anchor + after.take_while(same).count(),
                )
            });
            assert!(super::matches(&tokens, anchor, start..end).eq(naive));
        }
    }
}
