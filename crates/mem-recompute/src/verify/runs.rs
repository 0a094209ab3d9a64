//! Checks the order of a schedule's runs, and its repeats.

use kernel_graph::{Graph, Kernel, KernelId, Schedule, Step, TensorId};

use super::ScheduleViolation;
use crate::Random;

pub(super) fn check(
    graph: &Graph,
    schedule: &Schedule,
    random: Random,
) -> Result<(), ScheduleViolation> {
    let name = |id: KernelId| graph[id].name().to_owned();
    let mut writers = Writers::new(graph);
    let mut expected = vec![Vec::new(); graph.kernels().len()];
    for &id in graph.order() {
        expected[id.index()] = writers.run(id);
    }
    let is_tied = tied_roots(graph, &writers);
    let previous = [Kernel::is_collective, Kernel::is_random].map(|kind| previous_of(graph, kind));

    let mut writers = Writers::new(graph);
    let mut has_run = vec![false; graph.kernels().len()];
    for (step, &what) in schedule.steps.iter().enumerate() {
        let Step::Run(id) = what else { continue };
        let in_sequence = previous.iter().filter_map(|previous| previous[id.index()]);
        let mut awaited = graph[id].waits().iter().copied().chain(in_sequence);
        if let Some(first) = awaited.find(|first| !has_run[first.index()]) {
            return Err(ScheduleViolation::TooEarly {
                step,
                kernel: name(id),
                first: name(first),
            });
        }
        if std::mem::replace(&mut has_run[id.index()], true) {
            if graph[id].is_random() && random == Random::Once {
                let kernel = name(id);
                return Err(ScheduleViolation::RandomRepeated { step, kernel });
            }
            if let Some(reason) = reason_to_run_once(graph, id, &is_tied) {
                return Err(ScheduleViolation::Repeated {
                    step,
                    kernel: name(id),
                    reason,
                });
            }
        }
        let mut seen = writers.run(id).into_iter().zip(&expected[id.index()]);
        if let Some(((tensor, _), _)) = seen.find(|(seen, expected)| seen != *expected) {
            return Err(ScheduleViolation::Overwritten {
                step,
                kernel: name(id),
                tensor: graph[tensor].name().into(),
            });
        }
    }
    match graph.kernels().find(|(id, _)| !has_run[id.index()]) {
        Some((id, _)) => Err(ScheduleViolation::Missing { kernel: name(id) }),
        None => Ok(()),
    }
}

/// The kernel that last wrote in place in each root.
struct Writers<'a> {
    graph: &'a Graph,
    last: Vec<Option<KernelId>>,
}

impl<'a> Writers<'a> {
    fn new(graph: &'a Graph) -> Self {
        let last = vec![None; graph.tensors().len()];
        Self { graph, last }
    }

    /// Returns whose writes the kernel finds in its operands.
    fn run(&mut self, id: KernelId) -> Vec<(TensorId, Option<KernelId>)> {
        let graph = self.graph;
        let operands = graph[id].inputs().iter().copied();
        let seen = operands
            .chain(graph.modified_by(id))
            .map(|tensor| (tensor, self.last[graph.root(tensor).0.index()]))
            .collect();
        for root in graph.modified_by(id) {
            self.last[root.index()] = Some(id);
        }
        seen
    }
}

/// For each kernel of a kind, the one of that kind before it.
fn previous_of(graph: &Graph, is_of_kind: fn(&Kernel) -> bool) -> Vec<Option<KernelId>> {
    let mut previous = vec![None; graph.kernels().len()];
    let mut last = None;
    for &id in graph.order().iter().filter(|&&id| is_of_kind(&graph[id])) {
        previous[id.index()] = last.replace(id);
    }
    previous
}

/// The roots of which there can be only one.
fn tied_roots(graph: &Graph, at_end: &Writers<'_>) -> Vec<bool> {
    let mut is_tied: Vec<bool> = at_end.last.iter().map(Option::is_some).collect();
    let lifelong = graph.tensors().filter(|(_, t)| t.lifelong().is_some());
    let collectives = graph.kernels().filter(|(_, k)| k.is_collective());
    let listed = collectives
        .map(|(_, kernel)| kernel.inputs())
        .chain(graph.contiguous())
        .flatten();
    for tensor in lifelong.map(|(id, _)| id).chain(listed.copied()) {
        is_tied[graph.root(tensor).0.index()] = true;
    }
    is_tied
}

fn reason_to_run_once(graph: &Graph, id: KernelId, is_tied: &[bool]) -> Option<&'static str> {
    let kernel = &graph[id];
    let outputs = kernel.outputs().iter().copied();
    let mut written = outputs.filter(|&output| graph[output].view_of().is_none());
    if kernel.runs_once() {
        Some("it is marked `once`")
    } else if communicates(kernel) {
        Some("it is a collective, or holds one")
    } else if graph.modified_by(id).next().is_some() {
        Some("it writes in place")
    } else if kernel.outputs().is_empty() {
        Some("it has no output, and so runs for its effect")
    } else if written.clone().any(|id| !graph[id].role().is_planned()) {
        Some("it writes outside the planned region")
    } else if written.any(|id| is_tied[id.index()]) {
        Some("its result is lifelong, is modified later or must lie beside another")
    } else {
        None
    }
}

fn communicates(kernel: &Kernel) -> bool {
    let mut inner = kernel.bodies().iter().flat_map(|b| b.graph().kernels());
    kernel.is_collective() || inner.any(|(_, kernel)| communicates(kernel))
}
