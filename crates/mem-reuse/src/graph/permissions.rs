//! Takes up the graph's permissions to alias, where they are safe and save memory.
//!
//! A *value* is a tensor that is not a view, together with its views. In-place writes are chosen first;
//! slices and parts then go only where no in-place write can spoil them.

use std::ops::Range;

use kernel_graph::{Graph, TensorId};
use smallvec::SmallVec;

use super::Rules;
use super::contiguity::lists;
use super::load_tree::LoadTree;
use super::precedence::Precedence;
use super::storage::{Storage, is_kept};

/// Parts nested deeper than this many tensors stay apart, as moving them again and again is quadratic.
const MAX_MOVED_TOUCHES: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InPlace {
    Everywhere,
    /// A part of a Concat is written straight there instead.
    NotForParts,
    Nowhere,
}

/// The kinds of permission to take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kinds {
    pub(super) in_place: InPlace,
    pub(super) parts: bool,
    pub(super) slices: bool,
}

#[derive(Clone, Debug, Default)]
struct Value {
    uses: SmallVec<[u32; 4]>,
    last_use: u32,
    is_kept: bool,
    is_overwritten: bool,
}

/// Store `inner` would move to `offset` in the store that is being considered.
#[derive(Clone, Copy)]
struct Merge {
    inner: usize,
    offset: u64,
}

pub(super) struct Permissions<'a> {
    graph: &'a Graph,
    rules: Rules,
    precedence: &'a Precedence,
    storage: &'a mut Storage,
    value_of: Vec<TensorId>,
    values: Vec<Value>,
    /// Stores that stay as they are: their place is dictated, or their history is not a simple chain.
    is_frozen: Vec<bool>,
    loads: LoadTree,
}

impl<'a> Permissions<'a> {
    pub(super) fn take(
        graph: &'a Graph,
        rules: Rules,
        kinds: Kinds,
        precedence: &'a Precedence,
        storage: &'a mut Storage,
    ) {
        let mut this = Self::new(graph, rules, precedence, storage);
        let outputs = || {
            precedence
                .order
                .iter()
                .map(|&kernel| graph[kernel].outputs())
        };
        let may_write_in_place = |output: &&TensorId| match kinds.in_place {
            InPlace::Everywhere => true,
            InPlace::NotForParts => graph[**output].may_lie_in().is_none(),
            InPlace::Nowhere => false,
        };
        outputs()
            .flatten()
            .filter(may_write_in_place)
            .for_each(|&output| this.write_in_place(output));
        for outputs in outputs() {
            if kinds.slices {
                this.view_slices(outputs);
            }
            outputs
                .iter()
                .filter(|_| kinds.parts)
                .for_each(|&whole| this.place_parts(whole));
        }
    }

    fn new(
        graph: &'a Graph,
        rules: Rules,
        precedence: &'a Precedence,
        storage: &'a mut Storage,
    ) -> Self {
        let value_of = values_of(graph);
        let mut values = vec![Value::default(); value_of.len()];
        let mut is_frozen = vec![false; storage.stores.len()];
        let mut freeze = |tensor| {
            storage
                .home(tensor)
                .iter()
                .for_each(|&(store, _)| is_frozen[store] = true)
        };
        for (id, tensor) in graph.tensors() {
            let value = &mut values[value_of[id.index()].index()];
            value.uses.extend(
                tensor
                    .producer()
                    .iter()
                    .chain(tensor.readers())
                    .map(|&kernel| precedence.time(kernel)),
            );
            value.is_kept |= is_kept(tensor, rules);
            let overwritten_again = tensor.overwrites().is_some_and(|old| {
                std::mem::replace(
                    &mut values[value_of[old.index()].index()].is_overwritten,
                    true,
                )
            });
            if overwritten_again || tensor.lifelong().is_some() {
                freeze(id);
            }
        }
        values
            .iter_mut()
            .for_each(|value| value.last_use = value.uses.iter().copied().max().unwrap_or(0));
        graph
            .kernels()
            .flat_map(|(_, kernel)| kernel.updates())
            .for_each(|&tensor| freeze(tensor));
        lists(graph)
            .flat_map(|list| list.tensors)
            .for_each(|&tensor| freeze(tensor));
        let mut loads = LoadTree::new(precedence.end() + 1);
        storage
            .stores
            .iter()
            .for_each(|store| loads.add(&store.span(precedence.end()), store.bytes.into()));
        Self {
            graph,
            rules,
            precedence,
            storage,
            value_of,
            values,
            is_frozen,
            loads,
        }
    }

    fn value(&self, tensor: TensorId) -> &Value {
        &self.values[self.value_of[tensor.index()].index()]
    }

    fn movable_home(&self, tensor: TensorId) -> Option<(usize, u64)> {
        self.storage
            .home(tensor)
            .filter(|&(store, _)| !self.is_frozen[store] && self.graph[tensor].bytes() > 0)
    }

    /// The tensor's store, if the tensor is all of it.
    fn own_store(&self, tensor: TensorId) -> Option<usize> {
        let (store, _) = self.movable_home(tensor)?;
        let super::Owner::Tensor(owner) = self.storage.stores[store].owner else {
            return None;
        };
        (self.graph[owner].bytes() == self.graph[tensor].bytes()).then_some(store)
    }

    /// The tensor's store, if the tensor is the first value in it.
    fn fresh_store(&self, tensor: TensorId) -> Option<usize> {
        self.own_store(tensor)
            .filter(|&store| self.storage.stores[store].owner == super::Owner::Tensor(tensor))
    }

    /// Whether `inner` at `offset` in `outer` is aligned, and its padding covers no data.
    fn meets_profile(&self, inner: TensorId, outer: TensorId, offset: u64) -> bool {
        let (profile, bytes) = (self.rules.profile(), self.graph[inner].bytes());
        let Some((store, outer_offset)) = self.storage.home(outer) else {
            return false;
        };
        let super::Owner::Tensor(owner) = self.storage.stores[store].owner else {
            return false;
        };
        (outer_offset + offset).is_multiple_of(profile.alignment())
            && (profile.padded(bytes) == Some(bytes)
                || outer_offset + offset + bytes == self.graph[owner].bytes())
    }

    fn write_in_place(&mut self, output: TensorId) {
        let (graph, tensor) = (self.graph, &self.graph[output]);
        let (Some(inner), Some(kernel)) = (self.fresh_store(output), tensor.producer()) else {
            return;
        };
        let time = self.precedence.time(kernel);
        for &input in tensor.may_overwrite() {
            let Some((outer, offset)) = self.movable_home(input) else {
                continue;
            };
            let value = self.value(input);
            // Only the very same bytes can be read and written element by element.
            let is_clear = |&other: &TensorId| match self.storage.home(other) {
                Some((store, at)) if store == outer => {
                    at == offset && graph[other].bytes() == graph[input].bytes()
                }
                _ => true,
            };
            let is_whole = self.own_store(input).is_some();
            if value.last_use == time
                && !value.is_kept
                && !value.is_overwritten
                && tensor.bytes() <= graph[input].bytes()
                && (is_whole || self.meets_profile(output, input, 0))
                && graph[kernel].inputs().iter().all(is_clear)
                && graph[kernel].outputs().iter().all(|&other| {
                    self.storage
                        .home(other)
                        .is_none_or(|(store, _)| store != outer)
                })
                && value
                    .uses
                    .iter()
                    .all(|&used| self.precedence.reaches(used, time))
                && self.merge_unless_costly(outer, &[Merge { inner, offset }], false)
            {
                self.values[self.value_of[input.index()].index()].is_overwritten = true;
                return;
            }
        }
    }

    fn view_slices(&mut self, outputs: &[TensorId]) {
        let slice = |&output: &TensorId| {
            let (base, offset) = self.graph[output].may_view()?;
            let (inner, (outer, base_offset)) =
                (self.fresh_store(output)?, self.movable_home(base)?);
            let is_safe = !self.value(output).is_overwritten && !self.value(base).is_overwritten;
            (is_safe && self.meets_profile(output, base, offset)).then_some((
                outer,
                Merge {
                    inner,
                    offset: base_offset + offset,
                },
            ))
        };
        let slices: Vec<(usize, Merge)> = outputs.iter().filter_map(slice).collect();
        for same_base in slices.chunk_by(|a, b| a.0 == b.0) {
            let merges: Vec<Merge> = same_base.iter().map(|&(_, merge)| merge).collect();
            self.merge_all_or_some(same_base[0].0, &merges, false);
        }
    }

    fn place_parts(&mut self, whole: TensorId) {
        let graph = self.graph;
        let (Some(outer), Some(kernel)) = (self.fresh_store(whole), graph[whole].producer()) else {
            return;
        };
        let time = self.precedence.time(kernel);
        let part = |&part: &TensorId| {
            let (_, offset) = graph[part]
                .may_lie_in()
                .filter(|&(target, _)| target == whole)?;
            let inner = self.own_store(part)?;
            let store = &self.storage.stores[inner];
            let is_done_by_then = || {
                !store.to_end
                    && store
                        .touches
                        .iter()
                        .all(|&used| self.precedence.reaches(used, time))
            };
            let is_safe = graph[part].bytes() < graph[whole].bytes()
                && store.touches.len() <= MAX_MOVED_TOUCHES
                && !self.value(part).is_overwritten
                && (!self.value(whole).is_overwritten || is_done_by_then());
            (is_safe && self.meets_profile(part, whole, offset))
                .then_some((Merge { inner, offset }, graph[part].bytes()))
        };
        let mut parts: Vec<(Merge, u64)> = graph[kernel].inputs().iter().filter_map(part).collect();
        parts.sort_by_key(|(merge, _)| merge.inner);
        parts.dedup_by_key(|(merge, _)| merge.inner);
        parts.sort_by_key(|(merge, _)| merge.offset);
        parts.dedup_by(|(next, _), (kept, bytes)| next.offset < kept.offset + *bytes);
        let merges: Vec<Merge> = parts.into_iter().map(|(merge, _)| merge).collect();
        self.merge_all_or_some(outer, &merges, true);
    }

    fn merge_all_or_some(&mut self, outer: usize, merges: &[Merge], is_fresh: bool) {
        if !merges.is_empty() && !self.merge_unless_costly(outer, merges, is_fresh) {
            for &merge in merges {
                self.merge_unless_costly(outer, &[merge], is_fresh);
            }
        }
    }

    /// A merged store is alive for as long as any of its members, which can outweigh the copy that it saves.
    fn merge_unless_costly(&mut self, outer: usize, merges: &[Merge], is_fresh: bool) -> bool {
        let weighed = |store: usize| {
            let store = &self.storage.stores[store];
            (store.span(self.precedence.end()), i128::from(store.bytes))
        };
        let apart: Vec<(Range<u32>, i128)> = merges
            .iter()
            .map(|merge| merge.inner)
            .chain([outer])
            .map(weighed)
            .collect();
        let (span, bytes) = weighed(outer);
        let span = apart.iter().fold(span, |hull, (span, _)| {
            hull.start.min(span.start)..hull.end.max(span.end)
        });
        let before = self.loads.max(&span);
        let shift = |loads: &mut LoadTree, sign: i128| {
            apart
                .iter()
                .for_each(|(span, bytes)| loads.add(span, -sign * bytes));
            loads.add(&span, sign * bytes);
        };
        shift(&mut self.loads, 1);
        let is_worthwhile = self.loads.max(&span) <= before;
        if is_worthwhile {
            merges.iter().for_each(|merge| {
                self.storage
                    .merge(merge.inner, outer, merge.offset, is_fresh)
            });
        } else {
            shift(&mut self.loads, -1);
        }
        is_worthwhile
    }
}

/// For each tensor, the nearest one up its chain of views that is no view.
fn values_of(graph: &Graph) -> Vec<TensorId> {
    let mut values: Vec<TensorId> = graph
        .tensors()
        .map(|(id, tensor)| tensor.view_of().map_or(id, |(base, _)| base))
        .collect();
    // Pointer jumping halves every chain in each round.
    while (0..values.len())
        .filter(|&at| {
            let above = values[values[at].index()];
            std::mem::replace(&mut values[at], above) != above
        })
        .count()
        > 0
    {}
    values
}
