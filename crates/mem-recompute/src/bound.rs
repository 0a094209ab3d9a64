//! Lower bounds, from the moment at which one node first runs.
//!
//! By then its ancestors have run and its descendants have not. Whatever a later run reads is alive now or is
//! made later, which costs time if an ancestor makes it. With a price on memory, the cheapest choice is a minimum
//! cut, and at every price the cut less the price of the budget is a bound. All of it is in whole numbers.

use std::cmp::Reverse;

use crate::flow::{Network, SINK, SOURCE, UNLIMITED};
use crate::limits::Limits;
use crate::model::{Freedom, Model, NodeId, STEP_TICKS, Value, ValueId};
use crate::timeline::Timeline;

/// The moments that are tried for a bound, before the search and after it.
pub(crate) const MOMENTS: usize = 3;
/// The share of the step after which a node is late.
const LATE: f64 = 0.9;
/// The search for the best price usually ends within a dozen cuts.
const MAX_CUTS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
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

/// A bound on the ticks of the repeats, for every budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    budget: f64,
    ticks: f64,
    ticks_per_unit: f64,
}

impl Line {
    pub(crate) fn at(&self, budget: f64) -> f64 {
        self.ticks - (budget - self.budget) * self.ticks_per_unit
    }
}

/// What one moment says about a budget.
#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) least_ticks: i64,
    pub(crate) lines: Vec<Line>,
    /// The cuts on either side of the budget at the best price.
    pub(crate) over: Cut,
    pub(crate) within: Cut,
}

#[derive(Debug)]
pub(crate) struct Moment<'a> {
    model: &'a Model<'a>,
    pub(crate) node: NodeId,
    sides: Vec<Side>,
    /// The values that no choice concerns: the node's operands, and those that are left out.
    is_settled: Vec<bool>,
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
    let timeline = Timeline::new(model, sequence);
    let mut loads: Vec<_> = timeline
        .run_loads()
        .map(|(run, load)| (run.node, load))
        .collect();
    loads.retain(|&(node, _)| !std::mem::replace(&mut has_run[node], true));
    loads.sort_by_key(|&(node, load)| Reverse((load, node)));
    loads.iter().take(count).map(|&(node, _)| node).collect()
}

/// With a link, the fullest node near the end of the given order. Little time is left there to hide a copy in.
pub(crate) fn late_crowded_node(model: &Model<'_>) -> Option<NodeId> {
    model.link?;
    let timeline = Timeline::new(model, &model.given_order());
    let mut ticks = 0;
    let late = timeline.run_loads().filter(|(run, _)| {
        ticks += model.nodes[run.node].ticks;
        ticks as f64 > LATE * STEP_TICKS
    });
    let (run, _) = late.max_by_key(|&(_, load)| load)?;
    Some(run.node)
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
        let mut is_settled = vec![false; model.values.len()];
        for &value in model.nodes[node]
            .inputs
            .iter()
            .chain(&model.nodes[node].outputs)
        {
            is_settled[value] = true;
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
            is_settled,
            is_needed,
        }
    }

    /// Counts these values only where they are operands.
    pub(crate) fn without(mut self, is_left_out: impl Fn(&Value) -> bool) -> Self {
        for (is_settled, value) in self.is_settled.iter_mut().zip(&self.model.values) {
            *is_settled |= is_left_out(value);
        }
        self
    }

    pub(crate) fn side(&self, node: NodeId) -> Side {
        self.sides[node]
    }

    /// What is alive if nothing runs later than it has to.
    pub(crate) fn plain_load(&self) -> i64 {
        self.plain_cut().load
    }

    fn plain_cut(&self) -> Cut {
        self.weigh(
            self.sides
                .iter()
                .map(|&side| side == Side::Future)
                .collect(),
        )
    }

    /// No schedule has less alive at this moment.
    pub(crate) fn least_load(&self, limits: &Limits<'_>) -> i64 {
        operand_load(self.model, self.node) + self.cut(0, 1, limits).0 as i64
    }

    pub(crate) fn judge(&self, budget: i64, limits: &Limits<'_>) -> Verdict {
        let mut over = self.plain_cut();
        let mut least_ticks = 0;
        let mut lines = Vec::new();
        if over.load <= budget {
            let within = over.clone();
            return Verdict {
                least_ticks,
                lines,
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
            lines.push(Line {
                budget: budget as f64,
                ticks: bound as f64 - 1.0,
                ticks_per_unit: per_unit as f64 / per_tick as f64,
            });
            let worth = |cut: &Cut| per_tick * cut.ticks as u128 + per_unit * cut.load as u128;
            match cut.filter(|cut| worth(cut) < worth(&over)) {
                Some(cut) if cut.load > budget => over = cut,
                Some(cut) => within = cut,
                None => break,
            }
        }
        Verdict {
            least_ticks,
            lines,
            over,
            within,
        }
    }

    /// Whether a choice decides if the value is alive.
    fn is_in_question(&self, value: ValueId) -> bool {
        let producer = self.model.values[value].producer;
        !self.is_settled[value] && producer.is_none_or(|node| self.sides[node] != Side::Future)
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
            ticks += if self.side(at) == Side::Past {
                node.ticks
            } else {
                0
            };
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
                Side::Past if node.repeat == Freedom::Illegal => UNLIMITED,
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
