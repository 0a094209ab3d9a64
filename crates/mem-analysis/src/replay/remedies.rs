//! What would have helped the recorded job.

use mem_adapter::Pool;
use mem_reuse::{Buffer, Fit, Search};
use mem_sim::{Refusals, Setup, TorchPolicy, replay_pool};
use serde::Serialize;

use super::ReplayAnswer;
use crate::error::{InFile, Result};
use crate::recorded::Card;
use crate::units::rough_size;
use crate::{Cause, GrowingOwner, Recorded, RecordedFailure};

/// A saving below this share of the reserved memory is not worth a change of allocator.
const WORTHWHILE_SHARE: u64 = 50;
const FEWER_TENSORS: &str = "a smaller batch, recomputation, lower precision or sharding";

/// Another way to allocate, tried up to the recorded failure in the memory that the job had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// The allocator.
    pub allocator: &'static str,
    /// Whether it serves the refused request, and all before it.
    pub gets_past: bool,
    /// Whether it does so only with a limit above its default.
    #[serde(skip)]
    needs_limit: bool,
}

fn setting(recorded: &Recorded) -> &'static str {
    match recorded.card {
        Some(Card::Npu) => "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True",
        Some(Card::Cuda) => "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        None => "expandable_segments:True in PYTORCH_NPU_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF",
    }
}

/// Only fragmentation can be cured by another allocator.
pub(super) fn try_each(answer: &ReplayAnswer, setup: &Setup) -> Result<Vec<Remedy>> {
    let (Some(recorded), Some(recording)) = (&answer.recorded, &answer.loaded.recording) else {
        return Ok(Vec::new());
    };
    let Some(failure) = recorded
        .recorded_out_of_memory
        .as_ref()
        .filter(|failure| failure.cause == Cause::Fragmentation)
    else {
        return Ok(Vec::new());
    };
    let room = room(answer, failure);
    let before = || {
        recording
            .allocations()
            .iter()
            .filter(|block| block.allocated_at < failure.time)
    };
    let mut buffers: Vec<Buffer> = before()
        .map(|block| {
            Buffer::new(
                "",
                block.allocated_at..block.reusable_at.min(failure.time + 1),
                block.bytes,
            )
        })
        .collect();
    buffers.push(Buffer::new(
        "",
        failure.time..failure.time + 1,
        failure.requested_bytes,
    ));
    let setup = setup
        .capacity(room)
        .refusals(Refusals::UpTo(recording.refusals().len() - 1));

    let file = &answer.loaded.file;
    let expandable = TorchPolicy::on(recording.device_kind(), true);
    let ours = replay_pool(recording, &setup, None).in_file(file)?;
    let gets_past = ours.usage.fits();
    // The card is at least as large as the room. A pool's own recording was tried under the limit that it had.
    let card = recording
        .device_bytes()
        .or(answer.capacity_bytes)
        .unwrap_or(0)
        .max(room);
    let needs_limit = gets_past
        && failure.known_room.is_none()
        && !ours
            .fits_within(Pool::default_limit(card), recording, &setup, None)
            .in_file(file)?;
    let packing = mem_reuse::pack(
        &buffers,
        &Search::new().capacity(room).effort(STATIC_EFFORT),
    )
    .in_file(file)?;
    let remedy = |allocator, gets_past| Remedy {
        allocator,
        gets_past,
        needs_limit: false,
    };
    Ok(vec![
        remedy(
            "expandable segments",
            expandable.model(recording, &setup).fits(),
        ),
        Remedy {
            needs_limit,
            ..remedy("npumem's pool", gets_past)
        },
        remedy("a static plan", packing.fit(room) == Fit::Fits),
    ])
}

/// A search for a capacity tries eight times as hard while it is undecided, so this is one usual search.
const STATIC_EFFORT: f64 = 0.125;

/// Without the driver's free bytes, the card's size stands in if the allocator's own memory is too little.
fn room(answer: &ReplayAnswer, failure: &RecordedFailure) -> u64 {
    let card = answer
        .loaded
        .recording
        .as_ref()
        .and_then(|recording| recording.device_bytes())
        .or(answer.capacity_bytes);
    card.filter(|_| failure.needed() > failure.room())
        .unwrap_or(failure.room())
}

pub(super) fn advice(answer: &ReplayAnswer) -> Option<String> {
    let recorded = answer.recorded.as_ref()?;
    let mut sentences = Vec::from_iter(match &recorded.recorded_out_of_memory {
        Some(failure) => after_failure(answer, recorded, failure),
        None => for_less_waste(answer, recorded),
    });
    sentences.extend(about_growth(recorded));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn about_growth(recorded: &Recorded) -> Option<String> {
    let growth = recorded.growth.as_ref()?;
    // What was given back before the failure is no leak, and did not cause it.
    let is_kept = |growing: &&GrowingOwner| {
        recorded
            .recorded_out_of_memory
            .as_ref()
            .is_none_or(|failure| {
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

fn after_failure(
    answer: &ReplayAnswer,
    recorded: &Recorded,
    failure: &RecordedFailure,
) -> Option<String> {
    Some(match failure.cause {
        Cause::LiveData if failure.needed() - failure.waiting_bytes <= failure.room() && failure.waiting_bytes > 0 => format!(
            "The {} that waited for another stream would have been enough. Synchronise the streams before this request, or pass fewer tensors between them.",
            rough_size(failure.waiting_bytes)
        ),
        Cause::LiveData => format!("No allocator can help. The job must hold less, by {FEWER_TENSORS}; start with the largest owners."),
        Cause::OtherProcess => "Look for other processes on the card, with npu-smi or nvidia-smi, and at the buffers of communication libraries.".into(),
        Cause::Limit => format!("Raise the limit on the process, or hold less, by {FEWER_TENSORS}."),
        Cause::Undetermined => return None,
        Cause::Fragmentation => {
            let verdict = |remedy: &Remedy| format!("{} {}", remedy.allocator, if remedy.gets_past { "would" } else { "would not" });
            let verdicts = Vec::from_iter(answer.remedies.iter().map(verdict)).join("; ");
            let room = room(answer, failure);
            let mut text = format!("Which would get past the failure in the same {}? By simulation, {verdicts}.", rough_size(room));
            if answer.remedies.iter().any(|remedy| remedy.needs_limit) {
                text += " Give the pool that much as its `limit`, as its default may be too little.";
            }
            let spare = room.saturating_sub(failure.needed());
            if spare < room / WORTHWHILE_SHARE {
                text += &format!(" At best {} is left then, so the job must probably hold less too, by {FEWER_TENSORS}.", rough_size(spare));
            }
            if failure.known_room.is_some() {
                text += " The pool comes near a static plan if this recording is its guide.";
            } else if answer.remedies.first().is_some_and(|expandable| expandable.gets_past) {
                text += &format!(" Try {}, if it is not set yet.", setting(recorded));
            }
            text
        }
    })
}

fn for_less_waste(answer: &ReplayAnswer, recorded: &Recorded) -> Option<String> {
    let reserved = recorded.recorded_peak_reserved_bytes?;
    let waste = reserved.saturating_sub(recorded.peak_live_bytes);
    let expandable = if recorded.card == Some(Card::Npu) {
        answer.torch_npu_expandable_model
    } else {
        answer.pytorch_expandable_model
    };
    let saving = reserved.saturating_sub(expandable.peak_reserved_bytes);
    let most = format!(
        "No allocator can save more than the {} by which reserved memory exceeds live data.",
        rough_size(waste)
    );
    Some(if expandable.fits && saving > reserved / WORTHWHILE_SHARE {
        format!(
            "{most} By the model, {} would save up to {}, if it is not set yet.",
            setting(recorded),
            rough_size(saving)
        )
    } else {
        format!("{most} To save more, hold less: {FEWER_TENSORS}.")
    })
}
