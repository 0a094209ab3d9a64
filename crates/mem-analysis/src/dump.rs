//! Where did the NaN begin, and where do two runs first differ?

use std::num::NonZeroUsize;
use std::path::PathBuf;

use datadump::HostOrder;
use datadump::analysis::{self, BadValue, Caveat, CaveatKind, DiffReport, Gap, ScanReport};
use serde::{Deserialize, Serialize};

use crate::answer::{Answer, plain_json};
use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting, Spelling, spell_all};
use crate::options::TextOptions;
use crate::options::values::{all_chosen, chosen, parsed, repeated};
use crate::question::{Asker, Question};
use crate::verdict::{Conclusion, Verdict};

/// NumPy's.
const USUAL_TOLERANCES: (f64, f64) = (1e-5, 1e-8);

/// The order of the dimensions of images and filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "the names are the orders")]
pub enum Layout {
    Nchw,
    Nhwc,
    Hwcn,
}

/// A kind of value that a healthy run does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "the names are the values")]
pub enum Unusual {
    Nan,
    #[value(name = "+inf")]
    PositiveInfinity,
    #[value(name = "-inf")]
    NegativeInfinity,
    Saturated,
}

/// How to read the folders of a dump.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DumpReadingOptions {
    /// The order of the dimensions of images and filters in the model, by default nchw. Dump files do not record it.
    #[arg(long, ignore_case = true)]
    #[serde(deserialize_with = "chosen")]
    pub layout: Option<Layout>,
    /// Threads to use. By default, all cores.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub threads: Option<NonZeroUsize>,
    /// For tables and JSON.
    #[command(flatten)]
    #[serde(flatten)]
    pub text: TextOptions,
}

impl DumpReadingOptions {
    /// As `datadump` takes them.
    pub fn for_datadump(&self, asker: &Asker) -> analysis::Options {
        let order = match self.layout.unwrap_or(Layout::Nchw) {
            Layout::Nchw => HostOrder::Nchw,
            Layout::Nhwc => HostOrder::Nhwc,
            Layout::Hwcn => HostOrder::Hwcn,
        };
        let (on_progress, cancel) = (asker.on_progress.clone(), asker.cancel.clone());
        let options = analysis::Options::new()
            .host_order(order)
            .encoding(self.text.encoding())
            .progress(move |done, total| on_progress(done as f64 / total.max(1) as f64, ""))
            .cancel_on(move || cancel.is_cancelled());
        match self.threads {
            Some(threads) => options.threads(threads.get()),
            None => options,
        }
    }

    fn ignoring(&self, patterns: &[String], asker: &Asker) -> Result<analysis::Options> {
        let options = patterns
            .iter()
            .try_fold(self.for_datadump(asker), |options, it| options.ignore(it));
        options.map_err(AnalysisError::failed)
    }
}

/// Finds the first kernel that makes NaN, infinity or saturated float16 values.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// A folder at any level of a dump, or one file.
    pub input: PathBuf,
    /// Take the bad values of kernels whose name or type contains this as deliberate; repeatable.
    /// `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    #[serde(deserialize_with = "repeated")]
    pub ignore: Vec<String>,
    /// Take this kind of value as ordinary everywhere; repeatable.
    #[arg(long, value_name = "KIND", allow_hyphen_values = true)]
    #[serde(deserialize_with = "all_chosen")]
    pub allow: Vec<Unusual>,
    /// How to read it.
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: DumpReadingOptions,
}

/// Finds the first tensor that differs between two runs.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// One run: a folder at any level of a dump, or one file.
    pub a: PathBuf,
    /// The run to compare it with, which is the reference for relative errors.
    pub b: PathBuf,
    /// Values agree if |a - b| <= ATOL + RTOL * |b|. By default 1e-5.
    #[arg(long, allow_negative_numbers = true)]
    #[serde(deserialize_with = "parsed")]
    pub rtol: Option<f64>,
    /// The absolute part of that. By default 1e-8.
    #[arg(long, allow_negative_numbers = true)]
    #[serde(deserialize_with = "parsed")]
    pub atol: Option<f64>,
    /// Leave out kernels whose name or type contains this; repeatable. `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    #[serde(deserialize_with = "repeated")]
    pub ignore: Vec<String>,
    /// How to read them.
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: DumpReadingOptions,
}

/// The answer to [`ScanOptions`] or [`DiffOptions`].
#[derive(Debug)]
pub struct DumpAnswer<Report> {
    /// What was found.
    pub report: Report,
    /// The key of the verdict, and its words for a yes and for a no.
    words: [&'static str; 3],
    conclusion: Conclusion,
}

/// The option that answers one of a dump's caveats, if any does.
pub fn remedy_for(caveats: &[Caveat]) -> Option<Note> {
    let is_damaged = caveats.iter().any(|it| it.kind == CaveatKind::Encoding);
    is_damaged.then(|| Note::with("Some names are damaged.", [Setting::is("encoding", "gbk")]))
}

fn conclude(has_found: bool, gaps: &[Gap], caveats: &[Caveat]) -> Conclusion {
    let note = |gap: &Gap| {
        let ignoring = (!matches!(gap, Gap::Unread { .. })).then(|| Setting::any("ignore"));
        Note::with(format!("{gap}; {}.", gap.remedy()), ignoring)
    };
    let mut conclusion = Conclusion {
        finding: Some((!has_found).into()),
        gaps: gaps.iter().map(note).collect(),
        caveats: Vec::from_iter(remedy_for(caveats)),
        ..Conclusion::default()
    };
    if conclusion.verdict() == Some(Verdict::Unknown) {
        conclusion
            .reasons
            .push("Nothing was found in the rest.".into());
    }
    conclusion
}

/// A pattern for this kernel and no other.
fn exact_pattern(name: &str) -> String {
    let escaped = |letter: char| match letter {
        '\'' => r"\x27".into(),
        _ if r"\.+*?()|[]{}^$".contains(letter) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    format!(
        "name-regex({})",
        name.chars().map(escaped).collect::<String>()
    )
}

impl Question for ScanOptions {
    type Answer = DumpAnswer<ScanReport>;

    fn ask(&self, asker: &Asker) -> Result<Self::Answer> {
        let mut options = self.reading.ignoring(&self.ignore, asker)?;
        for kind in &self.allow {
            options = options.allow(match kind {
                Unusual::Nan => BadValue::Nan,
                Unusual::PositiveInfinity => BadValue::PositiveInfinity,
                Unusual::NegativeInfinity => BadValue::NegativeInfinity,
                Unusual::Saturated => BadValue::Saturated,
            });
        }
        let report = analysis::scan(&self.input, &options).map_err(AnalysisError::failed);
        let report = asker.go_on().and(report)?;
        let mut conclusion = conclude(report.found(), &report.gaps, &report.caveats);
        if let Some(first) = report.first() {
            let pattern = Setting::is("ignore", exact_pattern(&first.place.launch.name));
            conclusion.caveat(Note::with(
                "If the first is deliberate, such as a mask, ignore its kernel.",
                [pattern],
            ));
        }
        let no = if report.finding.is_some() {
            "bad_value"
        } else {
            "overflow"
        };
        let words = ["clean", "clean", no];
        Ok(DumpAnswer {
            report,
            words,
            conclusion,
        })
    }
}

impl Question for DiffOptions {
    type Answer = DumpAnswer<DiffReport>;

    fn ask(&self, asker: &Asker) -> Result<Self::Answer> {
        let tolerance = |name, given: Option<f64>, usual| match given.unwrap_or(usual) {
            value @ 0.0..f64::INFINITY => Ok(value),
            _ => Err(AnalysisError::BadValue(Note::with(
                "give a number of 0 or more, like 1e-3",
                [Setting::any(name)],
            ))),
        };
        let relative = tolerance("rtol", self.rtol, USUAL_TOLERANCES.0)?;
        let absolute = tolerance("atol", self.atol, USUAL_TOLERANCES.1)?;
        let options = self
            .reading
            .ignoring(&self.ignore, asker)?
            .tolerance(relative, absolute);
        let report = analysis::diff(&self.a, &self.b, &options).map_err(AnalysisError::failed);
        let report = asker.go_on().and(report)?;
        let conclusion = conclude(report.found(), &report.gaps, &report.caveats);
        let words = ["same", "same", "different"];
        Ok(DumpAnswer {
            report,
            words,
            conclusion,
        })
    }
}

impl<Report: Serialize + std::fmt::Display + Send + Sync> Answer for DumpAnswer<Report> {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn figures_text(&self) -> Vec<String> {
        vec![self.report.to_string().trim_end().into()]
    }

    fn json(&self, spelling: Spelling) -> String {
        #[derive(Serialize)]
        struct Keys<'a, Report> {
            verdict: &'a str,
            #[serde(flatten)]
            is_good: std::collections::BTreeMap<&'a str, Option<bool>>,
            unsettled: Vec<String>,
            #[serde(flatten)]
            report: &'a Report,
        }
        let [key, yes, no] = self.words;
        let is_good = self.verdict().as_bool();
        plain_json(&Keys {
            verdict: is_good.map_or("unknown", |is_good| if is_good { yes } else { no }),
            is_good: [(key, is_good)].into(),
            unsettled: spell_all(&self.conclusion.gaps, spelling),
            report: &self.report,
        })
    }
}
