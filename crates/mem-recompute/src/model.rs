//! The graph as the search sees it: nodes that do work, and values that take memory.
//!
//! Kernels that only make views are left out, and [`Views`] puts them back. Nodes are numbered in the graph's order.

use hashbrown::HashMap;
use kernel_graph::{Graph, Kernel, KernelId, Role, Tensor, TensorId};
use mem_reuse::{Placement, Plan, Rules, Streams};
use smallvec::SmallVec;

use crate::demands::{Demands, demands};
use crate::views::Views;
use crate::{Costs, Link, Means, Random};

/// A whole step takes this many ticks.
pub(crate) const STEP_TICKS: f64 = (1u64 << 40) as f64;
/// Keeps the ticks of a second finite.
const SHORTEST_STEP_SECONDS: f64 = 1e-200;
/// Sizes are counted in units so large that their sum has at most this many bits.
const SIZE_BITS: u32 = 42;

pub(crate) type NodeId = usize;
pub(crate) type ValueId = usize;

/// A root tensor in the planned region, or a weight that may move, with all that aliases it.
#[derive(Debug)]
pub(crate) struct Value {
    pub(crate) tensor: TensorId,
    /// Without padding, as a copy of it has.
    pub(crate) bytes: u64,
    pub(crate) size: i64,
    /// What it takes for certain: nothing, if it may lie in another value.
    pub(crate) least_size: i64,
    /// `None` if it is alive from the start.
    pub(crate) producer: Option<NodeId>,
    pub(crate) is_kept: bool,
    pub(crate) is_weight: bool,
    /// The nodes that modify it.
    pub(crate) writers: Vec<NodeId>,
    /// Whether it may go to the host, and how long a copy takes.
    pub(crate) moving: Freedom,
    pub(crate) copy_ticks: f64,
}

/// An order between two nodes that no value shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    pub(crate) node: NodeId,
    pub(crate) tie: Tie,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    /// The first runs keep their order.
    FirstRuns,
    /// So do repeats of the earlier node, as the later one writes over its input.
    AllRuns,
    /// The search keeps the first runs in order, but a bound must allow for any.
    Preferred,
}

impl Edge {
    pub(crate) fn binds_repeats(&self) -> bool {
        self.tie == Tie::AllRuns
    }
}

/// Whether a node may run again, or a value may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freedom {
    Allowed,
    /// Legal, so bounds allow for it, but it concerns a view that the search cannot follow.
    NotSearched,
    Illegal,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) kernel: KernelId,
    pub(crate) ticks: i64,
    pub(crate) inputs: Box<[ValueId]>,
    pub(crate) outputs: Box<[ValueId]>,
    /// The size of its outputs.
    pub(crate) made: i64,
    /// Its workspaces, and those together with the area of its bodies.
    pub(crate) least_scratch: i64,
    pub(crate) scratch: i64,
    /// The input that it writes over if it is the last reader.
    pub(crate) takes_over: Option<ValueId>,
    /// The most that writing in place could save.
    pub(crate) most_taken_over: i64,
    pub(crate) repeat: Freedom,
    pub(crate) earlier: Vec<Edge>,
    pub(crate) later: Vec<Edge>,
}

#[derive(Debug)]
pub(crate) struct Model<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) nodes: Vec<Node>,
    pub(crate) values: Vec<Value>,
    pub(crate) views: Views,
    pub(crate) link: Option<Link>,
    /// The values that the search may move.
    pub(crate) movable: Vec<ValueId>,
    pub(crate) ticks_per_second: f64,
    /// The weights that no load counts: all of them without a link, and else those of bodies.
    pub(crate) bytes_outside: u64,
    /// The bytes in a unit of size. Sizes are rounded down, so that bounds hold.
    pub(crate) unit: u64,
    /// What is alive throughout, and how much of that is certain.
    pub(crate) fixed: i64,
    pub(crate) least_fixed: i64,
    node_of: Vec<Option<NodeId>>,
    value_of: Vec<Option<ValueId>>,
}

impl<'a> Model<'a> {
    /// `plain` is a plan of `graph`, which proves that its sizes add up.
    pub(crate) fn new(graph: &'a Graph, costs: &Costs, means: &Means, plain: &Plan) -> Self {
        let bytes_outside = plain.weight_bytes();
        let plain = plain.placement();
        let demands = demands(graph, plain.rules(), means);
        let step_seconds = Some(costs.step_seconds()).filter(|seconds| seconds.is_normal());
        let mut model = Self {
            graph,
            nodes: Vec::new(),
            values: Vec::new(),
            views: Views::new(graph, &demands),
            link: means.link,
            movable: Vec::new(),
            ticks_per_second: STEP_TICKS / step_seconds.unwrap_or(1.0).max(SHORTEST_STEP_SECONDS),
            bytes_outside,
            unit: unit(graph, plain, means.link.map_or(0, |_| bytes_outside)),
            fixed: 0,
            least_fixed: 0,
            node_of: vec![None; graph.kernels().len()],
            value_of: vec![None; graph.tensors().len()],
        };
        let order = graph.order().iter().copied();
        let kernels: Vec<KernelId> = order.filter(|&id| !model.views.has(id)).collect();
        for (node, id) in kernels.iter().enumerate() {
            model.node_of[id.index()] = Some(node);
        }
        model.add_values(plain.rules(), &demands);
        let step_seconds = costs.step_seconds().max(f64::MIN_POSITIVE);
        for id in kernels {
            let ticks = (costs.seconds(id) / step_seconds * STEP_TICKS) as i64;
            let repeat = if may_repeat(graph, id, means.random, &demands) {
                Freedom::Allowed
            } else {
                Freedom::Illegal
            };
            let node = model.node(id, ticks, repeat, plain);
            model.nodes.push(node);
        }
        model.pin_views();
        if plain.rules().in_place() {
            model.offer_in_place();
        }
        model.add_waits();
        model.add_sequences();
        model.add_hazards(&demands);
        if means.keeps_order || runs_side_by_side(graph, plain.rules()) {
            let tie = if means.keeps_order {
                Tie::FirstRuns
            } else {
                Tie::Preferred
            };
            for node in 1..model.nodes.len() {
                model.add_edge(node - 1, node, tie);
            }
        }
        model.list_movable();
        model
    }

    /// Rounds down.
    pub(crate) fn units(&self, bytes: u64) -> i64 {
        (bytes / self.unit).min(1 << SIZE_BITS) as i64
    }

    pub(crate) fn bytes(&self, units: i64) -> u64 {
        (units as u64).saturating_mul(self.unit)
    }

    pub(crate) fn may_repeat(&self, node: NodeId) -> bool {
        self.nodes[node].repeat == Freedom::Allowed
    }

    /// The mean cost of a repeat.
    pub(crate) fn mean_ticks(&self) -> f64 {
        let repeatable = self
            .nodes
            .iter()
            .filter(|node| node.repeat == Freedom::Allowed);
        mean(repeatable.map(|node| node.ticks))
    }

    /// What the values take beyond the bytes that a copy of them has.
    pub(crate) fn padding_bytes(&self) -> u64 {
        let padding = |value: &Value| self.bytes(value.size).saturating_sub(value.bytes);
        self.values.iter().map(padding).sum()
    }

    pub(crate) fn given_order(&self) -> Vec<NodeId> {
        (0..self.nodes.len()).collect()
    }

    /// The nodes of a schedule of kernels.
    pub(crate) fn sequence(&self, schedule: &[KernelId]) -> Vec<NodeId> {
        let nodes = schedule.iter().map(|id| self.node_of[id.index()]);
        nodes.flatten().collect()
    }

    /// The nodes that have run before this one first does.
    pub(crate) fn predecessors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let node = &self.nodes[node];
        let producers = node.inputs.iter().filter_map(|&v| self.values[v].producer);
        let demanded = node
            .earlier
            .iter()
            .filter(|edge| edge.tie != Tie::Preferred);
        producers.chain(demanded.map(|edge| edge.node))
    }

    fn value(&self, tensor: TensorId) -> Option<ValueId> {
        self.value_of[self.graph.root(tensor).0.index()]
    }

    fn padded(&self, rules: Rules, bytes: u64) -> i64 {
        self.units(rules.profile().padded(bytes).unwrap_or(u64::MAX))
    }

    fn add_values(&mut self, rules: Rules, demands: &[Demands]) {
        let graph = self.graph;
        let mut is_used = vec![false; demands.len()];
        for (_, kernel) in graph.kernels().filter(|&(id, _)| !self.views.has(id)) {
            for &tensor in kernel.inputs().iter().chain(kernel.outputs()) {
                is_used[graph.root(tensor).0.index()] = true;
            }
        }
        for (id, tensor) in graph.tensors() {
            let is_weight = tensor.role() == Role::Weight && tensor.base().is_none();
            if is_weight && self.link.is_some() {
                self.bytes_outside -= rules.profile().padded(tensor.bytes()).unwrap_or(0);
            } else if !is_stored(tensor) {
                continue;
            }
            let demands = demands[id.index()];
            let link = self
                .link
                .filter(|_| !demands.is_never_moved && !demands.is_single);
            let size = self.padded(rules, tensor.bytes());
            let least_size = if demands.may_lie_in_another { 0 } else { size };
            if (demands.from_start && demands.is_kept) || (is_weight && link.is_none()) {
                self.fixed += size;
                self.least_fixed += least_size;
            } else if is_used[id.index()] || is_weight {
                let producer = tensor.producer().filter(|_| !demands.from_start);
                self.value_of[id.index()] = Some(self.values.len());
                self.values.push(Value {
                    tensor: id,
                    bytes: tensor.bytes(),
                    size,
                    least_size,
                    producer: producer.and_then(|kernel| self.node_of[kernel.index()]),
                    is_kept: demands.is_kept || is_weight,
                    is_weight,
                    writers: Vec::new(),
                    moving: link.map_or(Freedom::Illegal, |_| Freedom::Allowed),
                    copy_ticks: link.map_or(0.0, |link| {
                        link.seconds(tensor.bytes()) * self.ticks_per_second
                    }),
                });
            }
        }
    }

    fn list_movable(&mut self) {
        for root in self.views.roots_needed_at_odd_times(self.graph) {
            if let Some(value) = self.value(root)
                && self.values[value].moving == Freedom::Allowed
            {
                self.values[value].moving = Freedom::NotSearched;
            }
        }
        let is_worth_it = |value: &Value| value.moving == Freedom::Allowed && value.size > 0;
        self.movable = (0..self.values.len())
            .filter(|&value| is_worth_it(&self.values[value]))
            .collect();
    }

    fn node(&self, id: KernelId, ticks: i64, repeat: Freedom, plain: &Placement) -> Node {
        let kernel = &self.graph[id];
        let operands = kernel.inputs().iter().chain(kernel.outputs());
        let mut touched: Vec<ValueId> = operands.filter_map(|&t| self.value(t)).collect();
        touched.sort_unstable();
        touched.dedup();
        let is_output = |&value: &ValueId| self.values[value].producer == self.node_of[id.index()];
        let workspaces = kernel.workspaces().iter();
        let least_scratch = workspaces.map(|&b| self.padded(plain.rules(), b)).sum();
        let area = plain.body_area(id).map_or(0, |area| area.bytes());
        Node {
            kernel: id,
            ticks,
            inputs: touched.iter().copied().filter(|v| !is_output(v)).collect(),
            outputs: touched.iter().copied().filter(is_output).collect(),
            made: (touched.iter().copied().filter(is_output))
                .map(|value| self.values[value].size)
                .sum(),
            least_scratch,
            scratch: least_scratch + self.units(area),
            takes_over: None,
            most_taken_over: 0,
            repeat,
            earlier: Vec::new(),
            later: Vec::new(),
        }
    }

    /// A node that makes a view of its input ties that view to one result of the input's producer.
    fn pin_views(&mut self) {
        let graph = self.graph;
        for node in 0..self.nodes.len() {
            for &output in graph[self.nodes[node].kernel].outputs() {
                let producer = graph[graph.root(output).0].producer();
                let producer = producer.and_then(|kernel| self.node_of[kernel.index()]);
                if producer == Some(node) {
                    continue;
                }
                for pinned in producer.into_iter().chain([node]) {
                    if self.may_repeat(pinned) {
                        self.nodes[pinned].repeat = Freedom::NotSearched;
                    }
                }
            }
        }
    }

    fn offer_in_place(&mut self) {
        let graph = self.graph;
        let mut last_reader = vec![0; self.values.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.inputs
                .iter()
                .for_each(|&value| last_reader[value] = at);
        }
        for at in 0..self.nodes.len() {
            for &output in graph[self.nodes[at].kernel].outputs() {
                let offered = graph[output].may_overwrite();
                let Some(new) = self.value(output).filter(|_| !offered.is_empty()) else {
                    continue;
                };
                let size = self.values[new].size;
                let alike = offered
                    .iter()
                    .filter_map(|&input| self.value(input))
                    .filter(|&old| old != new && self.values[old].size == size)
                    .filter(|&old| !self.values[old].is_kept)
                    .min_by_key(|&old| last_reader[old]);
                let node = &mut self.nodes[at];
                node.takes_over = node.takes_over.or(alike);
                node.most_taken_over += self.values[new].least_size;
            }
        }
    }

    fn add_edge(&mut self, earlier: NodeId, later: NodeId, tie: Tie) {
        if earlier != later {
            let edge = |node| Edge { node, tie };
            self.nodes[later].earlier.push(edge(earlier));
            self.nodes[earlier].later.push(edge(later));
        }
    }

    /// What a view's kernel waits for, its readers do.
    fn add_waits(&mut self) {
        let graph = self.graph;
        let mut behind: Vec<SmallVec<[NodeId; 2]>> = vec![SmallVec::new(); graph.kernels().len()];
        for &id in graph.order() {
            let waits = graph[id].waits().iter();
            let mut awaited: SmallVec<[NodeId; 2]> = waits
                .flat_map(|wait| behind[wait.index()].iter().copied())
                .collect();
            awaited.sort_unstable();
            awaited.dedup();
            let Some(node) = self.node_of[id.index()] else {
                behind[id.index()] = awaited;
                continue;
            };
            behind[id.index()].push(node);
            let mut by_value: Vec<NodeId> = self.predecessors(node).collect();
            by_value.sort_unstable();
            for earlier in awaited {
                if by_value.binary_search(&earlier).is_err() {
                    self.add_edge(earlier, node, Tie::FirstRuns);
                }
            }
        }
    }

    fn add_sequences(&mut self) {
        for is_in_sequence in [Kernel::is_collective, Kernel::is_random] {
            let mut sequence = self.given_order();
            sequence.retain(|&node| is_in_sequence(&self.graph[self.nodes[node].kernel]));
            for pair in sequence.windows(2) {
                self.add_edge(pair[0], pair[1], Tie::FirstRuns);
            }
        }
    }

    /// Every run of a reader stays between the same two writers.
    fn add_hazards(&mut self, demands: &[Demands]) {
        let graph = self.graph;
        let mut accesses: HashMap<TensorId, (Option<NodeId>, Vec<NodeId>)> = HashMap::new();
        for node in 0..self.nodes.len() {
            let id = self.nodes[node].kernel;
            let read = graph[id].inputs().iter().map(|&input| graph.root(input).0);
            for root in read.chain(graph.modified_by(id)) {
                if demands[root.index()].is_modified {
                    let (writer, readers) = accesses.entry(root).or_default();
                    readers.push(node);
                    if let Some(writer) = *writer {
                        self.add_edge(writer, node, Tie::FirstRuns);
                    }
                }
            }
            for root in graph.modified_by(id) {
                if let Some(value) = self.value(root) {
                    self.values[value].writers.push(node);
                }
                let (writer, readers) = accesses.entry(root).or_default();
                *writer = Some(node);
                for reader in readers.drain(..) {
                    self.add_edge(reader, node, Tie::AllRuns);
                }
            }
        }
    }
}

/// At least 1.
pub(crate) fn mean(numbers: impl Iterator<Item = i64> + Clone) -> f64 {
    (numbers.clone().sum::<i64>() as f64 / numbers.count().max(1) as f64).max(1.0)
}

/// Of the step.
pub(crate) fn percent(ticks: i64) -> f64 {
    100.0 * ticks as f64 / STEP_TICKS
}

/// If so, a place in the launch order says little about what is alive, and the search keeps the given order.
pub(crate) fn runs_side_by_side(graph: &Graph, rules: Rules) -> bool {
    let mut streams = graph.kernels().map(|(_, kernel)| kernel.stream());
    let first = streams.next();
    match rules.streams() {
        Streams::Single => false,
        Streams::AsGiven => streams.any(|stream| Some(stream) != first),
        _ => true,
    }
}

fn is_stored(tensor: &Tensor) -> bool {
    tensor.base().is_none() && tensor.role().is_planned()
}

fn unit(graph: &Graph, plain: &Placement, weight_bytes: u64) -> u64 {
    let tensors = graph.tensors().filter(|(_, tensor)| is_stored(tensor));
    let scratch = graph.kernels().flat_map(|(id, kernel)| {
        let area = plain.body_area(id).map(|area| area.bytes());
        kernel.workspaces().iter().copied().chain(area)
    });
    let sizes = tensors.map(|(_, tensor)| tensor.bytes()).chain(scratch);
    let padded = sizes.filter_map(|bytes| plain.rules().profile().padded(bytes));
    let total = padded.fold(weight_bytes, u64::saturating_add);
    ((total >> SIZE_BITS) + 1).next_power_of_two()
}

fn may_repeat(graph: &Graph, id: KernelId, random: Random, demands: &[Demands]) -> bool {
    let kernel = &graph[id];
    let can_be_remade = |&output: &TensorId| {
        let demands = demands[output.index()];
        graph[output].view_of().is_some()
            || (is_stored(&graph[output])
                && !demands.is_single
                && !demands.is_modified
                && !demands.is_never_remade)
    };
    (random == Random::Replayed || !kernel.is_random())
        && !kernel.runs_once()
        && !has_collective(kernel)
        && kernel.updates().is_empty()
        && !kernel.outputs().is_empty()
        && kernel.outputs().iter().all(can_be_remade)
}

fn has_collective(kernel: &Kernel) -> bool {
    let mut inner = kernel.bodies().iter().flat_map(|b| b.graph().kernels());
    kernel.is_collective() || inner.any(|(_, kernel)| has_collective(kernel))
}
