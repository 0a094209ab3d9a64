//! What a recording shows, on the page.

use mem_report::{Owner as PageOwner, Report};

use super::Recorded;
use crate::input::LoadedBuffers;
use crate::units::rough_size;

impl Recorded {
    /// Adds the owners, the failure and the recorded curve to a page that draws these of `loaded`'s buffers.
    pub(crate) fn add_to(
        &self,
        mut report: Report,
        loaded: &LoadedBuffers,
        drawn: impl Iterator<Item = usize>,
    ) -> Report {
        let Some(recording) = &loaded.recording else {
            return report;
        };
        let owner = |origin: &mem_trace::Origin| {
            let text = |known: &Option<std::sync::Arc<str>>| {
                known.as_deref().unwrap_or_default().to_owned()
            };
            PageOwner::new(&*origin.name)
                .module(text(&origin.module))
                .operator(text(&origin.operator))
                .stack(origin.stack.iter().map(|frame| &**frame))
        };
        let origins: Vec<usize> = loaded.origins().collect();
        report = report
            .owners(
                recording.origins().iter().map(owner),
                drawn.map(|index| origins[index]),
            )
            .setting(
                "Recording",
                format!("{} of {}", self.kind, self.recorded_device),
            )
            .fact(
                "Held before the recording",
                rough_size(self.held_before_bytes),
            );
        if let Some(peak) = self.recorded_peak_reserved_bytes {
            report = report
                .fact("Reserved, as recorded", rough_size(peak))
                .reserved("reserved, as recorded", recording.reserved());
        }
        if let Some(failure) = &self.recorded_out_of_memory {
            report = report.failure(
                failure.time,
                format!("{} {}", failure.headline(), failure.cause_text),
            );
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
