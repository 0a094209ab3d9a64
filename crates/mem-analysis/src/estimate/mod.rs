//! Would PyTorch code fit a card? The Python package runs it with no card and no data, and this judges what it saw.

mod advice;
mod answer;
mod graph;
mod observed;
mod options;
mod search;
mod text;
mod timeline;
mod verdict;

use std::path::Path;

pub use answer::EstimateAnswer;
pub use graph::seconds;
pub use observed::{DryRunFailure, DryRunner, Observed, Phase, Recipe, Trial};
pub use options::{EstimateOptions, Target};

use crate::card::Card;
use crate::error::{AnalysisError, Result};
use crate::options::{Seconds, Subject};
use crate::output::{check_writable, write_page};
use crate::question::{Asker, Question};

const USUAL_SECONDS: f64 = 600.0;
const NO_PYTHON: &str = "this runs PyTorch code, so it needs npumem's Python package, which has a command of the same name. \
    Install it beside PyTorch, with `pip install ./crates/npumem-py` in a checkout, and run `python -m npumem`";

impl Question for EstimateOptions {
    type Answer = EstimateAnswer;

    fn ask(&self, asker: &Asker) -> Result<EstimateAnswer> {
        let run = (asker.dry_runner.as_ref()).ok_or_else(|| AnalysisError::usage(NO_PYTHON, []))?;
        check_writable(&self.outputs(), &[])?;
        let kind = self.kind()?;
        let capacity = match self.max {
            Some(_) => Some(self.memory.require(Subject::Job(kind))?),
            None => self.memory.resolve(Subject::Job(kind))?,
        };
        let card = capacity
            .and_then(|it| it.card)
            .unwrap_or(*Card::usual(kind));
        let trial = |value| -> search::Outcome {
            let outcome = run(&Trial {
                device: kind.name(),
                card_name: card.name,
                card_bytes: capacity.map_or(card.total_bytes, |it| it.device_bytes()),
                value,
                seconds: self
                    .time_limit
                    .map_or(USUAL_SECONDS, |Seconds(limit)| limit.as_secs_f64()),
            });
            let mut answer = match outcome {
                Ok(observed) => EstimateAnswer::new(observed, kind, capacity),
                Err(failure) if failure.is_in_code => return Ok(Err(failure)),
                Err(failure) => return Err(AnalysisError::Failed(failure.error)),
            };
            verdict::conclude(&mut answer)?;
            Ok(Ok(answer))
        };
        let mut answer = match (&self.max, capacity) {
            (Some(name), Some(capacity)) => {
                search::largest(name, capacity.usable_bytes, |value| trial(Some(value)))?
            }
            _ => trial(None)?.map_err(|failure| AnalysisError::Failed(failure.error))?,
        };
        if let Some(capacity) = answer
            .capacity
            .filter(|_| answer.fits == Some(false) && answer.conclusion.advice.is_empty())
        {
            let advice = advice::on_recomputation(&answer, capacity.usable_bytes, asker)?;
            answer.conclusion.reasons.push(advice.into());
        }
        write_page(self.report.as_deref(), &answer, asker)?;
        Ok(answer)
    }

    fn outputs(&self) -> Vec<&Path> {
        self.report.as_deref().into_iter().collect()
    }
}
