//! What would help a recorded job, in words.

use mem_trace::Allocator;

use super::answer::ReplayAnswer;
use super::figures::Remedy;
use super::remedies::{expandable_setting, room};
use crate::note::{Note, Setting};
use crate::recorded::{Cause, FEWER_TENSORS, GrowingOwner, Recorded, RecordedFailure};
use crate::units::{percent, rough_size};
use crate::verdict::{Conclusion, Verdict};

/// A saving below this share of the reserved memory is not worth a change of allocator.
const WORTHWHILE_SHARE: u64 = 50;
/// A smaller batch is not advised if it bears on less than this share of the memory.
const BATCH_SHARE: u64 = 10;

pub(super) fn add(answer: &ReplayAnswer, conclusion: &mut Conclusion) {
    let of_others = answer.comparison.iter().flat_map(|it| &it.advice);
    conclusion.advice.extend(of_others.map(Note::from));
    let Some(recorded) = &answer.recorded else {
        return;
    };
    match recorded.death() {
        Some(death) => {
            conclusion
                .advice
                .extend(after_failure(answer, death).map(Note::from));
            if death.card_bytes.is_none()
                && death.known_room.is_none()
                && matches!(death.cause, Cause::Undetermined | Cause::LiveData)
            {
                let text =
                    "The size of the card that ran the job tells whether something else held it.";
                conclusion.caveat(Note::with(text, [Setting::any("recorded_on")]));
            }
        }
        None if conclusion.verdict() == Some(Verdict::No) => conclusion.advise(to_fit(answer)),
        None => conclusion
            .advice
            .extend(for_less_waste(answer, recorded).map(Note::from)),
    }
    conclusion
        .advice
        .extend(about_growth(recorded).map(Note::from));
}

/// Those that bear on what the job holds most of, and that it does not use yet.
fn ways_to_hold_less(answer: &ReplayAnswer) -> String {
    let Some(recorded) = &answer.recorded else {
        return FEWER_TENSORS.into();
    };
    let (split, request) = match recorded.death() {
        Some(death) => (&death.by_category, death.requested_bytes),
        None => (&recorded.by_category, 0),
    };
    let shares = split
        .as_ref()
        .map(|it| (it.lasting(), it.total() + request));
    match shares {
        Some((lasting, all)) if lasting >= all - all / BATCH_SHARE => format!(
            "sharding, offloading, lower precision or training fewer weights (the weights, gradients and optimiser state are {} of it, whatever the batch)",
            percent(lasting, all)
        ),
        _ if recorded.recomputes => {
            "a smaller batch, lower precision or sharding (it recomputes already)".into()
        }
        _ => FEWER_TENSORS.into(),
    }
}

/// ", if it is not set yet", unless the file shows that it is not.
fn unless_set(answer: &ReplayAnswer) -> &'static str {
    answer
        .had_expandable_segments()
        .map_or(", if it is not set yet", |_| "")
}

/// For a job that ran, and does not fit the card that is asked about.
fn to_fit(answer: &ReplayAnswer) -> String {
    let fewer = ways_to_hold_less(answer);
    let mut ways = Vec::new();
    if matches!(answer.allocator, Allocator::Torch(_)) {
        let expandable_fits = answer.torch_model(true).is_some_and(|model| model.fits);
        if expandable_fits && !answer.is_expandable_set() {
            ways.push(expandable_setting(answer.kind).to_owned());
        }
        ways.extend(
            answer
                .pool_fits
                .then(|| "npumem's pool, by `npumem.torch.install`".into()),
        );
    }
    match ways[..] {
        [] => format!("The job must hold less, by {fewer}; start with the largest owners."),
        _ => format!("By simulation, it fits with {}.", ways.join(", or with ")),
    }
}

fn about_growth(recorded: &Recorded) -> Option<String> {
    let growth = recorded.growth.as_ref()?;
    // What was given back before the failure is no leak, and did not cause it.
    let is_kept = |growing: &&GrowingOwner| {
        recorded.death().is_none_or(|failure| {
            // The average is rounded up, and steps after the failure had gained nothing yet.
            let gained = match failure.allocations_after {
                0 => (growing.bytes_per_step - 1) * growth.steps as u64,
                _ => 0,
            };
            failure
                .owners
                .iter()
                .any(|owner| *owner.name == *growing.name && owner.bytes > gained)
        })
    };
    let owner = growth.owners.iter().find(is_kept)?;
    let (unit, condition) = if growth.marked {
        ("step", "If it should not")
    } else {
        (
            "repetition",
            "If those are steps, and not layers or the items of a list",
        )
    };
    Some(format!(
        "Each {unit} keeps {} more ({}). {condition}, look for what still refers to those tensors.",
        rough_size(owner.bytes_per_step),
        owner.name
    ))
}

fn after_failure(answer: &ReplayAnswer, failure: &RecordedFailure) -> Option<String> {
    let fewer = ways_to_hold_less(answer);
    Some(match failure.cause {
        Cause::LiveData if failure.needed() - failure.waiting_bytes <= failure.room() && failure.waiting_bytes > 0 => format!(
            "The {} that waited for another stream would have been enough. Synchronise the streams before this request, or pass fewer tensors between them.",
            rough_size(failure.waiting_bytes)
        ),
        Cause::LiveData => format!("On the card that ran it, no allocator can help: the job must hold less, by {fewer}. Start with the largest owners."),
        Cause::OtherProcess => "Look for other processes on the card, with npu-smi or nvidia-smi, and at the buffers of communication libraries.".into(),
        Cause::Limit => format!("Raise the limit on the process, or hold less, by {fewer}."),
        Cause::PrivatePool => "Capture fewer or smaller graphs, let them share one pool, or delete those that are no longer used. No setting of the allocator helps.".into(),
        Cause::Undetermined | Cause::OutsideAllocator | Cause::KvCache | Cause::NotDeviceMemory => return None,
        Cause::Fragmentation => {
            let verdict = |remedy: &Remedy| format!("{} {}", remedy.allocator, if remedy.gets_past { "would" } else { "would not" });
            let verdicts = Vec::from_iter(answer.remedies.iter().map(verdict)).join("; ");
            let room = room(failure);
            let mut text = format!("Which would get past the failure in the same {}? By simulation, {verdicts}.", rough_size(room));
            let spare = room.saturating_sub(failure.needed());
            if spare < room / WORTHWHILE_SHARE {
                text += &format!(" At best {} is left then, so the job must probably hold less too, by {fewer}.", rough_size(spare));
            }
            if let Allocator::Torch(settings) = &answer.allocator
                && let Some(limit) = settings.max_split_bytes
                && failure.unused_pieces.first().is_some_and(|&piece| piece >= limit.max(failure.requested_bytes))
            {
                text += " The job sets max_split_size_mb, which kept a piece that was large enough from being split, so try without it.";
            }
            if failure.known_room.is_some() {
                text += " The pool comes near a static plan if this recording is its guide.";
            } else if !answer.is_expandable_set() && answer.remedies.first().is_some_and(|expandable| expandable.gets_past) {
                text += &format!(" Try {}{}.", expandable_setting(answer.kind), unless_set(answer));
            }
            text
        }
    })
}

fn for_less_waste(answer: &ReplayAnswer, recorded: &Recorded) -> Option<String> {
    let fewer = ways_to_hold_less(answer);
    let reserved = recorded
        .recorded_peak_reserved_bytes
        .filter(|_| recorded.shows_its_peak())?;
    let waste = reserved.saturating_sub(recorded.peak_live_bytes);
    let expandable = answer.torch_model(true)?;
    let can_turn_on =
        matches!(answer.allocator, Allocator::Torch(_)) && !answer.is_expandable_set();
    let saving = reserved.saturating_sub(expandable.peak_reserved_bytes);
    let most = format!(
        "No allocator can save more than the {} by which reserved memory exceeds live data.",
        rough_size(waste)
    );
    Some(
        if can_turn_on && expandable.fits && saving > reserved / WORTHWHILE_SHARE {
            format!(
                "{most} By the model, {} would save up to {}{}.",
                expandable_setting(answer.kind),
                rough_size(saving),
                unless_set(answer)
            )
        } else {
            format!("{most} To save more, hold less: {fewer}.")
        },
    )
}
