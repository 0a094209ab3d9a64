//! What a search returns.

use kernel_graph::{Graph, GraphError, KernelId};
use mem_reuse::{Fit, Plan, PlanError};

use crate::costs::{only_makes_views, repeats};
use crate::{Costs, ScheduleViolation};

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

/// What keeps every schedule from being smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FloorCause {
    /// The outputs are all alive at the end.
    Outputs,
    /// This kernel's operands and workspaces are alive together.
    Operands(KernelId),
    /// While this kernel runs, so are results that are needed later and cannot be made again.
    Unrepeatable(KernelId),
}

/// A size of the planned region that no schedule can go below. It includes the inputs, and no weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Floor {
    /// The size.
    pub bytes: u64,
    /// What sets it.
    pub cause: FloorCause,
}

/// A verified schedule with verified addresses, and how good they are.
#[derive(Clone, Debug)]
pub struct Recomputation {
    pub(crate) schedule: Vec<KernelId>,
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

    /// The given graph's kernels in the order to run them, with repeats. A reader sees the newest result.
    pub fn schedule(&self) -> &[KernelId] {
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

    /// The time of the repeats, in percent of the time of running each kernel once.
    pub fn extra_percent(&self) -> f64 {
        self.costs.extra_percent(&self.schedule)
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
