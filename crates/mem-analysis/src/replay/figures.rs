//! The parts of a replay's answer.

use std::sync::Arc;

use mem_sim::Usage;
use serde::Serialize;

use crate::recorded::Cause;

/// What an allocator needed, up to the end or its first failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AllocatorFigures {
    /// The most that it held from the device.
    pub peak_reserved_bytes: u64,
    /// Its calls to obtain, move or return memory.
    pub driver_calls: u64,
    /// Whether it served every request.
    pub fits: bool,
}

impl From<Usage> for AllocatorFigures {
    fn from(usage: Usage) -> Self {
        Self {
            peak_reserved_bytes: usage.peak_reserved_bytes,
            driver_calls: usage.driver_calls,
            fits: usage.fits(),
        }
    }
}

/// How well a guide served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GuideFigures {
    /// The requests that the pool served.
    pub requests: u64,
    /// Those that got their planned place.
    pub followed_requests: u64,
    /// What the plan needs.
    pub planned_bytes: u64,
    /// The requests of one step; `None` if no step was found to repeat.
    pub step_requests: Option<usize>,
    /// What the pool needs without the guide.
    pub unguided: AllocatorFigures,
}

/// Another way to allocate, tried up to the recorded failure in the memory that the job had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// The allocator.
    pub allocator: &'static str,
    /// Whether it serves the refused request, and all before it.
    pub gets_past: bool,
}

/// What one file shows. A figure is `None` if the file lacks it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rank {
    /// The file.
    pub file: String,
    /// The rank that it or its name gives.
    pub rank: Option<u32>,
    /// Its device that ran out of memory, or else its fullest.
    pub device: Option<String>,
    /// The most that was live there, without a refused request.
    pub peak_live_bytes: Option<u64>,
    /// The most that its allocator held.
    pub recorded_peak_reserved_bytes: Option<u64>,
    /// Whether it died of a refusal.
    pub ran_out_of_memory: bool,
    /// Why.
    pub cause: Option<Cause>,
    /// Its own verdict, if it has one.
    pub fits: Option<bool>,
    /// Whether the rest of the answer is about it.
    pub explained: bool,
}

/// An owner that holds more or less here than on the other ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The owner.
    pub name: Arc<str>,
    /// Its bytes here, with the refused request if it made that.
    pub bytes: u64,
    /// The median of its bytes on the others.
    pub usual_bytes: u64,
}

/// The explained rank beside the others or, for one file, its device beside the file's others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// What it needed at its failure, or else at its peak.
    pub needed_bytes: u64,
    /// The median of the others.
    pub usual_bytes: u64,
    /// Whether it needed at least twice as much as any other.
    pub full_among_idle: bool,
    /// The owners that differ most.
    pub differences: Vec<Difference>,
    /// That in words.
    pub text: String,
    #[serde(skip)]
    pub(super) advice: Vec<String>,
}
