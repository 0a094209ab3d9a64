//! What a recording shows, on the page.

use std::sync::Arc;

use mem_report::{Failure, Holding, Owner, Report};
use mem_trace::{Category, Origin, Recording};

use super::Recorded;
use super::categories::{GRADIENTS, is_unnamed_gradient};
use crate::input::LoadedBuffers;
use crate::units::rough_size;

impl Recorded {
    /// Adds the owners, the failure and the recorded curve to a page of `loaded`'s buffers.
    pub(crate) fn add_to(&self, mut report: Report, loaded: &LoadedBuffers) -> Report {
        let Some(recording) = &loaded.recording else {
            return report;
        };
        let gradients = Origin::named(GRADIENTS);
        let owners = recording.origins().iter().chain([&gradients]).map(owner);
        let failure = self.recorded_out_of_memory.as_ref();
        let splits = [
            ("failure", failure.and_then(|it| it.by_category.as_ref())),
            ("peak", self.by_category.as_ref()),
        ];
        for (moment, split) in splits
            .into_iter()
            .filter_map(|(moment, split)| Some((moment, split?)))
        {
            let rows = split
                .rows()
                .map(|(name, bytes)| [name.into(), rough_size(bytes)]);
            report = report.table(format!("What was live at the {moment}"), ["", "Size"], rows);
        }
        report = report
            .owners(owners, holdings(recording, &self.categories))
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

/// One for each allocation, and then for each request that the job died of. The gradients' owner follows the origins.
fn holdings(
    recording: &Recording,
    categories: &[Option<Category>],
) -> impl Iterator<Item = Holding> {
    let origins = recording.origins();
    let blocks = recording.allocations().iter().zip(categories);
    let held = blocks.map(|(block, &category)| Holding {
        owner: match is_unnamed_gradient(&origins[block.origin], category) {
            true => origins.len(),
            false => block.origin,
        },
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
