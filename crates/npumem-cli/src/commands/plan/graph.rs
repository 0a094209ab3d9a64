//! `plan` for kernel graphs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use npumem::formats::PlanFile;
use npumem::graph::Graph;
use npumem::report::Report;
use npumem::reuse::{self, Owner, Placement, Plan, Rules, Streams};
use serde_json::json;

use super::summary::{Fullest, LISTED, Summary};
use super::{Job, explain};
use crate::input::{Input, name};
use crate::units::{count, percent, rough_size, size};
use crate::{output, rules};

pub(super) fn plan(job: &Job<'_>, input: Input) -> Result<Summary> {
    if let Input::Plan(_) = input {
        bail!(
            "{}: it is a plan already; give its graph, or verify it with `npumem check GRAPH PLAN`",
            name(job.path)
        );
    }
    let loaded = input.into_graph(job.path, &job.args.model)?;
    let rules = job.args.planning.over(loaded.default_rules);
    let (plan, mut summary) = plan_graph(job, &loaded.graph, rules, Vec::new())?;
    if let Some(somas) = &loaded.somas {
        compare_with_somas(&mut summary, &plan, somas);
    }
    Ok(summary)
}

/// Plans, writes the files and sums up. `import_flags` are recorded in the plan.
pub(super) fn plan_graph(
    job: &Job<'_>,
    graph: &Graph,
    rules: Rules,
    import_flags: Vec<String>,
) -> Result<(Plan, Summary)> {
    let args = job.args;
    anyhow::ensure!(
        args.trace_device.is_none(),
        "{}: it is no profiler trace; remove --trace-device",
        name(job.path)
    );
    let asked = args
        .explain
        .iter()
        .map(|tensor| explain::find(graph, tensor))
        .collect::<Result<Vec<_>>>()
        .with_context(|| name(job.path))?;
    let plan = job
        .search(|search| reuse::plan(graph, rules, search))
        .with_context(|| name(job.path))?;

    let streams = graph
        .kernels()
        .map(|(_, kernel)| kernel.stream())
        .collect::<BTreeSet<_>>()
        .len();
    let on_streams = if streams > 1 {
        format!(" on {} streams", count(streams))
    } else {
        String::new()
    };
    let mut summary = Summary {
        contents: format!(
            "{} kernels{on_streams}, {} buffers\nRules: {}",
            count(graph.kernels().len()),
            count(plan.buffers().len()),
            rules::describe(rules)
        ),
        buffers: plan.buffers().len(),
        peak: plan.peak_bytes(),
        lower_bound: plan.lower_bound_bytes(),
        no_reuse: plan.no_reuse_bytes(),
        weights: Some(plan.weight_bytes()),
        fit: args.capacity.map(|capacity| plan.fit(capacity)),
        proviso: proviso(graph, rules).map(String::from),
        fullest: fullest(graph, &plan),
        ..Summary::default()
    };
    if let Some(before) = plan.given_order_peak_bytes() {
        summary.rows.push((
            "Given order",
            format!(
                "{}; reordering saves {}",
                size(before),
                percent(before - plan.peak_bytes(), before)
            ),
        ));
        summary
            .keys
            .insert("given_order_peak_bytes".into(), before.into());
    }
    add_workspaces(&mut summary, graph, &plan);
    explain::add(&mut summary, graph, &plan, &asked);

    if let Some(path) = args.output.as_ref().filter(|_| summary.fits()) {
        output::write_file(path, |out| {
            PlanFile::new(graph, plan.placement())
                .with_import_flags(import_flags)
                .write(out)
        })?;
    }
    if let Some(path) = &args.report {
        let report = Report::of_plan(job.title(), graph, &plan);
        output::write_file(path, |out| {
            args.capacity
                .into_iter()
                .fold(report, Report::capacity)
                .write(out)
        })?;
    }
    Ok((plan, summary))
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

fn fullest(graph: &Graph, plan: &Plan) -> Fullest {
    let load = plan.max_load();
    let listed = |&(index, bytes): &(usize, u64)| {
        let owner = plan.buffers()[index].owner();
        let Owner::Tensor(id) = owner else {
            return (owner.name(graph), bytes, String::new());
        };
        let shaped = graph[id]
            .dtype()
            .zip(graph[id].shape())
            .map(|(dtype, shape)| format!("{dtype}{shape:?}"));
        let op = graph[id]
            .producer()
            .map(|kernel| graph[kernel].op())
            .filter(|op| !op.is_empty())
            .map(|op| format!("from {op}"));
        (
            owner.name(graph),
            bytes,
            shaped.into_iter().chain(op).collect::<Vec<_>>().join(" "),
        )
    };
    Fullest {
        time: load.time(),
        kernel: plan
            .placement()
            .order()
            .get(load.time() as usize)
            .map(|&kernel| graph[kernel].name().to_owned()),
        bytes: load.bytes(),
        buffers: load.alive().len(),
        largest: load.alive().iter().take(LISTED).map(listed).collect(),
    }
}

fn add_workspaces(summary: &mut Summary, graph: &Graph, plan: &Plan) {
    let totals = plan.totals(graph);
    if totals.workspace_bytes > 0 {
        let (all, reused) = (
            rough_size(totals.workspace_bytes),
            rough_size(totals.reused_workspace_bytes),
        );
        summary.rows.push((
            "Workspaces",
            format!("{all} in all, {reused} of it on reused bytes"),
        ));
    }
    let json = json!({
        "tensor_bytes": totals.tensor_bytes,
        "workspace_bytes": totals.workspace_bytes,
        "reused_workspace_bytes": totals.reused_workspace_bytes,
        "largest_workspaces": totals.largest_workspaces,
    });
    summary.keys.insert("totals".into(), json);
}

fn compare_with_somas(summary: &mut Summary, plan: &Plan, somas: &Placement) {
    let (ours, theirs, rules) = (
        plan.peak_bytes(),
        somas.peak_bytes(),
        plan.placement().rules(),
    );
    let comparison = if rules.streams() != Streams::AsGiven
        || rules.reorder()
        || !rules.reuse()
        || rules.profile() != somas.rules().profile()
    {
        "planned under the dump's own streams and sizes, so not comparable".into()
    } else if ours == theirs {
        "the same".into()
    } else {
        format!(
            "ours is {} {}",
            percent(ours.abs_diff(theirs), theirs),
            if ours < theirs { "lower" } else { "higher" }
        )
    };
    summary
        .rows
        .push(("MindSpore", format!("{}; {comparison}", size(theirs))));
    summary
        .keys
        .insert("somas_peak_bytes".into(), theirs.into());
}
