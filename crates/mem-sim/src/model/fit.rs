//! The largest value of a dimension that fits a capacity.

use std::cell::Cell;

use npumem::onnx::{self, Model, Options};
use npumem::reuse::{self, Fit, PlanError, Rules, Search};

use super::{Error, smallest_import};

/// The search ends here, for dimensions that memory does not limit.
const MAX_VALUE: u64 = 1 << 40;
/// A model may refuse small values (a kernel larger than its image), or values that are no multiple of a stride.
const MAX_FIRST_VALUE: u64 = 4096;
const MAX_STRIDE: u64 = 64;

/// Why the next value does not do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// It needs too much.
    #[non_exhaustive]
    Memory {
        /// The value.
        value: u64,
        /// The total of its best plan.
        total_bytes: u64,
        /// Whether no plan at all can fit.
        proved: bool,
    },
    /// The model cannot take it, as when it has too few position embeddings.
    #[non_exhaustive]
    Model {
        /// The value.
        value: u64,
        /// The importer's message.
        problem: String,
    },
    /// Every value up to 2^40 fits.
    None,
}

/// The answer of [`largest_fitting`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Largest {
    /// The largest value that fits, and the total of its plan.
    pub best: Option<(u64, u64)>,
    /// What stops a larger one.
    pub limit: Limit,
    /// The most tensors that were sized by an upper bound, in any value's plan. If there are any, "does not
    /// fit" holds for those bounds only.
    pub bounded_tensors: usize,
}

enum Trial {
    Fits(u64),
    TooLarge(Limit),
    Refused(Error),
}

/// Doubles `dim` until it does not fit, and bisects; so it takes the need to grow with the dimension.
/// With `choose_folds`, each value gets the folding that suits it. `on_trial` hears of each value tried.
///
/// # Errors
/// If the model takes no value of `dim` up to 4096, or cannot be imported for another reason.
pub fn largest_fitting(
    model: &Model,
    options: &Options,
    choose_folds: bool,
    rules: Rules,
    dim: &str,
    capacity: u64,
    on_trial: impl Fn(u64),
) -> Result<Largest, Error> {
    let bounded = Cell::new(0);
    let try_value = |value: u64| {
        on_trial(value);
        match trial(
            model,
            &options.clone().dim(dim, value),
            choose_folds,
            rules,
            value,
            capacity,
            &bounded,
        ) {
            Err(error) if is_about_the_value(&error) => Ok(Trial::Refused(error)),
            other => other,
        }
    };
    let refused = |value, error: &Error| Limit::Model {
        value,
        problem: error.to_string(),
    };
    let (mut best, mut first_refusal, mut value) = (None, None, 1);
    let (mut upper, mut limit) = loop {
        match try_value(value)? {
            Trial::Fits(total) if value >= MAX_VALUE => {
                return Ok(Largest {
                    best: Some((value, total)),
                    limit: Limit::None,
                    bounded_tensors: bounded.get(),
                });
            }
            Trial::Fits(total) => best = Some((value, total)),
            Trial::TooLarge(limit) => break (value, limit),
            Trial::Refused(error) if best.is_some() => break (value, refused(value, &error)),
            Trial::Refused(error) if value >= MAX_FIRST_VALUE => {
                return Err(first_refusal.unwrap_or(error));
            }
            Trial::Refused(error) => first_refusal = first_refusal.or(Some(error)),
        }
        value *= 2;
    };
    let mut lower = best.map_or(upper / 2, |(value, _)| value);
    while upper - lower > 1 {
        // Both ends are multiples of the gap, so rounder values are tried first.
        let middle = lower.midpoint(upper);
        match try_value(middle)? {
            Trial::Fits(total) => (lower, best) = (middle, Some((middle, total))),
            Trial::TooLarge(too_large) => (upper, limit) = (middle, too_large),
            // Between a value that fits and one that is merely too large, a refusal is about a stride.
            Trial::Refused(_)
                if best.is_some()
                    && matches!(limit, Limit::Memory { .. })
                    && upper - lower <= MAX_STRIDE =>
            {
                break;
            }
            Trial::Refused(_) if best.is_none() => lower = middle,
            Trial::Refused(error) => (upper, limit) = (middle, refused(middle, &error)),
        }
    }
    Ok(Largest {
        best,
        limit,
        bounded_tensors: bounded.get(),
    })
}

fn is_about_the_value(error: &Error) -> bool {
    use onnx::Error::{BadDim, BoundExceeded, Clash, Graph};
    matches!(
        error,
        Error::Import(Clash { .. } | BadDim { .. } | BoundExceeded { .. } | Graph(_))
            | Error::Plan(PlanError::Overflow { .. })
    )
}

fn trial(
    model: &Model,
    options: &Options,
    choose_folds: bool,
    rules: Rules,
    value: u64,
    capacity: u64,
    bounded: &Cell<usize>,
) -> Result<Trial, Error> {
    let judge = |imported: onnx::Imported| {
        bounded.set(bounded.get().max(imported.bounded().len()));
        // Where the bound does not fit, the first plan is answer enough.
        let plan = |effort| {
            reuse::plan(
                imported.graph(),
                rules,
                &Search::new().capacity(capacity).effort(effort),
            )
            .map_err(Error::Plan)
        };
        let first = plan(0.0)?;
        let is_settled = first.fit(capacity) == Fit::Fits
            || (first.fit(capacity) == Fit::DoesNotFit && !rules.reorder());
        let plan = if is_settled { first } else { plan(1.0)? };
        let total_bytes = plan.peak_bytes() + plan.weight_bytes();
        Ok(match plan.fit(capacity) {
            Fit::Fits => Trial::Fits(total_bytes),
            fit => Trial::TooLarge(Limit::Memory {
                value,
                total_bytes,
                proved: fit == Fit::DoesNotFit,
            }),
        })
    };
    match judge(model.import(options).map_err(Error::Import)?)? {
        Trial::TooLarge(_) if choose_folds => judge(smallest_import(model, options, rules)?.1),
        settled => Ok(settled),
    }
}
