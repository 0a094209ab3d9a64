//! Where does every tensor lie, and does that fit?

mod answer;
mod buffers;
mod explain;
mod figures;
mod graph;
mod job;
mod model;
mod options;
mod page;
mod text;
mod verdict;
mod weights;

pub use answer::{LiveBuffer, MaxLoad, PlanAnswer};
pub use explain::{Explanation, ReusedBytes};
pub use figures::{
    CapacityFigures, GraphFigures, LifetimeFigures, ModelFigures, PlanFit, SavingStep, Totals,
};
pub use options::PlanOptions;

use std::path::Path;

use crate::error::{AnalysisError, Result};
use crate::input::{Content, Input};
use crate::note::{Note, Setting};
use crate::output::{check_writable, write_file, write_page};
use crate::question::{Asker, Question};
use job::Job;

impl Question for PlanOptions {
    type Answer = PlanAnswer;

    fn ask(&self, asker: &Asker) -> Result<PlanAnswer> {
        let path = (self.path.as_ref().or(self.input.as_ref()))
            .ok_or_else(|| AnalysisError::usage("name an input", []))?;
        self.validate()?;
        check_writable(&self.outputs(), &[path])?;
        let answer = self.answer(self.reading.text.open(path, asker)?, asker)?;
        match &self.output {
            Some(path) if answer.is_within_capacity() => {
                write_file(path, asker, |out| answer.write_plan(out))?
            }
            Some(_) => tracing::warn!("No plan was written, as it does not fit."),
            None => {}
        }
        write_page(self.report.as_deref(), &answer, asker)?;
        Ok(answer)
    }

    fn outputs(&self) -> Vec<&Path> {
        self.output
            .iter()
            .chain(&self.report)
            .map(|path| &**path)
            .collect()
    }
}

impl PlanOptions {
    /// Plans an input that is open already, and writes no file.
    ///
    /// # Errors
    /// If the input cannot be planned, or an option does not suit it. Not fitting is an answer.
    pub fn answer(&self, input: Input, asker: &Asker) -> Result<PlanAnswer> {
        let job = Job::new(self, &input, asker)?;
        let caveat = input.caveat();
        let undecodable = input.undecodable;
        let mut answer = match &input.content {
            Content::Plan(_) => {
                Err(input.wrong("give its graph, or verify it with `npumem check GRAPH PLAN`"))
            }
            _ if input.has_lifetimes() && self.planning.recompute => Err(input.wrong(Note::with(
                "it has no kernels to run again, so give a graph",
                [Setting::any("recompute")],
            ))),
            _ if input.has_lifetimes() => buffers::plan(&job, input),
            _ if self.reading.trace_device.is_some() => Err(input.wrong(Note::with(
                "remove the option for recordings",
                [Setting::any("trace_device")],
            ))),
            Content::Model(model) => model::plan(&job, model),
            _ => graph::plan(&job, input),
        }?;
        answer.undecodable = undecodable;
        answer.conclusion.caveats.extend(caveat);
        verdict::conclude(&mut answer, &job);
        answer.interrupted = asker.cancel.is_cancelled();
        answer.seconds = job.opened.elapsed().as_secs_f64();
        Ok(answer)
    }
}
