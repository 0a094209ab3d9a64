//! A first schedule, from the cuts that a bound found.

use crate::bound::{Moment, Verdict};
use crate::found::Found;
use crate::limits::Limits;
use crate::model::{Model, NodeId, ValueId};

/// How often a cut is made for a lower budget.
const AIMS: usize = 3;

/// A schedule within the budget, if a cut gives one. A moment counts only what no order can avoid, so the cut is made
/// for as much less as the given order overshoots.
pub(crate) fn within(
    model: &Model<'_>,
    moment: &Moment<'_>,
    budget: i64,
    limits: &Limits<'_>,
) -> Option<Found> {
    let mut aim = budget;
    for _ in 0..AIMS {
        let verdict = moment.judge(aim, limits);
        let found = Found::of_sequence(model, &from_cuts(model, moment, &verdict, aim));
        if found.peak <= budget {
            return Some(found);
        }
        aim -= found.peak - budget;
        if aim < 0 {
            break;
        }
    }
    None
}

/// Drops what the cuts drop at their moment, and remakes each value once, just before it is next read.
pub(crate) fn from_cuts(
    model: &Model<'_>,
    moment: &Moment<'_>,
    verdict: &Verdict,
    budget: i64,
) -> Vec<NodeId> {
    // Equal layers tie at the best price. The earliest give way, as they make room for longest.
    let mixed = |border: usize| {
        let within = &verdict.within.runs_later[..border];
        moment.weigh([within, &verdict.over.runs_later[border..]].concat())
    };
    let borders = model.given_order();
    let border = borders.partition_point(|&border| mixed(border).load > budget);
    let mut is_dropped = mixed(border).runs_later;
    for (node, is_dropped) in is_dropped.iter_mut().enumerate() {
        *is_dropped &= node < moment.node && model.may_repeat(node);
    }

    let mut sequence: Vec<NodeId> = (0..=moment.node).collect();
    let mut remake = |values: &[ValueId], place: NodeId, sequence: &mut Vec<NodeId>| {
        let start = sequence.len();
        let mut wanted = values.to_vec();
        while let Some(value) = wanted.pop() {
            let Some(node) = model.values[value].producer else {
                continue;
            };
            let mut later = model.nodes[node].later.iter();
            if std::mem::take(&mut is_dropped[node])
                && later.all(|edge| !edge.binds_repeats() || edge.node >= place)
            {
                sequence.push(node);
                wanted.extend(&model.nodes[node].inputs);
            }
        }
        sequence[start..].sort_unstable();
    };
    for node in moment.node + 1..model.nodes.len() {
        remake(&model.nodes[node].inputs, node, &mut sequence);
        sequence.push(node);
    }
    for value in (0..model.values.len()).filter(|&value| model.values[value].is_kept) {
        remake(&[value], model.nodes.len(), &mut sequence);
    }
    sequence
}
