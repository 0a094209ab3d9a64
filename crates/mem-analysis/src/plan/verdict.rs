//! Whether a plan fits, and why not.

use mem_reuse::Fit;
use serde::Serialize;

use super::PlanAnswer;
use crate::units::size;

/// Whether a plan fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It does.
    Fits,
    /// No plan can.
    DoesNotFit,
    /// The bound fits, but the best plan found does not.
    NotFound,
}

/// A plan against a capacity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CapacityFigures {
    /// The capacity.
    pub capacity_bytes: u64,
    /// Whether the plan and the weights fit.
    pub fits: bool,
    /// What they need.
    pub needed_bytes: u64,
    /// How much that is too much.
    pub short_bytes: u64,
    /// With fused attention: whether its scores fit too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_with_attention_scores: Option<bool>,
    /// The verdict.
    pub verdict: Verdict,
    /// The verdict in words, with its margin.
    pub verdict_text: String,
}

impl CapacityFigures {
    pub(super) fn new(answer: &PlanAnswer, capacity: u64) -> Self {
        let needed = answer.peak_bytes + answer.weight_bytes();
        let scores = answer
            .model
            .as_ref()
            .map_or(0, |model| model.attention.attention_score_bytes);
        let recompute = answer.recompute.as_ref();
        let fit = recompute.map_or_else(|| answer.planned.fit(capacity), |figures| figures.fit);
        let (verdict, verdict_text) = match (fit, recompute) {
            (Fit::Fits, _) => {
                let mut text = fitting(answer, capacity, capacity - needed, scores);
                text.extend(recompute.map(|figures| format!(" {}", figures.price())));
                (Verdict::Fits, text)
            }
            (Fit::DoesNotFit, Some(figures)) => {
                (Verdict::DoesNotFit, figures.below_floor(capacity))
            }
            (Fit::NotFound, Some(figures)) => {
                (Verdict::NotFound, figures.not_found(needed - capacity))
            }
            (Fit::DoesNotFit, None) => (Verdict::DoesNotFit, not_fitting(answer, capacity)),
            (Fit::NotFound, None) => {
                let over = size(needed - capacity);
                let text = format!(
                    "No plan found in the time: the best is {over} over. One may exist, as the bound fits; allow more with --time-limit."
                );
                (Verdict::NotFound, text)
            }
        };
        Self {
            capacity_bytes: capacity,
            fits: verdict == Verdict::Fits,
            needed_bytes: needed,
            short_bytes: needed.saturating_sub(capacity),
            fits_with_attention_scores: (scores > 0)
                .then(|| needed.saturating_add(scores) <= capacity),
            verdict,
            verdict_text,
        }
    }
}

fn fitting(answer: &PlanAnswer, capacity: u64, spare: u64, scores: u64) -> String {
    match &answer.recorded {
        Some(recorded) => {
            let mut text = format!(
                "Fits as a static plan, with {} to spare. `npumem replay` answers for PyTorch's allocator.",
                size(spare)
            );
            text.extend(
                recorded
                    .qualifications(capacity, spare)
                    .iter()
                    .map(|sentence| format!(" {sentence}")),
            );
            text
        }
        None if scores > spare => format!(
            "Fits only with flash attention, with {} to spare. A kernel that holds the attention scores needs {} more, and then it does not fit.",
            size(spare),
            size(scores)
        ),
        None => format!("Fits, with {} to spare.", size(spare)),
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
