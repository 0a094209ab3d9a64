//! Changes whose effect follows from a dry run's blocks, with no run of their own.

use std::collections::BTreeMap;

use mem_trace::Category;

use super::observed::{Block, Mark, Observed, Phase, Time};
use crate::recompute::without_numbers;

/// bitsandbytes keeps a scale of 4 bytes for so many entries of state, and leaves a smaller tensor as it is.
const ENTRIES_A_SCALE: u64 = 256;
const FEWEST_ENTRIES: u64 = 4096;
/// FSDP2 has gathered the next layer while one runs.
const LAYERS_AT_ONCE: u64 = 2;

impl Observed {
    /// Each phase with its start and its end.
    fn phases(&self) -> Vec<(Phase, Time, Option<Time>)> {
        let starts = self.marks.iter().filter_map(|&(time, mark)| match mark {
            Mark::Phase(phase) => Some((phase, time)),
            _ => None,
        });
        let ends = starts
            .clone()
            .skip(1)
            .map(|(_, time)| Some(time))
            .chain([None]);
        starts
            .zip(ends)
            .map(|((phase, start), end)| (phase, start, end))
            .collect()
    }

    /// Gives the optimiser's temporaries to `change`.
    fn change_temporaries(&mut self, change: impl Fn(u64) -> u64) {
        let phases = self.phases();
        for block in self
            .blocks
            .iter_mut()
            .filter(|it| it.category == Category::Temporaries)
        {
            let place = phases.partition_point(|&(_, start, _)| start <= block.born);
            if place > 0 && phases[place - 1].0 == Phase::Optimizer {
                block.bytes = change(block.bytes);
            }
        }
    }

    /// Such an optimiser also works in place.
    pub(super) fn keep_state_in_8_bits(&mut self) {
        let entry_bytes = self.recipe.state_entry_bytes.replace(1).unwrap_or(1);
        for block in self
            .blocks
            .iter_mut()
            .filter(|it| it.category == Category::OptimizerState)
        {
            if let entries @ FEWEST_ENTRIES.. = block.bytes / entry_bytes {
                block.bytes = entries + 4 * entries.div_ceil(ENTRIES_A_SCALE);
            }
        }
        self.change_temporaries(|_| 0);
    }

    /// Of the blocks of this category that are live at `time`: the bytes of the largest numbered layer, and of all else.
    fn layer_and_rest(&self, category: Category, time: Time) -> (u64, u64) {
        let mut layers: BTreeMap<&str, u64> = BTreeMap::new();
        let mut rest = 0;
        for block in self
            .blocks
            .iter()
            .filter(|it| it.category == category && it.is_live(time))
        {
            let module = &block.module;
            match without_numbers(module).find('*') {
                Some(at) => {
                    *layers
                        .entry(
                            &module[..module[at..].find('.').map_or(module.len(), |dot| at + dot)],
                        )
                        .or_default() += block.bytes
                }
                None => rest += block.bytes,
            }
        }
        (layers.into_values().max().unwrap_or(0), rest)
    }

    /// As FSDP2 would, with each numbered layer as a unit.
    pub(super) fn shard(&mut self, ranks: u64) {
        // DistributedDataParallel's buckets go.
        self.blocks
            .iter_mut()
            .filter(|it| it.module.contains("buckets)"))
            .for_each(|it| it.bytes = 0);
        let time = self
            .times_of(Mark::BackwardDone)
            .next()
            .unwrap_or(self.start());
        let (weights, outer_weights) = self.layer_and_rest(Category::Parameters, time);
        let (gradients, outer_gradients) = self.layer_and_rest(Category::Gradients, time);
        // Under autocast it gathers in half precision, and no weight is cast again.
        let is_weight = |&block: &usize| self.blocks[block].category == Category::Parameters;
        let casts = self
            .kernels
            .iter()
            .filter(|it| it.operator == "_to_copy" && it.reads.iter().all(is_weight));
        let casts = Vec::from_iter(
            casts
                .flat_map(|it| it.makes.clone())
                .filter(|block| !is_weight(block)),
        );
        let halving = if casts.is_empty() { 1 } else { 2 };
        casts
            .into_iter()
            .for_each(|block| self.blocks[block].bytes = 0);
        let in_passes =
            (outer_weights + LAYERS_AT_ONCE * weights + gradients) / halving + gradients;
        // The gradients outside the layers are reduced together, at the end.
        let at_the_end = outer_gradients + outer_gradients / halving;
        for block in &mut self.blocks {
            if !matches!(
                block.category,
                Category::Activations | Category::Temporaries
            ) {
                block.bytes = block.bytes.div_ceil(ranks);
            }
        }
        self.change_temporaries(|bytes| bytes.div_ceil(ranks));
        let passes = self
            .phases()
            .into_iter()
            .filter(|(phase, ..)| matches!(phase, Phase::Passes | Phase::Evaluation));
        let ends = self
            .times_of(Mark::BackwardDone)
            .map(|time| (at_the_end, time - 1, Some(time)));
        let spans = Vec::from_iter(
            passes
                .map(|(_, start, end)| (in_passes, start, end))
                .chain(ends),
        );
        if let Some(like) = self.blocks.first().cloned() {
            let category = Category::Temporaries;
            self.blocks
                .extend(spans.into_iter().map(|(bytes, born, freed)| Block {
                    bytes,
                    born,
                    freed,
                    category,
                    ..like.clone()
                }));
        }
        self.recipe.communicators = self.recipe.communicators.max(1);
    }

    /// As tensor parallelism would, so that one rank has `bytes` of them.
    pub(super) fn split_weights(&mut self, bytes: u64, ranks: u64) {
        let is_weight =
            |block: &&mut Block| block.category == Category::Parameters && block.freed.is_none();
        if ranks > 1 {
            let whole: u64 = self
                .blocks
                .iter_mut()
                .filter(is_weight)
                .map(|it| it.bytes)
                .sum();
            for block in self.blocks.iter_mut().filter(is_weight) {
                block.bytes =
                    (u128::from(block.bytes) * u128::from(bytes) / u128::from(whole.max(1))) as u64;
            }
            self.recipe.communicators = 1;
        }
    }
}
