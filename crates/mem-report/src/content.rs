//! What a page shows, gathered from buffers or from a graph's plan.

use std::ops::Range;

use hashbrown::HashMap;
use kernel_graph::{Graph, KernelId, Role};
use mem_reuse::{Buffer, Occupant, Plan, Streams};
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
    /// The step of the kernel that makes it, or -1.
    producer: Vec<i64>,
    /// Indices into the report's owners.
    owner: Vec<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Verdict {
    pub(crate) fits: Option<bool>,
    pub(crate) text: String,
}

/// Bytes from each time on.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Curve {
    pub(crate) label: String,
    pub(crate) times: Vec<u64>,
    pub(crate) bytes: Vec<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Table {
    pub(crate) title: String,
    pub(crate) headings: Vec<String>,
    pub(crate) rows: Vec<Vec<String>>,
}

/// What the page's scripts read.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Content {
    title: String,
    pub(crate) verdict: Option<Verdict>,
    /// Each with its time.
    pub(crate) failures: Vec<(u64, String)>,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) reserved: Vec<Curve>,
    pub(crate) tables: Vec<Table>,
    /// Budgets, each with its extra time and the bound on that.
    pub(crate) trade_off: Vec<(u64, f64, f64)>,
    /// The highest address of a replay is not a peak.
    pub(crate) is_replay: bool,
    pub(crate) facts: Vec<(String, String)>,
    pub(crate) notes: Vec<String>,
    pub(crate) lower_bound: Option<u64>,
    pub(crate) capacity: Option<u64>,
    weights: Option<u64>,
    /// As text, since times may be too large for a JavaScript number.
    origin: String,
    /// The kernel at each time; empty if there is no graph.
    steps: Vec<String>,
    labels: Vec<String>,
    owners: Vec<crate::Owner>,
    blocks: Blocks,
    #[serde(skip)]
    first_time: i64,
    /// The buffer that each block is a part of.
    #[serde(skip)]
    buffer_of_block: Vec<usize>,
}

impl Content {
    pub(crate) fn of_buffers(
        title: impl Into<String>,
        buffers: &[Buffer],
        offsets: &[u64],
    ) -> Self {
        let origin = buffers
            .iter()
            .map(|buffer| buffer.lifetime().start)
            .min()
            .unwrap_or(0);
        let mut content = Self {
            title: title.into(),
            origin: origin.to_string(),
            first_time: origin,
            ..Self::default()
        };
        for (index, (buffer, offset)) in buffers.iter().zip(offsets).enumerate() {
            for (time, held) in buffer.holdings() {
                content.buffer_of_block.push(index);
                let bytes = offset.saturating_add(held.start)..offset.saturating_add(held.end);
                content.push(
                    buffer.name().into(),
                    String::new(),
                    time.start.abs_diff(origin)..time.end.abs_diff(origin),
                    bytes,
                );
            }
        }
        content
    }

    pub(crate) fn of_plan(title: impl Into<String>, graph: &Graph, plan: &Plan) -> Self {
        let mut content = Self {
            title: title.into(),
            lower_bound: Some(plan.lower_bound_bytes()),
            weights: Some(plan.weight_bytes()),
            origin: "0".into(),
            steps: plan
                .placement()
                .order()
                .iter()
                .map(|&kernel| graph[kernel].name().into())
                .collect(),
            ..Self::default()
        };
        let step_of: HashMap<KernelId, i64> =
            plan.placement().order().iter().copied().zip(0..).collect();
        let mut labels = Vec::new();
        let mut numbers = HashMap::new();
        let mut number = |label: &str| {
            *numbers.entry_ref(label).or_insert_with(|| {
                labels.push(label.to_owned());
                labels.len() - 1
            })
        };
        for buffer in plan.buffers() {
            let mut detail = Vec::new();
            let (kernel, kind) = match buffer.owner() {
                Occupant::Tensor(id) => {
                    let tensor = &graph[id];
                    let typed = tensor
                        .dtype()
                        .zip(tensor.shape())
                        .map(|(dtype, shape)| format!("{dtype}{shape:?}"));
                    let producer = tensor
                        .producer()
                        .map(|kernel| graph[kernel].op())
                        .filter(|op| !op.is_empty());
                    detail.extend(typed.or_else(|| producer.map(|op| format!("result of {op}"))));
                    let others: Vec<&str> = buffer
                        .tensors()
                        .iter()
                        .filter(|&&other| other != id)
                        .map(|&other| graph[other].name())
                        .collect();
                    detail.extend(
                        (!others.is_empty()).then(|| format!("also {}", others.join(", "))),
                    );
                    (
                        tensor.producer(),
                        (tensor.role() == Role::Input).then_some("(graph input)"),
                    )
                }
                Occupant::Workspace(kernel, _) => (Some(kernel), Some("(workspace)")),
                Occupant::Bodies(kernel) => (Some(kernel), None),
                _ => (None, None),
            };
            let (op, module) = kernel.map_or(("", ""), |kernel| {
                (graph[kernel].op(), graph[kernel].module())
            });
            content.blocks.producer.push(
                kernel
                    .and_then(|kernel| step_of.get(&kernel).copied())
                    .unwrap_or(-1),
            );
            content.blocks.op.push(number(kind.unwrap_or(op)));
            content.blocks.module.push(number(if kernel.is_none() {
                kind.unwrap_or_default()
            } else {
                module
            }));
            let steps = buffer.steps();
            content.push(
                buffer.owner().name(graph),
                detail.join("; "),
                steps.start as u64..steps.end as u64,
                buffer.byte_range(),
            );
        }
        content.notes.extend(why_above_the_curve(graph, plan));
        Self { labels, ..content }
    }

    /// A time as the page counts it.
    pub(crate) fn time(&self, time: i64) -> u64 {
        time.max(self.first_time).abs_diff(self.first_time)
    }

    /// Blocks whose buffer has no valid owner leave the page without any.
    pub(crate) fn set_owners(&mut self, owners: Vec<crate::Owner>, of_buffers: &[usize]) {
        let owner = |&buffer: &usize| {
            of_buffers
                .get(buffer)
                .copied()
                .filter(|&owner| owner < owners.len())
        };
        if let Some(of_blocks) = self.buffer_of_block.iter().map(owner).collect() {
            self.blocks.owner = of_blocks;
            self.owners = owners;
        }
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
}

fn why_above_the_curve(graph: &Graph, plan: &Plan) -> Option<String> {
    let mut streams = graph.kernels().map(|(_, kernel)| kernel.stream());
    let first = streams.next();
    let may_overlap = match plan.placement().rules().streams() {
        Streams::Single => false,
        Streams::AnyOrder => true,
        _ => streams.any(|stream| Some(stream) != first),
    };
    (may_overlap && plan.peak_bytes() > plan.max_load().bytes()).then(|| {
        "The plan stands above its curve because kernels on different streams can run at the same time. The curve shows \
         one order of the kernels, while the plan must be safe in every order that the streams allow. With one stream \
         it can come down to the curve."
            .into()
    })
}
