//! The answer of `diff`.

use std::borrow::Cow;
use std::fmt;

use serde::{Serialize, Serializer};

use super::{EndingKeys, GapKeys, Real, counted, gap_keys, write_ending, write_site};
use crate::analysis::compare::told_apart;
use crate::analysis::{DiffReport, Difference, Divergence, Errors, Place};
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

impl Serialize for DiffReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            gaps: Vec<GapKeys<'a>>,
            order_known: bool,
            first: Option<&'a Divergence>,
            divergences: &'a [Divergence],
            compared: u64,
            differing: u64,
            only_in_a: u64,
            only_in_b: u64,
            #[serde(flatten)]
            ending: EndingKeys<'a>,
        }
        let keys = Keys {
            gaps: gap_keys(&self.gaps),
            order_known: self.order_known,
            first: self.first(),
            divergences: &self.divergences,
            compared: self.compared,
            differing: self.differing,
            only_in_a: self.unmatched[0],
            only_in_b: self.unmatched[1],
            ending: EndingKeys::new(&self.caveats, &self.skipped, &self.unmatched_patterns),
        };
        keys.serialize(serializer)
    }
}

impl Serialize for Divergence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            place: &'a Place,
            other_file: Cow<'a, str>,
            difference: String,
            #[serde(flatten)]
            errors: Option<&'a Errors>,
        }
        let keys = Keys {
            place: &self.place,
            other_file: self.other_path.to_string_lossy(),
            difference: self.difference.to_string(),
            errors: match &self.difference {
                Difference::Values(errors) => Some(errors),
                _ => None,
            },
        };
        keys.serialize(serializer)
    }
}

impl Serialize for Errors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            max_absolute_error: Real,
            max_relative_error: Real,
            cosine_similarity: Real,
            count: u64,
            differing: u64,
            not_finite: u64,
            index: &'a [u64],
            values: [Real; 2],
        }
        let keys = Keys {
            max_absolute_error: Real(self.max_absolute),
            max_relative_error: Real(self.max_relative),
            cosine_similarity: Real(self.cosine),
            count: self.count,
            differing: self.differing,
            not_finite: self.not_finite,
            index: &self.first_index,
            values: [Real(self.first_values.0), Real(self.first_values.1)],
        };
        keys.serialize(serializer)
    }
}
