//! The answer of `diff`.

use std::fmt;

use super::{EndingKeys, Real, counted, gap_keys, write_ending, write_site};
use crate::analysis::compare::told_apart;
use crate::analysis::{DiffReport, Difference, Divergence, Errors};
use crate::read::six_digits;

/// How many divergences the text lists after the first.
const LATER_SHOWN: usize = 4;

fn write_first(f: &mut fmt::Formatter<'_>, first: &Divergence) -> fmt::Result {
    writeln!(f, "first divergence: {}", first.place)?;
    writeln!(f, "  {}", first.difference)?;
    if let Difference::Values(errors) = &first.difference {
        let (a, b) = errors.first_values;
        write!(f, "  the first is at index {:?}: ", errors.first_index)?;
        if a == b {
            writeln!(f, "both near {}", six_digits(a))?;
        } else {
            writeln!(f, "{}", told_apart(a, b).join(" and "))?;
        }
    }
    write_site(f, &first.place.site)?;
    writeln!(f, "  {}", first.place.path.display())?;
    writeln!(f, "  {}", first.other_path.display())
}

impl fmt::Display for DiffReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.divergences[..] {
            [] => {}
            [first, later @ ..] if self.order_known => {
                write_first(f, first)?;
                for next in later.iter().take(LATER_SHOWN) {
                    writeln!(f, "then {}: {}", next.place, next.difference)?;
                }
            }
            all => {
                writeln!(
                    f,
                    "the runs differ, but the order of their kernels is not known"
                )?;
                for each in all {
                    writeln!(f, "candidate: {}: {}", each.place, each.difference)?;
                }
            }
        }
        let (relative, absolute) = self.tolerance;
        let tolerance = format!(
            "rtol {} and atol {}",
            six_digits(relative),
            six_digits(absolute)
        );
        let compared = counted(self.compared, "tensor");
        match self.differing {
            0 if self.gaps.is_empty() => {
                writeln!(f, "no difference in {compared}, within {tolerance}")?
            }
            0 => writeln!(
                f,
                "only {compared} could be compared, and agreed within {tolerance}"
            )?,
            differing => writeln!(f, "{differing} of {compared} beyond {tolerance}")?,
        }
        for (side, example) in self.first_unmatched.iter().enumerate() {
            if let Some(example) = example {
                let path = self.paths[side].display();
                let tensors = counted(self.unmatched[side], "tensor");
                writeln!(f, "only in {path}: {tensors}, from {example}")?;
            }
        }
        write_ending(f, &self.caveats, &self.skipped)
    }
}

json_keys!(|report: DiffReport| {
    gaps: gap_keys(&report.gaps),
    order_known: report.order_known,
    first: report.first(),
    divergences: &report.divergences,
    compared: report.compared,
    differing: report.differing,
    only_in_a: report.unmatched[0],
    only_in_b: report.unmatched[1],
    #[serde(flatten)]
    ending: EndingKeys::new(&report.caveats, &report.skipped, &report.unmatched_patterns),
});

json_keys!(|divergence: Divergence| {
    #[serde(flatten)]
    place: &divergence.place,
    other_file: divergence.other_path.to_string_lossy(),
    difference: divergence.difference.to_string(),
    #[serde(flatten)]
    errors: match &divergence.difference {
        Difference::Values(errors) => Some(errors),
        _ => None,
    },
});

json_keys!(|errors: Errors| {
    max_absolute_error: Real(errors.max_absolute),
    max_relative_error: Real(errors.max_relative),
    cosine_similarity: Real(errors.cosine),
    count: errors.count,
    differing: errors.differing,
    not_finite: errors.not_finite,
    index: &errors.first_index,
    values: [Real(errors.first_values.0), Real(errors.first_values.1)],
});
