//! Checks a schedule from the graph alone. It shares no code with the search.

use kernel_graph::{Graph, Kernel, KernelId, TensorId};

use crate::Random;

/// Why a schedule may give other results than the graph. Steps count from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum ScheduleViolation {
    /// A kernel is left out.
    #[error("the schedule never runs `{kernel}`; list every kernel at least once")]
    #[non_exhaustive]
    Missing { kernel: String },
    /// A kernel runs before one that must come first.
    #[error("step {step} of the schedule runs `{kernel}` before `{first}`, which must come first")]
    #[non_exhaustive]
    TooEarly {
        step: usize,
        kernel: String,
        first: String,
    },
    /// A random kernel runs again.
    #[error(
        "step {step} of the schedule runs the random kernel `{kernel}` again; run it once, or replay its state"
    )]
    #[non_exhaustive]
    RandomRepeated { step: usize, kernel: String },
    /// A kernel runs again that must run once.
    #[error("step {step} of the schedule runs `{kernel}` again, but {reason}; run it once")]
    #[non_exhaustive]
    Repeated {
        step: usize,
        kernel: String,
        reason: &'static str,
    },
    /// A kernel is on the wrong side of a write in place.
    #[error(
        "at step {step} of the schedule `{kernel}` finds other bytes in `{tensor}` than in the graph's order; \
         keep it on the same side of each kernel that writes there"
    )]
    #[non_exhaustive]
    Overwritten {
        step: usize,
        kernel: String,
        tensor: String,
    },
}

/// Checks that every run of `schedule` computes what its kernel does in the graph's own order.
///
/// Addresses are a separate matter: give [`Graph::unroll`]'s graph to [`mem_reuse::verify_graph`].
///
/// # Errors
/// The first fault found, naming the step and the kernel.
///
/// # Panics
/// If an id is of another graph.
pub fn verify_schedule(
    graph: &Graph,
    schedule: &[KernelId],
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
    for (step, &id) in schedule.iter().enumerate() {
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
