//! A schedule, as far as eager PyTorch can follow it.

use std::collections::BTreeSet;

use kernel_graph::{Move, Schedule, Step};
use serde::Serialize;

use super::graph::{StepGraph, Unit};
use super::survey::Survey;

/// Something to do before a segment of the backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verb", content = "of", rename_all = "snake_case")]
pub enum Action {
    /// Runs this step again.
    Repeat(usize),
    /// Starts this value's copy to the host.
    Store(usize),
    /// Starts its copy back.
    Load(usize),
    /// Gives up its bytes on the device.
    Release(usize),
}

/// What becomes of the tensors that autograd saves.
///
/// One that is neither kept nor made again goes to the host, and is borrowed from there. So the default keeps nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Orders {
    /// The values that stay on the device through the forward pass.
    pub kept: BTreeSet<usize>,
    /// Those that go to the host in it, even if they are kept or made again.
    pub stored: BTreeSet<usize>,
    /// The first step of each segment, and what is done before it.
    pub segments: Vec<(usize, Vec<Action>)>,
}

impl Orders {
    /// As autograd itself does.
    pub(super) fn keeping_all(survey: &Survey) -> Self {
        let mut segments = Vec::from_iter(
            survey
                .segments()
                .into_iter()
                .map(|start| (start, Vec::new())),
        );
        let mut kept = BTreeSet::new();
        for (step, it) in survey.steps.iter().enumerate().rev() {
            let next = segments.partition_point(|&(start, _)| start <= step);
            if let Some((value, _)) = it.borrows
                && kept.insert(value)
                && let Some((_, actions)) = segments.get_mut(next)
            {
                actions.push(Action::Release(value));
            }
        }
        Self {
            kept,
            segments,
            ..Self::default()
        }
    }

    /// Goes through the schedule from its end, so that it knows which copies on the device will still be read.
    pub(super) fn of(schedule: &Schedule, step: &StepGraph, survey: &Survey) -> Self {
        let value = |tensor: kernel_graph::TensorId| step.values[tensor.index()];
        let mut has_run = vec![false; step.units.len()];
        let mut backward = 0;
        for (place, it) in schedule.steps.iter().enumerate() {
            if let Step::Run(kernel) = it
                && !std::mem::replace(&mut has_run[kernel.index()], true)
                && step.units[kernel.index()] != Unit::Segment
            {
                backward = place + 1;
            }
        }

        let mut wanted = BTreeSet::new();
        // Reversed, like their actions. The first is for after the last segment.
        let mut lists = vec![Vec::new()];
        let mut actions = Vec::new();
        for it in schedule.steps[backward..].iter().rev() {
            let read = |value: usize, wanted: &mut BTreeSet<usize>, actions: &mut Vec<Action>| {
                if survey.values[value].is_taped && wanted.insert(value) {
                    actions.push(Action::Release(value));
                }
            };
            match *it {
                Step::Move(Move::Free, tensor) => read(value(tensor), &mut wanted, &mut actions),
                Step::Move(Move::Store, tensor) => {
                    read(value(tensor), &mut wanted, &mut actions);
                    actions.push(Action::Store(value(tensor)));
                }
                Step::Move(Move::Load, tensor) => {
                    actions.extend(
                        wanted
                            .remove(&value(tensor))
                            .then(|| Action::Load(value(tensor))),
                    );
                }
                Step::Run(id) => {
                    let kernel = &step.graph[id];
                    kernel
                        .inputs()
                        .iter()
                        .for_each(|&input| read(value(input), &mut wanted, &mut actions));
                    let unwanted = Vec::from_iter(
                        kernel
                            .outputs()
                            .iter()
                            .map(|&output| value(output))
                            .filter(|it| !wanted.remove(it)),
                    );
                    match step.units[id.index()] {
                        Unit::Forward(number) => {
                            actions.extend(unwanted.into_iter().map(Action::Release));
                            actions.push(Action::Repeat(number));
                        }
                        _ => lists.push(std::mem::take(&mut actions)),
                    }
                }
            }
        }
        lists.push(actions);
        let in_order = lists
            .into_iter()
            .rev()
            .map(|actions| Vec::from_iter(actions.into_iter().rev()));
        let stored = schedule.steps[..backward]
            .iter()
            .filter_map(|it| match *it {
                Step::Move(Move::Store, tensor) => Some(value(tensor)),
                _ => None,
            });
        Self {
            kept: wanted,
            stored: stored.collect(),
            segments: survey.segments().into_iter().zip(in_order).collect(),
        }
    }

    /// The steps that run again, as often as they do.
    pub(super) fn repeated(&self) -> impl Iterator<Item = usize> {
        self.segments
            .iter()
            .flat_map(|(_, actions)| actions)
            .filter_map(|action| match *action {
                Action::Repeat(step) => Some(step),
                _ => None,
            })
    }

    /// If not, each copy is waited for.
    pub(super) fn is_planned(&self) -> bool {
        !self.segments.is_empty()
    }
}
