//! `plan` for kernel graphs.

use std::collections::BTreeSet;

use kernel_graph::Graph;
use mem_reuse::{Occupant, Placement, Plan, Rules, Streams};

use super::answer::Planned;
use super::figures::{GraphFigures, Totals};
use super::job::Job;
use super::{Explanation, MaxLoad, PlanAnswer, explain};
use crate::error::{InFile, Result};
use crate::input::Input;
use crate::note::Note;
use crate::options::describe_rules;
use crate::recompute::RecomputeFigures;
use crate::units::{count, percent, rough_size, size};

pub(super) fn plan(job: &Job<'_>, input: Input) -> Result<PlanAnswer> {
    let loaded = input.into_graph(&job.options.model)?;
    let rules = job.options.planning.over(loaded.default_rules);
    let planned = GraphPlan::new(job, &loaded.graph, rules)?;
    Ok(planned.into_answer(job, loaded.graph, Vec::new(), loaded.placement.as_ref()))
}

/// A plan, before its graph is given up to the answer.
pub(super) struct GraphPlan {
    pub(super) plan: Plan,
    explain: Vec<Explanation>,
    /// With recomputation the plan is of this graph, in which a repeat is a kernel of its own.
    pub(super) unrolled: Option<Graph>,
    recompute: Option<RecomputeFigures>,
}

impl GraphPlan {
    pub(super) fn new(job: &Job<'_>, graph: &Graph, rules: Rules) -> Result<Self> {
        let asked = job
            .options
            .explain
            .iter()
            .map(|tensor| explain::find(graph, tensor, &job.file));
        let asked = asked.collect::<Result<Vec<_>>>()?;
        let Some(means) = job.options.planning.means(&job.options.memory) else {
            let plan = mem_reuse::plan(graph, rules, &job.search()).in_file(&job.file)?;
            return Ok(Self {
                explain: explain::all(graph, &plan, &asked),
                plan,
                unrolled: None,
                recompute: None,
            });
        };
        let found = mem_recompute::recompute(graph, rules, means.clone(), &job.search())
            .in_file(&job.file)?;
        let curve = mem_recompute::curve(graph, rules, means.clone(), &job.later_search())
            .in_file(&job.file)?;
        let figures = RecomputeFigures::new(graph, &found, &means, &curve);
        let (unrolled, plan) = found.into_graph_and_plan();
        Ok(Self {
            explain: explain::all(&unrolled, &plan, &asked),
            plan,
            unrolled: Some(unrolled),
            recompute: Some(figures),
        })
    }

    /// `import_flags` are recorded in the plan's file.
    pub(super) fn into_answer(
        self,
        job: &Job<'_>,
        graph: Graph,
        import_flags: Vec<String>,
        somas: Option<&Placement>,
    ) -> PlanAnswer {
        let Self {
            plan,
            explain,
            unrolled,
            recompute,
        } = self;
        let kernels = graph.kernels().len();
        let graph = unrolled.unwrap_or(graph);
        let rules = plan.placement().rules();
        let totals = plan.totals(&graph);
        let keeps_order =
            rules.streams() == Streams::AsGiven && !rules.reorder() && recompute.is_none();
        let figures = GraphFigures {
            weight_bytes: plan.weight_bytes(),
            total_bytes: plan.weight_bytes() + plan.peak_bytes(),
            totals: Totals {
                tensor_bytes: totals.tensor_bytes,
                workspace_bytes: totals.workspace_bytes,
                reused_workspace_bytes: totals.reused_workspace_bytes,
                largest_workspaces: totals.largest_workspaces,
            },
            given_order_peak_bytes: plan.given_order_peak_bytes(),
            somas_peak_bytes: somas.map(Placement::peak_bytes),
            explain,
            is_comparable_with_somas: keeps_order
                && rules.reuse()
                && somas.is_some_and(|somas| somas.rules().profile() == rules.profile()),
        };
        let runs = graph.kernels().filter(|(_, kernel)| !kernel.is_copy());
        let streams: BTreeSet<_> = runs.map(|(_, kernel)| kernel.stream()).collect();
        let on_streams = match streams.len() {
            0 | 1 => String::new(),
            several => format!(" on {} streams", count(several)),
        };
        let contents = format!(
            "{} kernels{on_streams}, {} buffers",
            count(kernels),
            count(plan.buffers().len())
        );
        let max_load = max_load(&graph, &plan);
        let proviso = proviso(&graph, rules).map(String::from);

        let planned = Planned::Graph {
            graph: graph.into(),
            plan: plan.into(),
            import_flags,
        };
        let mut answer = PlanAnswer::new(job, planned, max_load, contents);
        answer.settings.push(("Rules", describe_rules(rules)));
        answer.proviso = proviso;
        if let Some(figures) = &recompute {
            answer.proviso = Some("for this schedule".into());
            answer
                .conclusion
                .caveats
                .extend(figures.caveats().into_iter().map(Note::from));
        }
        answer.recompute = recompute;
        answer.graph = Some(figures);
        answer
    }
}

fn proviso(graph: &Graph, rules: Rules) -> Option<&'static str> {
    let may_alias = graph.tensors().any(|(_, tensor)| {
        !tensor.may_overwrite().is_empty() || tensor.may_view().or(tensor.may_lie_in()).is_some()
    });
    match (rules.reorder(), may_alias && rules.reuse()) {
        (true, true) => Some("for the orders and aliases tried"),
        (true, false) => Some("for the orders tried"),
        (false, true) => Some("for the aliases tried"),
        (false, false) => None,
    }
}

fn max_load(graph: &Graph, plan: &Plan) -> MaxLoad {
    let load = plan.max_load();
    let kernel = plan.placement().order().get(load.time() as usize);
    MaxLoad::new(
        &load,
        kernel.map(|&kernel| graph[kernel].name().into()),
        |index| {
            let owner = plan.buffers()[index].owner();
            let mut remarks = Vec::new();
            if let Occupant::Tensor(id) = owner {
                let tensor = &graph[id];
                remarks.extend(
                    tensor
                        .dtype()
                        .zip(tensor.shape())
                        .map(|(dtype, shape)| format!("{dtype}{shape:?}")),
                );
                let op = tensor.producer().map(|kernel| graph[kernel].op());
                remarks.extend(
                    op.filter(|op| !op.is_empty())
                        .map(|op| format!("from {op}")),
                );
            }
            (owner.name(graph), remarks.join(" "))
        },
    )
}

impl GraphFigures {
    /// Its rows of the text's table.
    pub(super) fn rows(&self, peak: u64) -> Vec<(&'static str, String)> {
        let mut rows = Vec::new();
        if let Some(before) = self.given_order_peak_bytes {
            let saving = percent(before.saturating_sub(peak), before);
            rows.push((
                "Given order",
                format!("{}; reordering saves {saving}", size(before)),
            ));
        }
        if self.totals.workspace_bytes > 0 {
            let all = rough_size(self.totals.workspace_bytes);
            let reused = rough_size(self.totals.reused_workspace_bytes);
            rows.push((
                "Workspaces",
                format!("{all} in all, {reused} of it on reused bytes"),
            ));
        }
        if let Some(theirs) = self.somas_peak_bytes {
            let difference = percent(peak.abs_diff(theirs), theirs);
            let comparison = match peak.cmp(&theirs) {
                _ if !self.is_comparable_with_somas => {
                    "planned under the dump's own streams and sizes, so not comparable".into()
                }
                std::cmp::Ordering::Equal => "the same".into(),
                std::cmp::Ordering::Less => format!("ours is {difference} lower"),
                std::cmp::Ordering::Greater => format!("ours is {difference} higher"),
            };
            rows.push(("MindSpore", format!("{}; {comparison}", size(theirs))));
        }
        rows.extend([
            ("Weights", size(self.weight_bytes)),
            ("Total", size(self.total_bytes)),
        ]);
        rows
    }
}
