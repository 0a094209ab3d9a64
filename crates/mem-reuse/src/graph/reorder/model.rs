//! Kernels as jobs that hold memory. A job's number is its position in the given order.

use hashbrown::HashMap;
use kernel_graph::{Graph, Kernel, TensorId};
use smallvec::SmallVec;

use crate::graph::precedence::Precedence;
use crate::graph::storage::Storage;
use crate::graph::{Occupant, Rules, Streams};

#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    pub(super) before: SmallVec<[u32; 4]>,
    pub(super) after: SmallVec<[u32; 4]>,
    /// The bytes that it starts to hold, and the blocks that it uses and that can be freed.
    pub(super) allocates: u64,
    pub(super) uses: SmallVec<[u32; 4]>,
    /// Blocks of which it can write over one, if it is their last user.
    pub(super) may_take: SmallVec<[u32; 4]>,
}

/// A buffer that is freed after its last user.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub(super) bytes: u64,
    pub(super) users: SmallVec<[u32; 4]>,
}

#[derive(Debug)]
pub(super) struct Model {
    pub(super) jobs: Vec<Job>,
    pub(super) blocks: Vec<Block>,
    /// Bytes alive before the first job.
    pub(super) initial: u64,
}

impl Model {
    pub(super) fn new(graph: &Graph, rules: Rules, given: &Precedence, storage: &Storage) -> Self {
        let mut model = Self {
            jobs: vec![Job::default(); given.order.len()],
            blocks: Vec::new(),
            initial: 0,
        };
        let mut block_of = vec![None; storage.stores.len()];
        for (index, store) in storage.stores.iter().enumerate() {
            let mut users: SmallVec<[u32; 4]> = store.touches.iter().map(|time| time - 1).collect();
            users.sort_unstable();
            users.dedup();
            match store.first_writes.first().filter(|_| !store.from_start) {
                Some(&time) => model.jobs[time as usize - 1].allocates += store.bytes,
                None if store.to_end || !users.is_empty() => model.initial += store.bytes,
                None => {}
            }
            if !store.to_end {
                block_of[index] = Some(model.blocks.len() as u32);
                users.iter().for_each(|&job| {
                    model.jobs[job as usize]
                        .uses
                        .push(model.blocks.len() as u32)
                });
                model.blocks.push(Block {
                    bytes: store.bytes,
                    users,
                });
            }
        }
        for store in storage.stores.iter().filter(|_| rules.in_place()) {
            let (Occupant::Tensor(tensor), Some(&time)) = (store.owner, store.first_writes.first())
            else {
                continue;
            };
            let inputs = graph[tensor]
                .may_overwrite()
                .iter()
                .filter_map(|&input| storage.home(input));
            let alike = inputs.filter(|&(other, _)| storage.stores[other].bytes == store.bytes);
            model.jobs[time as usize - 1]
                .may_take
                .extend(alike.filter_map(|(other, _)| block_of[other]));
        }
        let mut edges = kept_edges(graph, rules, given);
        edges.sort_unstable();
        edges.dedup();
        for (earlier, later) in edges.into_iter().filter(|(earlier, later)| earlier < later) {
            model.jobs[earlier as usize - 1].after.push(later - 1);
            model.jobs[later as usize - 1].before.push(earlier - 1);
        }
        model
    }

    /// The bytes alive while `job` runs and afterwards, given `live` before it and which blocks end with it.
    pub(super) fn step(
        &self,
        job: u32,
        live: u64,
        mut ends: impl FnMut(u32) -> bool,
    ) -> (u64, u64) {
        let job = &self.jobs[job as usize];
        let mut freed = 0;
        let mut taken = 0;
        for &block in job.uses.iter().filter(|&&block| ends(block)) {
            let bytes = self.blocks[block as usize].bytes;
            freed += bytes;
            taken = if job.may_take.contains(&block) {
                taken.max(bytes)
            } else {
                taken
            };
        }
        (live + job.allocates - taken, live + job.allocates - freed)
    }

    pub(super) fn user_counts(&self) -> Vec<u32> {
        self.blocks
            .iter()
            .map(|block| block.users.len() as u32)
            .collect()
    }

    /// The bytes alive at each position.
    pub(super) fn loads(&self, order: &[u32]) -> Vec<u64> {
        let mut users_left = self.user_counts();
        let mut live = self.initial;
        let mut load = |&job: &u32| {
            let during;
            (during, live) = self.step(job, live, |block| {
                users_left[block as usize] -= 1;
                users_left[block as usize] == 0
            });
            during
        };
        order.iter().map(&mut load).collect()
    }
}

/// Pairs of times whose order must stay: data and events, collectives, random kernels, and accesses around a modification.
fn kept_edges(graph: &Graph, rules: Rules, given: &Precedence) -> Vec<(u32, u32)> {
    let kernels = || {
        (1..)
            .zip(&given.order)
            .map(|(time, &id)| (time, &graph[id]))
    };
    let mut edges: Vec<(u32, u32)> = kernels()
        .flat_map(|(time, kernel)| {
            kernel
                .waits()
                .iter()
                .map(move |&wait| (given.time(wait), time))
        })
        .collect();
    for is_in_sequence in [Kernel::is_collective, Kernel::is_random] {
        let sequence: Vec<u32> = kernels()
            .filter(|(_, kernel)| is_in_sequence(kernel))
            .map(|(time, _)| time)
            .collect();
        edges.extend(sequence.windows(2).map(|pair| (pair[0], pair[1])));
    }

    // For each root: its last writer, and its readers since.
    let mut accesses: HashMap<TensorId, (Option<u32>, Vec<u32>)> = HashMap::new();
    for root in kernels().flat_map(|(time, _)| graph.modified_by(given.kernel_at(time))) {
        accesses.insert(
            root,
            (
                graph[root].producer().map(|kernel| given.time(kernel)),
                Vec::new(),
            ),
        );
    }
    let mut hazards = Vec::new();
    for (time, kernel) in kernels() {
        for &input in kernel.inputs() {
            if let Some((writer, readers)) = accesses.get_mut(&graph.root(input).0) {
                hazards.extend(writer.map(|writer| (writer, time)));
                readers.push(time);
            }
        }
        for root in graph.modified_by(given.kernel_at(time)) {
            let (writer, readers) = accesses.entry(root).or_default();
            hazards.extend(
                readers
                    .drain(..)
                    .chain(writer.replace(time))
                    .map(|earlier| (earlier, time)),
            );
        }
    }
    for (earlier, later) in hazards {
        edges.push((earlier, later));
        if rules.streams() == Streams::AsGiven && given.reaches(earlier, later) {
            keep_path(graph, given, earlier, later, &mut edges);
        }
    }
    edges
}

/// A launch order alone does not order two streams, so keep the stretches of stream that join the events.
fn keep_path(
    graph: &Graph,
    given: &Precedence,
    earlier: u32,
    later: u32,
    edges: &mut Vec<(u32, u32)>,
) {
    // Past this, the path is left to chance; the new order is checked for races before it is used.
    const MAX_STEPS: usize = 2_000;
    let stream = |time: u32| graph[given.kernel_at(time)].stream();
    let mut at = later;
    let mut entered = later;
    for _ in 0..MAX_STEPS {
        if stream(at) == stream(earlier) {
            edges.push((earlier, entered));
            return;
        }
        let reached = given.predecessors[at as usize]
            .iter()
            .copied()
            .filter(|&time| given.reaches(earlier, time));
        let Some(next) = reached.min_by_key(|&time| (stream(time) != stream(earlier), time)) else {
            return;
        };
        if stream(next) != stream(at) {
            edges.push((at, entered));
            entered = next;
        }
        at = next;
    }
}
