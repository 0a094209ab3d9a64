//! A schedule as the searches hand it to each other, and what they aim at.

use kernel_graph::{Move, Schedule, Step};

use crate::model::{Model, NodeId, ValueId};
use crate::timeline::{Key, Timeline};

/// A choice: the value is on the host at this key. It outlasts edits of a timeline, and lapses if the value is no
/// longer idle there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Absence {
    pub(crate) value: ValueId,
    pub(crate) key: Key,
}

/// A move that is issued just before a position of the sequence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Issue {
    pub(crate) position: usize,
    pub(crate) kind: Move,
    pub(crate) value: ValueId,
}

/// What goes to the host.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    /// With the keys of a new timeline of the sequence.
    pub(crate) absences: Vec<Absence>,
    pub(crate) issues: Vec<Issue>,
    pub(crate) on_host: Vec<ValueId>,
}

/// A legal sequence of nodes, with its moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) sequence: Vec<NodeId>,
    pub(crate) traffic: Traffic,
    pub(crate) peak: i64,
    /// Of its repeats and its waits.
    pub(crate) extra_ticks: i64,
}

impl Found {
    /// With no moves.
    pub(crate) fn of(timeline: &Timeline<'_>) -> Self {
        Self {
            sequence: timeline.sequence(),
            traffic: Traffic::default(),
            peak: timeline.peak(),
            extra_ticks: timeline.extra_ticks(),
        }
    }

    pub(crate) fn of_sequence(model: &Model<'_>, sequence: &[NodeId]) -> Self {
        Self::of(&Timeline::new(model, sequence))
    }

    /// Lower is better: first fit, or come near, and then be quick.
    pub(crate) fn rank(&self, budget: i64) -> (i64, i64) {
        (self.peak.max(budget), self.extra_ticks)
    }

    /// In the graph's terms, with the views that its kernels need.
    pub(crate) fn schedule(&self, model: &Model<'_>) -> Schedule {
        let tensor = |value: ValueId| model.values[value].tensor;
        let mut issues = self.traffic.issues.iter().peekable();
        let mut steps = Vec::new();
        for position in 0..=self.sequence.len() {
            while let Some(issue) = issues.next_if(|issue| issue.position == position) {
                steps.push(Step::Move(issue.kind, tensor(issue.value)));
            }
            let node = self.sequence.get(position);
            steps.extend(node.map(|&node| Step::Run(model.nodes[node].kernel)));
        }
        Schedule {
            steps: model.views.interleave(model.graph, steps.into_iter()),
            on_host: self.traffic.on_host.iter().copied().map(tensor).collect(),
        }
    }
}

/// What a search aims at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(crate) budget: i64,
    /// A schedule that fits for this much, rounding aside, ends the search.
    pub(crate) least_ticks: i64,
}

impl Goal {
    pub(crate) fn is_met_by(&self, found: &Found) -> bool {
        // Each repeat counts a tick more than it costs, and a bound is rounded down.
        let rounding = if self.least_ticks > 0 {
            found.sequence.len() as i64
        } else {
            0
        };
        found.peak <= self.budget && found.extra_ticks <= self.least_ticks.saturating_add(rounding)
    }
}
