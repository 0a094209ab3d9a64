//! The answer of `scan`.

use std::fmt;

use super::{EndingKeys, Real, counted, gap_keys, write_ending, write_list, write_site};
use crate::analysis::{BadValue, Fate, Finding, Mask, Overflow, Provenance, ScanReport};
use crate::read::six_digits;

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
        None if finding.origin == Provenance::KernelBesideMask => {
            writeln!(f, "some are deliberate, so no index")?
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

json_keys!(|report: ScanReport| {
    gaps: gap_keys(&report.gaps),
    order_known: report.order_known,
    first: report.first(),
    first_nan: report.first_nan.as_ref(),
    first_lasting_nan: report.first_lasting_nan.as_ref(),
    skipped_steps: &report.skipped_steps,
    later: &report.later,
    fate: report.fate.as_ref(),
    candidates: &report.candidates,
    mask: report.mask.as_ref(),
    overflows: &report.overflows,
    kernels: report.kernels,
    tensors: report.tensors,
    unchecked: report.unchecked,
    passed_over: report.passed_over,
    #[serde(flatten)]
    ending: EndingKeys::new(&report.caveats, &report.skipped, &report.unmatched_patterns),
});

json_keys!(|finding: Finding| {
    #[serde(flatten)]
    place: &finding.place,
    origin: finding.origin,
    dtype: finding.desc.data_type().to_string(),
    kinds: Vec::from_iter(finding.kinds.iter().map(|kind| kind.to_string())),
    count: finding.statistics.as_ref().map(|all| finding.kinds.iter().map(|kind| kind.count_in(all)).sum::<u64>()),
    index: finding.element.as_ref().map(|(index, _)| &index[..]),
    value: finding.element.as_ref().map(|&(_, value)| Real(value)),
});

json_keys!(|fate: Fate| {
    kind: match fate {
        Fate::Lasted => "lasted",
        Fate::DiedOut(_) => "died_out",
        Fate::LastSeen(_) => "last_seen",
    },
    kernel: match fate {
        Fate::Lasted => None,
        Fate::DiedOut(launch) | Fate::LastSeen(launch) => Some(&launch.name),
    },
});

json_keys!(|mask: Mask| {
    #[serde(flatten)]
    place: &mask.place,
    died_out_in: mask.died_out_in.as_ref().map(|launch| &launch.name),
});

json_keys!(|overflow: Overflow| {
    #[serde(flatten)]
    record: &overflow.record,
    step: overflow.step,
    kernel: overflow.kernel.as_ref().map(|launch| &launch.name),
});
