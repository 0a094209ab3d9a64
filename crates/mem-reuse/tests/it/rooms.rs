//! What a placement's offsets mean, worked out naively: who aliases whom, and the room that each buffer owns.

use std::ops::Range;

use kernel_graph::{Graph, TensorId};
use mem_reuse::Placement;

pub(crate) struct Rooms {
    /// For each tensor, the base that its kernel leaves it in, writing nothing.
    pub(crate) viewed: Vec<Option<(TensorId, u64)>>,
    /// For each tensor, the input that it is written over by permission.
    pub(crate) replaced: Vec<Option<TensorId>>,
    pub(crate) is_part: Vec<bool>,
    /// Each tensor's buffer, and each buffer's bytes with padding and guards; empty outside the region.
    pub(crate) buffer_of: Vec<usize>,
    pub(crate) rooms: Vec<Range<usize>>,
}

impl Rooms {
    pub(crate) fn new(graph: &Graph, placement: &Placement) -> Self {
        let rules = placement.rules();
        let count = graph.tensors().len();
        let mut this = Self {
            viewed: vec![None; count],
            replaced: vec![None; count],
            is_part: vec![false; count],
            buffer_of: graph
                .tensors()
                .map(|(id, _)| graph.root(id).0.index())
                .collect(),
            rooms: vec![0..0; count],
        };
        for (id, tensor) in graph.tensors() {
            let lies_in = |&(other, within): &(TensorId, u64)| {
                let there = placement.tensor(other).map(|offset| offset + within);
                tensor.bytes() > 0 && there.is_some() && there == placement.tensor(id)
            };
            let is_free = tensor.base().is_none();
            let is_untied = |&(whole, _): &(TensorId, u64)| graph.root(whole).0 != graph.root(id).0;
            let whole = tensor
                .may_lie_in()
                .filter(|_| rules.concat_parts())
                .filter(is_untied)
                .filter(lies_in);
            let base = tensor
                .may_view()
                .filter(|_| is_free && rules.slice_views())
                .filter(lies_in);
            let old = tensor.may_overwrite().iter().copied().find(|&old| {
                let is_allowed = is_free && base.is_none() && rules.in_place();
                is_allowed && graph[old].bytes() >= tensor.bytes() && lies_in(&(old, 0))
            });
            this.viewed[id.index()] = tensor.view_of().or(base);
            this.replaced[id.index()] = old;
            this.is_part[id.index()] = whole.is_some();
            for other in [whole, base]
                .into_iter()
                .flatten()
                .map(|(other, _)| other)
                .chain(old)
            {
                this.join(id, other);
            }
        }
        let padded = |id: TensorId| rules.profile().padded(graph[id].bytes()).unwrap();
        for (id, _) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.base().is_none())
        {
            if let Some(offset) = placement.tensor(id) {
                this.widen(id, offset..offset + padded(id));
            }
        }
        let guard = rules.profile().guard_bytes();
        for (_, kernel) in graph.kernels().filter(|(_, kernel)| kernel.is_collective()) {
            for list in [kernel.inputs(), kernel.outputs()] {
                let first = list[0];
                let last = list[list.len() - 1];
                if let Some(offset) = placement.tensor(first) {
                    this.widen(first, offset.saturating_sub(guard)..offset);
                }
                if let Some(end) = placement.tensor(last).map(|offset| offset + padded(last)) {
                    this.widen(last, end..end + guard);
                }
            }
        }
        this
    }

    fn join(&mut self, a: TensorId, b: TensorId) {
        let from = self.buffer_of[a.index()];
        let to = self.buffer_of[b.index()];
        for buffer in self.buffer_of.iter_mut().filter(|buffer| **buffer == from) {
            *buffer = to;
        }
    }

    fn widen(&mut self, tensor: TensorId, bytes: Range<u64>) {
        let bytes = bytes.start as usize..bytes.end as usize;
        let room = &mut self.rooms[self.buffer_of[tensor.index()]];
        if Range::is_empty(room) {
            *room = bytes;
        } else if !bytes.is_empty() {
            *room = room.start.min(bytes.start)..room.end.max(bytes.end);
        }
    }
}
