//! Where a tensor lies, whose bytes those were, and why it may have them.

use std::fmt;

use kernel_graph::{Graph, TensorId};
use mem_reuse::{Plan, RefCounts, Reuse, ReuseKind};
use serde::{Serialize, Serializer};

use crate::error::{AnalysisError, Result};
use crate::units::count;

const SHOWN: usize = 12;
const SIMILAR_NAMES: usize = 5;
const ANY_NAMES: usize = 3;

/// A tensor's place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// Its name.
    pub tensor: String,
    /// Its offset, if it lies in the planned region.
    pub offset: Option<u64>,
    /// Its size.
    pub bytes: u64,
    /// Its readers; `None` if it is kept to the end.
    pub reference_count: Option<u64>,
    /// The earlier buffers that held its bytes.
    pub reuses: Vec<ReusedBytes>,
    #[serde(skip)]
    place: String,
    #[serde(skip)]
    has_buffer: bool,
}

/// Bytes that an earlier buffer held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReusedBytes {
    /// That buffer.
    pub from: String,
    /// The first of the bytes.
    pub start: u64,
    /// The one after the last.
    pub end: u64,
    /// What makes it legal.
    #[serde(serialize_with = "by_name")]
    pub kind: ReuseKind,
    #[serde(skip)]
    reason: String,
}

pub(super) fn find(graph: &Graph, name: &str, file: &str) -> Result<TensorId> {
    graph.tensor_named(name).ok_or_else(|| {
        let names = || graph.tensors().map(|(_, tensor)| tensor.name());
        let similar = names().filter(|other| other.to_lowercase().contains(&name.to_lowercase()));
        let mut examples: Vec<&str> = similar.take(SIMILAR_NAMES).collect();
        if examples.is_empty() {
            examples.extend(names().take(ANY_NAMES));
        }
        let problem = format!(
            "it has no tensor `{name}` to explain; use a full name, such as `{}`",
            examples.join("`, `")
        );
        AnalysisError::option(file, problem)
    })
}

pub(super) fn all(graph: &Graph, plan: &Plan, tensors: &[TensorId]) -> Vec<Explanation> {
    if tensors.is_empty() {
        return Vec::new();
    }
    let reuse = plan.reuse(graph);
    let counts = RefCounts::new(graph, plan.placement().rules());
    tensors
        .iter()
        .map(|&id| explain(graph, plan, &reuse, counts.get(id), id))
        .collect()
}

fn explain(
    graph: &Graph,
    plan: &Plan,
    reuse: &[Vec<Reuse>],
    reference_count: Option<u64>,
    id: TensorId,
) -> Explanation {
    let tensor = &graph[id];
    let offset = plan.placement().tensor(id);
    let index = plan
        .buffers()
        .iter()
        .position(|buffer| buffer.tensors().contains(&id));
    let mut reuses = Vec::new();
    let place = match (offset, index) {
        (None, _) => {
            let role = format!("{:?}", graph[graph.root(id).0].role()).to_lowercase();
            format!("lies outside the planned region (role: {role}).")
        }
        (_, None) => "has no bytes.".into(),
        (Some(offset), Some(index)) => {
            reuses.extend(
                reuse[index]
                    .iter()
                    .map(|reuse| ReusedBytes::new(graph, plan, reuse)),
            );
            let buffer = &plan.buffers()[index];
            let steps = buffer.steps();
            let references = reference_count
                .map_or("kept to the end".into(), |n| format!("reference count {n}"));
            let others = buffer.tensors().iter().filter(|&&other| other != id);
            let others = sharing(&others.map(|&other| graph[other].name()).collect::<Vec<_>>());
            format!(
                "lies at {offset}..{}; alive in steps {}..{}; {references}{others}",
                offset + tensor.bytes(),
                steps.start,
                steps.end
            )
        }
    };
    Explanation {
        tensor: tensor.name().into(),
        offset,
        bytes: tensor.bytes(),
        reference_count,
        reuses,
        place,
        has_buffer: offset.and(index).is_some(),
    }
}

fn sharing(others: &[&str]) -> String {
    let (shown, rest) = others.split_at(others.len().min(SHOWN));
    let more = match rest.len() {
        0 if shown.is_empty() => return String::new(),
        0 => String::new(),
        more => format!(" and {} more", count(more)),
    };
    format!(
        "\n  one buffer, as views, parts or in place, with `{}`{more}",
        shown.join("`, `")
    )
}

fn name_and_reason(kind: ReuseKind) -> (&'static str, &'static str) {
    match kind {
        ReuseKind::InStream => ("in-stream", "its users come earlier on the same stream"),
        ReuseKind::ByDependence => ("by dependence", "the writer's inputs depend on its users"),
        _ => ("between streams", "events order its users first"),
    }
}

fn by_name<S: Serializer>(kind: &ReuseKind, serializer: S) -> Result<S::Ok, S::Error> {
    let (name, _) = name_and_reason(*kind);
    serializer.serialize_str(name)
}

impl ReusedBytes {
    fn new(graph: &Graph, plan: &Plan, reuse: &Reuse) -> Self {
        let (_, why) = name_and_reason(reuse.kind);
        let earlier = &plan.buffers()[reuse.from];
        let reason = match earlier.users().last() {
            Some(&kernel) => format!("{why}; the last is `{}`", graph[kernel].name()),
            None => why.into(),
        };
        Self {
            from: earlier.owner().name(graph),
            start: reuse.byte_range.start,
            end: reuse.byte_range.end,
            kind: reuse.kind,
            reason,
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.tensor, self.place)?;
        for ReusedBytes {
            from,
            start,
            end,
            kind,
            reason,
        } in self.reuses.iter().take(SHOWN)
        {
            let (kind, _) = name_and_reason(*kind);
            write!(f, "\n  reuses {start}..{end} of `{from}`, {kind}: {reason}")?;
        }
        match self.reuses.len() {
            0 if self.has_buffer => write!(f, "\n  new: no earlier buffer held these bytes"),
            0..=SHOWN => Ok(()),
            all => write!(
                f,
                "\n  and {} more, which the JSON lists",
                count(all - SHOWN)
            ),
        }
    }
}
