//! Standard output, progress, Ctrl-C, and how an option is spelled.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use npumem::analysis::{
    AnalysisError, Answer, Asker, Question, Setting, SettingValue, Verdict, printable, write_file,
};
use serde::Serialize;

/// The exit status after Ctrl-C.
pub(crate) const INTERRUPTED: u8 = 130;
/// A signal that is sent to both a process and its group arrives twice within this time.
const ECHO: Duration = Duration::from_millis(200);
const BAR_STEPS: u64 = 1000;

/// As it is typed in a shell.
pub(crate) fn as_flag(setting: &Setting) -> String {
    let flag = format!("--{}", setting.name.replace('_', "-"));
    let value = match &setting.value {
        SettingValue::Any | SettingValue::On => return flag,
        SettingValue::Is(value) => value.clone(),
        SettingValue::Binds(name, value) => format!("{name}={value}"),
    };
    let is_plain = value
        .chars()
        .all(|it| it.is_alphanumeric() || "_.:-/=".contains(it));
    if is_plain {
        format!("{flag} {value}")
    } else {
        format!("{flag} '{value}'")
    }
}

fn fill_stdout(write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush())
}

/// Asks, and prints the answer for people or as JSON.
pub(crate) struct Terminal {
    pub(crate) json: bool,
    pub(crate) asker: Asker,
    /// It is drawn on standard error, and only on a terminal.
    bar: ProgressBar,
}

impl Terminal {
    pub(crate) fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {wide_msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(BAR_STEPS)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let shown = bar.clone();
        let mut asker = Asker::default();
        asker.spelling = as_flag;
        asker.standard_output = Some(fill_stdout);
        asker.on_progress = Arc::new(move |share, work| {
            shown.set_position((share * BAR_STEPS as f64) as u64);
            if !work.is_empty() {
                shown.set_message(work.to_owned());
            }
        });
        Self { json, asker, bar }
    }

    /// From now on Ctrl-C ends a search with the best plan so far. A second one ends the process.
    pub(crate) fn keep_the_best_on_ctrl_c(&self) {
        let cancel = self.asker.cancel.clone();
        let first_press = OnceLock::new();
        let handler = move || {
            if first_press.get_or_init(Instant::now).elapsed() > ECHO {
                std::process::exit(INTERRUPTED.into());
            }
            cancel.cancel();
        };
        if let Err(error) = ctrlc::set_handler(handler) {
            tracing::warn!(%error, "Ctrl-C will not keep the best plan");
        }
    }

    pub(crate) fn ask(&self, question: &impl Question) -> Result<Verdict, AnalysisError> {
        let piped = question
            .outputs()
            .iter()
            .filter(|&&file| file == Path::new("-"))
            .count();
        if piped + usize::from(self.json) > 1 {
            return Err(AnalysisError::failed(
                "only one of --json and the outputs named - can use standard output; name a file",
            ));
        }
        let answer = question.ask(&self.asker)?;
        if piped == 0 {
            self.print_line(&if self.json {
                answer.json(as_flag)
            } else {
                answer.text(as_flag)
            })?;
        } else if answer.verdict() != Verdict::Yes {
            writeln!(io::stderr(), "{}", answer.text(as_flag)).ok();
        }
        Ok(answer.verdict())
    }

    /// Prints a lower crate's report, which has no conclusion of its own.
    pub(crate) fn print(&self, report: &(impl Display + Serialize)) -> Result<(), AnalysisError> {
        match self.json {
            true => self.print_line(&serde_json::to_string(report).map_err(AnalysisError::failed)?),
            false => self.print_line(&printable(report.to_string().trim_end())),
        }
    }

    pub(crate) fn print_line(&self, text: &str) -> Result<(), AnalysisError> {
        self.bar.finish_and_clear();
        write_file(Path::new("-"), &self.asker, |out| writeln!(out, "{text}"))
    }
}
