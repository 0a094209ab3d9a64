//! The largest value that fits, when each trial is a dry run.

use std::collections::BTreeMap;

use super::answer::EstimateAnswer;
use super::trials::Outcome;
use crate::error::{AnalysisError, Result};
use crate::fit::LimitedBy;
use crate::units::{count, rough_size};
use crate::verdict::Finding;

/// No size of a model goes beyond this.
const LARGEST: u64 = 1 << 30;
/// One trial is at most this many times the largest value that has fitted.
const LONGEST_LEAP: u64 = 64;
/// A model may refuse the smallest values, as a batch norm refuses a batch of 1.
const FIRST_VALUES: [u64; 8] = [1, 2, 4, 8, 16, 64, 256, 1024];

fn holds(answer: &EstimateAnswer) -> bool {
    answer.conclusion.finding == Some(Finding::Holds)
}

/// A larger value must never need less. The answer fits, and the next value does not.
pub(super) fn largest(
    name: &str,
    usable: u64,
    mut trial: impl FnMut(u64) -> Outcome,
) -> Result<EstimateAnswer> {
    let (mut low, mut best) = first_taken(&mut trial)?;
    let too_large = |value, answer: &EstimateAnswer| match answer.most_bytes() > usable {
        true => format!("{name}={value} needs {}.", rough_size(answer.most_bytes())),
        false => format!(
            "{name}={value} runs out of memory, with {} live.",
            rough_size(answer.most_bytes())
        ),
    };
    let mut limit = (
        LimitedBy::Nothing,
        format!("Memory does not limit {name} up to {}.", count(LARGEST)),
    );
    if !holds(&best) {
        limit = (LimitedBy::Capacity, too_large(low, &best));
        low = 0;
    }
    let mut needs = BTreeMap::from([(low, best.most_bytes())]);
    let mut high = None;
    let mut trials = 1;
    while (1..LARGEST).contains(&low) && high.is_none_or(|high| high > low + 1) {
        // Every third trial halves or doubles, for a need that does not grow in a line.
        let value = next_value(&needs, low, high, Some(usable).filter(|_| trials % 3 > 0));
        trials += 1;
        match trial(value)? {
            Ok(answer) => {
                needs.insert(value, answer.most_bytes());
                if holds(&answer) {
                    (low, best) = (value, answer);
                } else {
                    high = Some(value);
                    limit = (LimitedBy::Capacity, too_large(value, &answer));
                }
            }
            Err(failure) => {
                high = Some(value);
                let why = format!(
                    "Memory is not known to be the limit: it fails for {name}={value}, with: {}",
                    failure.error
                );
                limit = (LimitedBy::Model, why);
            }
        }
    }
    best.max = Some(low);
    best.varied = name.into();
    (best.limited_by, best.why) = (Some(limit.0), Some(limit.1));
    Ok(best)
}

fn first_taken(trial: &mut impl FnMut(u64) -> Outcome) -> Result<(u64, EstimateAnswer)> {
    let mut first_failure = None;
    for value in FIRST_VALUES {
        match trial(value)? {
            Ok(answer) => return Ok((value, answer)),
            Err(failure) => _ = first_failure.get_or_insert(failure),
        }
    }
    Err(AnalysisError::Failed(
        first_failure.expect("a value was tried").error,
    ))
}

/// Memory grows nearly in a line, so a line through two trials is a good guess of where it reaches `usable`.
fn next_value(needs: &BTreeMap<u64, u64>, low: u64, high: Option<u64>, usable: Option<u64>) -> u64 {
    let above = high.and_then(|high| needs.get_key_value(&high));
    let on_line = above
        .or(needs.range(..low).next_back())
        .zip(usable)
        .and_then(|((&other, &need), usable)| {
            let slope = (need as f64 - needs[&low] as f64) / (other as f64 - low as f64);
            (slope > 0.0)
                .then(|| low.saturating_add(((usable - needs[&low]) as f64 / slope) as u64))
        });
    match high {
        None => on_line
            .unwrap_or(2 * low)
            .clamp(low + 1, LARGEST.min(LONGEST_LEAP * low)),
        // The line knows nothing of a model's own limit, nor of an allocator's waste.
        Some(high) => on_line
            .filter(|&value| value < high)
            .unwrap_or(low.midpoint(high))
            .max(low + 1),
    }
}
