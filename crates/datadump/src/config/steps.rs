//! Sets of steps, written like `0|5-8`.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use super::Note;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Steps(Vec<RangeInclusive<u64>>);

impl Steps {
    pub(crate) fn all() -> Self {
        Self(vec![0..=u64::MAX])
    }

    /// Reads a configuration's `iteration`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.trim() == "all" {
            return Ok(Self::all());
        }
        let steps = Self::items(text)?;
        match steps.0.iter().find(|range| range.is_empty()) {
            Some(range) => Err(format!(
                "the range {} is backwards; write {}-{}",
                item(range),
                range.end(),
                range.start()
            )),
            None => Ok(steps),
        }
    }

    /// Reads `dump_step` as the device does.
    #[cfg(feature = "mock")]
    pub(crate) fn parse_on_device(text: &str) -> Result<Self, String> {
        let ranges = if text.is_empty() {
            Self::all()
        } else {
            Self::items(text)?
        }
        .0
        .into_iter();
        Ok(Self(
            ranges
                .map(RangeInclusive::into_inner)
                .map(|(a, b)| a.min(b)..=a.max(b))
                .collect(),
        ))
    }

    fn items(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse(), last.trim().parse()) {
                (Ok(first), Ok(last)) => Ok(first..=last),
                _ => Err(format!(
                    "{item:?} is not a step or a range of steps; write \"all\", or like \"0|5-8\""
                )),
            }
        };
        text.split('|')
            .map(range)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(crate) fn contains(&self, step: u64) -> bool {
        self.0.iter().any(|range| range.contains(&step))
    }

    /// A note for each item that has no step in `ran`.
    pub(crate) fn unmatched(&self, ran: Range<u64>) -> impl Iterator<Item = Note> {
        let missed = move |range: &&RangeInclusive<u64>| {
            ran.is_empty() || *range.end() < ran.start || *range.start() >= ran.end
        };
        self.0.iter().filter(missed).map(|range| {
            Note::UnmatchedSteps(if *range == (0..=u64::MAX) {
                "all".into()
            } else {
                item(range)
            })
        })
    }
}

fn item(range: &RangeInclusive<u64>) -> String {
    match (range.start(), range.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

/// The form that the device reads.
impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(item).collect::<Vec<_>>().join("|"))
    }
}
