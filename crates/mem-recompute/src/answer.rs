//! What a search returns.

use kernel_graph::{Graph, GraphError, KernelId, Schedule};
use mem_reuse::{Fit, Plan, PlanError};

use crate::costs::{only_makes_views, repeats};
use crate::{Costs, Figures, Floor, ScheduleViolation};

/// Why there is no answer. Not fitting is no error: see [`Recomputation::fit`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecomputeError {
    /// The search has no capacity.
    #[error("recomputation needs a budget; give a capacity")]
    NoCapacity,
    /// The rules forbid reuse.
    #[error("recomputation saves nothing while no bytes are reused; allow reuse")]
    NoReuse,
    /// The link has no speed, or no sensible latency.
    #[error("the link to the host needs a speed above 0 and a latency from 0 to 1 second")]
    NoLink,
    /// The graph cannot be planned at all.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The verifier refused the search's own schedule.
    #[error("the search made an invalid schedule, which is a bug; please report it with the input")]
    Unverified(#[from] ScheduleViolation),
    /// The search's own schedule gives no graph.
    #[error("the schedule cannot be unrolled, which is a bug; please report it with the input")]
    Unrolling(#[from] GraphError),
}

/// A verified schedule with verified addresses, and how good they are.
#[derive(Clone, Debug)]
pub struct Recomputation {
    pub(crate) schedule: Schedule,
    pub(crate) figures: Figures,
    pub(crate) unrolled: Graph,
    pub(crate) plan: Plan,
    pub(crate) fit: Fit,
    pub(crate) costs: Costs,
    pub(crate) bound_percent: f64,
    pub(crate) floor: Floor,
    pub(crate) plain_peak: u64,
}

impl Recomputation {
    /// Whether the plan is within the capacity. [`Fit::DoesNotFit`] means that the [`floor`](Self::floor) is not,
    /// and the plan is then the plain one. After [`Fit::NotFound`] it is the smallest that was found.
    pub fn fit(&self) -> Fit {
        self.fit
    }

    /// The given graph's kernels in the order to run them, with repeats and moves.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The graph [unrolled](Graph::unroll) by the schedule. This is the one to run.
    pub fn graph(&self) -> &Graph {
        &self.unrolled
    }

    /// The addresses of [`graph`](Self::graph).
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Gives up all but what a runtime needs.
    pub fn into_graph_and_plan(self) -> (Graph, Plan) {
        (self.unrolled, self.plan)
    }

    /// The given graph's kernel for each repeat, other than those that only make views.
    pub fn repeats(&self) -> impl Iterator<Item = KernelId> {
        let graph = &self.unrolled;
        let runs = graph.order().iter().map(move |&run| &graph[run]);
        let again = runs.filter(|run| run.repeat_of().is_some());
        repeats(&self.schedule, graph.kernels().len())
            .zip(again)
            .filter(move |(_, run)| !only_makes_views(graph, run))
            .map(|(id, _)| id)
    }

    /// The times of the given graph's kernels.
    pub fn costs(&self) -> &Costs {
        &self.costs
    }

    /// The time of the repeats and the waits, in percent of the time of running each kernel once.
    pub fn extra_percent(&self) -> f64 {
        self.figures.extra_percent
    }

    /// The waits, and what moves.
    pub fn figures(&self) -> Figures {
        self.figures
    }

    /// No legal schedule within the capacity takes less extra time. `None` if there is no such schedule.
    pub fn extra_percent_bound(&self) -> Option<f64> {
        (self.fit != Fit::DoesNotFit).then_some(self.bound_percent)
    }

    /// The least memory that any schedule needs, as far as is proved.
    pub fn floor(&self) -> Floor {
        self.floor
    }

    /// The most bytes alive at once without recomputation, in the graph's own order.
    pub fn plain_live_bytes(&self) -> u64 {
        self.plain_peak
    }
}
