//! What a recording shows, on the page.

use std::sync::Arc;

use mem_report::{Failure, Holding, Owner, Report};
use mem_trace::{Origin, Recording};

use super::Recorded;
use crate::input::LoadedBuffers;
use crate::units::rough_size;

impl Recorded {
    /// Adds the owners, the failure and the recorded curve to a page of `loaded`'s buffers.
    pub(crate) fn add_to(&self, mut report: Report, loaded: &LoadedBuffers) -> Report {
        let Some(recording) = &loaded.recording else {
            return report;
        };
        report = report
            .owners(recording.origins().iter().map(owner), holdings(recording))
            .setting(
                "Recording",
                format!("{} of {}", self.kind, self.recorded_device),
            );
        if self.recorded_peak_reserved_bytes.is_some() {
            report = report.reserved("reserved, as recorded", recording.reserved(), None);
        }
        if let Some(failure) = &self.recorded_out_of_memory {
            let shown = Failure {
                headline: failure.headline(),
                figures: failure.rows(),
                cause: failure.cause_text.clone(),
                stack: frames(&failure.stack),
            };
            report = report.failure(failure.time, shown);
        }
        if let Some(growth) = self
            .growth
            .as_ref()
            .filter(|growth| !growth.owners.is_empty())
        {
            let rows = growth
                .owners
                .iter()
                .map(|owner| [owner.name.to_string(), rough_size(owner.bytes_per_step)]);
            report = report.table(growth.headline(), ["Owner", "Each step"], rows);
        }
        report
    }
}

/// One for each allocation, and then for each request that the job died of.
fn holdings(recording: &Recording) -> impl Iterator<Item = Holding> {
    let held = recording.allocations().iter().map(|block| Holding {
        owner: block.origin,
        bytes: Some(block.bytes),
        until: recording.live_span(block).end,
    });
    let fatal = recording.refusals().iter().filter(|it| !it.was_survived);
    held.chain(fatal.map(|refusal| Holding {
        owner: refusal.origin,
        bytes: None,
        until: refusal.time,
    }))
}

fn owner(origin: &Origin) -> Owner {
    Owner {
        name: origin.name.to_string(),
        module: origin.module.as_deref().unwrap_or_default().into(),
        operator: origin.operator.as_deref().unwrap_or_default().into(),
        stack: frames(&origin.stack),
    }
}

fn frames(stack: &[Arc<str>]) -> Vec<String> {
    stack.iter().map(ToString::to_string).collect()
}
