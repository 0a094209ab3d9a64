//! Lower bounds, from the moment at which one node first runs.
//!
//! By then its ancestors have run and its descendants have not. Whatever a later run reads is alive now or is
//! made later, which costs time if an ancestor makes it. With a price on memory, the cheapest choice is a minimum
//! cut, and at every price the cut less the price of the budget is a bound. All of it is in whole numbers.

use std::cmp::Reverse;

use crate::flow::{Network, SINK, SOURCE, UNLIMITED};
use crate::limits::Limits;
use crate::model::{Model, NodeId, Repeat, ValueId};
use crate::timeline::Timeline;

/// The search for the best price usually ends within a dozen cuts.
const MAX_CUTS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    /// It has run.
    Past,
    /// It may have run or not.
    Open,
    Future,
}

/// A choice of the nodes that run after the moment.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub(crate) runs_later: Vec<bool>,
    pub(crate) load: i64,
    ticks: i64,
}

/// What one moment says about a budget.
#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) least_ticks: i64,
    /// The cuts on either side of the budget at the best price.
    pub(crate) over: Cut,
    pub(crate) within: Cut,
}

#[derive(Debug)]
pub(crate) struct Moment<'a> {
    model: &'a Model<'a>,
    pub(crate) node: NodeId,
    sides: Vec<Side>,
    /// The node's operands, which are alive whatever is chosen.
    is_operand: Vec<bool>,
    /// The values that a future node reads, or that are kept.
    is_needed: Vec<bool>,
}

/// The least that is alive while a node runs, from its operands alone.
pub(crate) fn operand_load(model: &Model<'_>, node: NodeId) -> i64 {
    let node = &model.nodes[node];
    let operands = node.inputs.iter().chain(&node.outputs);
    let sizes: i64 = operands.map(|&value| model.values[value].least_size).sum();
    model.least_fixed + node.least_scratch + sizes - node.most_taken_over
}

/// Up to `count` nodes at which a sequence is fullest, the fullest first.
pub(crate) fn crowded_nodes(model: &Model<'_>, sequence: &[NodeId], count: usize) -> Vec<NodeId> {
    let mut has_run = vec![false; model.nodes.len()];
    let mut loads: Vec<(NodeId, i64)> = Timeline::new(model, sequence).run_loads().collect();
    loads.retain(|&(node, _)| !std::mem::replace(&mut has_run[node], true));
    loads.sort_by_key(|&(node, load)| Reverse((load, node)));
    loads.iter().take(count).map(|&(node, _)| node).collect()
}

impl<'a> Moment<'a> {
    pub(crate) fn new(model: &'a Model<'a>, node: NodeId) -> Self {
        let mut sides = vec![Side::Open; model.nodes.len()];
        sides[node] = Side::Future;
        for later in node + 1..sides.len() {
            if model.predecessors(later).any(|p| sides[p] == Side::Future) {
                sides[later] = Side::Future;
            }
        }
        sides[node] = Side::Past;
        for earlier in (0..=node).rev() {
            if sides[earlier] == Side::Past {
                model
                    .predecessors(earlier)
                    .for_each(|p| sides[p] = Side::Past);
            }
        }
        let mut is_operand = vec![false; model.values.len()];
        for &value in model.nodes[node]
            .inputs
            .iter()
            .chain(&model.nodes[node].outputs)
        {
            is_operand[value] = true;
        }
        let mut is_needed: Vec<bool> = model.values.iter().map(|value| value.is_kept).collect();
        for (later, _) in model
            .nodes
            .iter()
            .zip(&sides)
            .filter(|(_, s)| **s == Side::Future)
        {
            later
                .inputs
                .iter()
                .for_each(|&value| is_needed[value] = true);
        }
        Self {
            model,
            node,
            sides,
            is_operand,
            is_needed,
        }
    }

    pub(crate) fn has_run(&self, node: NodeId) -> bool {
        self.sides[node] == Side::Past
    }

    /// No schedule has less alive at this moment.
    pub(crate) fn least_load(&self, limits: &Limits<'_>) -> i64 {
        operand_load(self.model, self.node) + self.cut(0, 1, limits).0 as i64
    }

    pub(crate) fn judge(&self, budget: i64, limits: &Limits<'_>) -> Verdict {
        let nodes = 0..self.model.nodes.len();
        let mut over = self.weigh(nodes.map(|node| self.sides[node] == Side::Future).collect());
        let mut least_ticks = 0;
        if over.load <= budget {
            let within = over.clone();
            return Verdict {
                least_ticks,
                over,
                within,
            };
        }
        let mut within = self.cut(0, 1, limits).1.unwrap_or_else(|| over.clone());
        let room = i128::from(budget - operand_load(self.model, self.node));
        for _ in 0..MAX_CUTS {
            if within.load > budget || within.ticks <= over.ticks {
                break;
            }
            // The price at which the two cost the same.
            let per_tick = (over.load - within.load) as u128;
            let per_unit = (within.ticks - over.ticks) as u128;
            let (flow, cut) = self.cut(per_tick, per_unit, limits);
            let bound = (flow as i128 - per_unit as i128 * room) / per_tick as i128;
            least_ticks = least_ticks.max(bound as i64);
            let worth = |cut: &Cut| per_tick * cut.ticks as u128 + per_unit * cut.load as u128;
            match cut.filter(|cut| worth(cut) < worth(&over)) {
                Some(cut) if cut.load > budget => over = cut,
                Some(cut) => within = cut,
                None => break,
            }
        }
        Verdict {
            least_ticks,
            over,
            within,
        }
    }

    /// Whether a choice decides if the value is alive.
    fn is_in_question(&self, value: ValueId) -> bool {
        let producer = self.model.values[value].producer;
        !self.is_operand[value] && producer.is_none_or(|node| self.sides[node] != Side::Future)
    }

    pub(crate) fn weigh(&self, runs_later: Vec<bool>) -> Cut {
        let model = self.model;
        let mut is_needed = self.is_needed.clone();
        let mut ticks = 0;
        for (at, node) in model
            .nodes
            .iter()
            .enumerate()
            .filter(|&(at, _)| runs_later[at])
        {
            node.inputs
                .iter()
                .for_each(|&value| is_needed[value] = true);
            ticks += if self.has_run(at) { node.ticks } else { 0 };
        }
        let alive = (0..model.values.len())
            .filter(|&value| is_needed[value] && self.is_in_question(value))
            .map(|value| &model.values[value])
            .filter(|value| value.producer.is_none_or(|node| !runs_later[node]));
        let load = operand_load(model, self.node) + alive.map(|v| v.least_size).sum::<i64>();
        Cut {
            runs_later,
            load,
            ticks,
        }
    }

    /// The least cost at these prices, without the operands', and a choice that has it unless time ran out.
    fn cut(&self, per_tick: u128, per_unit: u128, limits: &Limits<'_>) -> (u128, Option<Cut>) {
        let model = self.model;
        let node_vertex = |node: NodeId| 2 + node;
        let value_vertex = |value: ValueId| 2 + model.nodes.len() + value;
        let mut network = Network::new(value_vertex(model.values.len()));
        for value in (0..model.values.len()).filter(|&value| self.is_in_question(value)) {
            let facts = &model.values[value];
            let from = if self.is_needed[value] {
                SOURCE
            } else {
                value_vertex(value)
            };
            let to = facts.producer.map_or(SINK, node_vertex);
            network.add(from, to, per_unit * facts.least_size as u128);
        }
        for (at, node) in model.nodes.iter().enumerate() {
            let cost = match self.sides[at] {
                Side::Future => continue,
                Side::Open => 0,
                Side::Past if node.repeat == Repeat::Illegal => UNLIMITED,
                Side::Past => per_tick * node.ticks as u128,
            };
            network.add(node_vertex(at), SINK, cost);
            for &value in node.inputs.iter().filter(|&&value| !self.is_needed[value]) {
                network.add(node_vertex(at), value_vertex(value), UNLIMITED);
            }
        }
        let (flow, reached) = network.solve(limits);
        let runs_later = (0..model.nodes.len())
            .map(|node| reached[node_vertex(node)] || self.sides[node] == Side::Future);
        (
            flow,
            (!reached[SINK]).then(|| self.weigh(runs_later.collect())),
        )
    }
}
