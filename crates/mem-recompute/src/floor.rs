//! The least memory that any schedule needs.

use std::cmp::Reverse;

use kernel_graph::{Graph, KernelId};
use mem_reuse::{Plan, Search};

use crate::bound::{MOMENTS, Moment, crowded_nodes, late_crowded_node, operand_load};
use crate::limits::Limits;
use crate::model::{Freedom, Model};
use crate::{Costs, Means};

/// What keeps every schedule from being smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FloorCause {
    /// The outputs are all alive at the end.
    Outputs,
    /// This kernel's operands and workspaces are alive together.
    Operands(KernelId),
    /// While this kernel runs, so are results that are needed later and can be neither made again nor moved.
    Unrepeatable(KernelId),
    /// While this kernel runs, the host is too small for all that cannot be made again.
    Host(KernelId),
}

/// A size that no schedule can go below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Floor {
    /// The size with the inputs. It counts weights only with a link, and then those that are on the device.
    pub bytes: u64,
    /// The least capacity, which always counts the weights.
    pub total_bytes: u64,
    /// What sets it.
    pub cause: FloorCause,
}

/// The least memory that any schedule needs, as far as can be proved quickly, under the rules of a plan of `graph`.
///
/// # Panics
/// If the plan is of another graph.
pub fn floor(graph: &Graph, plain: &Plan, means: impl Into<Means>, search: &Search) -> Floor {
    let model = Model::new(graph, &Costs::of(graph), &means.into(), plain);
    floor_of(&model, &Limits::new(search))
}

pub(crate) fn floor_of(model: &Model<'_>, limits: &Limits<'_>) -> Floor {
    let kept = (model.values.iter()).filter(|value| value.is_kept && !value.is_weight);
    let mut highest = model.least_fixed + kept.map(|value| value.least_size).sum::<i64>();
    let mut cause = FloorCause::Outputs;
    let mut raise = |load: i64, by: FloorCause| {
        if load > highest {
            highest = load;
            cause = by;
        }
    };
    let mut nodes = model.given_order();
    let crowded = crowded_nodes(model, &nodes, MOMENTS);
    nodes.sort_by_cached_key(|&node| Reverse(operand_load(model, node)));
    nodes.truncate(MOMENTS);
    for &node in &nodes {
        let kernel = model.nodes[node].kernel;
        raise(operand_load(model, node), FloorCause::Operands(kernel));
    }
    let host_bytes = model.link.and_then(|link| link.host_bytes);
    for node in nodes
        .into_iter()
        .chain(crowded)
        .chain(late_crowded_node(model))
    {
        let kernel = model.nodes[node].kernel;
        let moment = Moment::new(model, node);
        let beyond_host = host_bytes.map(|bytes| {
            let room = bytes.saturating_add(model.padding_bytes());
            moment.least_load(limits) - model.units(room.saturating_add(model.unit - 1))
        });
        let moment = moment.without(|value| value.moving != Freedom::Illegal);
        raise(moment.least_load(limits), FloorCause::Unrepeatable(kernel));
        raise(beyond_host.unwrap_or(0), FloorCause::Host(kernel));
    }
    let bytes = model.bytes(highest);
    Floor {
        bytes,
        total_bytes: bytes.saturating_add(model.bytes_outside),
        cause,
    }
}
