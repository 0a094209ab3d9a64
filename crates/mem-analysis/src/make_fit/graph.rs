//! A survey as the planner's graph. Each segment of the backward pass is one kernel, as nothing can be done within it.

use std::ops::Range;

use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};

use super::survey::Survey;
use crate::card::Speeds;
use crate::error::{AnalysisError, Result};

/// What calling a kernel from Python takes, however small it is.
const CALL_SECONDS: f64 = 2e-5;

/// What a kernel of the graph stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    /// A step before the first segment.
    Forward(usize),
    /// The model's code holds tensors until here.
    Hold,
    Segment,
}

pub(super) struct StepGraph {
    pub(super) graph: Graph,
    pub(super) units: Vec<Unit>,
    /// The value of each tensor.
    pub(super) values: Vec<usize>,
    pub(super) never_remade: Vec<TensorId>,
    pub(super) never_moved: Vec<TensorId>,
}

impl StepGraph {
    pub(super) fn new(survey: &Survey, speeds: &Speeds, unrepeatable: &[usize]) -> Result<Self> {
        let Survey { values, steps } = survey;
        let starts = survey.segments();
        let backward = starts.first().copied().unwrap_or(steps.len());
        let ends = starts.iter().skip(1).copied().chain([steps.len()]);
        let segments = starts.iter().zip(ends).map(|(&start, end)| start..end);
        let results = survey.results();
        let mut last_held = vec![Vec::new(); steps.len()];
        for (value, it) in values.iter().enumerate() {
            it.released
                .inspect(|&end| last_held[end.min(steps.len()) - 1].push(value));
        }

        let mut graph = GraphBuilder::new();
        let mut tensors: Vec<Option<TensorId>> = vec![None; values.len()];
        let (mut units, mut listed, mut never_remade, mut never_moved) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for span in (0..backward).map(|step| step..step + 1).chain(segments) {
            let is_segment = span.start >= backward;
            let own = &steps[span.clone()];
            let can_repeat =
                !is_segment && own[0].can_repeat && !unrepeatable.contains(&span.start);
            let held = last_held[span.clone()].iter().flatten().copied();
            let read = own
                .iter()
                .flat_map(|it| it.reads.iter().copied().chain(it.borrows.map(|it| it.0)));
            let mut inputs = Vec::from_iter(
                read.chain(held.clone().filter(|_| is_segment))
                    .filter_map(|value| tensors[value]),
            );
            inputs.sort_unstable();
            inputs.dedup();

            let mut outputs = Vec::new();
            let mut output_bytes = 0;
            for &value in results[span.clone()].iter().flatten() {
                let it = &values[value];
                if is_segment && it.released.is_some_and(|end| end <= span.end) {
                    continue;
                }
                let spec = TensorSpec::sized(value.to_string(), it.bytes.max(1));
                let tensor = graph.tensor(if it.released.is_some() {
                    spec
                } else {
                    spec.role(Role::Output)
                });
                let is_free = it.is_taped && it.released.is_some_and(|end| end <= backward);
                never_moved.extend((!is_free).then_some(tensor));
                never_remade.extend((!is_free || !can_repeat).then_some(tensor));
                tensors[value] = Some(tensor);
                listed.push(value);
                outputs.push(tensor);
                output_bytes += it.bytes;
            }
            let workspace = rise(survey, &results, &last_held, &span).saturating_sub(output_bytes);
            let seconds = own.iter().map(|it| it.seconds(speeds) + CALL_SECONDS).sum();
            let held = Vec::from_iter(
                held.filter_map(|value| tensors[value])
                    .filter(|it| !inputs.contains(it) && !outputs.contains(it)),
            );
            let kernel = KernelSpec::new(units.len().to_string())
                .inputs(inputs)
                .outputs(outputs);
            graph.kernel(
                kernel
                    .workspaces(Some(workspace).filter(|&bytes| bytes > 0))
                    .seconds(seconds)
                    .once(!can_repeat),
            );
            units.push(if is_segment {
                Unit::Segment
            } else {
                Unit::Forward(span.start)
            });
            if !held.is_empty() {
                graph.kernel(
                    KernelSpec::new(units.len().to_string())
                        .inputs(held)
                        .seconds(f64::EPSILON)
                        .once(true),
                );
                units.push(Unit::Hold);
            }
        }
        let graph = graph.build().map_err(AnalysisError::failed)?;
        Ok(Self {
            graph,
            units,
            values: listed,
            never_remade,
            never_moved,
        })
    }
}

/// The most that these steps hold beyond what they begin with.
fn rise(
    survey: &Survey,
    results: &[Vec<usize>],
    last_held: &[Vec<usize>],
    span: &Range<usize>,
) -> u64 {
    let bytes = |values: &[usize]| {
        values
            .iter()
            .map(|&value| i128::from(survey.values[value].bytes))
            .sum::<i128>()
    };
    let (mut now, mut most) = (0, 0);
    for step in span.clone() {
        now += bytes(&results[step]);
        most = most.max(now + i128::from(survey.steps[step].scratch_bytes));
        now -= bytes(&last_held[step]);
    }
    most as u64
}
