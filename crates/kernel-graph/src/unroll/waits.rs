//! The events that an unrolled graph needs, as its order is no longer the one that the graph was written for.

use hashbrown::{HashMap, HashSet};

use crate::{Graph, KernelId, Move, TensorId};

#[derive(Default)]
struct Accesses {
    writer: Option<KernelId>,
    readers_since: Vec<KernelId>,
}

pub(super) struct Waits<'a> {
    graph: &'a Graph,
    /// For each root that is modified.
    accesses: HashMap<TensorId, Accesses>,
    collective_streams: HashSet<u32>,
    /// The runs that no repeat waits for yet: of each stream that carries a collective, and of all the others.
    unawaited_on: HashMap<u32, Vec<KernelId>>,
    unawaited: Vec<KernelId>,
    /// Those of the others that no store waits for yet, and no load.
    before_store: Vec<KernelId>,
    before_load: Vec<KernelId>,
    /// Each root's last store or free.
    last_move: HashMap<TensorId, KernelId>,
    /// The stream of the last run that is on none with a collective, and the highest of all.
    current_stream: u32,
    last_stream: u32,
}

impl<'a> Waits<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        let modified = graph.kernels().flat_map(|(id, _)| graph.modified_by(id));
        let collectives = graph.kernels.iter().filter(|kernel| kernel.collective);
        let streams = graph.kernels.iter().map(|kernel| kernel.stream);
        Self {
            graph,
            accesses: modified.map(|root| (root, Accesses::default())).collect(),
            collective_streams: collectives.map(|kernel| kernel.stream).collect(),
            unawaited_on: HashMap::new(),
            unawaited: Vec::new(),
            before_store: Vec::new(),
            before_load: Vec::new(),
            last_move: HashMap::new(),
            current_stream: streams.clone().next().unwrap_or(0),
            last_stream: streams.max().unwrap_or(0),
        }
    }

    /// What step `at`, which runs kernel `id`, waits for besides what the graph says.
    pub(super) fn of_run(&mut self, at: KernelId, id: KernelId, is_repeat: bool) -> Vec<KernelId> {
        let graph = self.graph;
        let stream = graph[id].stream();
        let mut after = Vec::new();
        if is_repeat {
            // Or it could run at once, and nothing that has died before it would be known to be free.
            after.append(&mut self.unawaited);
            after.extend(self.unawaited_on.remove(&stream).unwrap_or_default());
        }
        if self.collective_streams.contains(&stream) {
            self.unawaited_on.entry(stream).or_default().push(at);
        } else {
            self.current_stream = stream;
            self.add_unawaited(at);
        }
        for &input in graph[id].inputs() {
            after.extend(self.read(at, graph.root(input).0));
        }
        for root in graph.modified_by(id) {
            let accesses = self.accesses.entry(root).or_default();
            after.append(&mut accesses.readers_since);
            after.extend(accesses.writer.replace(at));
        }
        after.retain(|&earlier| earlier != at);
        after
    }

    /// The stream of a move, and what it waits for.
    pub(super) fn of_move(
        &mut self,
        at: KernelId,
        kind: Move,
        root: TensorId,
    ) -> (u32, Vec<KernelId>) {
        let (stream, mut after) = match kind {
            Move::Store => {
                let mut after = std::mem::take(&mut self.before_store);
                after.extend(self.read(at, root));
                (self.last_stream.saturating_add(1), after)
            }
            Move::Free => {
                self.add_unawaited(at);
                (self.current_stream, Vec::new())
            }
            Move::Load => {
                let after = std::mem::take(&mut self.before_load);
                (self.last_stream.saturating_add(2), after)
            }
        };
        after.extend(match kind {
            Move::Store | Move::Free => self.last_move.insert(root, at),
            Move::Load => self.last_move.remove(&root),
        });
        after.sort_unstable();
        after.dedup();
        (stream, after)
    }

    fn add_unawaited(&mut self, at: KernelId) {
        self.unawaited.push(at);
        self.before_store.push(at);
        self.before_load.push(at);
    }

    /// Returns the writer to wait for.
    fn read(&mut self, at: KernelId, root: TensorId) -> Option<KernelId> {
        let accesses = self.accesses.get_mut(&root)?;
        accesses.readers_since.push(at);
        accesses.writer
    }
}
