//! Turns a schedule with repeats into a graph in which every kernel runs once.

use hashbrown::HashMap;

use crate::tensor::Size;
use crate::{Graph, GraphBuilder, GraphError, KernelId, KernelSpec, Role, TensorId, TensorSpec};

impl Graph {
    /// The graph that runs `schedule`, a list of this graph's kernels with repeats in which a reader sees the
    /// newest result. It can be planned, checked and run like any other.
    ///
    /// - Kernel `n` of the new graph is run `n` of the schedule. A second run of `k` is named `k#2`, knows
    ///   [its first run](crate::Kernel::repeat_of), and waits for every earlier run,
    ///   except those of other streams that carry a collective.
    /// - Tensors keep their ids and names, which stand for the first result, or for the last of an output or a
    ///   summary. The other results are new tensors, such as `t#2`.
    /// - A kernel that writes in place is ordered by events against the other users of those bytes.
    ///
    /// The graph's own [`order`](Self::order) gives the graph itself, with its kernel ids. This does not check
    /// that a repeat gives the same bytes; `mem_recompute::verify_schedule` does.
    ///
    /// # Errors
    /// If a kernel is left out, or runs before one that it waits for.
    ///
    /// # Panics
    /// If an id is of another graph.
    pub fn unroll(&self, schedule: &[KernelId]) -> Result<Graph, GraphError> {
        if schedule == self.order() {
            return Ok(self.clone());
        }
        let mut unrolling = Unrolling::new(self, schedule)?;
        for (step, &id) in (0..).zip(schedule) {
            unrolling.run(KernelId(step), id)?;
        }
        let mut builder = GraphBuilder::new();
        for tensor in unrolling.tensors {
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

#[derive(Clone, Default)]
struct Runs {
    total: u32,
    done: u32,
    first: Option<KernelId>,
    /// Its outputs, and their views that no kernel makes.
    makes: Vec<TensorId>,
}

#[derive(Default)]
struct Accesses {
    writer: Option<KernelId>,
    readers_since: Vec<KernelId>,
}

struct Unrolling<'a> {
    graph: &'a Graph,
    runs: Vec<Runs>,
    newest: Vec<TensorId>,
    /// For each root that is modified.
    accesses: HashMap<TensorId, Accesses>,
    /// The runs that no repeat waits for yet: of each stream that carries a collective, and of all the others.
    unawaited_on: HashMap<u32, Vec<KernelId>>,
    unawaited: Vec<KernelId>,
    tensors: Vec<TensorSpec>,
    kernels: Vec<KernelSpec>,
}

impl<'a> Unrolling<'a> {
    fn new(graph: &'a Graph, schedule: &[KernelId]) -> Result<Self, GraphError> {
        let mut runs = vec![Runs::default(); graph.kernels.len()];
        for id in schedule {
            runs[id.index()].total += 1;
        }
        if let Some((_, kernel)) = graph.kernels().find(|(id, _)| runs[id.index()].total == 0) {
            return Err(GraphError::NotScheduled {
                kernel: kernel.name().into(),
            });
        }
        for (id, tensor) in graph.tensors() {
            if let Some(kernel) = tensor.ready_after() {
                runs[kernel.index()].makes.push(id);
            }
        }
        let modified = graph.kernels().flat_map(|(id, _)| graph.modified_by(id));
        let collectives = graph.kernels.iter().filter(|kernel| kernel.collective);
        let mut unrolling = Self {
            graph,
            runs,
            newest: graph.tensors().map(|(id, _)| id).collect(),
            accesses: modified.map(|root| (root, Accesses::default())).collect(),
            unawaited_on: collectives
                .map(|kernel| (kernel.stream, Vec::new()))
                .collect(),
            unawaited: Vec::new(),
            tensors: Vec::new(),
            kernels: Vec::new(),
        };
        unrolling.tensors = graph.tensors().map(|(id, _)| unrolling.spec(id)).collect();
        Ok(unrolling)
    }

    /// Describes a tensor whose aliases are the newest results.
    fn spec(&self, id: TensorId) -> TensorSpec {
        let tensor = &self.graph[id];
        let newest = |id: TensorId| self.newest[id.index()];
        let mut spec = TensorSpec::sized(tensor.name(), tensor.bytes()).role(tensor.role());
        spec.lifelong = tensor.lifelong();
        if let Some((dtype, shape)) = &tensor.shaped {
            spec.size = Size::Shaped(*dtype, shape.clone());
        }
        if let Some((base, offset)) = tensor.view_of() {
            spec = spec.view_of(newest(base), offset);
        }
        if let Some(old) = tensor.overwrites() {
            spec = spec.overwrites(newest(old));
        }
        if let Some((base, offset)) = tensor.may_view() {
            spec = spec.may_view(newest(base), offset);
        }
        spec.may_overwrite(tensor.may_overwrite().iter().copied().map(newest))
    }

    fn run(&mut self, run: KernelId, id: KernelId) -> Result<(), GraphError> {
        let graph = self.graph;
        let kernel = &graph[id];
        let first_run = |id: &KernelId| self.runs[id.index()].first;
        if let Some(&awaited) = kernel.waits().iter().find(|id| first_run(id).is_none()) {
            return Err(GraphError::ScheduledEarly {
                kernel: kernel.name().into(),
                awaited: graph[awaited].name().into(),
            });
        }
        let mut after: Vec<KernelId> = kernel.after().iter().filter_map(first_run).collect();
        let repeat_of = first_run(&id);
        let runs = &mut self.runs[id.index()];
        runs.first.get_or_insert(run);
        runs.done += 1;
        let mut name = kernel.name().to_owned();
        let mut on_stream = self.unawaited_on.get_mut(&kernel.stream());
        if repeat_of.is_some() {
            name = numbered(&name, runs.done, |name| graph.kernel_named(name).is_some());
            // Or it could run at once, and nothing that has died before it would be known to be free.
            after.append(&mut self.unawaited);
            if let Some(on_stream) = &mut on_stream {
                after.append(on_stream);
            }
        }
        on_stream.unwrap_or(&mut self.unawaited).push(run);
        self.order_accesses(run, id, &mut after);
        after.sort_unstable();
        after.dedup();
        self.make_results(id);
        self.offer_parts(id);

        let newest = |list: &'a [TensorId]| list.iter().map(|id| self.newest[id.index()]);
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
        self.kernels.push(spec);
        Ok(())
    }

    /// The order of a stream may have kept these apart, and the schedule changes that order.
    fn order_accesses(&mut self, run: KernelId, id: KernelId, after: &mut Vec<KernelId>) {
        for &input in self.graph[id].inputs() {
            if let Some(accesses) = self.accesses.get_mut(&self.graph.root(input).0) {
                after.extend(accesses.writer);
                accesses.readers_since.push(run);
            }
        }
        for root in self.graph.modified_by(id) {
            let accesses = self.accesses.entry(root).or_default();
            after.append(&mut accesses.readers_since);
            after.extend(accesses.writer.replace(run));
        }
        after.retain(|&earlier| earlier != run);
    }

    fn make_results(&mut self, id: KernelId) {
        let graph = self.graph;
        let runs = &self.runs[id.index()];
        for &tensor in &runs.makes {
            let is_kept = matches!(graph[tensor].role(), Role::Output | Role::Summary);
            let named_run = if is_kept { runs.total } else { 1 };
            self.newest[tensor.index()] = if runs.done == named_run {
                tensor
            } else {
                self.tensors.push(TensorSpec::sized("", 0));
                TensorId(self.tensors.len() as u32 - 1)
            };
        }
        for &tensor in &runs.makes {
            let result = self.newest[tensor.index()];
            let mut spec = self.spec(tensor);
            if result != tensor {
                spec.name = numbered(&spec.name, runs.done, |name| {
                    graph.tensor_named(name).is_some()
                });
                spec.lifelong = None;
                if spec.role.is_planned() {
                    spec.role = Role::Intermediate;
                }
            }
            self.tensors[result.index()] = spec;
        }
    }

    /// A part may lie in the first whole that is made of it.
    fn offer_parts(&mut self, id: KernelId) {
        for &part in self.graph[id].inputs() {
            if let Some((whole, offset)) = self.graph[part].may_lie_in()
                && self.graph[whole].producer() == Some(id)
                && let Some(aliases) = &mut self.tensors[self.newest[part.index()].index()].aliases
            {
                let place = (self.newest[whole.index()].into(), offset);
                aliases.may_lie_in.get_or_insert(place);
            }
        }
    }
}

/// Such as `name#2`, with a `'` added for as long as the graph has that name itself.
fn numbered(name: &str, run: u32, is_taken: impl Fn(&str) -> bool) -> String {
    let mut numbered = format!("{name}#{run}");
    while is_taken(&numbered) {
        numbered.push('\'');
    }
    numbered
}
