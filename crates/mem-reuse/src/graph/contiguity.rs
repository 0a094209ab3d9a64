//! Turns lists of tensors that must lie back to back into rigid groups of buffers.

use std::ops::Range;

use kernel_graph::{Graph, KernelId, TensorId};

use super::storage::Storage;
use super::{PlanError, Profile};

pub(super) struct List<'a> {
    pub(super) tensors: &'a [TensorId],
    pub(super) collective: Option<KernelId>,
}

impl List<'_> {
    fn refuse(&self, graph: &Graph, problem: String) -> PlanError {
        let demand = self.collective.map_or("a contiguous list".into(), |id| {
            format!("collective `{}`", graph[id].name())
        });
        PlanError::Contiguity { demand, problem }
    }
}

pub(super) fn lists(graph: &Graph) -> impl Iterator<Item = List<'_>> {
    let collectives = graph.kernels().filter(|(_, kernel)| kernel.is_collective());
    let guarded = collectives.flat_map(|(id, kernel)| {
        [kernel.inputs(), kernel.outputs()].map(|tensors| List {
            tensors,
            collective: Some(id),
        })
    });
    guarded
        .chain(graph.contiguous().map(|tensors| List {
            tensors,
            collective: None,
        }))
        .filter(|list| !list.tensors.is_empty())
}

/// A store's place in its group.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) store: usize,
    /// Where the store's data starts, and what it occupies with padding and guards.
    pub(super) offset: u64,
    pub(super) extent: Range<u64>,
}

/// A weighted union-find: each store's parent, and its offset from that.
struct Forest(Vec<(usize, i128)>);

impl Forest {
    fn find(&mut self, mut store: usize) -> (usize, i128) {
        let mut offset = 0;
        while self.0[store].0 != store {
            let (parent, step) = self.0[store];
            let (grandparent, next_step) = self.0[parent];
            self.0[store] = (grandparent, step + next_step);
            offset += step + next_step;
            store = grandparent;
        }
        (store, offset)
    }
}

/// Every store that has bytes or is in a list, by group. Most groups have one member.
pub(super) fn groups(
    graph: &Graph,
    profile: Profile,
    storage: &Storage,
) -> Result<Vec<Vec<Member>>, PlanError> {
    let padded = |tensor: TensorId| {
        i128::from(
            profile
                .padded(graph[tensor].bytes())
                .expect("sizes were checked"),
        )
    };
    let mut extents: Vec<Range<i128>> = storage
        .stores
        .iter()
        .map(|store| 0..store.bytes.into())
        .collect();
    let mut forest = Forest((0..extents.len()).map(|store| (store, 0)).collect());
    for list in lists(graph) {
        let name = |tensor: TensorId| graph[tensor].name();
        let tensors: Vec<TensorId> = list
            .tensors
            .iter()
            .copied()
            .filter(|&tensor| padded(tensor) > 0)
            .collect();
        for pair in tensors.windows(2) {
            let [left, right] = [pair[0], pair[1]];
            let contradiction = || {
                list.refuse(graph, format!(
                "`{}` cannot lie right after `{}`, as a view or another such demand puts it elsewhere", name(right), name(left)
            ))
            };
            let (Some(left_home), Some(right_home)) = (storage.home(left), storage.home(right))
            else {
                let ((left_root, left_offset), (right_root, right_offset)) =
                    (graph.root(left), graph.root(right));
                if left_root == right_root
                    && i128::from(left_offset) + padded(left) == i128::from(right_offset)
                {
                    continue;
                }
                let outside = name(if storage.home(left).is_none() {
                    left
                } else {
                    right
                });
                return Err(list.refuse(
                    graph,
                    format!("`{outside}` lies outside the planned region"),
                ));
            };
            let ((left_root, left_at), (right_root, right_at)) =
                (forest.find(left_home.0), forest.find(right_home.0));
            let shift = left_at + i128::from(left_home.1) + padded(left)
                - right_at
                - i128::from(right_home.1);
            if shift % i128::from(profile.alignment()) != 0
                || (left_root == right_root && shift != 0)
            {
                return Err(contradiction());
            }
            forest.0[right_root] = (left_root, shift);
        }
        let guard = i128::from(profile.guard_bytes());
        if let (Some(&first), Some(&last), true) = (
            tensors.first(),
            tensors.last(),
            list.collective.is_some() && guard > 0,
        ) {
            for (tensor, reach) in [(first, -guard), (last, padded(last) + guard)] {
                if let Some((store, offset)) = storage.home(tensor) {
                    let edge = i128::from(offset) + reach;
                    let extent = &mut extents[store];
                    *extent =
                        extent.start.min(edge.div_euclid(guard) * guard)..extent.end.max(edge);
                }
            }
        }
    }
    let mut placed: Vec<(usize, i128, usize)> = (0..extents.len())
        .filter(|&store| !extents[store].is_empty())
        .map(|store| (forest.find(store), store))
        .map(|((root, offset), store)| (root, offset + extents[store].start, store))
        .collect();
    placed.sort_unstable();
    let group = |members: &[(usize, i128, usize)]| {
        let member = |&(_, start, store): &(usize, i128, usize)| {
            let start = start - members[0].1;
            let extent = &extents[store];
            Member {
                store,
                offset: (start - extent.start) as u64,
                extent: start as u64..(start + extent.end - extent.start) as u64,
            }
        };
        members.iter().map(member).collect()
    };
    Ok(placed.chunk_by(|a, b| a.0 == b.0).map(group).collect())
}
