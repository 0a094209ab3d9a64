//! Kernels that only make views. The search ignores them, and they run just before a reader needs them.

use kernel_graph::{Graph, KernelId, Role, Step, TensorId};

use crate::costs::only_makes_views;
use crate::demands::Demands;

#[derive(Debug)]
pub(crate) struct Views {
    /// For each such kernel, the root that its views lie in.
    root: Vec<Option<TensorId>>,
    /// Those that no reader asks for in time, and that so run as soon as they can.
    is_eager: Vec<bool>,
    /// For each kernel, the eager ones that wait for it.
    wakes: Vec<Vec<KernelId>>,
}

impl Views {
    pub(crate) fn new(graph: &Graph, demands: &[Demands]) -> Self {
        let kernels = graph.kernels();
        let root: Vec<_> = kernels.map(|(id, _)| root_of(graph, id, demands)).collect();
        let mut is_awaited = vec![false; root.len()];
        let mut is_eager = vec![false; root.len()];
        let mut wakes = vec![Vec::new(); root.len()];
        for &id in graph.order().iter().rev() {
            let at = id.index();
            is_eager[at] = root[at].is_some() && (is_eager[at] || !is_awaited[at]);
            for awaited in graph[id].after() {
                is_eager[awaited.index()] = true;
            }
            for awaited in graph[id].waits() {
                is_awaited[awaited.index()] = true;
                if is_eager[at] {
                    is_eager[awaited.index()] = true;
                    wakes[awaited.index()].push(id);
                }
            }
        }
        Self {
            root,
            is_eager,
            wakes,
        }
    }

    pub(crate) fn has(&self, kernel: KernelId) -> bool {
        self.root[kernel.index()].is_some()
    }

    /// The roots that such a kernel may need at a time when nothing else uses them.
    pub(crate) fn roots_needed_at_odd_times(&self, graph: &Graph) -> Vec<TensorId> {
        let mut roots = Vec::new();
        for (id, kernel) in graph.kernels() {
            let Some(root) = self.root[id.index()] else {
                continue;
            };
            let operands = kernel.inputs().iter().chain(kernel.outputs());
            let operands = operands.map(|&operand| graph.root(operand).0);
            let follows_producer = kernel.after().is_empty() && graph[root].producer().is_some();
            if operands.clone().any(|other| other != root)
                || self.is_eager[id.index()] && !follows_producer
            {
                roots.extend(operands);
            }
        }
        roots
    }

    /// Adds the views to a schedule of the other steps, so that each reader sees the newest result.
    pub(crate) fn interleave(&self, graph: &Graph, steps: impl Iterator<Item = Step>) -> Vec<Step> {
        let mut writer = Interleaving {
            graph,
            views: self,
            schedule: Vec::new(),
            last_run: vec![None; self.root.len()],
            waiting: graph.kernels().map(|(_, k)| k.waits().len()).collect(),
            ready: Vec::new(),
        };
        let eager = graph.order().iter().filter(|id| self.is_eager[id.index()]);
        writer.ready = eager
            .filter(|id| graph[**id].waits().is_empty())
            .copied()
            .collect();
        writer.run_ready();
        for step in steps {
            let Step::Run(id) = step else {
                writer.schedule.push(step);
                continue;
            };
            for &input in graph[id].inputs() {
                writer.refresh(input);
            }
            for &output in graph[id].outputs() {
                graph[output]
                    .overwrites()
                    .inspect(|&old| writer.refresh(old));
            }
            writer.run(id);
            writer.run_ready();
        }
        for (id, tensor) in graph.tensors() {
            if matches!(tensor.role(), Role::Output | Role::Summary) {
                writer.refresh(id);
            }
        }
        writer.schedule
    }
}

/// `None` unless the kernel can run at any time, any number of times.
fn root_of(graph: &Graph, id: KernelId, demands: &[Demands]) -> Option<TensorId> {
    let kernel = &graph[id];
    let is_plain = only_makes_views(graph, kernel)
        && kernel.workspaces().is_empty()
        && kernel.bodies().is_empty()
        && !kernel.is_collective()
        && !kernel.is_random()
        && !kernel.runs_once();
    let root = graph
        .root(*kernel.outputs().first().filter(|_| is_plain)?)
        .0;
    let is_harmless = |&operand: &TensorId| {
        let other = graph.root(operand).0;
        let is_constant = graph[other].producer().is_none() && !graph[other].role().is_planned();
        !demands[other.index()].is_modified && (other == root || is_constant)
    };
    let mut operands = kernel.inputs().iter().chain(kernel.outputs());
    operands.all(is_harmless).then_some(root)
}

struct Interleaving<'a> {
    graph: &'a Graph,
    views: &'a Views,
    schedule: Vec<Step>,
    last_run: Vec<Option<usize>>,
    /// For an eager kernel, how many of those that it waits for have not run.
    waiting: Vec<usize>,
    ready: Vec<KernelId>,
}

impl Interleaving<'_> {
    fn run(&mut self, id: KernelId) {
        let previous = self.last_run[id.index()].replace(self.schedule.len());
        self.schedule.push(Step::Run(id));
        if previous.is_none() {
            for &woken in &self.views.wakes[id.index()] {
                self.waiting[woken.index()] -= 1;
                if self.waiting[woken.index()] == 0 {
                    self.ready.push(woken);
                }
            }
        }
    }

    fn run_ready(&mut self) {
        while let Some(id) = self.ready.pop() {
            self.refresh(self.graph[id].outputs()[0]);
        }
    }

    /// The view kernel behind `tensor`, if it has not run since its root was last made.
    fn stale_kernel(&self, tensor: TensorId) -> Option<KernelId> {
        let id = self.graph[tensor].ready_after()?;
        let producer = self.graph[self.views.root[id.index()]?].producer();
        let made = producer.and_then(|producer| self.last_run[producer.index()]);
        (self.last_run[id.index()] <= made).then_some(id)
    }

    fn refresh(&mut self, tensor: TensorId) {
        let mut chain = Vec::from_iter(self.stale_kernel(tensor));
        while let Some(&id) = chain.last() {
            let mut inputs = self.graph[id].inputs().iter();
            if let Some(first) = inputs.find_map(|&input| self.stale_kernel(input)) {
                chain.push(first);
            } else {
                chain.pop();
                self.run(id);
            }
        }
    }
}
