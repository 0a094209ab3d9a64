//! Whether a plan fits, and why not.

use mem_reuse::Fit;

use super::PlanAnswer;
use super::answer::Planned;
use super::figures::{CapacityFigures, PlanFit};
use super::job::Job;
use crate::attention::Attention;
use crate::note::{Note, Setting};
use crate::options::Capacity;
use crate::recompute;
use crate::units::size;
use crate::verdict::{Conclusion, Finding};

pub(super) fn conclude(answer: &mut PlanAnswer, job: &Job<'_>) {
    let mut conclusion = std::mem::take(&mut answer.conclusion);
    let capacity = match &answer.recorded {
        Some(recorded) => job.capacity.map(|capacity| recorded.room_in(capacity)),
        None => job.capacity,
    };
    if let Some(capacity) = capacity {
        answer.capacity = Some(judge(answer, job, capacity, &mut conclusion));
    } else if let Some(recorded) = &answer.recorded {
        recorded.judge_death(None, &mut conclusion);
    }
    if let (Some(capacity), Planned::Graph { graph, plan, .. }) = (capacity, &answer.planned)
        && !answer.is_within_capacity()
    {
        match &answer.recompute {
            Some(figures) => conclusion.advice.extend(figures.advice()),
            None => {
                answer.recompute_hint =
                    recompute::hint(graph, plan, capacity.usable_bytes, &job.later_search())
            }
        }
        conclusion.advice.extend(answer.recompute_hint.clone());
        let is_plain = (answer.recompute.as_ref())
            .is_none_or(|it| it.fit == Fit::DoesNotFit && it.traffic.is_none());
        if is_plain {
            let hint =
                recompute::link_hint(graph, plan, capacity.usable_bytes, &job.later_search());
            conclusion.advice.extend(hint);
        }
    }
    answer.conclusion = conclusion;
}

fn judge(
    answer: &PlanAnswer,
    job: &Job<'_>,
    capacity: Capacity,
    conclusion: &mut Conclusion,
) -> CapacityFigures {
    let usable = capacity.usable_bytes;
    let needed = answer.peak_bytes + answer.weight_bytes();
    let scores = answer
        .model
        .as_ref()
        .map_or(0, |model| model.attention.attention_score_bytes);
    let recompute = answer.recompute.as_ref();
    let fit = recompute.map_or_else(|| answer.planned.fit(usable), |figures| figures.fit);
    let verdict = match fit {
        Fit::Fits => {
            let spare = usable - needed;
            if scores > spare && !job.options.model.flash_attention {
                conclusion.gaps.push(Attention::gap(&format!(
                    "it needs {} more, and does not fit",
                    size(scores)
                )));
            }
            let recorded = answer.recorded.as_ref();
            let spare = size(recorded.map_or(spare, |it| it.spare_of(spare, conclusion)));
            match recorded {
                Some(recorded) if recorded.judge_death(Some(&capacity), conclusion) => {}
                Some(recorded) if recorded.judge_other_devices(job.options.reading.trace_device.is_some(), usable, conclusion) => {}
                Some(_) => conclusion.find_fit(&format!(" as a static plan, with {spare} to spare. `npumem replay` answers for the job's own allocator.")),
                None => conclusion.find_fit(&format!(", with {spare} to spare.")),
            }
            conclusion
                .reasons
                .extend(recompute.map(|figures| figures.price().into()));
            PlanFit::Fits
        }
        Fit::DoesNotFit => {
            let reason =
                recompute.map_or_else(|| not_fitting(answer, usable), |it| it.below_floor(usable));
            conclusion.find(Finding::Fails, reason);
            PlanFit::DoesNotFit
        }
        Fit::NotFound => {
            let (what, least) = if recompute.is_some() {
                ("schedule", "floor")
            } else {
                ("plan", "bound")
            };
            let over = size(needed.saturating_sub(usable));
            let text = format!(
                "No {what} found: the best is {over} over. One may exist, as the {least} fits; allow a longer search."
            );
            conclusion.find(
                Finding::Open,
                Note::with(text, ["time_limit", "effort"].map(Setting::any)),
            );
            PlanFit::NotFound
        }
    };
    CapacityFigures {
        capacity,
        needed_bytes: needed,
        short_bytes: needed.saturating_sub(usable),
        fits_with_attention_scores: (scores > 0).then(|| needed.saturating_add(scores) <= usable),
        verdict,
    }
}

fn not_fitting(answer: &PlanAnswer, capacity: u64) -> String {
    let weights = answer.weight_bytes();
    let least = answer.lower_bound_bytes + weights;
    let cause = if weights > capacity {
        "The weights alone are too large.".into()
    } else if weights + answer.max_load.bytes <= capacity {
        "No single instant is too full, but the buffers cannot be arranged any lower.".into()
    } else if let Some(recorded) = &answer.recorded {
        let refused = if answer.max_load.bytes > recorded.peak_live_bytes
            && recorded.recorded_out_of_memory.is_some()
        {
            ", with the refused request"
        } else {
            ""
        };
        format!("That much is live at once{refused}, so no allocator can fit it.")
    } else {
        format!(
            "The buffers listed for {} are alive together.",
            answer.max_load.moment()
        )
    };
    format!(
        "Does not fit ({}): it needs at least {}, which is {} too much. {cause}",
        answer.qualified("proved"),
        size(least),
        size(least - capacity)
    )
}
