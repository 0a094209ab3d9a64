//! Guides the pool by the plan of an earlier recording.

use mem_guide::{Event, Guide, Recording};
use serde::Serialize;

use super::AllocatorFigures;
use super::answer::trace_of;
use super::pool::Replay;
use crate::Input;
use crate::error::{InFile, Result};
use crate::units::{count, percent};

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

/// Plans any input that `replay` reads. `device` applies if that has several.
pub(super) fn plan(input: Input, device: Option<&str>) -> Result<Guide> {
    let device = device.filter(|_| input.has_several_devices());
    let loaded = input.into_buffers(device)?;
    let trace = trace_of(&loaded);
    // What a recording never frees has no free to learn from.
    let end = loaded.recording.as_ref().map(|recording| recording.end());
    let events = trace.events.iter().filter(|&&(time, ..)| Some(time) != end);
    let events = events.map(|&(_, allocates, index)| match index as u64 {
        block if allocates => Event::Allocate {
            block,
            stream: trace.stream(index) as u32,
            bytes: trace.buffers[index].size(),
        },
        block => Event::Free { block },
    });
    Recording::from_events(events)
        .and_then(|recording| Guide::new(&recording))
        .in_file(&loaded.file)
}

impl GuideFigures {
    pub(super) fn new(guide: &Guide, guided: &Replay, unguided: &Replay) -> Self {
        Self {
            requests: guided.offsets.iter().flatten().count() as u64,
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
