//! Whether a dry run's job would run on its card.

use mem_sim::{Setup, TorchPolicy};
use mem_trace::{DeviceKind, Recording};

use super::answer::{EstimateAnswer, counted_build};
use super::observed::{Growth, Phase};
use super::timeline::Timeline;
use crate::error::Result;
use crate::replay::expandable_setting;
use crate::units::{count, rough_size};
use crate::verdict::{Conclusion, Finding};

/// A step that keeps more each time is taken to be run at most so often.
const LONGEST_RUN: u64 = 1_000_000;

const TRAINER_KEEPS: &str = "Trainer gathers every prediction for `compute_metrics`. Set `eval_accumulation_steps=1`, or reduce them with `preprocess_logits_for_metrics`.";

/// What the job's allocator makes of a limit.
struct Allocation {
    reserved_bytes: u64,
    fits: bool,
}

fn allocate(
    recording: &Recording,
    is_expandable: bool,
    needed: u64,
    limit: Option<u64>,
) -> Allocation {
    let is_in_reach = limit.is_none_or(|limit| needed <= limit);
    if recording.device_kind() == DeviceKind::Cpu {
        return Allocation {
            reserved_bytes: needed,
            fits: is_in_reach,
        };
    }
    let policy = TorchPolicy::on(recording.device_kind(), is_expandable);
    let limited = is_in_reach.then(|| policy.model(recording, &Setup::new().capacity(limit)));
    let usage = limited.filter(|usage| usage.fits());
    Allocation {
        fits: usage.is_some(),
        reserved_bytes: usage
            .unwrap_or_else(|| policy.model(recording, &Setup::new()))
            .peak_reserved_bytes,
    }
}

pub(super) fn conclude(answer: &mut EstimateAnswer) -> Result<()> {
    let observed = &answer.observed;
    let timeline = Timeline::new(observed, counted_build(answer.kind));
    let recording = timeline.recording(answer.kind)?;
    let needed = answer.most_bytes();
    let usable = answer.capacity.map(|capacity| capacity.usable_bytes);
    let is_expandable = answer.recipe.expandable_segments;
    let allocation = allocate(&recording, is_expandable, needed, usable);

    let mut conclusion = Conclusion::default();
    conclusion
        .gaps
        .extend(observed.gaps.iter().map(|gap| gap.as_str().into()));
    conclusion
        .caveats
        .extend(answer.assumptions.iter().map(|it| it.as_str().into()));
    let leak = |growth: &Growth| {
        let owner = timeline.origin(&observed.blocks[growth.block]);
        let owner = owner.called_from.unwrap_or(owner.name);
        format!(
            "Each iteration keeps {} more, from {owner}",
            rough_size(growth.bytes_each)
        )
    };
    let failing = usable.and_then(|usable| {
        let steps = observed
            .growth
            .iter()
            .filter_map(|growth| Some((growth, failing_step(&timeline, growth, usable)?)));
        steps.min_by_key(|(growth, _)| growth.time)
    });
    let mut has_other_cause = failing.is_some();
    if failing.is_none() {
        conclusion.caveats.extend(
            observed
                .growth
                .iter()
                .max_by_key(|growth| {
                    growth
                        .bytes_each
                        .saturating_mul(growth.skipped.unwrap_or(LONGEST_RUN))
                })
                .map(|growth| format!("{}.", leak(growth)).into()),
        );
    }
    if let Some(usable) = usable {
        let is_certain = observed.overcounts.is_empty() || observed.least_bytes > usable;
        let (finding, claim) = match is_certain {
            true => (Finding::Fails, "Does not fit"),
            false => (Finding::Open, "At its largest it does not fit"),
        };
        if let Some((growth, step)) = failing {
            conclusion.find(
                finding,
                format!(
                    "{claim}: it runs out at iteration {}. {}.",
                    count(step),
                    leak(growth)
                ),
            );
            let is_trainers =
                answer.recipe.has_trainer && observed.blocks[growth.block].operator == "cat";
            conclusion.advise(if is_trainers { TRAINER_KEEPS } else { "Look for what still refers to those tensors, such as a list of outputs. Keep numbers, or move them to the host." });
        } else if needed > usable {
            let is_build = answer
                .by_phase
                .iter()
                .all(|(&phase, &bytes)| phase == Phase::Loading || bytes <= usable);
            has_other_cause = is_build && observed.is_step;
            let part = if is_build { "building the model" } else { "it" };
            conclusion.find(
                finding,
                format!(
                    "{claim}: {part} needs {} too much.",
                    rough_size(needed - usable)
                ),
            );
            if is_build {
                conclusion.advise(r#"Build it on the host or on "meta", and shard or cast it before it moves to the card."#);
            }
        } else if !allocation.fits {
            let spare = rough_size(usable - needed);
            conclusion.find(finding, format!("{claim}: its tensors leave {spare}, but by its model the allocator wastes more."));
            if !is_expandable && allocate(&recording, true, needed, Some(usable)).fits {
                conclusion.advise(format!(
                    "By the model, it fits with {}.",
                    expandable_setting(answer.kind)
                ));
            }
        } else {
            conclusion.find_fit(&format!(", with {} to spare.", rough_size(usable - needed)));
        }
        if conclusion.finding == Some(Finding::Open) {
            conclusion
                .gaps
                .extend(observed.overcounts.iter().map(|it| it.as_str().into()));
            conclusion
                .gaps
                .push("A recording of the real job would settle it.".into());
        }
    }
    answer.peak_reserved_bytes = allocation.reserved_bytes;
    answer.has_other_cause = has_other_cause;
    answer.set_conclusion(conclusion);
    Ok(())
}

/// The iteration at which what the loop keeps leaves too little, if that comes before its end.
fn failing_step(timeline: &Timeline<'_>, growth: &Growth, usable: u64) -> Option<u64> {
    let spare = usable.checked_sub(timeline.peak(..=growth.time).needed_bytes)?;
    let more = spare / growth.bytes_each.max(1) + 1;
    (more <= growth.skipped.unwrap_or(LONGEST_RUN)).then_some(growth.done + more)
}
