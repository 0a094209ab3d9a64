//! What holds more after each step than after the one before.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use mem_trace::{Recording, RecordingBuilder};
use serde::Serialize;

use crate::units::count;

/// Fewer boundaries cannot tell a trend from a single change.
const MIN_BOUNDARIES: usize = 3;
/// The longest step may have this many times the allocations of the shortest.
const UNEVENNESS: usize = 2;
const MAX_OWNERS: usize = 20;

/// What grows from step to step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// How many steps were compared.
    pub steps: usize,
    /// Whether the profiler marked them. If not, they are repetitions, which may also be layers or tokens.
    pub marked: bool,
    /// Those that never shrink, and grow in most steps; largest first.
    pub owners: Vec<GrowingOwner>,
}

/// A line or operator that holds more and more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GrowingOwner {
    /// Its name.
    pub name: Arc<str>,
    /// How much more, on average.
    pub bytes_per_step: u64,
}

impl Growth {
    pub(super) fn of(recording: &Recording) -> Option<Self> {
        let marked = recording.step_boundaries().len() >= MIN_BOUNDARIES;
        let mut boundaries = if marked {
            recording.step_boundaries().to_vec()
        } else {
            repetitions(recording).filter(|times| !is_one_batch(recording, times))?
        };
        // The first step makes the optimiser's state, which is no leak.
        if boundaries.len() > MIN_BOUNDARIES {
            boundaries.remove(0);
        }
        let steps = boundaries.len() - 1;
        // For each owner, its change of live bytes in each step.
        let mut changes: BTreeMap<&Arc<str>, HashMap<usize, i64>> = BTreeMap::new();
        let step_of = |time: i64| boundaries.partition_point(|&boundary| boundary < time);
        // In each step, the freed bytes that were anybody's. What an owner gains may only have replaced them.
        let mut unowned_freed = vec![0; boundaries.len() + 1];
        for block in recording.allocations() {
            let [born, freed] = [block.allocated_at, block.reusable_at].map(step_of);
            if block.origin == RecordingBuilder::HELD_BEFORE {
                unowned_freed[freed] += block.bytes as i64;
            }
            if born != freed {
                let of_owner = changes
                    .entry(&recording.origins()[block.origin].name)
                    .or_default();
                *of_owner.entry(born).or_default() += block.bytes as i64;
                *of_owner.entry(freed).or_default() -= block.bytes as i64;
            }
        }
        let mut owners = Vec::new();
        for (name, mut changes) in changes {
            changes.retain(|step, change| (1..=steps).contains(step) && *change != 0);
            let gains = changes
                .iter()
                .filter(|&(&step, &change)| change > unowned_freed[step]);
            if 2 * gains.count() > steps && changes.values().all(|&change| change > 0) {
                let bytes_per_step = (changes.values().sum::<i64>() as u64).div_ceil(steps as u64);
                owners.push(GrowingOwner {
                    name: name.clone(),
                    bytes_per_step,
                });
            }
        }
        owners.sort_by_key(|owner| Reverse(owner.bytes_per_step));
        owners.truncate(MAX_OWNERS);
        Some(Self {
            steps,
            marked,
            owners,
        })
    }

    pub(super) fn headline(&self) -> String {
        let steps = count(self.steps);
        let over = if self.marked {
            format!("{steps} steps")
        } else {
            format!("{steps} repetitions (steps, layers or tokens)")
        };
        if self.owners.is_empty() {
            format!("Nothing grows over {over}")
        } else {
            format!("Growing over {over}")
        }
    }
}

/// The times of the rarest allocation that recurs evenly through the whole recording. It is known by its origin,
/// or by its origin and its size.
fn repetitions(recording: &Recording) -> Option<Vec<i64>> {
    let listed: Vec<_> = recording
        .allocations()
        .iter()
        .filter(|block| block.number.is_some())
        .collect();
    let mut positions: HashMap<(usize, Option<u64>), Vec<usize>> = HashMap::new();
    for (position, block) in listed.iter().enumerate() {
        for size in [None, Some(block.bytes)] {
            positions
                .entry((block.origin, size))
                .or_default()
                .push(position);
        }
    }
    let candidates = positions
        .into_values()
        .filter(|positions| is_even(positions, listed.len()));
    let rarest = candidates.min_by_key(|positions| (positions.len(), positions[0]))?;
    Some(
        rarest
            .into_iter()
            .map(|position| listed[position].allocated_at)
            .collect(),
    )
}

/// Whether the repetitions only fill a list that is let go later, wholly or in part. A step would free its temporaries.
fn is_one_batch(recording: &Recording, times: &[i64]) -> bool {
    let (first, last) = (times[0], times[times.len() - 1]);
    let blocks = recording.allocations();
    if blocks
        .iter()
        .any(|block| (first..last).contains(&block.freed_at))
    {
        return false;
    }
    // What is freed after a failure may only be its stack unwinding.
    let end = recording
        .refusals()
        .last()
        .map(|refusal| refusal.time)
        .filter(|&time| time > last)
        .or(blocks.iter().map(|block| block.reusable_at).max());
    blocks
        .iter()
        .any(|block| times.binary_search(&block.allocated_at).is_ok() && Some(block.freed_at) < end)
}

fn is_even(positions: &[usize], allocations: usize) -> bool {
    let gaps = || positions.windows(2).map(|pair| pair[1] - pair[0]);
    let (Some(shortest), Some(longest)) = (gaps().min(), gaps().max()) else {
        return false;
    };
    // Setting up may take as long as a step before the first one.
    let covers = positions[0] <= 2 * longest
        && allocations - positions[positions.len() - 1] <= longest + longest / 4;
    positions.len() >= MIN_BOUNDARIES && longest <= UNEVENNESS * shortest && covers
}
