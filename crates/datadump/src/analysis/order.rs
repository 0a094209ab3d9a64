//! What a dump proves about the order of its kernels.
//!
//! Times order kernels across folders. Counters order them only within one folder, or between ranks that ran
//! the same list of kernels. Names and the rows of a table prove nothing.

use hashbrown::{HashMap, HashSet};

use crate::read::{DumpedLaunch, Folder, KernelDump};

/// The kernels of one folder, sorted by [`DumpedLaunch::stamp`].
pub(super) struct Run<'a> {
    pub(super) folder: &'a Folder,
    pub(super) kernels: Vec<KernelDump>,
}

impl Run<'_> {
    pub(super) fn positions(&self) -> impl Iterator<Item = Position<'_>> {
        (0..self.kernels.len()).map(|index| Position { run: self, index })
    }

    fn launches(&self) -> impl Iterator<Item = &DumpedLaunch> {
        let with_tensors = self.kernels.iter().filter(|it| !it.tensors.is_empty());
        with_tensors.map(|kernel| &kernel.launch)
    }

    /// Whether no two of its kernels share a stamp.
    pub(super) fn is_ordered(&self) -> bool {
        let mut neighbours = self.launches().zip(self.launches().skip(1));
        neighbours.all(|(a, b)| a.stamp() != b.stamp())
    }

    fn has_same_kernels(&self, other: &Self) -> bool {
        let mut pairs = self.launches().zip(other.launches());
        pairs.all(|(a, b)| a.name == b.name)
    }
}

/// One kernel of a [`Run`].
#[derive(Clone, Copy)]
pub(super) struct Position<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) index: usize,
}

impl<'a> Position<'a> {
    pub(super) fn kernel(self) -> &'a KernelDump {
        &self.run.kernels[self.index]
    }

    pub(super) fn launch(self) -> &'a DumpedLaunch {
        &self.kernel().launch
    }

    /// Sorts kernels into execution order as far as that is known, and the same way every time.
    pub(super) fn sort_key(self) -> impl Ord + use<'a> {
        let folder = self.run.folder;
        (self.launch().stamp(), folder.rank, &folder.path, self.index)
    }

    /// Whether no other kernel of its folder has the same stamp.
    pub(super) fn has_own_stamp(self) -> bool {
        let stamp = self.launch().stamp();
        let sharing = self.run.launches().filter(|it| it.stamp() == stamp);
        sharing.count() == 1
    }
}

/// Drops each item that another one is known to precede. The items are in the order of [`Position::sort_key`].
pub(super) fn keep_earliest<'a, T>(items: &mut Vec<T>, position: impl Fn(&T) -> Position<'a>) {
    let mut least_time = None;
    let mut least_counters = HashMap::new();
    items.retain(|item| {
        let at = position(item);
        match at.launch().stamp() {
            (0, None) => true,
            (0, Some(counter)) => {
                *least_counters.entry(&at.run.folder.path).or_insert(counter) == counter
            }
            (time, _) => *least_time.get_or_insert(time) == time,
        }
    });
}

/// Among ranks that ran the same kernels, drops those that are further on in the list than the first item.
pub(super) fn keep_earliest_in_program<'a, T>(
    items: &mut Vec<T>,
    position: impl Fn(&T) -> Position<'a>,
) {
    let has_counter = |at: &Position<'_>| at.launch().sequence.is_some();
    let Some(first) = items.iter().map(&position).find(has_counter) else {
        return;
    };
    items.retain(|item| {
        let at = position(item);
        let is_later = has_counter(&at)
            && at.index > first.index
            && at.run.folder.path != first.run.folder.path
            && at.run.has_same_kernels(first.run);
        !is_later
    });
}

/// Whether these are one kernel, on one rank or on several.
pub(super) fn is_one_kernel<'a>(positions: impl Iterator<Item = Position<'a>>) -> bool {
    let names: HashSet<_> = positions.map(|at| &at.launch().name).collect();
    names.len() == 1
}
