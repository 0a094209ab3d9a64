//! What holds more after each step than after the one before.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use mem_guide::{StepEvidence, Steps};
use mem_trace::{Allocation, Recording, RecordingBuilder};
use serde::Serialize;

use crate::units::count;

const MAX_OWNERS: usize = 20;

/// What grows from step to step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// Over how many steps.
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
        let steps = Steps::find(recording)?;
        let boundaries = &steps.boundaries[..];
        let mut owners = growing(recording, boundaries, |_| true);
        // With one owner for all blocks, temporaries of varying size can hide a leak. Those that stay still show it.
        if let [earlier @ .., last] = boundaries
            && owners.is_empty()
            && steps.evidence == StepEvidence::Order
            && earlier.len() > 2
        {
            let stays = |block: &Allocation| block.reusable_at > *last;
            let is_from_the_start =
                !growing(recording, &earlier[..earlier.len() / 2 + 1], stays).is_empty();
            if is_from_the_start {
                owners = growing(recording, earlier, stays);
            }
        }
        Some(Self {
            steps: steps.count,
            marked: steps.evidence == StepEvidence::Marks,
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

/// The owners that never shrink and gain in most steps, by the blocks that `counts` picks.
fn growing(
    recording: &Recording,
    boundaries: &[i64],
    counts: impl Fn(&Allocation) -> bool,
) -> Vec<GrowingOwner> {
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
        if born != freed && counts(block) {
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
    owners
}
