//! What is the largest value of a dimension that fits?

use std::cell::Cell;
use std::path::PathBuf;

use mem_reuse::Rules;
use onnx_import::Model;
use serde::{Deserialize, Serialize};

use crate::answer::{Answer, to_json};
use crate::attention::Attention;
use crate::error::{AnalysisError, InFile, Result};
use crate::input::{Content, Input, warn_of};
use crate::model::{self, Largest, Limit, Trials};
use crate::note::{Note, Setting, Spelling};
use crate::options::{
    Capacity, CapacityOptions, ModelOptions, PlanningOptions, TextOptions, describe_rules,
};
use crate::question::{Asker, Question};
use crate::recompute;
use crate::units::{count, size};
use crate::verdict::{Conclusion, Verdict};

/// About how many values a search plans.
const USUAL_TRIALS: f64 = 40.0;
/// Two values at which a size that grows with the dimension differs. Most models take them.
const PROBES: [u64; 2] = [64, 128];

/// Finds the largest value of a model's dimension that fits.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FitOptions {
    /// An ONNX model.
    #[arg(value_name = "MODEL")]
    pub input: PathBuf,
    /// The dimension to make as large as possible. Other dimensions may be expressions of it.
    #[arg(long, value_name = "DIM")]
    pub max: String,
    /// The memory to fit.
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: CapacityOptions,
    /// How to read the input.
    #[command(flatten)]
    #[serde(flatten)]
    pub text: TextOptions,
    /// Changes to the rules.
    #[command(flatten)]
    #[serde(flatten)]
    pub planning: PlanningOptions,
    /// How to read the model.
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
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

/// The answer to [`FitOptions`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitAnswer {
    /// The dimension.
    pub dim: String,
    /// Its largest value that fits; 0 if none does.
    pub max: u64,
    /// Whether that value fits; `None` if that is unknown.
    pub fits: Option<bool>,
    /// The memory that it had.
    #[serde(flatten)]
    pub capacity: Capacity,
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
    #[serde(skip)]
    conclusion: Conclusion,
    #[serde(skip)]
    heading: String,
}

impl Question for FitOptions {
    type Answer = FitAnswer;

    fn ask(&self, asker: &Asker) -> Result<FitAnswer> {
        self.planning.validate(&self.memory)?;
        self.model.validate()?;
        if self.max.is_empty() {
            return Err(AnalysisError::usage(
                "name the dimension to make large",
                [Setting::any("max")],
            ));
        }
        let input = self.text.open(&self.input, asker)?;
        let capacity = self.memory.require(input.subject(None))?;
        let answer = fit(input, capacity, self, asker);
        asker.go_on().and(answer)
    }
}

fn fit(input: Input, capacity: Capacity, options: &FitOptions, asker: &Asker) -> Result<FitAnswer> {
    let file = input.name();
    let dim = options.max.as_str();
    if options.model.binds(dim) {
        let problem = format!("`{dim}` is both bound and asked for; remove its binding");
        return Err(AnalysisError::option(
            &file,
            Note::with(problem, ["dim", "max"].map(Setting::any)),
        ));
    }
    let Content::Model(model) = &input.content else {
        return Err(input
            .wrong("it has no dimensions to vary, so give an ONNX model, or use `npumem plan`"));
    };
    refuse_fixed_shapes(model, options, &file)?;
    let trials = Cell::new(0.0);
    let on_trial = |value| {
        trials.set(trials.get() + 1.0);
        (asker.on_progress)(
            trials.get() / USUAL_TRIALS,
            &format!("trying {dim}={value}"),
        );
        asker.go_on().map_err(|_| model::Error::Interrupted)
    };
    let mut question = Trials {
        model,
        options: &options.model.options().in_file(&file)?,
        choose_folds: options.model.chosen_fold().is_none(),
        rules: options.planning.over(Rules::new()),
        dim,
        capacity: capacity.usable_bytes,
        counts_scores: false,
        recompute: options.planning.means(&options.memory),
    };
    let found = question
        .answer(&on_trial)
        .map_err(|error| blame_max(error, dim, &file))?;
    let recomputed = found.best.map(|(value, _)| question.recomputed(value));
    let recomputed = recomputed.transpose().in_file(&file)?.flatten();
    let mut max_with_scores = None;
    if found.best.is_some() && found.scores.bytes() > 0 && !options.model.flash_attention {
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
    let mut conclusion = conclude(&found, dim, max_with_scores);
    conclusion.caveats.extend(
        attention
            .caveat()
            .filter(|_| !options.model.flash_attention)
            .map(Note::from),
    );
    if let Some(recomputed) = &recomputed {
        conclusion
            .reasons
            .push(recompute::describe_repeats(recomputed).into());
        conclusion.caveat(recompute::time_caveat(
            recomputed.costs().estimated_kernels(),
        ));
    }
    Ok(FitAnswer {
        extra_percent: recomputed.map(|found| found.extra_percent()),
        dim: dim.into(),
        max: found.best.map_or(0, |(value, _)| value),
        fits: conclusion.verdict().and_then(Verdict::as_bool),
        capacity,
        total_bytes: found.best.map(|(_, total)| total),
        limited_by,
        next,
        next_least_bytes,
        needed_bytes,
        short_bytes: needed_bytes.map(|needed| needed.saturating_sub(capacity.usable_bytes)),
        max_with_attention_scores: max_with_scores,
        conclusion,
        attention,
        bounded_tensors: found.bounded_tensors,
        warnings: found.warnings,
        heading: format!(
            "{file}: capacity {}\nRules: {}",
            capacity.describe(),
            describe_rules(question.rules)
        ),
    })
}

/// A shape of plain numbers stays as it is while the dimension grows, which would make the answer too large.
fn refuse_fixed_shapes(model: &Model, options: &FitOptions, file: &str) -> Result<()> {
    let dim = &options.max;
    for tensor in options.model.fixed_shapes() {
        let without = options
            .model
            .without_shape(tensor)
            .options()
            .in_file(file)?;
        let [first, second] =
            PROBES.map(
                |value| match model.import(&without.clone().dim(dim, value)) {
                    Err(onnx_import::Error::NeedsShape {
                        tensor: needed,
                        worst_case,
                        ..
                    }) if needed == tensor => worst_case,
                    _ => None,
                },
            );
        if first.is_none() || first != second {
            let problem = format!(
                "the shape of `{tensor}` is plain numbers, so it would not grow with {dim}; write an expression, or one with 0*{dim} if it truly stays"
            );
            let example = Setting::binds("shape", tensor, format!("DTYPE[100*{dim},..]"));
            return Err(AnalysisError::option(file, Note::with(problem, [example])));
        }
    }
    Ok(())
}

fn conclude(found: &Largest, dim: &str, max_with_scores: Option<u64>) -> Conclusion {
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
    let mut conclusion = Conclusion::default();
    conclusion.find(found.best.is_some(), lines.join("\n"));
    if let (Some(max), Some((best, _))) = (max_with_scores, found.best)
        && max < best
    {
        let instead = match max {
            0 => format!("no {dim} fits"),
            _ => format!("the largest {dim} that fits is {max}"),
        };
        conclusion.gaps.push(Attention::gap(&instead));
    }
    if found.bounded_tensors > 0 {
        conclusion.caveat(format!(
            "Planned at an upper bound, as the size depends on data: {} tensors. \
             \"Does not fit\" holds for those bounds only: with smaller data, a larger {dim} may fit.",
            count(found.bounded_tensors)
        ));
    }
    conclusion.caveat("Not counted: scratch inside kernels, and training state.");
    conclusion
}

/// The importer knows the dimension that varies only as one more binding.
fn blame_max(error: model::Error, dim: &str, file: &str) -> AnalysisError {
    match &error {
        model::Error::Import(onnx_import::Error::UnknownDim { name, known, .. }) if name == dim => {
            let problem = match &known[..] {
                [] => "the model's shapes are all fixed; use `npumem plan`".into(),
                _ => format!(
                    "the model has no such dimension; it has {}",
                    known.join(", ")
                ),
            };
            AnalysisError::option(file, Note::with(problem, [Setting::is("max", dim)]))
        }
        _ => AnalysisError::content(file, error),
    }
}

impl Answer for FitAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn figures_text(&self) -> Vec<String> {
        vec![self.heading.clone()]
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }
}
