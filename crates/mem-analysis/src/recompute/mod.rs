//! What recomputation and offloading cost, where, and what other budgets would.

mod page;
mod text;
mod traffic;
mod words;

use std::collections::BTreeMap;

use kernel_graph::{Graph, Kernel};
use mem_recompute::{CurvePoint, FloorCause, Means, Random, Recomputation};
use mem_reuse::{Fit, Streams};
use serde::Serialize;

pub(crate) use text::{describe_repeats, hint, link_hint, time_caveat};
pub use traffic::{MovedGroup, TrafficFigures};
pub(crate) use words::without_numbers;

/// What only a plan with recomputation has. Times are in percent of running each kernel once.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RecomputeFigures {
    /// What the repeats and the waits for copies take; `None` if no schedule can fit.
    pub extra_percent: Option<f64>,
    /// No schedule within the capacity takes less.
    pub extra_percent_bound: Option<f64>,
    /// How many runs are repeats, not counting those that only make views.
    pub recomputed_kernels: usize,
    /// The time of running each kernel once, one after another.
    pub step_seconds: f64,
    /// How many kernels have no `seconds`, and so an estimated time.
    pub estimated_kernels: usize,
    /// Whether random kernels may run again.
    pub replay_random: bool,
    /// The most bytes alive at once without recomputation, not counting weights.
    pub plain_live_bytes: u64,
    /// No schedule has a smaller peak.
    pub floor_bytes: u64,
    /// The kernel that sets that floor; `None` if the outputs do.
    pub floor_kernel: Option<String>,
    /// The repeats by operator type, the dearest first.
    pub recomputed_operators: Vec<RepeatedGroup>,
    /// The same by module, with numbered layers taken together.
    pub recomputed_modules: Vec<RepeatedGroup>,
    /// Extra time against budget, the largest budget first.
    pub curve: Vec<BudgetPoint>,
    /// With a link to the host.
    #[serde(flatten)]
    pub traffic: Option<TrafficFigures>,
    #[serde(skip)]
    pub(crate) fit: Fit,
    #[serde(skip)]
    weight_bytes: u64,
    #[serde(skip)]
    floor_total_bytes: u64,
    #[serde(skip)]
    floor_reason: String,
    #[serde(skip)]
    price: String,
    #[serde(skip)]
    has_random_kernels: bool,
    #[serde(skip)]
    floor_cause: FloorCause,
    #[serde(skip)]
    runs_side_by_side: bool,
}

/// The repeats of one operator type or module.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RepeatedGroup {
    /// Its name.
    pub name: String,
    /// How many repeats it has.
    pub repeats: usize,
    /// What they take.
    pub extra_percent: f64,
}

/// What one budget costs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BudgetPoint {
    /// The budget, weights included.
    pub total_bytes: u64,
    /// What a schedule within it takes.
    pub extra_percent: f64,
    /// None takes less.
    pub extra_percent_bound: f64,
    /// Whether it is this answer's plan. The others count live bytes, and have no addresses.
    pub is_planned: bool,
}

impl RecomputeFigures {
    pub(crate) fn new(
        graph: &Graph,
        found: &Recomputation,
        means: &Means,
        curve: &[CurvePoint],
    ) -> Self {
        let bound = found.extra_percent_bound();
        let floor = found.floor();
        let streams = graph.kernels().map(|(_, kernel)| kernel.stream());
        Self {
            extra_percent: bound.map(|_| found.extra_percent()),
            extra_percent_bound: bound,
            recomputed_kernels: found.repeats().count(),
            step_seconds: found.costs().step_seconds(),
            estimated_kernels: found.costs().estimated_kernels(),
            replay_random: means.random == Random::Replayed,
            plain_live_bytes: found.plain_live_bytes(),
            floor_bytes: floor.bytes,
            floor_kernel: match floor.cause {
                FloorCause::Operands(id) | FloorCause::Unrepeatable(id) | FloorCause::Host(id) => {
                    Some(graph[id].name().into())
                }
                _ => None,
            },
            recomputed_operators: groups(graph, found, |kernel| kernel.op().into()),
            recomputed_modules: groups(graph, found, |kernel| without_numbers(kernel.module())),
            curve: budgets(found, curve),
            traffic: TrafficFigures::new(
                found.graph(),
                found.figures(),
                means.link.map(|link| link.bytes_per_second),
            ),
            floor_total_bytes: floor.total_bytes,
            fit: found.fit(),
            weight_bytes: found.plan().weight_bytes(),
            floor_reason: text::reason(graph, floor.cause),
            floor_cause: floor.cause,
            price: describe_repeats(found),
            has_random_kernels: graph.kernels().any(|(_, kernel)| kernel.is_random()),
            runs_side_by_side: match found.plan().placement().rules().streams() {
                Streams::AsGiven => streams.clone().min() != streams.max(),
                mode => mode != Streams::Single,
            },
        }
    }
}

fn groups(
    graph: &Graph,
    found: &Recomputation,
    name_of: fn(&Kernel) -> String,
) -> Vec<RepeatedGroup> {
    let mut sums: BTreeMap<String, (usize, f64)> = BTreeMap::new();
    for id in found.repeats() {
        let (repeats, seconds) = sums.entry(name_of(&graph[id])).or_default();
        *repeats += 1;
        *seconds += found.costs().seconds(id);
    }
    let group = |(name, (repeats, seconds))| RepeatedGroup {
        name,
        repeats,
        extra_percent: found.costs().percent(seconds),
    };
    let mut groups: Vec<_> = sums.into_iter().map(group).collect();
    groups.sort_by(|a, b| b.extra_percent.total_cmp(&a.extra_percent));
    groups
}

/// The curve with the plan among its points, in place of those that it beats.
fn budgets(found: &Recomputation, curve: &[CurvePoint]) -> Vec<BudgetPoint> {
    let weights = found.plan().weight_bytes();
    let point = |point: &CurvePoint| BudgetPoint {
        total_bytes: point.total_bytes,
        extra_percent: point.extra_percent,
        extra_percent_bound: point.extra_percent_bound,
        is_planned: false,
    };
    let mut points: Vec<_> = curve.iter().map(point).collect();
    if let Some(bound) = found
        .extra_percent_bound()
        .filter(|_| found.fit() == Fit::Fits)
    {
        let planned = BudgetPoint {
            total_bytes: found.plan().peak_bytes() + weights,
            extra_percent: found.extra_percent(),
            extra_percent_bound: bound,
            is_planned: true,
        };
        points.retain(|p| {
            p.total_bytes < planned.total_bytes || p.extra_percent < planned.extra_percent
        });
        points.push(planned);
    }
    points.sort_by_key(|point| std::cmp::Reverse(point.total_bytes));
    // A bound holds for every smaller budget too.
    let mut bound = 0.0;
    for point in &mut points {
        bound = point.extra_percent_bound.max(bound);
        point.extra_percent_bound = bound;
    }
    points
}
