//! Groups tensors into the buffers that are packed.

use std::ops::Range;

use kernel_graph::{Graph, KernelId, Lifelong, Role, Tensor, TensorId};
use smallvec::{SmallVec, smallvec};

use super::precedence::Precedence;
use super::{Owner, Rules};

/// One buffer. Times are those of [`Precedence`].
#[derive(Clone, Debug)]
pub(super) struct Store {
    pub(super) owner: Owner,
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
    fn new(owner: Owner, bytes: u64, rules: Rules) -> Self {
        let (tensors, first_writes, touches) = (SmallVec::new(), SmallVec::new(), SmallVec::new());
        let (from_start, to_end) = (!rules.reuse(), !rules.reuse());
        Self {
            owner,
            bytes,
            tensors,
            first_writes,
            touches,
            first_touch: u32::MAX,
            last_touch: 0,
            from_start,
            to_end,
        }
    }

    fn touch(&mut self, time: u32) {
        self.touches.push(time);
        (self.first_touch, self.last_touch) =
            (self.first_touch.min(time), self.last_touch.max(time));
    }

    /// When it is alive if kernels run one by one; `end` is one past the last kernel.
    pub(super) fn span(&self, end: u32) -> Range<u32> {
        (if self.from_start { 0 } else { self.first_touch })..1 + if self.to_end {
            end
        } else {
            self.last_touch
        }
    }
}

/// Whether the tensor's value must still be there when the step ends.
pub(super) fn is_kept(tensor: &Tensor, rules: Rules) -> bool {
    match tensor.role() {
        Role::Output => true,
        Role::Summary => rules.keep_summaries(),
        Role::Input => !rules.donate_inputs(),
        _ => false,
    }
}

/// Sizes are checked before this is built, so that padding and sums cannot overflow.
#[derive(Clone, Debug)]
pub(super) struct Storage {
    pub(super) stores: Vec<Store>,
    /// Each planned tensor's store and its offset there.
    homes: Vec<Option<(u32, u64)>>,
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
        };
        for (id, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.base().is_none() && tensor.role().is_planned())
        {
            storage.homes[id.index()] = Some((storage.stores.len() as u32, 0));
            let mut store = Store::new(Owner::Tensor(id), padded(tensor.bytes()), rules);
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
            let stretched = |side| {
                tensor.lifelong() == Some(side) || tensor.lifelong() == Some(Lifelong::Always)
            };
            store.from_start |= tensor.role() == Role::Input || stretched(Lifelong::FromStart);
            store.to_end |= is_kept(tensor, rules) || stretched(Lifelong::ToEnd);
        }
        let workspaces = graph.kernels().flat_map(|(id, kernel)| {
            kernel
                .workspaces()
                .iter()
                .enumerate()
                .map(move |(index, &bytes)| (id, Owner::Workspace(id, index), padded(bytes)))
        });
        for (kernel, owner, bytes) in workspaces.chain(
            areas
                .iter()
                .map(|&(id, bytes)| (id, Owner::Bodies(id), bytes)),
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
        self.homes[tensor.index()].map(|(store, offset)| (store as usize, offset))
    }

    pub(super) fn has_same_homes(&self, other: &Self) -> bool {
        self.homes == other.homes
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
        for tensor in &inner.tensors {
            let home = &mut self.homes[tensor.index()];
            *home = home.map(|(_, within)| (outer as u32, offset + within));
        }
        let outer = &mut self.stores[outer];
        outer.tensors.extend(inner.tensors);
        outer
            .first_writes
            .extend(inner.first_writes.into_iter().filter(|_| is_fresh));
        inner.touches.into_iter().for_each(|time| outer.touch(time));
        outer.from_start |= inner.from_start;
        outer.to_end |= inner.to_end;
    }
}
