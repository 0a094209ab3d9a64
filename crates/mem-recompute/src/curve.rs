//! Extra time against budget.

use kernel_graph::Graph;
use mem_reuse::{Rules, Search};

use crate::anneal::{Cooling, anneal};
use crate::bound::{MOMENTS, Moment, crowded_nodes};
use crate::explore::{Explorer, moves_for};
use crate::fitting::first_plan;
use crate::floor::floor_of;
use crate::found::{Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, percent};
use crate::timeline::Timeline;
use crate::{Costs, Means, RecomputeError, offload, seed};

/// The budgets that are tried, in percent of the way from the floor to the plain peak.
const LEVELS: [i64; 8] = [85, 70, 55, 40, 28, 18, 10, 3];
/// Each gets this share of the moves of a full search.
const EFFORT: f64 = 0.025;
/// A cut that fits as it is leaves little to gain.
const TRIMMING_EFFORT: f64 = 0.005;
/// The same with a link, as a share of what following a change of the budget takes.
const LINK_EFFORT: f64 = 0.1;
/// A search ends this near to its bound, which is as near as a picture shows.
const NEGLIGIBLE_GAP: f64 = 0.01;
const HEAT: f64 = 0.03;
/// The share of a point's time for its bound.
const BOUND_TIME: f64 = 0.5;

/// A schedule that a short search found. It has no addresses, and those may need a little more.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The most bytes alive at once if kernels run one by one, with the weights that are on the device.
    pub total_bytes: u64,
    /// The time of its repeats and waits, in percent of the step.
    pub extra_percent: f64,
    /// No schedule with so few bytes takes less.
    pub extra_percent_bound: f64,
}

/// What budgets from the plain peak down to the floor cost. Each point is smaller and slower than the one before.
///
/// The capacity of `search` is ignored. If that is cancelled or has no time left, there are no points.
///
/// # Errors
/// If the graph cannot be planned.
pub fn curve(
    graph: &Graph,
    rules: Rules,
    means: impl Into<Means>,
    search: &Search,
) -> Result<Vec<CurvePoint>, RecomputeError> {
    let limits = Limits::new(search);
    if limits.is_over() {
        return Ok(Vec::new());
    }
    let costs = Costs::of(graph);
    let means = means.into();
    let model = Model::new(
        graph,
        &costs,
        &means,
        &first_plan(graph, rules, &means, search)?,
    );
    let plain = Found::of(&Timeline::new(&model, &model.given_order()));
    let floor = model.units(floor_of(&model, &limits).bytes);
    let point = |found: &Found, least_ticks: i64| CurvePoint {
        total_bytes: model.bytes(found.peak) + model.bytes_outside,
        extra_percent: percent(found.extra_ticks),
        extra_percent_bound: percent(least_ticks),
    };
    let budgets = LEVELS.map(|level| (level, floor + (plain.peak - floor) * level / 100));
    let mut points: Vec<CurvePoint> = if model.link.is_some() {
        let points = limits.map(budgets.to_vec(), |(_, budget), limits| {
            let bound = offload::Bound::new(
                &model,
                crowded_nodes(&model, &plain.sequence, 1),
                budget,
                limits,
            )?;
            let capacity = model.bytes(budget) + model.bytes_outside;
            let mut explorer = Explorer::new(
                &model,
                capacity,
                search.effort_factor() * LINK_EFFORT,
                limits,
            );
            explorer.least_ticks = bound.least_ticks;
            let found = explorer.refit(&bound.rough_start(budget, &limits)?, budget, 0);
            Some(CurvePoint {
                total_bytes: capacity,
                ..point(&found, bound.least_ticks)
            })
        });
        points.into_iter().flatten().collect()
    } else {
        let fullest = crowded_nodes(&model, &plain.sequence, MOMENTS);
        let moments = fullest.into_iter().map(|node| Moment::new(&model, node));
        let halfway = floor.midpoint(plain.peak);
        let Some(moment) = moments.max_by_key(|moment| moment.judge(halfway, &limits).least_ticks)
        else {
            return Ok(Vec::new());
        };
        limits.map(budgets.to_vec(), |(level, budget), limits| {
            let verdict = moment.judge(budget, &limits.share(BOUND_TIME));
            let least_ticks = verdict.least_ticks;
            let (start, effort) = match seed::within(&model, &moment, budget, &limits) {
                Some(start) => (start, TRIMMING_EFFORT),
                None => (
                    Found::of_sequence(&model, &seed::from_cuts(&model, &moment, &verdict, budget)),
                    EFFORT,
                ),
            };
            let cooling = Cooling {
                start: &start,
                heat: HEAT,
                moves: moves_for(&model, search.effort_factor() * effort),
                seed: level as u64,
            };
            let goal = Goal {
                budget,
                least_ticks: (least_ticks as f64 * (1.0 + NEGLIGIBLE_GAP)) as i64,
            };
            let found = anneal(&model, goal, cooling, limits.share(1.0));
            if found.peak <= budget {
                point(&found, least_ticks)
            } else {
                point(&found, moment.judge(found.peak, &limits).least_ticks)
            }
        })
    };
    points.push(point(&plain, 0));
    points.sort_by(|a, b| {
        let by_time = a.extra_percent.total_cmp(&b.extra_percent);
        by_time.then(a.total_bytes.cmp(&b.total_bytes))
    });
    points.dedup_by(|next, kept| next.total_bytes >= kept.total_bytes);
    Ok(points)
}
