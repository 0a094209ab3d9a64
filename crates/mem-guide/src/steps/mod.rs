//! The steps of a recording.

mod by_order;
mod by_owner;

use mem_trace::{Recording, RecordingBuilder, RecordingKind};

use by_owner::MIN_BOUNDARIES;

/// What shows a recording's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepEvidence {
    /// They are marked.
    Marks,
    /// One owner's allocation recurs. Those may also be layers or tokens.
    Owners,
    /// The requests repeat. Those may also be layers or tokens.
    Order,
}

/// A recording's steps, after any events that it dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Steps {
    /// How they are known.
    pub evidence: StepEvidence,
    /// How many there are. Where only their order shows them, that includes odd ones outside the boundaries.
    pub count: usize,
    /// The times of the same point in each, around at least two whole steps that can be compared.
    pub boundaries: Vec<i64>,
}

impl Steps {
    /// `None` if there are too few.
    pub fn find(recording: &Recording) -> Option<Self> {
        let start = recording.dropped().map_or(0, |times| times.end);
        let mut marks = recording.step_boundaries().to_vec();
        marks.retain(|&time| time >= start);
        if marks.len() >= MIN_BOUNDARIES {
            return Some(Self::after_the_first(StepEvidence::Marks, marks));
        }
        let mut listed = recording
            .allocations()
            .iter()
            .filter(|it| it.number().is_some());
        let are_steps =
            |times: &Vec<i64>| times.len() >= MIN_BOUNDARIES && !is_one_batch(recording, times);
        let by_owner = || {
            let boundaries = by_owner::find(recording, start).filter(are_steps)?;
            Some(Self::after_the_first(StepEvidence::Owners, boundaries))
        };
        let by_order = || {
            let (count, boundaries) = by_order::find(recording, start.max(1))?;
            are_steps(&boundaries).then_some(Self {
                evidence: StepEvidence::Order,
                count,
                boundaries,
            })
        };
        match listed.any(|block| block.origin != RecordingBuilder::UNKNOWN) {
            // A pool sees its job from the start, so the order of its requests shows every step.
            true if recording.kind() == RecordingKind::Pool => by_order().or_else(by_owner),
            true => by_owner(),
            false => by_order(),
        }
    }

    /// The first step makes the optimiser's state, so it is left out if enough others remain.
    fn after_the_first(evidence: StepEvidence, mut boundaries: Vec<i64>) -> Self {
        if boundaries.len() > MIN_BOUNDARIES {
            boundaries.remove(0);
        }
        Self {
            evidence,
            count: boundaries.len() - 1,
            boundaries,
        }
    }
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
