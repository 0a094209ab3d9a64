//! What a page shows, gathered from buffers or from a graph's plan.

use std::ops::Range;

use hashbrown::HashMap;
use kernel_graph::{Graph, Kernel, KernelId, Move, Role, Tensor};
use mem_reuse::{Buffer, Occupant, Plan, Streams};
use serde::Serialize;

use crate::parts::{Failure, Holding, Owner};

/// Rectangles as columns, which keeps a page of 100,000 small. Times count from `origin`.
#[derive(Clone, Debug, Default, Serialize)]
struct Blocks {
    name: Vec<String>,
    detail: Vec<String>,
    lower: Vec<u64>,
    upper: Vec<u64>,
    /// `None` if it got no address.
    offset: Vec<Option<u64>>,
    bytes: Vec<u64>,
    /// Indices into the report's labels.
    op: Vec<usize>,
    module: Vec<usize>,
    /// The step of the kernel that makes it, or -1.
    producer: Vec<i64>,
    /// Indices into the report's owners.
    owner: Vec<usize>,
    /// As in [`Holding`].
    held: Vec<Option<u64>>,
    held_until: Vec<u64>,
    /// The other tensors that lie in it.
    guests: Vec<Vec<Guest>>,
}

/// A view, a part or a result in place.
#[derive(Clone, Debug, Serialize)]
struct Guest {
    name: String,
    detail: String,
    bytes: u64,
    offset: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Verdict {
    pub(crate) fits: Option<bool>,
    pub(crate) text: String,
    pub(crate) unsettled: Vec<String>,
}

/// Bytes from each time on, until `end`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Curve {
    pub(crate) label: String,
    pub(crate) times: Vec<u64>,
    pub(crate) bytes: Vec<u64>,
    pub(crate) end: Option<u64>,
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
    pub(crate) failures: Vec<(u64, Failure)>,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) reserved: Vec<Curve>,
    pub(crate) tables: Vec<Table>,
    /// Budgets, each with its extra time and the bound on that.
    pub(crate) trade_off: Vec<(u64, f64, f64)>,
    /// The answer as its command prints it.
    pub(crate) text: String,
    pub(crate) facts: Vec<(String, String)>,
    pub(crate) notes: Vec<String>,
    pub(crate) lower_bound: Option<u64>,
    pub(crate) capacity: Option<u64>,
    weights: Option<u64>,
    /// Each with its size and a remark.
    pub(crate) weight_list: Vec<(String, u64, String)>,
    /// As text, since times may be too large for a JavaScript number.
    origin: String,
    /// The kernel at each time; empty if there is no graph.
    steps: Vec<String>,
    /// The steps that run a kernel again.
    repeats: Vec<i64>,
    /// The steps that start a copy to the host, and from it.
    stores: Vec<i64>,
    loads: Vec<i64>,
    labels: Vec<String>,
    owners: Vec<Owner>,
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
        offsets: impl Iterator<Item = Option<u64>>,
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
                content.push(
                    buffer.name().into(),
                    String::new(),
                    time.start.abs_diff(origin)..time.end.abs_diff(origin),
                    offset.map(|offset| offset.saturating_add(held.start)),
                    held.end - held.start,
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
        let steps_where = |is_it: &dyn Fn(&Kernel) -> bool| {
            let steps = plan.placement().order().iter().zip(0..);
            steps
                .filter_map(|(&id, step)| is_it(&graph[id]).then_some(step))
                .collect()
        };
        content.repeats = steps_where(&|kernel| kernel.repeat_of().is_some());
        content.stores = steps_where(&|kernel| matches!(kernel.moves(), Some((Move::Store, _))));
        content.loads = steps_where(&|kernel| matches!(kernel.moves(), Some((Move::Load, _))));
        let mut labels = Vec::new();
        let mut numbers = HashMap::new();
        let mut number = |label: &str| {
            *numbers.entry_ref(label).or_insert_with(|| {
                labels.push(label.to_owned());
                labels.len() - 1
            })
        };
        for buffer in plan.buffers() {
            let guests = buffer.tensors().iter();
            let guests = guests
                .filter(|&&id| buffer.owner() != Occupant::Tensor(id))
                .map(|&id| Guest {
                    name: graph[id].name().into(),
                    detail: describe(graph, &graph[id]),
                    bytes: graph[id].bytes(),
                    offset: plan.placement().tensor(id),
                });
            content.blocks.guests.push(guests.collect());
            let mut detail = String::new();
            let (kernel, kind) = match buffer.owner() {
                Occupant::Tensor(id) => {
                    let tensor = &graph[id];
                    detail = describe(graph, tensor);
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
            let (steps, bytes) = (buffer.steps(), buffer.byte_range());
            content.push(
                buffer.owner().name(graph),
                detail,
                steps.start as u64..steps.end as u64,
                Some(bytes.start),
                bytes.end - bytes.start,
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
    pub(crate) fn set_owners(&mut self, owners: Vec<Owner>, of_buffers: &[Holding]) {
        let holding = |&buffer: &usize| of_buffers.get(buffer).filter(|it| it.owner < owners.len());
        let holdings: Option<Vec<_>> = self.buffer_of_block.iter().map(holding).collect();
        if let Some(holdings) = holdings {
            self.blocks.owner = holdings.iter().map(|it| it.owner).collect();
            self.blocks.held = holdings.iter().map(|it| it.bytes).collect();
            self.blocks.held_until = holdings.iter().map(|it| self.time(it.until)).collect();
            self.owners = owners;
        }
    }

    fn push(
        &mut self,
        name: String,
        detail: String,
        time: Range<u64>,
        offset: Option<u64>,
        bytes: u64,
    ) {
        let blocks = &mut self.blocks;
        blocks.name.push(name);
        blocks.detail.push(detail);
        blocks.lower.push(time.start);
        blocks.upper.push(time.end);
        blocks.offset.push(offset);
        blocks.bytes.push(bytes);
    }
}

/// Its type and shape, or else what made it.
fn describe(graph: &Graph, tensor: &Tensor) -> String {
    let op = tensor.producer().map_or("", |kernel| graph[kernel].op());
    match tensor.dtype().zip(tensor.shape()) {
        Some((dtype, shape)) => format!("{dtype}{shape:?}"),
        None if op.is_empty() => String::new(),
        None => format!("result of {op}"),
    }
}

fn why_above_the_curve(graph: &Graph, plan: &Plan) -> Option<String> {
    let runs = graph.kernels().filter(|(_, kernel)| !kernel.is_copy());
    let mut streams = runs.map(|(_, kernel)| kernel.stream());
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
