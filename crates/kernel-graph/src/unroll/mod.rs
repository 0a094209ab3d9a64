//! Turns a schedule into a graph in which every kernel runs once, and every tensor has one place.

mod names;
mod results;
mod waits;

use hashbrown::HashMap;

use crate::{
    Graph, GraphBuilder, GraphError, KernelId, KernelSpec, Move, Schedule, Step, TensorId,
};
use names::numbered;
use results::Results;
use waits::Waits;

impl Graph {
    /// The graph that runs `schedule`. It can be planned, checked and run like any other.
    ///
    /// - Kernel `n` of the new graph is step `n` of the schedule. A second run of `k` is named `k#2`, knows
    ///   [its first run](crate::Kernel::repeat_of), and waits for every earlier run,
    ///   except those of other streams that carry a collective.
    /// - A [move](crate::Kernel::moves) is a kernel too, such as `store t`. Stores and loads wait as repeats do,
    ///   on two new streams.
    /// - Tensors keep their ids and names, which stand for the first result, or for the last of an output or a
    ///   summary. The other results, loaded ones included, are new tensors, such as `t#2`.
    /// - A weight that starts on the host gets the role [`Host`](crate::Role::Host).
    /// - A kernel that writes in place is ordered by events against the other users of those bytes.
    ///
    /// The graph's own [`order`](Self::order) gives the graph itself, with its kernel ids. This does not check
    /// that every run finds the right bytes; `mem_recompute::verify_schedule` does.
    ///
    /// # Errors
    /// If a kernel is left out, runs before one that it waits for, or uses a weight that was never loaded.
    ///
    /// # Panics
    /// If an id is of another graph.
    pub fn unroll(&self, schedule: &Schedule) -> Result<Graph, GraphError> {
        if !schedule.uses_host() && schedule.runs().eq(self.order().iter().copied()) {
            return Ok(self.clone());
        }
        let mut unrolling = Unrolling::of(self, schedule, None)?;
        // Which result of an output is its last is known only now.
        if let Some(totals) = unrolling.results.totals_if_misnamed() {
            unrolling = Unrolling::of(self, schedule, Some(totals))?;
        }
        let mut builder = GraphBuilder::new();
        for tensor in unrolling.results.into_specs() {
            builder.tensor(tensor);
        }
        for kernel in unrolling.kernels {
            builder.kernel(kernel);
        }
        for list in self.contiguous() {
            builder.contiguous(list.iter().copied());
        }
        if self.has_unordered_updates {
            builder.allow_unordered_updates();
        }
        builder.build()
    }

    /// The [roots](Self::root) of the tensors that a kernel updates or must write over.
    pub fn modified_by(&self, kernel: KernelId) -> impl Iterator<Item = TensorId> {
        let outputs = self[kernel].outputs().iter();
        outputs
            .filter_map(|&output| self[output].overwrites())
            .chain(self[kernel].updates().iter().copied())
            .map(|tensor| self.root(tensor).0)
    }
}

struct Unrolling<'a> {
    graph: &'a Graph,
    results: Results<'a>,
    waits: Waits<'a>,
    /// For each kernel, its first run and how many it has had.
    runs: Vec<Option<(KernelId, u32)>>,
    /// How often each name of a move has been given.
    move_names: HashMap<String, u32>,
    kernels: Vec<KernelSpec>,
}

impl<'a> Unrolling<'a> {
    fn of(
        graph: &'a Graph,
        schedule: &Schedule,
        totals: Option<Vec<u32>>,
    ) -> Result<Self, GraphError> {
        let mut is_scheduled = vec![false; graph.kernels.len()];
        for id in schedule.runs() {
            is_scheduled[id.index()] = true;
        }
        if let Some((_, kernel)) = graph.kernels().find(|(id, _)| !is_scheduled[id.index()]) {
            return Err(GraphError::NotScheduled {
                kernel: kernel.name().into(),
            });
        }
        let mut unrolling = Self {
            graph,
            results: Results::new(graph, &schedule.on_host, totals),
            waits: Waits::new(graph),
            runs: vec![None; graph.kernels.len()],
            move_names: HashMap::new(),
            kernels: Vec::new(),
        };
        for (at, &step) in (0..).map(KernelId).zip(&schedule.steps) {
            let spec = match step {
                Step::Run(id) => unrolling.run(at, id)?,
                Step::Move(kind, tensor) => unrolling.shift(at, kind, graph.root(tensor).0)?,
            };
            unrolling.kernels.push(spec);
        }
        unrolling.results.bring_kept_up_to_date()?;
        Ok(unrolling)
    }

    fn run(&mut self, at: KernelId, id: KernelId) -> Result<KernelSpec, GraphError> {
        let graph = self.graph;
        let kernel = &graph[id];
        let first_run = |id: &KernelId| Some(self.runs[id.index()]?.0);
        if let Some(&awaited) = kernel.waits().iter().find(|id| first_run(id).is_none()) {
            return Err(GraphError::ScheduledEarly {
                kernel: kernel.name().into(),
                awaited: graph[awaited].name().into(),
            });
        }
        let repeat_of = first_run(&id);
        let mut after = self.waits.of_run(at, id, repeat_of.is_some());
        after.extend(kernel.after().iter().filter_map(first_run));
        after.sort_unstable();
        after.dedup();
        let (_, count) = self.runs[id.index()].get_or_insert((at, 0));
        *count += 1;
        let name = match repeat_of {
            Some(_) => numbered(kernel.name(), *count, |name| {
                graph.kernel_named(name).is_some()
            }),
            None => kernel.name().into(),
        };
        self.results.run(id)?;

        let newest = |list: &'a [TensorId]| list.iter().map(|&id| self.results.newest(id));
        let mut spec = KernelSpec::new(name)
            .op(kernel.op())
            .module(kernel.module())
            .inputs(newest(kernel.inputs()))
            .outputs(newest(kernel.outputs()))
            .updates(newest(kernel.updates()))
            .workspaces(kernel.workspaces().iter().copied())
            .stream(kernel.stream())
            .after(after)
            .collective(kernel.is_collective())
            .random(kernel.is_random())
            .once(kernel.runs_once());
        spec.bodies = kernel.bodies().to_vec();
        spec.seconds = kernel.seconds;
        spec.repeat_of = repeat_of;
        Ok(spec)
    }

    fn shift(
        &mut self,
        at: KernelId,
        kind: Move,
        root: TensorId,
    ) -> Result<KernelSpec, GraphError> {
        let graph = self.graph;
        let tensor = match kind {
            Move::Load => self.results.load(root),
            Move::Store | Move::Free => self.results.on_device(root)?,
        };
        let mut name = format!("{} {}", kind.name(), self.results.name(tensor));
        let count = self.move_names.entry_ref(&name).or_default();
        *count += 1;
        if *count > 1 || graph.kernel_named(&name).is_some() {
            name = numbered(&format!("{name} "), *count, |name| {
                graph.kernel_named(name).is_some()
            });
        }
        let (stream, after) = self.waits.of_move(at, kind, root);
        let producer = graph[root].producer();
        let mut spec = KernelSpec::new(name)
            .op(kind.name())
            .module(producer.map_or("", |producer| graph[producer].module()))
            .stream(stream)
            .after(after)
            .seconds(0.0);
        spec.moves = Some((kind, self.results.first_copy(tensor)));
        Ok(match kind {
            Move::Load => spec.outputs([tensor]),
            Move::Store | Move::Free => spec.inputs([self.results.operand_for(tensor)]),
        })
    }
}
