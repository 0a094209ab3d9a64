//! Groups tensors into the buffers that are packed.

use std::ops::Range;

use kernel_graph::{Graph, KernelId, Lifelong, Role, Tensor, TensorId};
use smallvec::{SmallVec, smallvec};

use super::precedence::Precedence;
use super::{Occupant, Rules};

/// One buffer. Times are those of [`Precedence`].
#[derive(Clone, Debug)]
pub(super) struct Store {
    pub(super) owner: Occupant,
    /// Padded; 0 once it has been merged into another.
    pub(super) bytes: u64,
    pub(super) tensors: SmallVec<[TensorId; 4]>,
    /// Writes to bytes that held nothing before, and every kernel that reads or writes it.
    pub(super) first_writes: SmallVec<[u32; 2]>,
    pub(super) touches: SmallVec<[u32; 4]>,
    pub(super) first_touch: u32,
    pub(super) last_touch: u32,
    pub(super) from_start: bool,
    pub(super) to_end: bool,
}

impl Store {
    fn new(owner: Occupant, bytes: u64, rules: Rules) -> Self {
        Self {
            owner,
            bytes,
            tensors: SmallVec::new(),
            first_writes: SmallVec::new(),
            touches: SmallVec::new(),
            first_touch: u32::MAX,
            last_touch: 0,
            from_start: !rules.reuse(),
            to_end: !rules.reuse(),
        }
    }

    fn touch(&mut self, time: u32) {
        self.touches.push(time);
        self.first_touch = self.first_touch.min(time);
        self.last_touch = self.last_touch.max(time);
    }

    /// When it is alive if kernels run one by one; `end` is one past the last kernel.
    pub(super) fn span(&self, end: u32) -> Range<u32> {
        let first = if self.from_start { 0 } else { self.first_touch };
        let last = if self.to_end { end } else { self.last_touch };
        first..last + 1
    }
}

/// Whether the tensor's value must still be there when the step ends.
pub(super) fn is_kept(tensor: &Tensor, rules: Rules) -> bool {
    let has_kept_role = match tensor.role() {
        Role::Output => true,
        Role::Summary => rules.keep_summaries(),
        Role::Input => !rules.donate_inputs(),
        _ => false,
    };
    has_kept_role || matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always))
}

/// Sizes are checked before this is built, so that padding and sums cannot overflow.
#[derive(Clone, Debug)]
pub(super) struct Storage {
    pub(super) stores: Vec<Store>,
    /// Each planned tensor's frame and its offset in that, which wraps if it is negative.
    homes: Vec<Option<(u32, u64)>>,
    /// Each frame's store and its offset there. A store's tensors share a frame, and so move in one step.
    frames: Vec<(u32, u64)>,
}

impl Storage {
    /// Follows only what the graph demands. `areas` holds the size of each kernel's body area.
    pub(super) fn new(
        graph: &Graph,
        rules: Rules,
        precedence: &Precedence,
        areas: &[(KernelId, u64)],
    ) -> Self {
        let padded = |bytes| rules.profile().padded(bytes).expect("sizes were checked");
        let mut storage = Self {
            stores: Vec::new(),
            homes: vec![None; graph.tensors().len()],
            frames: Vec::new(),
        };
        for (id, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.base().is_none() && tensor.role().is_planned())
        {
            let start = (storage.stores.len() as u32, 0);
            storage.homes[id.index()] = Some(start);
            storage.frames.push(start);
            let mut store = Store::new(Occupant::Tensor(id), padded(tensor.bytes()), rules);
            store
                .first_writes
                .extend(tensor.producer().map(|kernel| precedence.time(kernel)));
            storage.stores.push(store);
        }
        for (id, tensor) in graph.tensors() {
            let (root, offset) = graph.root(id);
            let Some((index, _)) = storage.homes[root.index()] else {
                continue;
            };
            storage.homes[id.index()] = Some((index, offset));
            let store = &mut storage.stores[index as usize];
            store.tensors.push(id);
            tensor
                .producer()
                .iter()
                .chain(tensor.readers())
                .for_each(|&kernel| store.touch(precedence.time(kernel)));
            store.from_start |= tensor.role() == Role::Input
                || matches!(
                    tensor.lifelong(),
                    Some(Lifelong::FromStart | Lifelong::Always)
                );
            store.to_end |= is_kept(tensor, rules);
        }
        let workspaces = graph.kernels().flat_map(|(id, kernel)| {
            kernel
                .workspaces()
                .iter()
                .enumerate()
                .map(move |(index, &bytes)| (id, Occupant::Workspace(id, index), padded(bytes)))
        });
        for (kernel, owner, bytes) in workspaces.chain(
            areas
                .iter()
                .map(|&(id, bytes)| (id, Occupant::Bodies(id), bytes)),
        ) {
            let mut store = Store {
                first_writes: smallvec![precedence.time(kernel)],
                ..Store::new(owner, bytes, rules)
            };
            store.touch(precedence.time(kernel));
            storage.stores.push(store);
        }
        storage
    }

    pub(super) fn home(&self, tensor: TensorId) -> Option<(usize, u64)> {
        self.home_at(tensor.index())
    }

    fn home_at(&self, tensor: usize) -> Option<(usize, u64)> {
        let (frame, within) = self.homes[tensor]?;
        let (store, offset) = self.frames[frame as usize];
        Some((store as usize, offset.wrapping_add(within)))
    }

    pub(super) fn has_same_homes(&self, other: &Self) -> bool {
        (0..self.homes.len()).all(|tensor| self.home_at(tensor) == other.home_at(tensor))
    }

    /// The most bytes alive at once if kernels run one by one; `end` is one past the last kernel.
    pub(super) fn max_load(&self, end: u32) -> u64 {
        let mut changes = vec![0i128; end as usize + 2];
        for store in self
            .stores
            .iter()
            .filter(|store| !store.span(end).is_empty())
        {
            changes[store.span(end).start as usize] += i128::from(store.bytes);
            changes[store.span(end).end as usize] -= i128::from(store.bytes);
        }
        let loads = changes.into_iter().scan(0, |load, change| {
            *load += change;
            Some(*load as u64)
        });
        loads.max().unwrap_or(0)
    }

    /// Moves store `inner` to `offset` in `outer`. `is_fresh` says that it is written before `outer` is.
    pub(super) fn merge(&mut self, inner: usize, outer: usize, offset: u64, is_fresh: bool) {
        let emptied = Store::new(self.stores[inner].owner, 0, Rules::new());
        let inner = std::mem::replace(&mut self.stores[inner], emptied);
        let frame_of = |store: &Store| {
            let home = self.homes[store.tensors[0].index()];
            home.expect("a store's tensors have homes").0
        };
        let inner_frame = frame_of(&inner);
        let outer_frame = frame_of(&self.stores[outer]);
        let moved = &mut self.frames[inner_frame as usize];
        *moved = (outer as u32, moved.1.wrapping_add(offset));

        // Only the fewer tensors change frames, or nested parts would take quadratic time.
        let outer = &mut self.stores[outer];
        let (fewer, from, to) = if inner.tensors.len() <= outer.tensors.len() {
            (&inner.tensors, inner_frame, outer_frame)
        } else {
            (&outer.tensors, outer_frame, inner_frame)
        };
        let shift = self.frames[from as usize]
            .1
            .wrapping_sub(self.frames[to as usize].1);
        for tensor in fewer {
            let home = &mut self.homes[tensor.index()];
            *home = home.map(|(_, within)| (to, within.wrapping_add(shift)));
        }
        unite(&mut outer.tensors, inner.tensors);
        unite(&mut outer.touches, inner.touches);
        if is_fresh {
            unite(&mut outer.first_writes, inner.first_writes);
        }
        outer.first_touch = outer.first_touch.min(inner.first_touch);
        outer.last_touch = outer.last_touch.max(inner.last_touch);
        outer.from_start |= inner.from_start;
        outer.to_end |= inner.to_end;
    }
}

/// Adds `more` to `list` by copying the shorter of the two. The first entry stays first.
fn unite<A: smallvec::Array>(list: &mut SmallVec<A>, mut more: SmallVec<A>) {
    if more.len() <= list.len() {
        return list.extend(more);
    }
    std::mem::swap(list, &mut more);
    let first = list.len();
    list.extend(more);
    if first < list.len() {
        list.swap(0, first);
    }
}
