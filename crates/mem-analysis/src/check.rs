//! Is this plan safe?

use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use mem_formats::Encoding;
use mem_reuse::Buffer;
use serde::{Deserialize, Serialize};

use crate::answer::{Answer, to_json};
use crate::error::{AnalysisError, Result};
use crate::input::{Content, Input, LoadedBuffers, input_name, legacy_name};
use crate::note::{Note, Setting, Spelling};
use crate::options::{ModelOptions, ReadingOptions, RuleOptions, describe_rules};
use crate::question::{Asker, Question};
use crate::recompute::TrafficFigures;
use crate::units::{count, rows, size};
use crate::verdict::Conclusion;

/// Verifies anyone's plan. A plan JSON is checked under the options that it records, and these change them.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// A lifetime CSV, SOMAS dump, graph JSON, ONNX model or recording.
    pub input: PathBuf,
    /// Its plan, unless the input holds offsets itself.
    pub plan: Option<PathBuf>,
    /// How to read the input.
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: ReadingOptions,
    /// Changes to the rules.
    #[command(flatten)]
    #[serde(flatten)]
    pub rules: RuleOptions,
    /// How to read a model.
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
}

/// The answer to [`CheckOptions`].
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// For a valid schedule: what its repeats and waits take, in percent of the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_percent: Option<f64>,
    /// For one with a link to the host.
    #[serde(flatten)]
    pub traffic: Option<TrafficFigures>,
    #[serde(skip)]
    conclusion: Conclusion,
}

impl CheckAnswer {
    fn new(checked: &str, peak: Result<u64, String>) -> Self {
        let mut conclusion = Conclusion::default();
        match &peak {
            Ok(peak) => conclusion.find(true, format!("Valid: {checked}, peak {}.", size(*peak))),
            Err(violation) => conclusion.find(false, format!("Invalid: {violation}")),
        }
        Self {
            valid: peak.is_ok(),
            peak_bytes: peak.as_ref().ok().copied(),
            violation: peak.err(),
            extra_percent: None,
            traffic: None,
            conclusion,
        }
    }
}

impl Answer for CheckAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn figures_text(&self) -> Vec<String> {
        Vec::from_iter(self.traffic.iter().map(|traffic| rows(traffic.rows(), 8)))
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }
}

impl Question for CheckOptions {
    type Answer = CheckAnswer;

    fn ask(&self, asker: &Asker) -> Result<CheckAnswer> {
        self.rules.validate()?;
        self.model.validate()?;
        check(self.reading.text.open(&self.input, asker)?, self)
    }
}

fn check(input: Input, options: &CheckOptions) -> Result<CheckAnswer> {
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
        Some(path) => input.into_planned_graph(&options.model, path, options.rules.random())?,
        None => input.into_graph(&options.model)?,
    };
    if let Some(violation) = &loaded.schedule_violation {
        return Ok(CheckAnswer::new("", Err(format!("{holder}: {violation}"))));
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
    let runs = (loaded.graph.kernels()).filter(|(_, run)| run.moves().is_none());
    let kernels = runs
        .clone()
        .filter(|(_, run)| run.repeat_of().is_none())
        .count();
    let checked = if kernels < runs.clone().count() {
        format!(
            "{} kernels in {} runs under {rules}",
            count(kernels),
            count(runs.count())
        )
    } else {
        format!("{} kernels under {rules}", count(kernels))
    };
    let peak = match mem_reuse::verify_graph(&loaded.graph, &placement) {
        Ok(()) => Ok(placement.peak_bytes()),
        Err(violation) => Err(format!("{holder}: {violation}")),
    };
    let is_valid = peak.is_ok();
    Ok(CheckAnswer {
        extra_percent: loaded.extra_percent.filter(|_| is_valid),
        traffic: loaded.traffic.filter(|_| is_valid),
        ..CheckAnswer::new(&checked, peak)
    })
}

fn check_buffers(input: Input, options: &CheckOptions) -> Result<CheckAnswer> {
    input.refuse_import_settings(&options.model)?;
    if options.rules.need_kernels() {
        let problem = Note::with(
            "it has no kernels, so remove every rule but that of sizes",
            [Setting::any("profile")],
        );
        return Err(AnalysisError::option(&input.name(), problem));
    }
    let mut problem = input.into_buffers(options.reading.trace_device.as_deref())?;
    problem.apply(options.rules.profile())?;
    let offsets = match &options.plan {
        None => Ok(offsets_in(&problem)?),
        Some(path) => offsets_by_name(&problem, path)?,
    };
    let peak = offsets.and_then(|offsets| {
        mem_reuse::verify(problem.buffers(), &offsets)
            .map_err(|violation| format!("{}: {violation}", problem.place(violation.buffers())))
    });
    Ok(CheckAnswer::new(
        &format!("{} buffers", count(problem.buffers().len())),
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
                "buffer `{}` has no `offset`; have `npumem plan` write a plan",
                buffer.name()
            );
            AnalysisError::content(plan.place(&[index]), problem)
        })
    };
    plan.buffers().iter().enumerate().map(offset).collect()
}
