//! Whether a recorded job would run, by its own allocator.

use mem_trace::Allocator;

use super::answer::{PoolFailure, ReplayAnswer};
use crate::units::{rough_size, size};
use crate::verdict::{Conclusion, Finding};

pub(super) fn conclude(answer: &ReplayAnswer, is_device_chosen: bool, conclusion: &mut Conclusion) {
    let recorded = answer.recorded.as_ref();
    if let Some(recorded) = recorded {
        recorded.qualify(conclusion, answer.capacity.is_some());
        if recorded.held_before_bytes > 0 {
            conclusion.caveat("Each allocator starts with the memory held before the recording laid out afresh, so the holes that the job had made by then are missing from its figure.");
        }
    }
    let Some(capacity) = &answer.capacity else {
        recorded.inspect(|recorded| _ = recorded.judge_death(None, conclusion));
        return;
    };
    let usable = capacity.usable_bytes;
    let needed = answer.replay.needed_bytes;
    if needed > usable {
        let text = format!(
            "Does not fit, with any allocator: {} is needed at once, which is {} too much.{}",
            size(needed),
            size(needed - usable),
            answer
                .failure
                .as_ref()
                .map_or(String::new(), |it| format!(" In the pool, {}.", place(it)))
        );
        return conclusion.find(Finding::Fails, text);
    }
    if recorded.is_some_and(|it| {
        it.judge_death(Some(capacity), conclusion)
            || it.judge_other_devices(is_device_chosen, usable, conclusion)
    }) {
        return;
    }
    let (allocator, reserved) = own_allocator(answer, usable);
    let Some(reserved) = reserved else {
        let failure = answer.failure.as_ref().filter(|_| allocator == POOL);
        let place = failure.map_or(String::new(), |it| format!(": {}", place(it)));
        return conclusion.find(
            Finding::Fails,
            format!("Does not fit with {allocator}{place}. Its live blocks would."),
        );
    };
    let spare = usable.saturating_sub(reserved);
    let spare = recorded.map_or(spare, |it| it.spare_of(spare, conclusion));
    conclusion.find_fit(&format!(
        " with {allocator}, with {} to spare.",
        size(spare)
    ));
    if allocator == POOL && answer.fits_default_limit == Some(false) {
        conclusion
            .reasons
            .push("The pool's default limit is too little for that, so set its `limit`.".into());
    }
}

fn place(failure: &PoolFailure) -> String {
    let PoolFailure { buffer, time, .. } = failure;
    format!(
        "buffer `{buffer}` fails at time {time}, asking for {}",
        rough_size(failure.requested_bytes)
    )
}

const POOL: &str = "npumem's pool";

/// Its name, and the most that it holds if it serves every request.
fn own_allocator(answer: &ReplayAnswer, usable: u64) -> (&'static str, Option<u64>) {
    let measured = answer
        .recorded
        .as_ref()
        .filter(|it| it.death().is_none() && it.device_kind == answer.kind);
    let measured = measured
        .and_then(|it| it.recorded_peak_reserved_bytes)
        .filter(|&bytes| bytes <= usable);
    match (&answer.allocator, measured) {
        _ if answer.guide.is_some() || answer.recorded.is_none() => {}
        (Allocator::Pool, _) => {}
        (Allocator::Torch(_), Some(bytes)) => {
            return ("the job's own allocator, as recorded", Some(bytes));
        }
        (Allocator::Torch(_), None) => {
            let model = answer.torch_model(answer.had_expandable_segments() == Some(true));
            let reserved = model.filter(|it| it.fits).map(|it| it.peak_reserved_bytes);
            return ("the job's own allocator, by its model", reserved);
        }
        (Allocator::Unknown, _) => {
            return (
                "an allocator that wastes nothing, as the CPU's",
                Some(answer.replay.needed_bytes),
            );
        }
    }
    (POOL, answer.pool_fits.then_some(answer.peak_reserved_bytes))
}
