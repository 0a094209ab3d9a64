//! Finds steps by the order and the sizes of requests alone, as the guide does.

use hashbrown::HashMap;
use mem_trace::Recording;

use crate::demand::{self, Demand};
use crate::period::{self, Period};

/// The first steps may differ from the others. At most this many are looked for.
const ODD_STEPS: usize = 2;
/// A step counts if it lacks at most one of this many requests.
const REQUESTS_PER_MISSING: usize = 4;

/// From `start` on, on the stream that asks for most: how many steps there are, and the boundaries of those that
/// are alike.
pub(super) fn find(recording: &Recording, start: i64) -> Option<(usize, Vec<i64>)> {
    let streams = demand::by_stream(recording, recording.padding_bytes(), start..i64::MAX).ok()?;
    let bytes = |demands: &Vec<Demand>| demands.iter().map(|it| it.size).sum::<u64>();
    let all = streams.into_iter().max_by_key(bytes)?;
    // Irregular logging hides the step, but makes only small requests.
    let large = |all: Vec<Demand>| demand::larger_than(&all, demand::small_limit(&all));
    find_in(&all).or_else(|| find_in(&large(all)))
}

fn find_in(demands: &[Demand]) -> Option<(usize, Vec<i64>)> {
    let Period { stretch, phases } = period::find_leaking(demands)?;
    let step = phases.len();
    // The last request of each step, and the one before the first step.
    let lasts = (stretch.start.saturating_sub(1)..stretch.end).rev();
    let mut lasts = Vec::from_iter(lasts.step_by(step));
    lasts.reverse();
    let (first, end) = (lasts[0] + 1, stretch.end);

    let tokens = if phases.iter().any(|phase| phase.varies) {
        period::shapes(demands)
    } else {
        demands.iter().map(|demand| demand.size).collect()
    };
    // Weights have the sizes of their gradients, and come before any block that is freed.
    let work = demands.iter().position(|demand| demand.death().is_some());
    let earliest = first
        .saturating_sub(ODD_STEPS * step)
        .max(work.unwrap_or(0));
    let one_step = tokens.get(first..first + step)?;
    let before = shared(
        &tokens[earliest.min(first)..first],
        &one_step.repeat(ODD_STEPS),
    );
    let after = shared(&tokens[end..(end + step).min(tokens.len())], one_step);
    let count = (before + end - first + after + step / REQUESTS_PER_MISSING) / step;

    let boundaries = lasts.iter().map(|&last| demands[last].recorded_at);
    Some((count, boundaries.collect()))
}

/// How many tokens are in both, in any order.
fn shared(one: &[u64], other: &[u64]) -> usize {
    let mut unmatched = HashMap::<u64, usize>::new();
    for &token in one {
        *unmatched.entry(token).or_default() += 1;
    }
    let mut matched = 0;
    for token in other {
        if let Some(count @ 1..) = unmatched.get_mut(token) {
            *count -= 1;
            matched += 1;
        }
    }
    matched
}
