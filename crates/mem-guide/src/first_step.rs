//! Guesses the step from a recording in which the second one has only begun, as when it ran out of memory there.

use std::ops::Range;

use crate::demand::{Demand, peak_of};
use crate::period::{Period, Phase, matches};

/// The anchors lie at these hundredths of the recording.
const ANCHOR_HUNDREDTHS: [usize; 5] = [60, 70, 80, 90, 98];
/// The second step must have got this far.
const FEWEST_REPEATED_REQUESTS: usize = 16;
/// Between two steps, at most this part of a step's own peak is live.
const PEAK_PER_CARRIED_BYTE: u64 = 2;

/// The first step without the blocks that it leaves for good, such as an optimiser's state.
pub(crate) fn guess(demands: &[Demand], small_limit: u64) -> Option<Period> {
    let step = find(demands, small_limit)?;
    let freed: Vec<usize> = (step.clone())
        .filter(|&birth| demands[birth].death().is_some())
        .collect();
    let rank = |time: usize| freed.partition_point(|&birth| birth < time);
    let phases = freed.iter().enumerate().map(|(index, &birth)| {
        let demand = demands[birth];
        let death = demand
            .death()
            .map(|death| match death.checked_sub(step.end) {
                Some(into_next) => freed.len() + into_next,
                None => rank(death),
            });
        Phase {
            size: demand.size,
            varies: false,
            count: 1,
            life: death.map(|death| death - index),
            is_shared: demand.is_shared,
        }
    });
    Some(Period {
        stretch: step.end..demands.len(),
        phases: phases.collect(),
    })
}

/// From where some sizes first came to where they come again.
fn find(demands: &[Demand], small_limit: u64) -> Option<Range<usize>> {
    let sizes: Vec<u64> = demands.iter().map(|demand| demand.size).collect();
    let first_freed = demands
        .iter()
        .position(|demand| demand.death().is_some() && demand.size > small_limit)?;
    let repeats = ANCHOR_HUNDREDTHS.into_iter().flat_map(|hundredths| {
        let anchor = sizes.len() * hundredths / 100;
        let earlier = matches(&sizes, anchor, 0..anchor);
        earlier.map(move |(other, again)| {
            let distance = anchor - other;
            (again.start.max(first_freed + distance)..again.end, distance)
        })
    });
    // Layers repeat too, but only a step's repeat reaches back to the first block that is freed.
    let (again, distance) = repeats
        .filter(|(again, distance)| again.start == first_freed + distance)
        .filter(|(again, distance)| (FEWEST_REPEATED_REQUESTS..=*distance).contains(&again.len()))
        .max_by_key(|(again, distance)| (again.len(), *distance))?;
    let step = again.start - distance..again.start;
    let outlives = |demand: &&Demand| demand.death().is_some_and(|death| death > step.end);
    let carried: u64 = demands[..step.end]
        .iter()
        .filter(outlives)
        .map(|it| it.size)
        .sum();
    let peak = peak_of(&demands[..step.end], |demand| demand.death().is_some());
    (carried <= peak / PEAK_PER_CARRIED_BYTE).then_some(step)
}
