//! Would PyTorch code fit a card? The Python package runs it with no card and no data, and this judges what it saw.

mod answer;
mod changes;
mod cost;
mod graph;
mod model;
mod observed;
mod options;
mod recording;
mod remedies;
mod repeat;
mod search;
mod served;
mod serving;
mod text;
mod timeline;
mod trials;
mod verdict;

use std::path::Path;

pub use answer::{EstimateAnswer, EstimateRemedy, ServingFigures};
pub use cost::seconds;
pub use model::{ModelRecipe, NamedModel, Optimizer, Precision, Training};
pub use observed::{
    DryRunFailure, DryRunner, Knob, Knobs, MadeToFit, Observed, Phase, Recipe, Trial,
};
pub use options::{EstimateOptions, Target};

use crate::error::{AnalysisError, Result};
use crate::note::Setting;
use crate::options::Subject;
use crate::output::{check_writable, write_page};
use crate::question::{Asker, Question};
use trials::Trials;

/// What a front end with no Python says.
pub const NO_PYTHON: &str = "this runs PyTorch code, so it needs npumem's Python package, which has a command of the same name. \
    Install it beside PyTorch, with `pip install ./crates/npumem-py` in a checkout, and run `python -m npumem`";

impl Question for EstimateOptions {
    type Answer = EstimateAnswer;

    fn ask(&self, asker: &Asker) -> Result<EstimateAnswer> {
        let run = (asker.dry_runner.as_ref()).ok_or_else(|| AnalysisError::usage(NO_PYTHON, []))?;
        check_writable(
            &self.outputs(),
            &Vec::from_iter(self.command.first().map(Path::new)),
        )?;
        self.validate()?;
        let kind = self.kind()?;
        let capacity = match self.max {
            Some(_) => Some(self.memory.require(Subject::Job(kind))?),
            None => self.memory.resolve(Subject::Job(kind))?,
        };
        let trials = Trials::new(self, run, kind);
        let mut variant = trials.as_given(capacity)?;
        let mut answer = match (&self.max, capacity) {
            (Some(name), Some(capacity)) => {
                search::largest(name, capacity.usable_bytes, |value| {
                    let trial = &mut variant.trial;
                    match (&mut trial.model, name.trim_start_matches('-')) {
                        (Some(model), "batch") if model.train.is_some() => model.batch = value,
                        (Some(model), "seq") if model.train.is_some() => model.seq = value,
                        (Some(_), _) => {
                            return Err(AnalysisError::usage(
                                "of a model, only the batch or the length of training can be searched",
                                [Setting::is("max", "batch"), Setting::is("max", "seq")],
                            ));
                        }
                        _ if self.is_step => trial.value = Some(value),
                        _ => trial.set_flag(name, value),
                    }
                    match trials.judge_start(&variant)? {
                        Some(start) if start.fits == Some(false) && value > 1 => Ok(Ok(start)),
                        _ => trials.judge(&variant),
                    }
                })?
            }
            _ => trials
                .judge(&variant)?
                .map_err(|failure| AnalysisError::Failed(failure.error))?,
        };
        if answer.fits == Some(false) && answer.max.is_none() && !answer.has_other_cause {
            answer.remedies = remedies::find(&trials, &variant, &answer, asker.spelling)?;
        }
        write_page(self.report.as_deref(), &answer, asker)?;
        Ok(answer)
    }

    fn outputs(&self) -> Vec<&Path> {
        self.report.as_deref().into_iter().collect()
    }
}
