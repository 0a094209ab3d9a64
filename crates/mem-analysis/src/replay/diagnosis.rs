//! From the files that people send to the one answer about their job.

use std::path::PathBuf;

use mem_report::Report;

use super::answer::ReplayAnswer;
use super::options::ReplayOptions;
use super::ranks::Ranks;
use crate::answer::Answer;
use crate::error::{AnalysisError, Result};
use crate::input::{Content, Input, files_in, input_name, is_log, is_standard_stream};
use crate::logged::LogAnswer;
use crate::note::{Note, Setting, Spelling};
use crate::output::check_writable;
use crate::question::{Asker, Question};
use crate::verdict::Conclusion;

/// The answer to [`ReplayOptions`].
#[derive(Debug)]
pub enum Diagnosis {
    /// Of recordings or lifetimes.
    Recording(Box<ReplayAnswer>),
    /// Of logs, where there is no recording.
    Log(Box<LogAnswer>),
}

/// A file that is to be read.
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// Whether the user named it, and not only its folder.
    is_named: bool,
}

impl ReplayOptions {
    pub(super) fn sources(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for path in &self.trace {
            let is_folder = path.is_dir() && !is_standard_stream(path);
            let paths = if is_folder {
                files_in(path)?
            } else {
                vec![path.clone()]
            };
            let is_named = !is_folder;
            sources.extend(paths.into_iter().map(|path| Source { path, is_named }));
        }
        Ok(sources)
    }

    /// Reads one file at a time, and keeps only a summary of all but the one that it explains.
    pub(super) fn diagnose_all(&self, sources: &[Source], asker: &Asker) -> Result<Diagnosis> {
        let mut ranks = Ranks::default();
        let mut logs = Vec::new();
        let mut unread = Vec::new();
        for (done, source) in sources.iter().enumerate() {
            let name = input_name(&source.path);
            if sources.len() > 1 {
                (asker.on_progress)(done as f64 / sources.len() as f64, &name);
            }
            match self.reading.text.open(&source.path, asker) {
                Ok(Input {
                    content: Content::Log(log),
                    ..
                }) => logs.push((name, Some(log))),
                Ok(_) if is_log(&source.path) && !source.is_named => {}
                Ok(input) => ranks.add(self.measure(input, asker)?),
                // Only the ranks that failed have a message.
                Err(AnalysisError::Content { .. })
                    if is_log(&source.path) && (sources.len() > 1 || !source.is_named) =>
                {
                    logs.push((name, None))
                }
                Err(error @ AnalysisError::Interrupted) => return Err(error),
                Err(error) if source.is_named => return Err(error),
                Err(error) => unread.push(error),
            }
        }
        if let Some(mut answer) = ranks.finish() {
            let conclusion = &mut answer.conclusion;
            for error in unread {
                conclusion.add_late_gap(Note::with(
                    format!("Left out is {error}."),
                    error.settings(),
                ));
            }
            if let Some((name, _)) = logs.iter().find(|(_, log)| log.is_some())
                && answer.ranks.iter().all(|it| !it.ran_out_of_memory)
            {
                conclusion.add_late_gap(format!(
                    "{name} tells of a failure that no recording shows. Give that log alone."
                ));
            }
            return Ok(Diagnosis::Recording(self.explain(answer, asker)?.into()));
        }
        let found = LogAnswer::of(logs, self)?;
        match found {
            Some(answer) => self.of_log(answer),
            None => Err(unread
                .into_iter()
                .next()
                .unwrap_or_else(|| self.nothing_found())),
        }
    }

    /// Answers about a recording or a log that is open already, in place of `trace`.
    ///
    /// # Errors
    /// As [`answer`](Self::answer), but that it takes a log; or if an output cannot be written.
    pub fn diagnose(&self, input: Input, asker: &Asker) -> Result<Diagnosis> {
        check_writable(&self.outputs(), &Vec::from_iter(self.guide.as_deref()))?;
        let name = input.name();
        let diagnosis = match input.content {
            Content::Log(log) => self.of_log(
                LogAnswer::of(vec![(name, Some(log))], self)?
                    .ok_or_else(|| self.nothing_found())?,
            )?,
            _ => Diagnosis::Recording(self.answer(input, asker)?.into()),
        };
        self.write_outputs(&diagnosis, asker)?;
        Ok(diagnosis)
    }

    fn of_log(&self, answer: LogAnswer) -> Result<Diagnosis> {
        let options = [
            ("report", &self.report),
            ("snapshot", &self.snapshot),
            ("guide", &self.guide),
        ];
        if let Some((name, _)) = options.iter().find(|(_, path)| path.is_some()) {
            let problem = Note::with(
                "it is a log, with no blocks to draw or replay; give a recording, or leave this out",
                [Setting::any(name)],
            );
            return Err(AnalysisError::option(
                &answer.recorded_out_of_memory.file,
                problem,
            ));
        }
        Ok(Diagnosis::Log(answer.into()))
    }

    fn nothing_found(&self) -> AnalysisError {
        let Some(first) = self.trace.first() else {
            return AnalysisError::usage("give a recording, a log or a folder", []);
        };
        let others = if self.trace.len() > 1 {
            " and the others"
        } else {
            ""
        };
        let problem = "found no snapshot, recording, trace or out-of-memory message, and no operator_memory.csv; name the file, or profile with profile_memory=True";
        AnalysisError::option(&(input_name(first) + others), problem)
    }
}

impl Diagnosis {
    fn inner(&self) -> &dyn Answer {
        match self {
            Self::Recording(answer) => &**answer,
            Self::Log(answer) => &**answer,
        }
    }
}

impl Answer for Diagnosis {
    fn conclusion(&self) -> &Conclusion {
        self.inner().conclusion()
    }

    fn figures_text(&self) -> Vec<String> {
        self.inner().figures_text()
    }

    fn json(&self, spelling: Spelling) -> String {
        self.inner().json(spelling)
    }

    fn picture(&self) -> Option<Report> {
        self.inner().picture()
    }
}
