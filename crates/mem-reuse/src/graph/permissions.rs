//! Takes up the graph's permissions to alias, where they are safe and save memory.
//!
//! A *value* is a tensor that is not a view, together with its views. In-place writes are chosen first;
//! slices and parts then go only where no in-place write can spoil them.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use kernel_graph::{Graph, Kernel, TensorId};
use smallvec::SmallVec;

use super::Rules;
use super::contiguity::lists;
use super::load_tree::LoadTree;
use super::precedence::Precedence;
use super::storage::{Storage, is_kept};
use crate::solver::Stop;

/// A part with more uses than this stays out of a whole that is written over, as checking each use at each
/// level of nesting would be quadratic.
const MAX_CHECKED_TOUCHES: usize = 2_000;
/// Kernels between two looks at the clock.
const POLL_KERNELS: usize = 256;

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
    /// Returns whether it got to the end before `stop`. What it has taken by then is safe.
    pub(super) fn take(
        graph: &'a Graph,
        rules: Rules,
        kinds: Kinds,
        precedence: &'a Precedence,
        storage: &'a mut Storage,
        stop: &Stop,
    ) -> bool {
        let mut this = Self::new(graph, rules, precedence, storage);
        // The first few kernels are taken whatever the time, so that a small graph always gets its aliases.
        let is_late = |at: usize| at % POLL_KERNELS == POLL_KERNELS - 1 && stop.is_due();
        for (at, &kernel) in precedence.order.iter().enumerate() {
            if is_late(at) {
                return false;
            }
            this.write_outputs_in_place(&graph[kernel], kinds.in_place);
        }
        for (at, &kernel) in precedence.order.iter().enumerate() {
            if is_late(at) {
                return false;
            }
            if kinds.slices {
                this.view_slices(graph[kernel].outputs());
            }
            if kinds.parts {
                this.place_inputs(&graph[kernel]);
            }
        }
        true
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
            if let Some((store, _)) = storage.home(tensor) {
                is_frozen[store] = true;
            }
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
        let super::Occupant::Tensor(owner) = self.storage.stores[store].owner else {
            return None;
        };
        (self.graph[owner].bytes() == self.graph[tensor].bytes()).then_some(store)
    }

    /// The tensor's store, if the tensor is the first value in it.
    fn fresh_store(&self, tensor: TensorId) -> Option<usize> {
        self.own_store(tensor)
            .filter(|&store| self.storage.stores[store].owner == super::Occupant::Tensor(tensor))
    }

    /// Whether `inner` at `offset` in `outer` is aligned, and its padding covers no data.
    fn meets_profile(&self, inner: TensorId, outer: TensorId, offset: u64) -> bool {
        let profile = self.rules.profile();
        let bytes = self.graph[inner].bytes();
        let Some((store, outer_offset)) = self.storage.home(outer) else {
            return false;
        };
        let super::Occupant::Tensor(owner) = self.storage.stores[store].owner else {
            return false;
        };
        (outer_offset + offset).is_multiple_of(profile.alignment())
            && (profile.padded(bytes) == Some(bytes)
                || outer_offset + offset + bytes == self.graph[owner].bytes())
    }

    fn write_outputs_in_place(&mut self, kernel: &Kernel, choice: InPlace) {
        let graph = self.graph;
        let is_candidate = |output: &&TensorId| match choice {
            _ if graph[**output].may_overwrite().is_empty() => false,
            InPlace::Everywhere => true,
            InPlace::NotForParts => graph[**output].may_lie_in().is_none(),
            InPlace::Nowhere => false,
        };
        if !kernel.outputs().iter().any(|output| is_candidate(&output)) {
            return;
        }
        // Only the very same bytes can be read and written element by element. So a store is taken if
        // the kernel reads two different stretches of it, or already has an output there.
        let homes = kernel
            .outputs()
            .iter()
            .filter_map(|&output| self.storage.home(output));
        let mut taken: HashSet<usize> = homes.map(|(store, _)| store).collect();
        let mut stretches: HashMap<usize, (u64, u64)> = HashMap::new();
        for &input in kernel.inputs() {
            if let Some((store, offset)) = self.storage.home(input) {
                let stretch = (offset, graph[input].bytes());
                if *stretches.entry(store).or_insert(stretch) != stretch {
                    taken.insert(store);
                }
            }
        }
        for &output in kernel.outputs().iter().filter(is_candidate) {
            self.write_in_place(output, &mut taken);
        }
    }

    fn write_in_place(&mut self, output: TensorId, taken: &mut HashSet<usize>) {
        let graph = self.graph;
        let tensor = &graph[output];
        let (Some(inner), Some(kernel)) = (self.fresh_store(output), tensor.producer()) else {
            return;
        };
        let time = self.precedence.time(kernel);
        for &input in tensor.may_overwrite() {
            let Some((outer, offset)) = self.movable_home(input) else {
                continue;
            };
            let value = self.value(input);
            let is_whole = self.own_store(input).is_some();
            if value.last_use == time
                && !value.is_kept
                && !value.is_overwritten
                && tensor.bytes() <= graph[input].bytes()
                && (is_whole || self.meets_profile(output, input, 0))
                && !taken.contains(&outer)
                && value
                    .uses
                    .iter()
                    .all(|&used| self.precedence.reaches(used, time))
                && self.merge_unless_costly(outer, &[Merge { inner, offset }], false)
            {
                self.values[self.value_of[input.index()].index()].is_overwritten = true;
                taken.insert(outer);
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

    /// Puts a kernel's inputs in those of its outputs that they may lie in.
    fn place_inputs(&mut self, kernel: &Kernel) {
        let mut parts: HashMap<TensorId, Vec<(TensorId, u64)>> = HashMap::new();
        for &input in kernel.inputs() {
            if let Some((whole, offset)) = self.graph[input].may_lie_in() {
                parts.entry(whole).or_default().push((input, offset));
            }
        }
        for whole in kernel.outputs() {
            if let Some(parts) = parts.get(whole) {
                self.place_parts(*whole, parts);
            }
        }
    }

    fn place_parts(&mut self, whole: TensorId, parts: &[(TensorId, u64)]) {
        let graph = self.graph;
        let (Some(outer), Some(kernel)) = (self.fresh_store(whole), graph[whole].producer()) else {
            return;
        };
        let time = self.precedence.time(kernel);
        let part = |&(part, offset): &(TensorId, u64)| {
            let inner = self.own_store(part)?;
            let store = &self.storage.stores[inner];
            let is_done_by_then = || {
                !store.to_end
                    && store.touches.len() <= MAX_CHECKED_TOUCHES
                    && store
                        .touches
                        .iter()
                        .all(|&used| self.precedence.reaches(used, time))
            };
            let is_safe = graph[part].bytes() < graph[whole].bytes()
                && !self.value(part).is_overwritten
                && (!self.value(whole).is_overwritten || is_done_by_then());
            (is_safe && self.meets_profile(part, whole, offset))
                .then_some((Merge { inner, offset }, graph[part].bytes()))
        };
        let mut parts: Vec<(Merge, u64)> = parts.iter().filter_map(part).collect();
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
