//! A finished plan and what it tells about itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use kernel_graph::{Graph, KernelId, TensorId};

use super::Placement;
use crate::{Buffer, Fit, Load};

/// What a buffer was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Occupant {
    /// A tensor, with all that aliases it.
    Tensor(TensorId),
    /// A kernel's workspace, by index.
    Workspace(KernelId, usize),
    /// The scratch area of a kernel's bodies.
    Bodies(KernelId),
}

impl Occupant {
    /// A name for people.
    pub fn name(self, graph: &Graph) -> String {
        match self {
            Occupant::Tensor(tensor) => graph[tensor].name().to_owned(),
            Occupant::Workspace(kernel, index) => {
                format!("{} (workspace {index})", graph[kernel].name())
            }
            Occupant::Bodies(kernel) => format!("{} (bodies)", graph[kernel].name()),
        }
    }
}

/// One buffer of a plan: a tensor with its views, in-place results and parts, or a kernel's scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedBuffer {
    pub(super) owner: Occupant,
    pub(super) tensors: Box<[TensorId]>,
    pub(super) bytes: Range<u64>,
    pub(super) steps: Range<usize>,
    pub(super) users: Box<[KernelId]>,
}

impl PlannedBuffer {
    /// What it was made for.
    pub fn owner(&self) -> Occupant {
        self.owner
    }

    /// Every tensor that lies in it.
    pub fn tensors(&self) -> &[TensorId] {
        &self.tensors
    }

    /// The offsets that it occupies, with padding and guards.
    pub fn byte_range(&self) -> Range<u64> {
        self.bytes.clone()
    }

    /// The positions in the plan's order at which it is alive.
    pub fn steps(&self) -> Range<usize> {
        self.steps.clone()
    }

    /// The kernels that read or write it, in the plan's order.
    pub fn users(&self) -> &[KernelId] {
        &self.users
    }
}

/// Sums of padded sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// All buffers of tensors.
    pub tensor_bytes: u64,
    /// All workspaces and body areas.
    pub workspace_bytes: u64,
    /// The part of `workspace_bytes` that lies on bytes which an earlier buffer held.
    pub reused_workspace_bytes: u64,
    /// The largest workspaces, largest first; as many as one kernel has at most.
    pub largest_workspaces: Vec<u64>,
}

/// A verified [`Placement`], and how good it is.
///
/// Methods that take a graph need the one that was planned, and may panic on another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(super) placement: Placement,
    pub(super) buffers: Vec<PlannedBuffer>,
    pub(super) lower_bound: u64,
    pub(super) no_reuse: u64,
    pub(super) weights: u64,
    pub(super) given_order_peak_bytes: Option<u64>,
}

impl Plan {
    /// The offsets and the kernel order.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Gives up all but the placement, which is what a runtime needs.
    pub fn into_placement(self) -> Placement {
        self.placement
    }

    /// The size of the planned region, which holds no weights.
    pub fn peak_bytes(&self) -> u64 {
        self.placement.peak_bytes()
    }

    /// The weight of the heaviest set of buffers that all conflict, or more where the search has proved more.
    ///
    /// It holds for the kernel orders and the aliases that were tried: with each kind of permission taken
    /// greedily or switched off, but not every mixture of single ones.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound
    }

    /// The region's size if only `view_of` and `overwrites` shared bytes.
    pub fn no_reuse_bytes(&self) -> u64 {
        self.no_reuse
    }

    /// The padded size of all weights, those of bodies included.
    pub fn weight_bytes(&self) -> u64 {
        self.weights
    }

    /// Whether the peak meets the lower bound.
    pub fn is_optimal(&self) -> bool {
        self.peak_bytes() == self.lower_bound
    }

    /// What is known about fitting the region and the weights into `capacity` bytes.
    pub fn fit(&self, capacity: u64) -> Fit {
        Fit::of(
            self.peak_bytes() + self.weights,
            self.lower_bound + self.weights,
            capacity,
        )
    }

    /// The peak without reordering, if the rules asked for it.
    pub fn given_order_peak_bytes(&self) -> Option<u64> {
        self.given_order_peak_bytes
    }

    /// The buffers that have any bytes.
    pub fn buffers(&self) -> &[PlannedBuffer] {
        &self.buffers
    }

    /// The fullest position in the plan's order, and the indices of the [`buffers`](Self::buffers) alive there.
    pub fn max_load(&self) -> Load {
        let plain = |b: &PlannedBuffer| {
            Buffer::new(
                "",
                b.steps.start as i64..b.steps.end as i64,
                b.bytes.end - b.bytes.start,
            )
        };
        Load::max_of(&self.buffers.iter().map(plain).collect::<Vec<_>>())
    }

    /// Sums for tensors and workspaces.
    pub fn totals(&self, graph: &Graph) -> Totals {
        let mut totals = Totals::default();
        for (buffer, inherited) in self.buffers.iter().zip(inheritances(&self.buffers)) {
            let bytes = buffer.bytes.end - buffer.bytes.start;
            if matches!(buffer.owner, Occupant::Tensor(_)) {
                totals.tensor_bytes += bytes;
            } else {
                totals.workspace_bytes += bytes;
                totals.reused_workspace_bytes += inherited
                    .iter()
                    .map(|(_, bytes)| bytes.end - bytes.start)
                    .sum::<u64>();
                totals
                    .largest_workspaces
                    .extend(matches!(buffer.owner, Occupant::Workspace(..)).then_some(bytes));
            }
        }
        totals
            .largest_workspaces
            .sort_unstable_by_key(|&bytes| Reverse(bytes));
        totals.largest_workspaces.truncate(
            graph
                .kernels()
                .map(|(_, kernel)| kernel.workspaces().len())
                .max()
                .unwrap_or(0),
        );
        totals
    }
}

/// For each buffer, the last holder of each stretch of its bytes that had one.
pub(super) fn inheritances(buffers: &[PlannedBuffer]) -> Vec<Vec<(usize, Range<u64>)>> {
    let mut by_birth: Vec<usize> = (0..buffers.len()).collect();
    by_birth.sort_by_key(|&index| (buffers[index].steps.start, !buffers[index].users.is_empty()));
    let mut holders: BTreeMap<u64, (u64, usize)> = BTreeMap::new();
    let mut inherited = vec![Vec::new(); buffers.len()];
    for index in by_birth {
        let Range { start, end } = buffers[index].bytes;
        while let Some((&from, &(to, holder))) = holders
            .range(..end)
            .next_back()
            .filter(|(_, (to, _))| *to > start)
        {
            holders.remove(&from);
            holders.extend((from < start).then_some((from, (start, holder))));
            holders.extend((end < to).then_some((end, (to, holder))));
            inherited[index].push((holder, from.max(start)..to.min(end)));
        }
        inherited[index].reverse();
        holders.insert(start, (end, index));
    }
    inherited
}
