//! What would have helped the recorded job.

use mem_reuse::{Buffer, Fit, Search};
use mem_sim::{Refusals, Setup, TorchPolicy, replay_pool};
use mem_trace::DeviceKind;

use super::answer::ReplayAnswer;
use super::figures::Remedy;
use crate::error::{InFile, Result};
use crate::recorded::{Cause, RecordedFailure};

pub(crate) fn expandable_setting(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Npu => "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True",
        DeviceKind::Cuda => "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        _ => "expandable_segments:True in PYTORCH_NPU_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF",
    }
}

/// Only fragmentation can be cured by another allocator.
pub(super) fn try_each(answer: &ReplayAnswer, setup: &Setup) -> Result<Vec<Remedy>> {
    let (Some(recorded), Some(recording)) = (&answer.recorded, &answer.loaded.recording) else {
        return Ok(Vec::new());
    };
    let Some(failure) = recorded
        .death()
        .filter(|failure| failure.cause == Cause::Fragmentation)
    else {
        return Ok(Vec::new());
    };
    let room = room(failure);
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
    let packing = mem_reuse::pack(
        &buffers,
        &Search::new().capacity(room).effort(STATIC_EFFORT),
    )
    .in_file(file)?;
    let remedy = |allocator, gets_past| Remedy {
        allocator,
        gets_past,
    };
    let expanded = || {
        remedy(
            "expandable segments",
            expandable.model(recording, &setup).fits(),
        )
    };
    let mut remedies = Vec::from_iter((!answer.is_expandable_set()).then(expanded));
    remedies.extend([
        remedy("npumem's pool", gets_past),
        remedy("a static plan", packing.fit(room) == Fit::Fits),
    ]);
    Ok(remedies)
}

/// A search for a capacity tries eight times as hard while it is undecided, so this is one usual search.
const STATIC_EFFORT: f64 = 0.125;

/// Without the driver's free bytes, the card's size stands in if the allocator's own memory is too little.
pub(super) fn room(failure: &RecordedFailure) -> u64 {
    let card = failure
        .card_bytes
        .filter(|_| failure.needed() > failure.room());
    card.unwrap_or(failure.room())
}
