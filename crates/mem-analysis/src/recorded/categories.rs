//! What each block of a snapshot is to a training step, by its stack and its lifetime.
//!
//! A stack tells which phase made a block, and the lifetime tells what it was to that phase: what outlives a backward
//! pass is a gradient, and what outlives an optimiser's step is its state. Blocks from before the recording have
//! no stack, but each gradient has a weight of its size, and the optimiser keeps one or two more. What none of this
//! shows stays unknown.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use mem_trace::{Allocation, Category, Origin, Recording, RecordingKind};
use serde::Serialize;

use super::phase::Phase;

/// A temporary of the backward pass is seldom live for more events than this.
const TEMPORARY_EVENTS: i64 = 32;
/// Adam keeps this many tensors for each weight, and momentum keeps one.
const MAX_STATE_COPIES: usize = 2;

/// The live bytes at one time, by what they are for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ByCategory {
    /// Each category's bytes.
    #[serde(flatten)]
    pub known: BTreeMap<Category, u64>,
    /// The bytes whose stacks and lifetimes do not show it.
    pub unknown: u64,
}

impl ByCategory {
    /// `None` if no live block's category is known.
    pub(super) fn at(
        recording: &Recording,
        categories: &[Option<Category>],
        time: i64,
    ) -> Option<Self> {
        let mut known = BTreeMap::from(Category::ALL.map(|category| (category, 0)));
        let mut unknown = 0;
        for (block, category) in recording.allocations().iter().zip(categories) {
            if recording.live_span(block).contains(&time) {
                *category.map_or(&mut unknown, |it| known.entry(it).or_default()) += block.bytes;
            }
        }
        known
            .values()
            .any(|&bytes| bytes > 0)
            .then_some(Self { known, unknown })
    }

    /// The weights, their gradients and the optimiser's state, which no smaller batch shrinks.
    pub(crate) fn lasting(&self) -> u64 {
        [
            Category::Parameters,
            Category::Gradients,
            Category::OptimizerState,
        ]
        .iter()
        .map(|it| self.known[it])
        .sum()
    }

    pub(crate) fn total(&self) -> u64 {
        self.unknown + self.known.values().sum::<u64>()
    }

    /// Those that have any bytes, in words.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let words = |category| match category {
            Category::Parameters => "weights",
            Category::OptimizerState => "optimiser state",
            other => Category::name(other),
        };
        let known = self
            .known
            .iter()
            .map(move |(&category, &bytes)| (words(category), bytes));
        known
            .chain([("not shown by stack or lifetime", self.unknown)])
            .filter(|&(_, bytes)| bytes > 0)
    }
}

/// Autograd's nodes mean nothing to most users, so the gradients that they make have one name.
pub(super) const GRADIENTS: &str = "gradients";

/// Whether a block goes by [`GRADIENTS`], and not by its origin's name.
pub(super) fn is_unnamed_gradient(origin: &Origin, category: Option<Category>) -> bool {
    category == Some(Category::Gradients) && origin.line.is_none() && origin.category.is_none()
}

/// A stretch of time in which one phase made all the blocks.
struct Run {
    phase: Option<Phase>,
    /// From its first allocation to its last.
    first: i64,
    last: i64,
    /// When the next one begins; `None` if the job died in this one.
    next: Option<i64>,
    /// Those of its own phase.
    blocks: Vec<usize>,
}

struct Steps<'a> {
    recording: &'a Recording,
    blocks: &'a [Allocation],
    /// By origin.
    phases: Vec<Option<Phase>>,
    runs: Vec<Run>,
    categories: Vec<Option<Category>>,
}

/// One for each block.
pub(super) fn of(recording: &Recording) -> Vec<Option<Category>> {
    let (blocks, origins) = (recording.allocations(), recording.origins());
    let given = Vec::from_iter(blocks.iter().map(|block| origins[block.origin].category));
    if recording.kind() != RecordingKind::Snapshot || given.iter().any(Option::is_some) {
        return given;
    }
    let phases = phases(origins);
    let mut steps = Steps {
        recording,
        blocks,
        runs: runs(recording, &phases),
        phases,
        categories: given,
    };
    steps.by_stack();
    steps.by_lifetime();
    steps.by_size();
    steps.categories
}

/// Autograd's own thread has no Python stack, so beside forward passes that have one, that marks the backward pass.
fn phases(origins: &[Origin]) -> Vec<Option<Phase>> {
    let mut phases = Vec::from_iter(origins.iter().map(Phase::of));
    let has_forward = phases.contains(&Some(Phase::Forward));
    for (phase, origin) in phases.iter_mut().zip(origins) {
        let is_node = |name: &str| name.contains("Backward") || name == "AccumulateGrad";
        if origin.operator.as_deref().is_some_and(is_node)
            || (has_forward && origin.stack.is_empty())
        {
            *phase = Some(Phase::Backward);
        }
    }
    phases
}

fn runs(recording: &Recording, phases: &[Option<Phase>]) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    let blocks = recording.allocations();
    let mut coming = Vec::from_iter(blocks.iter().rev().scan(None, |known, block| {
        *known = phases[block.origin]
            .filter(|_| block.allocated_at > 0)
            .or(*known);
        Some(*known)
    }));
    coming.reverse();
    for (index, block) in blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.allocated_at > 0)
    {
        let (time, own) = (block.allocated_at, phases[block.origin]);
        let open = runs.last().and_then(|run| run.phase);
        let phase = match own {
            Some(Phase::Recompute) => Some(Phase::Backward),
            // A sharded model gathers its weights within both passes.
            Some(Phase::Weights | Phase::Buckets) => open,
            // A hook within the backward pass does not end it.
            None if open == Some(Phase::Backward)
                && matches!(coming[index], Some(Phase::Backward | Phase::Recompute)) =>
            {
                open
            }
            own => own,
        };
        if runs.is_empty() || phase != open {
            runs.last_mut()
                .into_iter()
                .for_each(|run| run.next = Some(time));
            runs.push(Run {
                phase,
                first: time,
                last: time,
                next: None,
                blocks: Vec::new(),
            });
        }
        if let Some(run) = runs.last_mut() {
            run.last = time;
            run.blocks.extend((own == phase).then_some(index));
        }
    }
    if let Some(run) = runs.last_mut() {
        let is_cut = recording
            .fatal_refusal()
            .is_some_and(|it| phases[it.origin].is_some() && run.takes(phases[it.origin]));
        run.next = (!is_cut).then_some(recording.end() - 1);
    }
    runs
}

impl Run {
    fn takes(&self, phase: Option<Phase>) -> bool {
        phase == self.phase
            || (self.phase == Some(Phase::Backward) && phase == Some(Phase::Recompute))
    }

    fn span(&self) -> Range<i64> {
        self.first..self.last
    }
}

impl Steps<'_> {
    fn run_at(&self, time: i64) -> Option<&Run> {
        self.runs[..self.runs.partition_point(|run| run.first <= time)].last()
    }

    fn makes_state(&self, block: &Allocation) -> bool {
        let origin = &self.recording.origins()[block.origin];
        origin.operator.as_deref() == Some("aten::zeros_like")
            || origin
                .frames()
                .next()
                .is_some_and(|(_, _, function)| function.contains("init"))
    }

    /// What a stack alone shows. Later rules make some of these temporaries.
    fn by_stack(&mut self) {
        for (category, block) in self.categories.iter_mut().zip(self.blocks) {
            *category = self.phases[block.origin].and_then(|phase| match phase {
                Phase::Weights => Some(Category::Parameters),
                Phase::Buckets => Some(Category::Gradients),
                Phase::Forward | Phase::Recompute => Some(Category::Activations),
                Phase::Optimizer => Some(Category::OptimizerState),
                // A block from before the recording has no stack for another reason.
                Phase::Backward => self.recording.origins()[block.origin]
                    .operator
                    .as_ref()
                    .map(|_| Category::Gradients),
            });
        }
    }

    fn by_lifetime(&mut self) {
        let is_weight =
            |&(_, category): &(_, &Option<Category>)| *category == Some(Category::Parameters);
        let weights = self.blocks.iter().zip(&self.categories).filter(is_weight);
        let mut weight_sizes: HashSet<u64> = weights.map(|(block, _)| block.bytes).collect();
        weight_sizes.extend(
            self.blocks
                .iter()
                .filter(|it| self.is_held_throughout(it))
                .map(|it| it.bytes),
        );
        let passes = Vec::from_iter(
            self.runs
                .iter()
                .filter(|run| run.phase == Some(Phase::Backward)),
        );
        for run in &self.runs {
            let outlives = |block: &Allocation| run.next.is_some_and(|next| block.freed_at > next);
            let has_survivor = run
                .blocks
                .iter()
                .any(|&index| outlives(&self.blocks[index]));
            let backward = passes.get(passes.partition_point(|it| it.first < run.first));
            for &index in &run.blocks {
                let block = &self.blocks[index];
                let lasts_the_run = block.freed_at > run.last;
                let is_kept = match run.phase {
                    Some(Phase::Forward) => {
                        backward.is_none_or(|it| block.freed_at > it.first) || lasts_the_run
                    }
                    Some(Phase::Optimizer) => {
                        outlives(block)
                            || (run.next.is_none() && lasts_the_run && self.makes_state(block))
                    }
                    Some(Phase::Backward) if has_survivor => outlives(block),
                    // The job died here, or its optimiser allocates nothing and the gradients went before the next step.
                    Some(Phase::Backward) => {
                        lasts_the_run
                            && (weight_sizes.contains(&block.bytes)
                                || run.last - block.allocated_at > TEMPORARY_EVENTS)
                    }
                    _ => {
                        // The user's own loop makes the loss, which the backward pass then frees.
                        if backward.is_some_and(|it| it.span().contains(&block.freed_at)) {
                            self.categories[index] = Some(Category::Activations);
                        }
                        continue;
                    }
                };
                if !is_kept {
                    self.categories[index] = Some(Category::Temporaries);
                } else if run.phase == Some(Phase::Backward) {
                    self.categories[index] = Some(Category::Gradients);
                }
            }
        }
    }

    /// Whether it is older than the first pass, and outlasts the last allocation.
    fn is_held_throughout(&self, block: &Allocation) -> bool {
        self.is_older_than_the_passes(block)
            && self
                .runs
                .last()
                .is_some_and(|run| block.freed_at > run.last)
    }

    fn is_older_than_the_passes(&self, block: &Allocation) -> bool {
        // Two runs in a row never share a phase, so this looks at two at most.
        let first = self.runs.iter().find(|run| run.phase.is_some());
        first.is_some_and(|run| block.allocated_at < run.first)
    }

    /// For each size, the most blocks of this category that one run made.
    fn counts(&self, category: Category) -> HashMap<u64, usize> {
        let mut most = HashMap::new();
        for run in &self.runs {
            let mut counts = HashMap::<u64, usize>::new();
            for &index in run
                .blocks
                .iter()
                .filter(|&&it| self.categories[it] == Some(category))
            {
                *counts.entry(self.blocks[index].bytes).or_default() += 1;
            }
            for (bytes, count) in counts {
                let known = most.entry(bytes).or_default();
                *known = count.max(*known);
            }
        }
        most
    }

    /// Old blocks that are of a gradient's size.
    fn by_size(&mut self) {
        let gradients = self.counts(Category::Gradients);
        let new_state = self.counts(Category::OptimizerState);
        let has_optimizer = self
            .runs
            .iter()
            .any(|run| run.phase == Some(Phase::Optimizer));
        let mut lasting = HashMap::<u64, Vec<usize>>::new();
        let mut named_weights = HashMap::<u64, usize>::new();
        for (index, block) in self.blocks.iter().enumerate() {
            if !self.is_older_than_the_passes(block) {
                continue;
            }
            let freed_in = self
                .run_at(block.freed_at)
                .filter(|run| run.span().contains(&block.freed_at));
            let is_of_weight = gradients.contains_key(&block.bytes);
            self.categories[index] =
                match (self.categories[index], freed_in.and_then(|run| run.phase)) {
                    (known @ Some(Category::Parameters), _) => {
                        *named_weights.entry(block.bytes).or_default() += 1;
                        known
                    }
                    (known @ Some(_), _) => known,
                    (None, _) if self.is_held_throughout(block) => {
                        lasting.entry(block.bytes).or_default().push(index);
                        None
                    }
                    (None, Some(Phase::Backward)) => Some(Category::Activations),
                    (None, Some(Phase::Optimizer)) if new_state.contains_key(&block.bytes) => {
                        Some(Category::OptimizerState)
                    }
                    (None, None) if is_of_weight => Some(Category::Gradients),
                    (None, _) => None,
                };
        }
        for (bytes, blocks) in lasting {
            let Some(&count) = gradients.get(&bytes) else {
                continue;
            };
            let unnamed = count.saturating_sub(named_weights.get(&bytes).copied().unwrap_or(0));
            let (weights, rest) = blocks.split_at(unnamed.min(blocks.len()));
            // Any other number may be frozen weights, or their average.
            let is_whole =
                rest.len().is_multiple_of(count) && rest.len() <= count * MAX_STATE_COPIES;
            let is_state = has_optimizer && is_whole && !new_state.contains_key(&bytes);
            for &index in weights {
                self.categories[index] = Some(Category::Parameters);
            }
            for &index in rest.iter().filter(|_| is_state) {
                self.categories[index] = Some(Category::OptimizerState);
            }
        }
    }
}
