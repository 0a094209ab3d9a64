//! What is the largest value of a dimension that fits?

use std::fmt;

use mem_recompute::Random;
use mem_reuse::Rules;
use serde::Serialize;

use crate::error::{AnalysisError, InFile, Result};
use crate::input::{Content, warn_of};
use crate::model::{self, Largest, Limit, Question};
use crate::recompute;
use crate::units::{count, size};
use crate::{Answer, Attention, ImportSettings, Input, RuleChanges, describe_rules};

/// What [`fit`] takes beside its question.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FitOptions {
    /// Changes to the default rules.
    pub rules: RuleChanges,
    /// How to read the model. Other dimensions may be expressions of the one that varies.
    pub import: ImportSettings,
    /// Run kernels again so as to fit, and what that means for random ones.
    pub recompute: Option<Random>,
}

/// What stops a larger value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LimitedBy {
    /// It would need too much.
    Capacity,
    /// The model does not take it.
    Model,
    /// Every value fits.
    Nothing,
}

/// The answer of [`fit`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitAnswer {
    /// The dimension.
    pub dim: String,
    /// Its largest value that fits; 0 if none does.
    pub max: u64,
    /// The capacity.
    pub capacity_bytes: u64,
    /// What that value needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<u64>,
    /// With recomputation: what its repeats take, in percent of the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_percent: Option<f64>,
    /// What stops a larger one.
    pub limited_by: LimitedBy,
    /// If that is the capacity: the next value that the model takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
    /// What that needs at least.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_least_bytes: Option<u64>,
    /// If nothing fits: what the smallest value needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_bytes: Option<u64>,
    /// How much that is over the capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_bytes: Option<u64>,
    /// With fused attention: the largest value that leaves room for its scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_with_attention_scores: Option<u64>,
    /// Those scores.
    #[serde(flatten)]
    pub attention: Attention,
    /// How many sizes are only upper bounds.
    pub bounded_tensors: usize,
    /// The importer's warnings.
    pub warnings: Vec<String>,
    /// The answer in words.
    pub verdict_text: String,
    /// What it could not see.
    pub caveats: Vec<String>,
    #[serde(skip)]
    heading: String,
}

/// Finds the largest value of `dim` whose plan and weights fit `capacity`. `on_trial` hears of each value planned.
///
/// # Errors
/// If the input is no ONNX model, or takes no value of `dim`.
pub fn fit(
    input: Input,
    dim: &str,
    capacity: u64,
    options: &FitOptions,
    on_trial: impl Fn(u64),
) -> Result<FitAnswer> {
    let file = input.name();
    if options.import.binds(dim) {
        let problem =
            format!("`{dim}` is both bound by --dim and asked for by --max; remove its --dim");
        return Err(AnalysisError::option(&file, problem));
    }
    let Content::Model(model) = &input.content else {
        return Err(input.wrong(
            "it has no dimensions to vary, so give an ONNX model, or use `npumem plan --capacity`",
        ));
    };
    let mut question = Question {
        model,
        options: &options.import.options().in_file(&file)?,
        choose_folds: options.import.chosen_fold().is_none(),
        rules: options.rules.over(Rules::new()),
        dim,
        capacity,
        counts_scores: false,
        recompute: options.recompute,
    };
    let found = question
        .answer(&on_trial)
        .map_err(|error| blame_max(error, dim, &file))?;
    let recomputed = found.best.map(|(value, _)| question.recomputed(value));
    let recomputed = recomputed.transpose().in_file(&file)?.flatten();
    let mut max_with_scores = None;
    if found.best.is_some() && found.scores.bytes() > 0 {
        question.counts_scores = true;
        let best = question.answer(&on_trial).in_file(&file)?.best;
        max_with_scores = Some(best.map_or(0, |(value, _)| value));
    }
    warn_of(&file, &found.warnings);

    let (limited_by, next, next_least_bytes, next_total) = match found.limit {
        Limit::Memory {
            value,
            least_bytes,
            total_bytes,
            ..
        } => (
            LimitedBy::Capacity,
            Some(value),
            Some(least_bytes),
            Some(total_bytes),
        ),
        Limit::Model { .. } => (LimitedBy::Model, None, None, None),
        Limit::None => (LimitedBy::Nothing, None, None, None),
    };
    let needed_bytes = next_total.filter(|_| found.best.is_none());
    let attention = Attention::new(&found.scores);
    let mut verdict_text = verdict(&found, dim, max_with_scores);
    let mut caveats = caveats(&found, &attention, dim, &options.import);
    if let Some(recomputed) = &recomputed {
        verdict_text += &format!("\n{}", recompute::describe_repeats(recomputed));
        caveats.push(recompute::time_caveat(
            recomputed.costs().estimated_kernels(),
        ));
    }
    Ok(FitAnswer {
        extra_percent: recomputed.map(|found| found.extra_percent()),
        dim: dim.into(),
        max: found.best.map_or(0, |(value, _)| value),
        capacity_bytes: capacity,
        total_bytes: found.best.map(|(_, total)| total),
        limited_by,
        next,
        next_least_bytes,
        needed_bytes,
        short_bytes: needed_bytes.map(|needed| needed.saturating_sub(capacity)),
        max_with_attention_scores: max_with_scores,
        verdict_text,
        caveats,
        attention,
        bounded_tensors: found.bounded_tensors,
        warnings: found.warnings,
        heading: format!(
            "{file}: capacity {}\nRules: {}",
            size(capacity),
            describe_rules(question.rules)
        ),
    })
}

fn verdict(found: &Largest, dim: &str, max_with_scores: Option<u64>) -> String {
    let mut lines = vec![match found.best {
        Some((value, total)) => format!(
            "The largest {dim} that fits is {value}, which needs {}.",
            size(total)
        ),
        None => format!("No {dim} fits."),
    }];
    if let (Some((best, _)), Limit::Memory { value, .. }) = (found.best, &found.limit)
        && *value > best + 1
    {
        lines.push(format!(
            "The model takes no {dim} between {best} and {value}."
        ));
    }
    lines.push(match &found.limit {
        Limit::Memory {
            value,
            least_bytes,
            proved: true,
            ..
        } => format!("{dim}={value} needs at least {}.", size(*least_bytes)),
        Limit::Memory {
            value, total_bytes, ..
        } => format!(
            "For {dim}={value} the best plan found needs {}.",
            size(*total_bytes)
        ),
        Limit::Model { value, problem } => format!(
            "Memory is not the limit: the model takes no larger {dim}. At {dim}={value}: {problem}"
        ),
        Limit::None => format!("The search ends there: memory does not limit {dim}."),
    });
    if let (Some(max), Some((best, _))) = (max_with_scores, found.best)
        && max < best
    {
        let instead = match max {
            0 => format!("no {dim} fits"),
            _ => format!("the largest {dim} that fits is {max}"),
        };
        lines.push(format!("That holds only with flash attention. With a kernel that holds the attention scores, {instead}."));
    }
    lines.join("\n")
}

fn caveats(
    found: &Largest,
    attention: &Attention,
    dim: &str,
    settings: &ImportSettings,
) -> Vec<String> {
    let mut caveats = Vec::from_iter(attention.caveat());
    if found.bounded_tensors > 0 {
        caveats.push(format!(
            "Planned at an upper bound, as the size depends on data: {} tensors. \
             \"Does not fit\" holds for those bounds only: with smaller data, a larger {dim} may fit.",
            count(found.bounded_tensors)
        ));
    }
    let fixed = settings.fixed_shapes();
    if let Some(first) = fixed.first() {
        caveats.push(format!(
            "A --shape of plain numbers does not grow with {dim}: {}. \
             If it should, write an expression, such as --shape '{first}=DTYPE[100*{dim},..]'.",
            fixed.join(", ")
        ));
    }
    caveats.push("Not counted: scratch inside kernels, and training state.".into());
    caveats
}

/// The importer knows the dimension of `--max` only as one more `--dim`.
fn blame_max(error: model::Error, dim: &str, file: &str) -> AnalysisError {
    match &error {
        model::Error::Import(onnx_import::Error::UnknownDim { name, known, .. }) if name == dim => {
            let problem = match &known[..] {
                [] => format!(
                    "--max {dim}: the model's shapes are all fixed; use `npumem plan --capacity`"
                ),
                _ => format!(
                    "--max {dim}: the model has no such dimension; it has {}",
                    known.join(", ")
                ),
            };
            AnalysisError::option(file, problem)
        }
        _ => AnalysisError::content(file, error),
    }
}

impl Answer for FitAnswer {
    fn is_yes(&self) -> bool {
        self.total_bytes.is_some()
    }
}

impl fmt::Display for FitAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n\n{}\n{}",
            self.heading,
            self.verdict_text,
            self.caveats.join("\n")
        )
    }
}
