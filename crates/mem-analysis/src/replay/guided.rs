//! Guides the pool by the plan of an earlier recording.

use mem_guide::Guide;
use mem_sim::PoolRun;

use super::figures::GuideFigures;
use crate::error::{InFile, Result};
use crate::input::Input;
use crate::units::{count, percent};

/// Plans any input that `replay` reads. `device` applies if that has several.
pub(super) fn plan(input: Input, device: Option<&str>, padding_bytes: u64) -> Result<Guide> {
    let file = input.name();
    Guide::with_padding(&input.into_recording(device)?, padding_bytes).in_file(&file)
}

impl GuideFigures {
    pub(super) fn new(guide: &Guide, guided: &PoolRun, unguided: &PoolRun) -> Self {
        Self {
            requests: guided.served_requests,
            followed_requests: guided.followed_requests,
            planned_bytes: guide.planned_bytes(),
            step_requests: guide.step_requests(),
            unguided: unguided.usage.into(),
        }
    }

    pub(super) fn summary(&self) -> String {
        let step = match self.step_requests {
            Some(requests) => format!("its step has {}", count(requests)),
            None => "no step repeats in its recording".into(),
        };
        format!(
            "{} of {} requests followed the plan ({}); {step}",
            count(self.followed_requests),
            count(self.requests),
            percent(self.followed_requests, self.requests)
        )
    }
}
