//! How long each kernel runs: as given, or else estimated.

use kernel_graph::{Graph, Kernel, KernelId, Schedule, TensorId};

/// The card that estimates assume. Only the ratio of the two matters to a choice.
const FLOPS_PER_SECOND: f64 = 300e12;
const BYTES_PER_SECOND: f64 = 1.6e12;

/// The time of each kernel of a graph.
///
/// A kernel without [`seconds`](Kernel::seconds) is taken to be limited by its arithmetic at 300 TFLOP/s or by
/// moving its operands at 1.6 TB/s, whichever is slower. Arithmetic is known for matrix products, convolutions
/// and attention that have shapes. A view takes no time, and a body counts once.
#[derive(Clone, Debug, PartialEq)]
pub struct Costs {
    seconds: Vec<f64>,
    estimated: usize,
}

impl Costs {
    /// Reads or estimates the times.
    pub fn of(graph: &Graph) -> Self {
        let kernels = graph.kernels().map(|(_, kernel)| kernel);
        let seconds: Vec<f64> = kernels
            .clone()
            .map(|kernel| kernel.seconds().unwrap_or_else(|| estimate(graph, kernel)))
            .collect();
        let estimated = kernels
            .zip(&seconds)
            .filter(|&(kernel, &seconds)| kernel.seconds().is_none() && seconds > 0.0)
            .count();
        Self { seconds, estimated }
    }

    /// The time of one run.
    ///
    /// # Panics
    /// If the id is of another graph.
    pub fn seconds(&self, kernel: KernelId) -> f64 {
        self.seconds[kernel.index()]
    }

    /// The time of running every kernel once, one after another.
    pub fn step_seconds(&self) -> f64 {
        self.seconds.iter().fold(0.0, |sum, seconds| sum + seconds)
    }

    /// How many of the times are estimates.
    pub fn estimated_kernels(&self) -> usize {
        self.estimated
    }

    /// The time of a schedule's repeats, in percent of the step.
    pub fn extra_percent(&self, schedule: &Schedule) -> f64 {
        let repeats = repeats(schedule, self.seconds.len());
        self.percent(repeats.fold(0.0, |sum, id| sum + self.seconds(id)))
    }

    /// A time in percent of the step.
    pub fn percent(&self, seconds: f64) -> f64 {
        if seconds > 0.0 {
            100.0 * seconds / self.step_seconds()
        } else {
            0.0
        }
    }
}

/// The runs of a schedule that are not a kernel's first.
pub(crate) fn repeats(schedule: &Schedule, kernels: usize) -> impl Iterator<Item = KernelId> {
    let mut has_run = vec![false; kernels];
    let runs = schedule.runs();
    runs.filter(move |id| std::mem::replace(&mut has_run[id.index()], true))
}

/// Whether running it moves no byte.
pub(crate) fn only_makes_views(graph: &Graph, kernel: &Kernel) -> bool {
    let is_view = |&output: &TensorId| graph[output].view_of().is_some();
    !kernel.outputs().is_empty()
        && kernel.outputs().iter().all(is_view)
        && kernel.updates().is_empty()
}

fn estimate(graph: &Graph, kernel: &Kernel) -> f64 {
    if only_makes_views(graph, kernel) {
        return 0.0;
    }
    let operands = kernel.inputs().iter().chain(kernel.outputs());
    let bytes = operands.fold(0.0, |sum, &id| sum + graph[id].bytes() as f64);
    let flops = 2.0 * multiplications(graph, kernel).unwrap_or(0.0);
    let bodies = kernel.bodies().iter();
    bodies
        .map(|body| Costs::of(body.graph()).step_seconds())
        .fold(bytes / BYTES_PER_SECOND, f64::max)
        .max(flops / FLOPS_PER_SECOND)
}

fn multiplications(graph: &Graph, kernel: &Kernel) -> Option<f64> {
    let count = |shape: &[u64]| shape.iter().map(|&dim| dim as f64).product::<f64>();
    let input = |at: usize| graph[*kernel.inputs().get(at)?].shape();
    let output = graph[*kernel.outputs().first()?].shape()?;
    let op = kernel.op().to_ascii_lowercase();
    if op.contains("matmul") || matches!(&*op, "gemm" | "mm" | "bmm" | "linear") {
        // Whichever way the left side is transposed, it holds the rows times the inner dimension.
        let rows = count(output.split_last()?.1).max(1.0);
        Some(count(output) * (count(input(0)?) / rows).max(1.0))
    } else if matches!(&*op, "addmm" | "baddbmm") {
        Some(count(output) * *input(1)?.last()? as f64)
    } else if op.starts_with("convtranspose") {
        Some(count(input(0)?) * count(input(1)?.get(1..)?))
    } else if matches!(&*op, "conv" | "conv2d" | "conv3d" | "convolution") {
        Some(count(output) * count(input(1)?.get(1..)?))
    } else if op.contains("attention") {
        let keys = *input(1)?.iter().nth_back(1)?;
        Some(2.0 * count(input(0)?) * keys as f64)
    } else {
        None
    }
}
