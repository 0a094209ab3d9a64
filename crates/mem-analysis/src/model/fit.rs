//! The largest value of a dimension that fits a capacity.

use std::collections::BTreeMap;

use mem_recompute::{Means, Recomputation, RecomputeError};
use mem_reuse::{self as reuse, Fit, Plan, PlanError, Rules, Search};
use onnx_import::{self as onnx, Imported, Model, Options};

use super::value_search::{Next, Trial, ValueSearch};
use super::{Error, Scores, smallest_import};

/// Values so far apart that a clash which reads the same at all of them has nothing to do with the dimension.
const FAR_APART: [u64; 3] = [1, 1000, 1 << 16];

/// Many values are tried, and each needs only some schedule that fits.
const RECOMPUTE_EFFORT: f64 = 0.2;

/// Why the next value does not do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    /// It needs too much.
    Memory {
        /// The value.
        value: u64,
        /// The total of its best plan.
        total_bytes: u64,
        /// What any plan needs at least, as `plan` proves it.
        least_bytes: u64,
        /// Whether no plan at all can fit.
        proved: bool,
    },
    /// The model cannot take it, as when it has too few position embeddings.
    Model {
        /// The value.
        value: u64,
        /// The importer's message.
        problem: String,
    },
    /// Every value up to 2^40 fits.
    None,
}

/// Where the values that fit end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Largest {
    /// The largest value that fits, and the total of its plan.
    pub(crate) best: Option<(u64, u64)>,
    /// What stops a larger one.
    pub(crate) limit: Limit,
    /// The most tensors that were sized by an upper bound, in any value's plan. If there are any, "does not
    /// fit" holds for those bounds only.
    pub(crate) bounded_tensors: usize,
    /// The fused attention nodes at the best value, or else at the first that is too large.
    pub(crate) scores: Scores,
    /// The importer's warnings at that value.
    pub(crate) warnings: Vec<String>,
}

/// The need must grow with the dimension, and the values that the model takes must be at most 4096 apart.
pub(crate) struct Trials<'a> {
    pub(crate) model: &'a Model,
    pub(crate) options: &'a Options,
    pub(crate) choose_folds: bool,
    pub(crate) rules: Rules,
    pub(crate) dim: &'a str,
    pub(crate) capacity: u64,
    /// Each value must also leave room for its [`Scores`], which the totals in the answer do not include.
    pub(crate) counts_scores: bool,
    pub(crate) recompute: Option<Means>,
}

impl Trials<'_> {
    pub(crate) fn answer(
        &self,
        on_trial: &dyn Fn(u64) -> Result<(), Error>,
    ) -> Result<Largest, Error> {
        self.refuse_unrelated_clash()?;
        let mut bounded_tensors = 0;
        let mut totals = BTreeMap::new();
        let judge = |value| {
            let planned = self.import(value).and_then(|imported| {
                on_trial(value)?;
                bounded_tensors = bounded_tensors.max(imported.bounded().len());
                self.fitting_total(value, &imported)
            });
            match planned {
                Ok(Some(total)) => {
                    totals.insert(value, total);
                    Ok(Trial::Fits)
                }
                Ok(None) => Ok(Trial::TooLarge),
                Err(error) if is_about_the_value(&error) => Ok(Trial::Refused),
                Err(error) => Err(error),
            }
        };
        let boundary = ValueSearch::new(judge).run()?;

        let (limit, next) = match boundary.next {
            Next::TooLarge(value) => (self.memory_limit(value)?, value),
            Next::Refused(value) => (self.model_limit(value), value),
            Next::Unlimited => (Limit::None, 1),
        };
        // If the model takes no value at all, this import is the error.
        let imported = self.import(boundary.best.unwrap_or(next))?;
        Ok(Largest {
            best: boundary.best.map(|value| (value, totals[&value])),
            limit,
            bounded_tensors,
            scores: Scores::of(&imported),
            warnings: imported.warnings().to_vec(),
        })
    }

    /// Saves trying thousands of values when the other dimensions contradict each other.
    fn refuse_unrelated_clash(&self) -> Result<(), Error> {
        let Err(first) = self.import(FAR_APART[0]) else {
            return Ok(());
        };
        let is_same = |&value: &u64| {
            self.import(value)
                .is_err_and(|other| other.to_string() == first.to_string())
        };
        if FAR_APART[1..].iter().all(is_same) {
            Err(first)
        } else {
            Ok(())
        }
    }

    fn options_at(&self, value: u64) -> Options {
        self.options.clone().dim(self.dim, value)
    }

    fn import(&self, value: u64) -> Result<Imported, Error> {
        self.model
            .import(&self.options_at(value))
            .map_err(Error::Import)
    }

    /// The import that `plan` takes when it is given a capacity.
    fn best_import(&self, value: u64) -> Result<Imported, Error> {
        if self.choose_folds {
            Ok(smallest_import(self.model, &self.options_at(value), self.rules)?.1)
        } else {
            self.import(value)
        }
    }

    fn room(&self, imported: &Imported) -> u64 {
        let scores = if self.counts_scores {
            Scores::of(imported).bytes()
        } else {
            0
        };
        self.capacity.saturating_sub(scores)
    }

    fn plan(&self, imported: &Imported, effort: f64) -> Result<Plan, Error> {
        let search = Search::new().capacity(self.room(imported)).effort(effort);
        reuse::plan(imported.graph(), self.rules, &search).map_err(Error::Plan)
    }

    /// A schedule with repeats for this value, if those are allowed.
    pub(crate) fn recomputed(&self, value: u64) -> Result<Option<Recomputation>, Error> {
        let Some(means) = self.recompute.clone() else {
            return Ok(None);
        };
        let imported = self.best_import(value)?;
        let search = Search::new()
            .capacity(self.room(&imported))
            .effort(RECOMPUTE_EFFORT);
        match mem_recompute::recompute(imported.graph(), self.rules, means, &search) {
            Ok(found) => Ok(Some(found)),
            Err(RecomputeError::Plan(error)) => Err(Error::Plan(error)),
            Err(error) => Err(Error::Recompute(error)),
        }
    }

    /// The total of a plan that fits, if one is found.
    fn fitting_total(&self, value: u64, imported: &Imported) -> Result<Option<u64>, Error> {
        if let Some(found) = self.recomputed(value)? {
            let total = found.plan().peak_bytes() + found.plan().weight_bytes();
            return Ok((found.fit() == Fit::Fits).then_some(total));
        }
        let attempt = |imported: &Imported| {
            let room = self.room(imported);
            let mut plan = self.plan(imported, 0.0)?;
            // Where the bound does not fit, the first plan is answer enough.
            let is_settled = plan.fit(room) == Fit::Fits
                || (plan.fit(room) == Fit::DoesNotFit && !self.rules.reorder());
            if !is_settled {
                plan = self.plan(imported, 1.0)?;
            }
            Ok((plan.fit(room) == Fit::Fits).then(|| plan.peak_bytes() + plan.weight_bytes()))
        };
        match attempt(imported)? {
            None if self.choose_folds => attempt(&self.best_import(value)?),
            total => Ok(total),
        }
    }

    /// Plans as `plan` does, so that both give the same figures.
    fn memory_limit(&self, value: u64) -> Result<Limit, Error> {
        if let Some(found) = self.recomputed(value)? {
            let weights = found.plan().weight_bytes();
            return Ok(Limit::Memory {
                value,
                total_bytes: found.plan().peak_bytes() + weights,
                least_bytes: found.floor().total_bytes,
                proved: found.fit() == Fit::DoesNotFit,
            });
        }
        let imported = self.best_import(value)?;
        let plan = self.plan(&imported, 1.0)?;
        Ok(Limit::Memory {
            value,
            total_bytes: plan.peak_bytes() + plan.weight_bytes(),
            least_bytes: plan.lower_bound_bytes() + plan.weight_bytes(),
            proved: plan.fit(self.room(&imported)) == Fit::DoesNotFit,
        })
    }

    fn model_limit(&self, value: u64) -> Limit {
        let planned = self
            .import(value)
            .and_then(|imported| self.plan(&imported, 0.0));
        let problem = planned
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        Limit::Model { value, problem }
    }
}

fn is_about_the_value(error: &Error) -> bool {
    use onnx::Error::{BadDim, BoundExceeded, Clash, Graph};
    matches!(
        error,
        Error::Import(Clash { .. } | BadDim { .. } | BoundExceeded { .. } | Graph(_))
            | Error::Plan(PlanError::Overflow { .. })
    )
}
