//! Whether running kernels again would make a step fit.

use mem_trace::{Category, DeviceKind};

use super::answer::EstimateAnswer;
use super::observed::{Mark, Phase};
use crate::error::Result;
use crate::question::Asker;
use crate::units::rough_size;

/// Rounded down, by less than 1%.
fn size_to_type(bytes: u64) -> String {
    let unit = [("MiB", 20), ("KiB", 10)]
        .into_iter()
        .find(|(_, shift)| bytes >> shift >= 100);
    unit.map_or(bytes.to_string(), |(name, shift)| {
        format!("{}{name}", bytes >> shift)
    })
}

pub(super) fn on_recomputation(
    answer: &EstimateAnswer,
    usable: u64,
    asker: &Asker,
) -> Result<String> {
    let observed = &answer.observed;
    let lasting =
        answer.by_category[&Category::Parameters] + answer.by_category[&Category::OptimizerState];
    if lasting > usable {
        return Ok(format!(
            "Recomputation cannot help, as parameters and optimiser state alone take {}.",
            rough_size(lasting)
        ));
    }
    if observed.times_of(Mark::Backward).next().is_none() {
        return Ok("Recomputation cannot help, as the step has no backward pass.".into());
    }
    if let Some(&bytes) = answer
        .by_phase
        .get(&Phase::Optimizer)
        .filter(|&&bytes| bytes > usable)
    {
        return Ok(format!(
            "Recomputation cannot help, as the step needs {} outside its forward and backward pass. An optimiser with `fused=True` or `foreach=False` may need less.",
            rough_size(bytes)
        ));
    }
    if answer.recipe.is_recurrent {
        return Ok("`npumem.torch.backend` is not advised, as PyTorch does not compile RNN, GRU or LSTM layers. Try checkpointing each layer.".into());
    }
    let plan = answer.recomputation(asker)?;
    let fitting = plan.as_ref().filter(|plan| plan.is_within_capacity());
    let Some((needed, extra)) = fitting.and_then(|plan| {
        Some((
            plan.capacity.as_ref()?.needed_bytes,
            plan.recompute.as_ref()?.extra_percent?,
        ))
    }) else {
        return Ok("No schedule with recomputation was found that fits.".into());
    };
    let reach = format!(
        "Recomputation would reach {}, for {extra:.1}% more time by a cost model with no fusion.",
        rough_size(needed)
    );
    let live_at = |time| {
        observed
            .blocks
            .iter()
            .filter(move |block| block.is_live(time))
    };
    let begins = observed
        .times_of(Mark::Phase(Phase::Passes))
        .chain(observed.times_of(Mark::BackwardDone).rev().skip(1));
    let begins = begins
        .filter(|&time| time >= observed.steady())
        .chain([observed.steady()]);
    let held = begins
        .map(|time| live_at(time).map(|block| block.bytes).sum())
        .max()
        .unwrap_or(0);
    let gradients = observed
        .times_of(Mark::BackwardDone)
        .next_back()
        .into_iter()
        .flat_map(live_at);
    let gradients: u64 = gradients
        .filter(|block| block.category == Category::Gradients)
        .map(|block| block.bytes)
        .sum();
    let budget = usable.saturating_sub(held);
    if answer.recipe.communicators > 0 || budget < gradients {
        return Ok(format!("{reach} Try checkpointing each layer."));
    }
    let room = if answer.kind == DeviceKind::Cpu {
        ""
    } else {
        " That budget leaves no room for the allocator's waste."
    };
    Ok(format!(
        "{reach} Compile the model and its loss as one graph, with `npumem.torch.backend(\"{}\")`.{room}",
        size_to_type(budget)
    ))
}
