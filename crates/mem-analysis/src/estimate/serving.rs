//! How much KV cache a served model has left, as vLLM works it out at its start.

use mem_trace::DeviceKind;

use super::answer::{EstimateAnswer, ServingFigures};
use super::model::NamedModel;
use super::served::Served;
use crate::card::Card;
use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::options::Capacity;
use crate::units::{count, rough_size};
use crate::verdict::{Conclusion, Finding};

const USUAL_UTILIZATION: f64 = 0.92;
/// For a model that states no limit.
const USUAL_CONTEXT: u64 = 8192;

/// The engine's share of the card, less what lies outside its allocator.
fn budget(capacity: &Capacity, utilization: f64) -> u64 {
    let share = |bytes: u64| (bytes as f64 * utilization) as u64;
    match capacity.card {
        Some(Card { total_bytes, .. }) => {
            share(total_bytes).saturating_sub(total_bytes.saturating_sub(capacity.usable_bytes))
        }
        None => share(capacity.capacity_bytes).min(capacity.usable_bytes),
    }
}

/// Replaces the verdict of the pass with that of the engine.
pub(super) fn conclude(
    answer: &mut EstimateAnswer,
    served: &Served,
    options: &NamedModel,
    ranks: u64,
) -> Result<()> {
    if !served.divides_among(ranks) {
        let problem = format!(
            "the model's {} attention heads do not divide among {ranks} ranks",
            served.attention_heads.unwrap_or(0)
        );
        return Err(AnalysisError::BadValue(Note::with(
            problem,
            [Setting::any("ranks")],
        )));
    }
    let context = options
        .context
        .or(served.longest_context)
        .unwrap_or(USUAL_CONTEXT);
    let utilization = options.utilization.unwrap_or(USUAL_UTILIZATION);
    let sequence_bytes = served.sequence_bytes(context).max(1);
    let started_bytes = answer.needed_bytes;
    let budget = answer.capacity.map(|it| budget(&it, utilization));
    let cache = budget.map(|budget| budget.saturating_sub(started_bytes));
    let block = if answer.kind == DeviceKind::Npu {
        128
    } else {
        16
    };
    let tokens = cache.map(|bytes| {
        (u128::from(bytes) * u128::from(context) / u128::from(sequence_bytes)) as u64 / block
            * block
    });
    let Conclusion { gaps, caveats, .. } = std::mem::take(&mut answer.conclusion);
    let mut conclusion = Conclusion {
        gaps,
        caveats,
        ..Conclusion::default()
    };
    let sharding = if ranks > 1 {
        format!(
            ", split among {ranks} cards by tensor parallelism; activations count whole on each"
        )
    } else {
        String::new()
    };
    answer.assumed_recipe = Some(format!(
        "The recipe: vLLM with {utilization} of the card and a pass of 8,192 tokens at its start; weights and cache in {}{sharding}. transformers' kernels stand in for the engine's, and captured graphs are not counted.",
        served.dtype
    ));
    answer.needed_bytes = started_bytes.saturating_add(sequence_bytes);
    if let Some((budget, cache)) = budget.zip(cache) {
        if answer.needed_bytes <= budget {
            let sequences = cache as f64 / sequence_bytes as f64;
            conclusion.find_fit(&format!(
                ", with a cache for {sequences:.1} sequences of {} tokens.",
                count(context)
            ));
        } else {
            let short = rough_size(answer.needed_bytes - budget);
            conclusion.find(
                Finding::Fails,
                format!(
                    "Does not fit: with one sequence of {} tokens, it needs {short} too much.",
                    count(context)
                ),
            );
            answer.longest_context =
                Some(served.longest_within(cache, context) / block * block).filter(|&it| it > 0);
        }
    }
    answer.set_conclusion(conclusion);
    answer.serving = Some(ServingFigures {
        weight_bytes: served.weight_bytes,
        activation_bytes: started_bytes.saturating_sub(served.weight_bytes),
        kv_cache_bytes_per_token: served.layers.iter().map(|layer| layer.token_bytes).sum(),
        context,
        sequence_bytes,
        kv_cache_bytes: cache,
        kv_cache_tokens: tokens,
    });
    Ok(())
}

impl ServingFigures {
    pub(super) fn text(&self) -> String {
        let mut lines = vec![
            format!("Weights      {}", rough_size(self.weight_bytes)),
            format!("Activations  {}", rough_size(self.activation_bytes)),
            format!("A token      {}", rough_size(self.kv_cache_bytes_per_token)),
            format!(
                "A sequence   {}, at {} tokens",
                rough_size(self.sequence_bytes),
                count(self.context)
            ),
        ];
        let cache = self.kv_cache_bytes.zip(self.kv_cache_tokens);
        lines.extend(cache.map(|(bytes, tokens)| {
            format!(
                "KV cache     {}, for {} tokens",
                rough_size(bytes),
                count(tokens)
            )
        }));
        lines.join("\n")
    }
}
