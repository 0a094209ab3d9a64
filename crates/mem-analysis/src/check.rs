//! Is this plan safe?

use std::fmt;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use mem_formats::Encoding;
use mem_recompute::Random;
use mem_reuse::Buffer;
use serde::Serialize;

use crate::error::{AnalysisError, Result};
use crate::input::{Content, LoadedBuffers, legacy_name};
use crate::units::{count, size};
use crate::{Answer, ImportSettings, Input, RuleChanges, describe_rules, input_name};

/// What [`check`] takes beside its input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The plan, unless the input holds offsets itself.
    pub plan: Option<PathBuf>,
    /// The device to read from a recording.
    pub trace_device: Option<String>,
    /// Changes to the rules that the plan records.
    pub rules: RuleChanges,
    /// Changes to the settings that the plan records.
    pub import: ImportSettings,
    /// Whether a schedule may repeat random kernels, even if the plan does not say so.
    pub random: Random,
}

/// The answer of [`check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckAnswer {
    /// Whether the plan is safe.
    pub valid: bool,
    /// Its peak, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    /// Its fault, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violation: Option<String>,
    #[serde(skip)]
    checked: String,
}

impl CheckAnswer {
    fn new(checked: String, peak: Result<u64, String>) -> Self {
        Self {
            valid: peak.is_ok(),
            peak_bytes: peak.as_ref().ok().copied(),
            violation: peak.err(),
            checked,
        }
    }
}

impl Answer for CheckAnswer {
    fn is_yes(&self) -> bool {
        self.valid
    }
}

impl fmt::Display for CheckAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.violation {
            Some(violation) => write!(f, "Invalid: {violation}"),
            None => write!(
                f,
                "Valid: {}, peak {}.",
                self.checked,
                size(self.peak_bytes.unwrap_or(0))
            ),
        }
    }
}

/// Verifies anyone's plan.
///
/// # Errors
/// If there is no plan, or it cannot be read. An unsafe plan is an answer, not an error.
pub fn check(input: Input, options: &CheckOptions) -> Result<CheckAnswer> {
    match input.content {
        Content::Plan(_) => {
            Err(input.wrong("give its graph first, as in `npumem check GRAPH PLAN`"))
        }
        _ if input.has_lifetimes() => check_buffers(input, options),
        _ => check_graph(input, options),
    }
}

fn check_graph(input: Input, options: &CheckOptions) -> Result<CheckAnswer> {
    let holder = options
        .plan
        .as_deref()
        .map_or_else(|| input.name(), input_name);
    let loaded = match &options.plan {
        Some(path) => input.into_planned_graph(&options.import, path, options.random)?,
        None => input.into_graph(&options.import)?,
    };
    if let Some(violation) = &loaded.schedule_violation {
        return Ok(CheckAnswer::new(
            String::new(),
            Err(format!("{holder}: {violation}")),
        ));
    }
    let mut placement = loaded.placement.ok_or_else(|| {
        AnalysisError::option(
            &holder,
            "it holds no offsets; add its plan, as in `npumem check GRAPH PLAN`",
        )
    })?;
    placement.set_rules(options.rules.over(placement.rules()));
    // Whether the planner was allowed to reuse bytes is not checked, so it is not claimed.
    let rules = describe_rules(placement.rules().with_reuse(true));
    let runs = loaded.graph.kernels();
    let kernels = runs
        .clone()
        .filter(|(_, run)| run.repeat_of().is_none())
        .count();
    let checked = if kernels < runs.len() {
        format!(
            "{} kernels in {} runs under {rules}",
            count(kernels),
            count(runs.len())
        )
    } else {
        format!("{} kernels under {rules}", count(kernels))
    };
    let peak = match mem_reuse::verify_graph(&loaded.graph, &placement) {
        Ok(()) => Ok(placement.peak_bytes()),
        Err(violation) => Err(format!("{holder}: {violation}")),
    };
    Ok(CheckAnswer::new(checked, peak))
}

fn check_buffers(input: Input, options: &CheckOptions) -> Result<CheckAnswer> {
    input.refuse_import_settings(&options.import)?;
    if options.rules.need_kernels() {
        let problem =
            "it has no kernels, so of the rules only --profile applies; remove the others";
        return Err(AnalysisError::option(&input.name(), problem));
    }
    let mut problem = input.into_buffers(options.trace_device.as_deref())?;
    problem.apply(options.rules.profile)?;
    let offsets = match &options.plan {
        None => Ok(offsets_in(&problem)?),
        Some(path) => offsets_by_name(&problem, path)?,
    };
    let peak = offsets.and_then(|offsets| {
        mem_reuse::verify(problem.buffers(), &offsets)
            .map_err(|violation| format!("{}: {violation}", problem.place(violation.buffers())))
    });
    Ok(CheckAnswer::new(
        format!("{} buffers", count(problem.buffers().len())),
        peak,
    ))
}

/// The inner error is a buffer that the plan lacks.
fn offsets_by_name(problem: &LoadedBuffers, path: &Path) -> Result<Result<Vec<u64>, String>> {
    let plan = Input::open(path, Encoding::default())?.into_buffers(None)?;
    let by_name: HashMap<&str, u64> = plan
        .buffers()
        .iter()
        .map(Buffer::name)
        .zip(offsets_in(&plan)?)
        .collect();
    let offset = |buffer: &Buffer| {
        let name = buffer.name();
        let by_number = || by_name.get(legacy_name(name).filter(|_| problem.recording.is_some())?);
        by_name
            .get(name)
            .or_else(by_number)
            .copied()
            .ok_or_else(|| {
                format!(
                    "{}: buffer `{name}` has no row; check that the plan was made for this input",
                    plan.file
                )
            })
    };
    Ok(problem.buffers().iter().map(offset).collect())
}

fn offsets_in(plan: &LoadedBuffers) -> Result<Vec<u64>> {
    let offset = |(index, buffer): (usize, &Buffer)| {
        buffer.fixed_offset().ok_or_else(|| {
            let problem = format!(
                "buffer `{}` has no `offset`; make a plan with `npumem plan --output`",
                buffer.name()
            );
            AnalysisError::content(plan.place(&[index]), problem)
        })
    };
    plan.buffers().iter().enumerate().map(offset).collect()
}
