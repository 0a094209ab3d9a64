//! `plan --explain`: where a tensor lies, whose bytes those were, and why it may have them.

use anyhow::{Result, bail};
use npumem::graph::{Graph, TensorId};
use npumem::reuse::{Plan, RefCounts, Reuse, ReuseKind};
use serde_json::{Value, json};

use super::summary::Summary;
use crate::units::count;

const SHOWN: usize = 12;

pub(super) fn find(graph: &Graph, name: &str) -> Result<TensorId> {
    if let Some(id) = graph.tensor_named(name) {
        return Ok(id);
    }
    let names = || graph.tensors().map(|(_, tensor)| tensor.name());
    let mut examples: Vec<&str> = names()
        .filter(|other| other.to_lowercase().contains(&name.to_lowercase()))
        .take(5)
        .collect();
    if examples.is_empty() {
        examples.extend(names().take(3));
    }
    bail!(
        "it has no tensor `{name}` to explain; use a full name, such as `{}`",
        examples.join("`, `")
    )
}

pub(super) fn add(summary: &mut Summary, graph: &Graph, plan: &Plan, tensors: &[TensorId]) {
    if tensors.is_empty() {
        return;
    }
    let (reuse, counts) = (
        plan.reuse(graph),
        RefCounts::new(graph, plan.placement().rules()),
    );
    let (texts, objects): (Vec<String>, Vec<Value>) = tensors
        .iter()
        .map(|&id| explain(graph, plan, &reuse, counts.get(id), id))
        .unzip();
    summary.paragraphs.extend(texts);
    summary.keys.insert("explain".into(), objects.into());
}

fn kind(kind: ReuseKind) -> (&'static str, &'static str) {
    match kind {
        ReuseKind::InStream => ("in-stream", "its users come earlier on the same stream"),
        ReuseKind::ByDependence => ("by dependence", "the writer's inputs depend on its users"),
        _ => ("between streams", "events order its users first"),
    }
}

fn explain(
    graph: &Graph,
    plan: &Plan,
    reuse: &[Vec<Reuse>],
    references: Option<u64>,
    id: TensorId,
) -> (String, Value) {
    let (tensor, offset) = (&graph[id], plan.placement().tensor(id));
    let name = tensor.name();
    let mut json = json!({ "tensor": name, "offset": offset, "bytes": tensor.bytes(), "reference_count": references, "reuses": [] });
    let (Some(offset), Some(index)) = (
        offset,
        plan.buffers()
            .iter()
            .position(|buffer| buffer.tensors().contains(&id)),
    ) else {
        let role = format!("{:?}", graph[graph.root(id).0].role()).to_lowercase();
        let why = if offset.is_some() {
            "has no bytes".into()
        } else {
            format!("lies outside the planned region (role: {role})")
        };
        return (format!("`{name}` {why}."), json);
    };
    let buffer = &plan.buffers()[index];
    let (steps, references) = (
        buffer.steps(),
        references.map_or("kept to the end".into(), |n| format!("reference count {n}")),
    );
    let mut lines = vec![format!(
        "`{name}` lies at {offset}..{}; alive in steps {}..{}; {references}",
        offset + tensor.bytes(),
        steps.start,
        steps.end
    )];
    let others: Vec<&str> = buffer
        .tensors()
        .iter()
        .filter(|&&other| other != id)
        .map(|&other| graph[other].name())
        .collect();
    if !others.is_empty() {
        let more = if others.len() > SHOWN {
            format!(" and {} more", count(others.len() - SHOWN))
        } else {
            String::new()
        };
        lines.push(format!(
            "  one buffer, as views, parts or in place, with `{}`{more}",
            others[..others.len().min(SHOWN)].join("`, `")
        ));
    }
    let earlier = |reuse: &Reuse| &plan.buffers()[reuse.from];
    for reuse in reuse[index].iter().take(SHOWN) {
        let ((kind, why), from) = (kind(reuse.kind), earlier(reuse));
        let last = from.users().last().map_or(String::new(), |&kernel| {
            format!("; the last is `{}`", graph[kernel].name())
        });
        lines.push(format!(
            "  reuses {}..{} of `{}`, {kind}: {why}{last}",
            reuse.byte_range.start,
            reuse.byte_range.end,
            from.owner().name(graph)
        ));
    }
    match reuse[index].len() {
        0 => lines.push("  new: no earlier buffer held these bytes".into()),
        more @ SHOWN.. if more > SHOWN => lines.push(format!(
            "  and {} more; --json lists all",
            count(more - SHOWN)
        )),
        _ => {}
    }
    let object = |reuse: &Reuse| json!({ "from": earlier(reuse).owner().name(graph), "start": reuse.byte_range.start, "end": reuse.byte_range.end, "kind": kind(reuse.kind).0 });
    json["reuses"] = reuse[index].iter().map(object).collect();
    (lines.join("\n"), json)
}
