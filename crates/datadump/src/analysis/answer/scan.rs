//! The answer of `scan`.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{EndingKeys, GapKeys, Real, counted, gap_keys, write_ending, write_list, write_site};
use crate::analysis::{BadValue, Fate, Finding, Mask, Overflow, Place, Provenance, ScanReport};
use crate::read::{OverflowRecord, six_digits};

impl fmt::Display for ScanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.finding {
            Some(first) if self.order_known => write_first(f, self, first)?,
            Some(_) => {
                writeln!(
                    f,
                    "there are bad values, but the order of the kernels is not known"
                )?;
                write_list(f, "candidate", self.candidates.iter().map(in_one_line))?;
            }
            None => {
                write!(f, "no NaN, infinity or saturated float16 value")?;
                if self.mask.is_some() {
                    write!(f, ", apart from masks")?;
                }
                if !self.gaps.is_empty() {
                    write!(f, ", in what could be checked")?;
                }
                writeln!(f)?;
            }
        }
        if let Some(mask) = &self.mask {
            write!(f, "taken for a mask: {}", mask.place)?;
            match &mask.died_out_in {
                Some(kernel) => writeln!(f, "; it died out in {kernel}")?,
                None => writeln!(f)?,
            }
        }
        write_list(f, "overflow", self.overflows.iter())?;
        let tensors = counted(self.tensors, "tensor");
        write!(
            f,
            "checked {tensors} of {}",
            counted(self.kernels, "kernel")
        )?;
        if self.passed_over > 0 {
            let kernels = counted(self.passed_over, "kernel");
            write!(f, "; passed over {kernels} with deliberate values")?;
        }
        writeln!(f)?;
        write_ending(f, &self.caveats, &self.skipped)
    }
}

fn write_first(f: &mut fmt::Formatter<'_>, report: &ScanReport, first: &Finding) -> fmt::Result {
    write_finding(f, "first bad tensor", first)?;
    match &report.fate {
        Some(Fate::Lasted) => writeln!(f, "  it lasted to the end of the step")?,
        Some(Fate::DiedOut(kernel)) => writeln!(f, "  it died out in {kernel}")?,
        Some(Fate::LastSeen(kernel)) => {
            writeln!(
                f,
                "  it is last seen in {kernel}; the later tensors of the step are clean"
            )?;
        }
        None => {}
    }
    write_list(f, "also", report.candidates.iter().skip(1).map(in_one_line))?;
    if !report.skipped_steps.is_empty() {
        let steps = Vec::from_iter(report.skipped_steps.iter().map(u64::to_string));
        writeln!(
            f,
            "the gradients overflowed and the weights stayed clean, as when a loss scaler skips a step, in step {}",
            steps.join(", ")
        )?;
    }
    let mut shown = vec![&first.place];
    for (title, nan) in [
        ("first NaN", &report.first_nan),
        ("first NaN that lasts", &report.first_lasting_nan),
    ] {
        if let Some(nan) = nan
            && !shown.contains(&&nan.place)
        {
            write_finding(f, title, nan)?;
            shown.push(&nan.place);
        }
    }
    let later = report.later.iter().filter(|it| !shown.contains(&&it.place));
    write_list(f, "later", Vec::from_iter(later.map(in_one_line)).iter())
}

fn write_finding(f: &mut fmt::Formatter<'_>, title: &str, finding: &Finding) -> fmt::Result {
    writeln!(f, "{title}: {}", finding.place)?;
    write!(f, "  {}; ", contents(finding))?;
    match &finding.element {
        Some((index, value)) => {
            writeln!(f, "the first is {} at index {index:?}", six_digits(*value))?
        }
        None if finding.is_flag => {
            writeln!(f, "the device flagged the kernel, so it may be an infinity")?
        }
        None => writeln!(f, "only its statistics were read, so no index")?,
    }
    writeln!(f, "  {}", finding.origin)?;
    write_site(f, &finding.place.site)?;
    writeln!(f, "  {}", finding.place.path.display())
}

fn in_one_line(finding: &Finding) -> String {
    let mut line = format!(
        "{}: {}; {}",
        finding.place,
        contents(finding),
        finding.origin
    );
    if let Some(source) = finding.place.site.source() {
        line += &format!("; at {source}");
    }
    line
}

fn contents(finding: &Finding) -> String {
    let amount = |kind: BadValue| match &finding.statistics {
        Some(statistics) => format!("{} {kind}", kind.count_in(statistics)),
        None => kind.to_string(),
    };
    let amounts: Vec<_> = finding.kinds.iter().map(amount).collect();
    let desc = &finding.desc;
    let shape = match desc.host_shape() {
        [] => desc.shape(),
        shape => shape,
    };
    format!(
        "{} {shape:?} holds {}",
        desc.data_type(),
        amounts.join(", ")
    )
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kernel => "this kernel made it: its inputs have no such value",
            Self::KernelOrItsInputs => {
                "this kernel made it, unless it came in an input that the dump lacks or the kernel wrote over"
            }
            Self::GraphInput => {
                "it arrives in a graph input or a weight, or from a kernel or step that was not dumped"
            }
            Self::Input => "this kernel received it",
        })
    }
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            write!(f, "{kernel}, ")?;
        }
        if let Some(step) = self.step {
            write!(f, "step {step}, ")?;
        }
        write!(f, "{}", self.record)
    }
}

impl Serialize for ScanReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            gaps: Vec<GapKeys<'a>>,
            order_known: bool,
            first: Option<&'a Finding>,
            first_nan: Option<&'a Finding>,
            first_lasting_nan: Option<&'a Finding>,
            skipped_steps: &'a [u64],
            later: &'a [Finding],
            fate: Option<&'a Fate>,
            candidates: &'a [Finding],
            mask: Option<&'a Mask>,
            overflows: &'a [Overflow],
            kernels: u64,
            tensors: u64,
            unchecked: u64,
            passed_over: u64,
            #[serde(flatten)]
            ending: EndingKeys<'a>,
        }
        let keys = Keys {
            gaps: gap_keys(&self.gaps),
            skipped_steps: &self.skipped_steps,
            later: &self.later,
            order_known: self.order_known,
            first: self.first(),
            first_nan: self.first_nan.as_ref(),
            first_lasting_nan: self.first_lasting_nan.as_ref(),
            fate: self.fate.as_ref(),
            candidates: &self.candidates,
            mask: self.mask.as_ref(),
            overflows: &self.overflows,
            kernels: self.kernels,
            tensors: self.tensors,
            unchecked: self.unchecked,
            passed_over: self.passed_over,
            ending: EndingKeys::new(&self.caveats, &self.skipped, &self.unmatched_patterns),
        };
        keys.serialize(serializer)
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            place: &'a Place,
            origin: Provenance,
            dtype: String,
            kinds: Vec<String>,
            count: Option<u64>,
            index: Option<&'a [u64]>,
            value: Option<Real>,
        }
        let count = |all| self.kinds.iter().map(|kind| kind.count_in(all)).sum();
        let keys = Keys {
            place: &self.place,
            origin: self.origin,
            dtype: self.desc.data_type().to_string(),
            kinds: self.kinds.iter().map(|kind| kind.to_string()).collect(),
            count: self.statistics.as_ref().map(count),
            index: self.element.as_ref().map(|(index, _)| &index[..]),
            value: self.element.as_ref().map(|&(_, value)| Real(value)),
        };
        keys.serialize(serializer)
    }
}

impl Serialize for Fate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            kind: &'a str,
            kernel: Option<&'a String>,
        }
        let (kind, kernel) = match self {
            Self::Lasted => ("lasted", None),
            Self::DiedOut(launch) => ("died_out", Some(&launch.name)),
            Self::LastSeen(launch) => ("last_seen", Some(&launch.name)),
        };
        Keys { kind, kernel }.serialize(serializer)
    }
}

impl Serialize for Mask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            place: &'a Place,
            died_out_in: Option<&'a String>,
        }
        let keys = Keys {
            place: &self.place,
            died_out_in: self.died_out_in.as_ref().map(|launch| &launch.name),
        };
        keys.serialize(serializer)
    }
}

impl Serialize for Overflow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            record: &'a OverflowRecord,
            step: Option<u64>,
            kernel: Option<&'a String>,
        }
        let keys = Keys {
            record: &self.record,
            step: self.step,
            kernel: self.kernel.as_ref().map(|launch| &launch.name),
        };
        keys.serialize(serializer)
    }
}
