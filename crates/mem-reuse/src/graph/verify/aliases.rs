//! Which tensors form one buffer, going by the graph's demands and by the permissions that the offsets use.

use std::ops::Range;

use kernel_graph::{Graph, TensorId};

use super::GraphViolation;
use crate::graph::{Placement, Rules};

/// How a tensor gets its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Fresh,
    ViewOf(TensorId),
    WrittenOver(TensorId),
}

pub(super) struct Aliases {
    pub(super) origins: Vec<Origin>,
    /// Whether each tensor lies in the whole that it is permitted to.
    pub(super) is_part: Vec<bool>,
    /// A number that the tensors of one buffer share, and only they.
    pub(super) buffer_of: Vec<u32>,
    /// Comparable within a buffer.
    offsets: Vec<u64>,
}

impl Aliases {
    pub(super) fn demanded(graph: &Graph) -> Self {
        let origin =
            |(_, tensor): (_, &kernel_graph::Tensor)| match (tensor.view_of(), tensor.overwrites())
            {
                (Some((base, _)), _) => Origin::ViewOf(base),
                (None, Some(old)) => Origin::WrittenOver(old),
                (None, None) => Origin::Fresh,
            };
        let (buffer_of, offsets) = graph
            .tensors()
            .map(|(id, _)| graph.root(id))
            .map(|(root, at)| (root.index() as u32, at))
            .unzip();
        Self {
            origins: graph.tensors().map(origin).collect(),
            is_part: vec![false; graph.tensors().len()],
            buffer_of,
            offsets,
        }
    }

    pub(super) fn of_placement(
        graph: &Graph,
        placement: &Placement,
        rules: Rules,
    ) -> Result<Self, GraphViolation> {
        let mut this = Self::demanded(graph);
        let is_planned = |id: TensorId| graph[graph.root(id).0].role().is_planned();
        for (id, tensor) in graph.tensors().filter(|&(id, _)| is_planned(id)) {
            this.offsets[id.index()] =
                placement
                    .tensor(id)
                    .ok_or_else(|| GraphViolation::Missing {
                        name: tensor.name().into(),
                    })?;
        }
        for (id, tensor) in graph.tensors().filter(|&(id, _)| is_planned(id)) {
            let offset = this.offsets[id.index()];
            let misplaced = |demand| GraphViolation::Misplaced {
                name: tensor.name().into(),
                offset,
                demand,
            };
            if offset
                .checked_add(tensor.bytes())
                .is_none_or(|end| end > placement.peak_bytes())
            {
                return Err(misplaced(format!(
                    "its {} bytes must end within the peak of {}",
                    tensor.bytes(),
                    placement.peak_bytes()
                )));
            }
            let lies_in = |this: &Self, (other, within): (TensorId, u64)| {
                is_planned(other) && this.offsets[other.index()].checked_add(within) == Some(offset)
            };
            if let Some((base, within)) = tensor.base().filter(|&base| !lies_in(&this, base)) {
                return Err(misplaced(format!(
                    "it must lie {within} bytes into `{}`",
                    graph[base].name()
                )));
            }
            if tensor.bytes() == 0 {
                continue;
            }
            let join = |this: &mut Self, other: TensorId| {
                let a = this.find(id.index() as u32);
                let b = this.find(other.index() as u32);
                this.buffer_of[a.max(b) as usize] = a.min(b);
            };
            // Where the graph itself ties the two together, the offsets take no permission.
            let is_untied = |&(whole, _): &(TensorId, u64)| graph.root(whole).0 != graph.root(id).0;
            if let Some((whole, within)) = tensor
                .may_lie_in()
                .filter(is_untied)
                .filter(|&whole| rules.concat_parts() && lies_in(&this, whole))
            {
                check_spare_bytes(graph, rules, id, whole, within).map_err(misplaced)?;
                this.is_part[id.index()] = true;
                join(&mut this, whole);
            }
            if tensor.base().is_some() {
                continue;
            }
            let overwritten = |&&old: &&TensorId| {
                rules.in_place() && graph[old].bytes() >= tensor.bytes() && lies_in(&this, (old, 0))
            };
            if let Some((base, _)) = tensor
                .may_view()
                .filter(|&base| rules.slice_views() && lies_in(&this, base))
            {
                this.origins[id.index()] = Origin::ViewOf(base);
                join(&mut this, base);
            } else if let Some(&old) = tensor.may_overwrite().iter().find(overwritten) {
                this.origins[id.index()] = Origin::WrittenOver(old);
                join(&mut this, old);
            }
        }
        for id in 0..this.buffer_of.len() as u32 {
            this.buffer_of[id as usize] = this.find(id);
        }
        Ok(this)
    }

    fn find(&mut self, mut id: u32) -> u32 {
        while self.buffer_of[id as usize] != id {
            let above = self.buffer_of[self.buffer_of[id as usize] as usize];
            (self.buffer_of[id as usize], id) = (above, above);
        }
        id
    }

    pub(super) fn bytes(&self, graph: &Graph, tensor: TensorId) -> Range<u64> {
        let offset = self.offsets[tensor.index()];
        offset..offset.saturating_add(graph[tensor].bytes())
    }
}

/// A part's producer may write into its padding, so that must not be another part's data.
fn check_spare_bytes(
    graph: &Graph,
    rules: Rules,
    part: TensorId,
    whole: TensorId,
    within: u64,
) -> Result<(), String> {
    let bytes = graph[part].bytes();
    if rules.profile().padded(bytes) == Some(bytes) || within + bytes == graph[whole].bytes() {
        return Ok(());
    }
    Err(format!(
        "its padding would cover other data of `{}`",
        graph[whole].name()
    ))
}
