//! Extra time against budget.

use kernel_graph::Graph;
use mem_reuse::{Rules, Search};

use crate::anneal::{Cooling, Found, Goal, anneal};
use crate::bound::{Moment, crowded_nodes};
use crate::fitting::{MOMENTS, first_plan, floor_of, moves_for};
use crate::limits::Limits;
use crate::model::{Model, STEP_TICKS};
use crate::timeline::Timeline;
use crate::{Costs, Random, RecomputeError, seed};

/// The budgets that are tried, in percent of the way from the floor to the plain peak.
const LEVELS: [i64; 8] = [85, 70, 55, 40, 28, 18, 10, 3];
/// Each gets this share of the moves of a full search.
const EFFORT: f64 = 0.025;
/// A search ends this near to its bound, which is as near as a picture shows.
const NEGLIGIBLE_GAP: f64 = 0.01;
const HEAT: f64 = 0.03;
/// The share of a point's time for its bound.
const BOUND_TIME: f64 = 0.5;

/// A schedule that a short search found. It has no addresses, and those may need a little more.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The most bytes alive at once if kernels run one by one, without the weights.
    pub live_bytes: u64,
    /// The time of its repeats, in percent of the step.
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
    random: Random,
    search: &Search,
) -> Result<Vec<CurvePoint>, RecomputeError> {
    let limits = Limits::new(search);
    if limits.is_over() {
        return Ok(Vec::new());
    }
    let costs = Costs::of(graph);
    let model = Model::new(
        graph,
        &costs,
        random,
        first_plan(graph, rules, search)?.placement(),
    );
    let plain = Found::of(&Timeline::new(&model, &model.given_order()));
    let floor = model.units(floor_of(&model, &limits).bytes);
    let fullest = crowded_nodes(&model, &plain.sequence, MOMENTS);
    let moments = fullest.into_iter().map(|node| Moment::new(&model, node));
    let halfway = floor.midpoint(plain.peak);
    let Some(moment) = moments.max_by_key(|moment| moment.judge(halfway, &limits).least_ticks)
    else {
        return Ok(Vec::new());
    };
    let point = |found: &Found, least_ticks: i64| CurvePoint {
        live_bytes: model.bytes(found.peak),
        extra_percent: costs.extra_percent(&model.schedule(&found.sequence)),
        extra_percent_bound: 100.0 * least_ticks as f64 / STEP_TICKS,
    };
    let mut points = limits.map(LEVELS.to_vec(), |level, limits| {
        let budget = floor + (plain.peak - floor) * level / 100;
        let verdict = moment.judge(budget, &limits.share(BOUND_TIME));
        let least_ticks = verdict.least_ticks;
        let cooling = Cooling {
            start: &seed::from_cuts(&model, &moment, &verdict, budget),
            heat: HEAT,
            moves: moves_for(&model, search.effort_factor() * EFFORT),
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
    });
    points.push(point(&plain, 0));
    points.sort_by(|a, b| {
        let by_time = a.extra_percent.total_cmp(&b.extra_percent);
        by_time.then(a.live_bytes.cmp(&b.live_bytes))
    });
    points.dedup_by(|next, kept| next.live_bytes >= kept.live_bytes);
    Ok(points)
}
