//! Runs a job as it is or with changes, and judges what its dry run saw.

use std::cell::RefCell;

use mem_trace::DeviceKind;

use super::answer::EstimateAnswer;
use super::observed::{DryRunFailure, DryRunner, Observed, Trial};
use super::options::EstimateOptions;
use super::{serving, verdict};
use crate::card::Card;
use crate::error::{AnalysisError, Result};
use crate::options::{Capacity, Seconds, Size};

const USUAL_SECONDS: f64 = 600.0;
/// `make_fit` leaves this part of a card to the allocator.
const ALLOCATORS_PART: u64 = 16;
pub(super) const FIRST_STEPS: usize = 3;

/// The inner error is the code's own.
pub(super) type Outcome = Result<Result<EstimateAnswer, DryRunFailure>>;

/// A job, as a search or a remedy would have it.
#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub(super) trial: Trial,
    /// These change what was seen, and need no run of their own.
    pub(super) has_8_bit_state: bool,
    pub(super) shards: Option<u64>,
    pub(super) capacity: Option<Capacity>,
}

pub(super) struct Trials<'a> {
    pub(super) options: &'a EstimateOptions,
    runner: &'a DryRunner,
    kind: DeviceKind,
    seen: RefCell<Vec<(Trial, Observed)>>,
}

/// How many runs are kept, for the variants that share one.
const KEPT_RUNS: usize = 4;

impl<'a> Trials<'a> {
    pub(super) fn new(
        options: &'a EstimateOptions,
        runner: &'a DryRunner,
        kind: DeviceKind,
    ) -> Self {
        Self {
            options,
            runner,
            kind,
            seen: RefCell::default(),
        }
    }

    pub(super) fn as_given(&self, capacity: Option<Capacity>) -> Result<Variant> {
        let options = self.options;
        let card = capacity
            .and_then(|it| it.card)
            .unwrap_or(*Card::usual(self.kind));
        let trial = Trial {
            device: self.kind.name(),
            card_name: card.name,
            card_bytes: capacity.map_or(card.total_bytes, |it| it.device_bytes()),
            value: None,
            seconds: options
                .time_limit
                .map_or(USUAL_SECONDS, |Seconds(limit)| limit.as_secs_f64()),
            command: options.command.clone(),
            model: options.named.recipe()?,
            ranks: options.ranks,
            settings: Default::default(),
            accumulates: false,
            checkpoints: false,
            budget: (options.budget.map(|Size(bytes)| bytes))
                .or_else(|| options.make_fit.then(|| self.usual_budget(capacity))),
            link_bytes_per_second: card.speeds.link_bytes_per_second,
            most_steps: None,
        };
        Ok(Variant {
            trial,
            has_8_bit_state: false,
            shards: None,
            capacity,
        })
    }

    /// What `make_fit` takes if it is given none.
    pub(super) fn usual_budget(&self, capacity: Option<Capacity>) -> u64 {
        let usable = capacity.map_or(Card::usual(self.kind).usable_bytes(), |it| it.usable_bytes);
        if self.kind == DeviceKind::Cpu {
            usable
        } else {
            usable - usable / ALLOCATORS_PART
        }
    }

    fn observe(&self, trial: &Trial) -> Result<Observed, DryRunFailure> {
        let mut seen = self.seen.borrow_mut();
        if let Some((_, observed)) = seen.iter().find(|(earlier, _)| earlier == trial) {
            return Ok(observed.clone());
        }
        let observed = (self.runner)(trial)?;
        // The first is the job as it is.
        if seen.len() == KEPT_RUNS {
            seen.remove(1);
        }
        seen.push((trial.clone(), observed.clone()));
        Ok(observed)
    }

    /// A script's first steps, which are quicker to run. `None` if the job is no script.
    pub(super) fn judge_start(&self, variant: &Variant) -> Result<Option<EstimateAnswer>> {
        let mut start = variant.clone();
        start.trial.most_steps = Some(FIRST_STEPS);
        let has_run = self
            .seen
            .borrow()
            .iter()
            .any(|(trial, _)| *trial == variant.trial);
        match has_run || variant.trial.command.is_empty() {
            true => Ok(None),
            false => Ok(self.judge(&start)?.ok()),
        }
    }

    pub(super) fn judge(&self, variant: &Variant) -> Outcome {
        let trial = &variant.trial;
        let mut observed = match self.observe(trial) {
            Ok(observed) => observed,
            Err(failure) if failure.is_in_code => return Ok(Err(failure)),
            Err(failure) => return Err(AnalysisError::Failed(failure.error)),
        };
        if variant.has_8_bit_state {
            observed.keep_state_in_8_bits();
        }
        if let Some(ranks) = variant.shards {
            observed.shard(ranks);
        }
        let ranks = trial.ranks.unwrap_or(1);
        let served = observed.recipe.serving.clone();
        if let Some(served) = &served {
            observed.split_weights(served.weight_bytes, ranks);
        }
        let mut answer = EstimateAnswer::new(observed, self.kind, variant.capacity);
        answer.assumed_recipe = trial
            .model
            .as_ref()
            .and_then(|model| model.describe(trial.ranks));
        verdict::conclude(&mut answer)?;
        if let Some(served) = &served {
            serving::conclude(&mut answer, served, &self.options.named, ranks)?;
        }
        Ok(Ok(answer))
    }
}

impl Trial {
    /// Gives one of the script's flags this value, however it was written.
    pub(super) fn set_flag(&mut self, flag: &str, value: u64) {
        let joined = format!("{flag}={value}");
        let is_it = |word: &String| word.split('=').next() == Some(flag);
        match self
            .command
            .iter()
            .skip(1)
            .rposition(is_it)
            .map(|place| place + 1)
        {
            Some(place) if self.command[place] == flag && place + 1 < self.command.len() => {
                self.command[place + 1] = value.to_string()
            }
            Some(place) => self.command[place] = joined,
            None => self.command.push(joined),
        }
    }
}
