//! Schedules without addresses, for a framework whose own allocator places the tensors.

use kernel_graph::{Graph, Schedule};
use mem_reuse::{Fit, Profile, Rules, Search, Streams};

use crate::explore::Explorer;
use crate::fitting::{LINK_TIME, first_plan};
use crate::floor::floor_of;
use crate::found::Found;
use crate::limits::Limits;
use crate::model::{Model, percent};
use crate::{Costs, Figures, Floor, Means, RecomputeError, measure_schedule};

/// The share of [`recompute`](crate::recompute)'s effort, as a job is waiting for the answer.
const EFFORT: f64 = 0.1;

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
/// ```
/// use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
/// use mem_recompute::{Link, Means, schedule};
/// use mem_reuse::Search;
///
/// // Two layers, of which only one has room for its weight at a time.
/// let mut graph = GraphBuilder::new();
/// for layer in ["first", "second"] {
///     let weight = graph.tensor(TensorSpec::sized(layer, 1 << 30).role(Role::Weight));
///     graph.kernel(KernelSpec::new(layer).inputs([weight]).seconds(0.1));
/// }
/// let mut means = Means::default();
/// means.link = Some(Link::new(20_000_000_000));
/// let smallest = schedule(&graph.build()?, means, &Search::new().capacity(0))?;
/// assert_eq!((smallest.needed_bytes, smallest.schedule.on_host.len()), (1 << 30, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    let costs = Costs::of(graph);
    let effort = search.effort_factor() * EFFORT;
    let model = Model::new(graph, &costs, &means, &plain);
    let floor = floor_of(&model, &limits);
    let first_limits = means.link.map_or(limits, |_| limits.share(LINK_TIME));
    let mut explorer = Explorer::new(&model, capacity, effort, first_limits);
    let answer = |model: &Model<'_>, found: Found, least_ticks: i64| {
        let schedule = found.schedule(model);
        let figures = measure_schedule(graph, &schedule, means.random, means.link)?;
        let needed_bytes = (model.bytes(found.peak) + model.bytes_outside).max(figures.live_bytes);
        Ok::<_, RecomputeError>(Unplaced {
            schedule,
            needed_bytes,
            fit: Fit::of(needed_bytes, floor.total_bytes, capacity),
            figures,
            extra_percent_bound: percent(least_ticks),
            floor,
        })
    };
    let starts = starts_if_needed(&mut explorer, floor, capacity);
    let found = fitting_or_smallest(&mut explorer, starts, floor);
    if floor.total_bytes <= capacity && found.extra_ticks > 0 {
        explorer.raise_bound(&found);
    }
    let least_ticks = explorer.least_ticks;
    let best = answer(&model, found, least_ticks)?;
    if means.link.is_none() {
        return Ok(best);
    }

    // Over a slow link, the search without one may do better.
    let rank = |it: &Unplaced| (it.needed_bytes.max(capacity), it.figures.extra_percent);
    let model = Model::new(graph, &costs, &means.without_link(), &plain);
    let floor = floor_of(&model, &limits);
    let mut explorer = Explorer::new(&model, capacity, effort, limits);
    let starts = starts_if_needed(&mut explorer, floor, capacity);
    if rank(&best)
        <= (
            floor.total_bytes.max(capacity),
            percent(explorer.least_ticks),
        )
    {
        return Ok(best);
    }
    let alone = answer(
        &model,
        fitting_or_smallest(&mut explorer, starts, floor),
        least_ticks,
    )?;
    Ok(if rank(&alone) < rank(&best) {
        alone
    } else {
        best
    })
}

/// `None` if nothing can fit. The last start is the given order, and the only one if that fits.
fn starts_if_needed(
    explorer: &mut Explorer<'_>,
    floor: Floor,
    capacity: u64,
) -> Option<Vec<Found>> {
    if floor.total_bytes > capacity {
        return None;
    }
    let given = Found::of_sequence(explorer.model, &explorer.model.given_order());
    let mut starts = Vec::new();
    if given.peak > explorer.budget {
        starts = explorer.starts();
    }
    starts.push(given);
    Some(starts)
}

fn fitting_or_smallest(
    explorer: &mut Explorer<'_>,
    starts: Option<Vec<Found>>,
    floor: Floor,
) -> Found {
    let budget = explorer.budget;
    let floor = explorer.model.units(floor.bytes);
    let Some(starts) = starts else {
        return explorer.smallest(floor);
    };
    if let Some(given) = starts.last().filter(|given| given.peak <= budget) {
        return given.clone();
    }
    let found = explorer.explore(&starts, |_, _| {});
    if found.peak <= budget {
        let spare = explorer
            .spare()
            .filter(|it| it.rank(budget) < found.rank(budget));
        return spare.unwrap_or(found);
    }
    // The smallest schedule does not depend on the budget, so whatever it needs is sure to work.
    match explorer.smallest(floor) {
        found if found.peak <= budget => explorer.explore(&[found], |_, _| {}),
        found => found,
    }
}
