//! What a page shows, gathered from buffers or from a graph's plan.

use std::io::{self, Write};
use std::ops::Range;

use hashbrown::HashMap;
use kernel_graph::{Graph, Role};
use mem_reuse::{Buffer, Owner, Plan};
use serde::Serialize;

/// Rectangles as columns, which keeps a page of 100,000 small. Times count from `origin`.
#[derive(Clone, Debug, Default, Serialize)]
struct Blocks {
    name: Vec<String>,
    detail: Vec<String>,
    lower: Vec<u64>,
    upper: Vec<u64>,
    offset: Vec<u64>,
    bytes: Vec<u64>,
    /// Indices into the report's labels.
    op: Vec<usize>,
    module: Vec<usize>,
}

/// The content of one page.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Report {
    title: String,
    facts: Vec<(String, String)>,
    notes: Vec<String>,
    lower_bound: Option<u64>,
    capacity: Option<u64>,
    weights: Option<u64>,
    /// As text, since times may be too large for a JavaScript number.
    origin: String,
    /// The kernel at each time; empty if there is no graph.
    steps: Vec<String>,
    labels: Vec<String>,
    blocks: Blocks,
}

impl Report {
    /// Buffers at their offsets: a plan of plain lifetimes, or where a pool put a trace's allocations.
    pub fn of_buffers(title: impl Into<String>, buffers: &[Buffer], offsets: &[u64]) -> Self {
        let origin = buffers.iter().map(|buffer| buffer.lifetime().start).min().unwrap_or(0);
        let mut report = Self { title: title.into(), origin: origin.to_string(), ..Self::default() };
        for (buffer, offset) in buffers.iter().zip(offsets) {
            for (time, held) in buffer.holdings() {
                let bytes = offset.saturating_add(held.start)..offset.saturating_add(held.end);
                report.push(
                    buffer.name().into(),
                    String::new(),
                    time.start.abs_diff(origin)..time.end.abs_diff(origin),
                    bytes,
                );
            }
        }
        report
    }

    /// The plan of a graph, with its kernels, operator types and modules.
    pub fn of_plan(title: impl Into<String>, graph: &Graph, plan: &Plan) -> Self {
        let mut report = Self {
            title: title.into(),
            lower_bound: Some(plan.lower_bound_bytes()),
            weights: Some(plan.weight_bytes()),
            origin: "0".into(),
            steps: plan.placement().order().iter().map(|&kernel| graph[kernel].name().into()).collect(),
            ..Self::default()
        };
        let (mut labels, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |label: &str| {
            *numbers.entry_ref(label).or_insert_with(|| {
                labels.push(label.to_owned());
                labels.len() - 1
            })
        };
        for buffer in plan.buffers() {
            let mut detail = Vec::new();
            let (kernel, kind) = match buffer.owner() {
                Owner::Tensor(id) => {
                    let tensor = &graph[id];
                    let typed =
                        tensor.dtype().zip(tensor.shape()).map(|(dtype, shape)| format!("{dtype}{shape:?}"));
                    let producer =
                        tensor.producer().map(|kernel| graph[kernel].op()).filter(|op| !op.is_empty());
                    detail.extend(typed.or_else(|| producer.map(|op| format!("result of {op}"))));
                    let others: Vec<&str> = buffer
                        .tensors()
                        .iter()
                        .filter(|&&other| other != id)
                        .map(|&other| graph[other].name())
                        .collect();
                    detail.extend((!others.is_empty()).then(|| format!("also {}", others.join(", "))));
                    (tensor.producer(), (tensor.role() == Role::Input).then_some("(graph input)"))
                }
                Owner::Workspace(kernel, _) => (Some(kernel), Some("(workspace)")),
                Owner::Bodies(kernel) => (Some(kernel), None),
                _ => (None, None),
            };
            let (op, module) = kernel.map_or(("", ""), |kernel| (graph[kernel].op(), graph[kernel].module()));
            report.blocks.op.push(number(kind.unwrap_or(op)));
            report.blocks.module.push(number(if kernel.is_none() {
                kind.unwrap_or_default()
            } else {
                module
            }));
            let steps = buffer.steps();
            report.push(
                buffer.owner().name(graph),
                detail.join("; "),
                steps.start as u64..steps.end as u64,
                buffer.byte_range(),
            );
        }
        Self { labels, ..report }
    }

    fn push(&mut self, name: String, detail: String, time: Range<u64>, bytes: Range<u64>) {
        let blocks = &mut self.blocks;
        blocks.name.push(name);
        blocks.detail.push(detail);
        blocks.lower.push(time.start);
        blocks.upper.push(time.end);
        blocks.offset.push(bytes.start);
        blocks.bytes.push(bytes.end - bytes.start);
    }

    /// Draws a line at the least possible peak.
    pub fn lower_bound(self, bytes: u64) -> Self {
        Self { lower_bound: Some(bytes), ..self }
    }

    /// Draws a line at the capacity, less a plan's weights.
    pub fn capacity(self, bytes: u64) -> Self {
        Self { capacity: Some(bytes), ..self }
    }

    /// Adds a figure to those at the top.
    pub fn fact(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.facts.push((label.into(), value.into()));
        self
    }

    /// Adds a sentence under the title.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.notes.push(text.into());
        self
    }

    /// Writes the page.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        crate::page::write(out, self)
    }
}
