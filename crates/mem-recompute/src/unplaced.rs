//! Schedules without addresses, for a framework whose own allocator places the tensors.

use kernel_graph::{Graph, Schedule};
use mem_reuse::{Fit, Profile, Rules, Search, Streams};

use crate::explore::Explorer;
use crate::fitting::first_plan;
use crate::floor::floor_of;
use crate::found::Found;
use crate::limits::Limits;
use crate::model::{Model, percent};
use crate::{Costs, Figures, Floor, Means, RecomputeError, measure_schedule};

/// The share of [`recompute`](crate::recompute)'s effort, as a job is waiting for the answer.
const EFFORT: f64 = 0.08;

/// A verified schedule, and what it takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unplaced {
    /// The steps. If none fit, these are the smallest that were found.
    pub schedule: Schedule,
    /// The most that they hold on the device at once, weights included. This is a budget that works.
    pub needed_bytes: u64,
    /// Whether that is within the budget.
    pub fit: Fit,
    /// What it takes.
    pub figures: Figures,
    /// No schedule within the budget takes less extra time.
    pub extra_percent_bound: f64,
    /// No schedule is smaller.
    pub floor: Floor,
}

/// Quickly finds a schedule whose live bytes, weights included, stay within [`Search::capacity`].
///
/// Sizes count as given, kernels run one by one, and no permission to alias is taken. With a capacity of 0 the
/// answer is the smallest schedule that is found. Without a time limit, a call for its
/// [`needed_bytes`](Unplaced::needed_bytes) or more, and
/// otherwise the same, is sure to fit.
///
/// # Errors
/// If there is no capacity, the link has no speed, or the graph cannot be planned at all.
pub fn schedule(
    graph: &Graph,
    means: impl Into<Means>,
    search: &Search,
) -> Result<Unplaced, RecomputeError> {
    let means = means.into();
    let capacity = search.capacity_bytes().ok_or(RecomputeError::NoCapacity)?;
    let rules = Rules::new()
        .with_profile(Profile::Exact)
        .with_streams(Streams::Single)
        .with_in_place(false)
        .with_concat_parts(false)
        .with_slice_views(false);
    let limits = Limits::new(search);
    let plain = first_plan(graph, rules, &means, search)?;
    let model = Model::new(graph, &Costs::of(graph), &means, &plain);
    let floor = floor_of(&model, &limits);
    let effort = search.effort_factor() * EFFORT;
    let mut explorer = Explorer::new(&model, capacity, effort, limits);
    let is_possible = floor.total_bytes <= capacity;

    let mut found = Found::of_sequence(&model, &model.given_order());
    if found.peak > explorer.budget && is_possible {
        let mut starts = explorer.starts();
        starts.push(found);
        found = explorer.explore(&starts, |_, _| {});
    }
    if found.peak > explorer.budget || !is_possible {
        found = explorer.smallest(model.units(floor.bytes));
        if found.peak <= explorer.budget && is_possible {
            found = explorer.explore(&[found], |_, _| {});
        }
    }
    if is_possible && found.extra_ticks > 0 {
        explorer.raise_bound(&found);
    }
    let schedule = found.schedule(&model);
    let figures = measure_schedule(graph, &schedule, means.random, means.link)?;
    let needed_bytes = (model.bytes(found.peak) + model.bytes_outside).max(figures.live_bytes);
    Ok(Unplaced {
        needed_bytes,
        fit: Fit::of(needed_bytes, floor.total_bytes, capacity),
        extra_percent_bound: percent(explorer.least_ticks),
        schedule,
        figures,
        floor,
    })
}
