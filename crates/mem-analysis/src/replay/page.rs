//! A replay's answer as a page.

use mem_report::{Failure, Report};

use super::answer::ReplayAnswer;
use super::text::HEADINGS;
use super::{Comparison, Rank};
use crate::units::{rough_size, size};

impl ReplayAnswer {
    /// The picture of the pool's run.
    pub(super) fn draw(&self) -> Report {
        let buffers = self.loaded.buffers();
        let mut offsets = self.replay.offsets.clone();
        offsets.resize(buffers.len(), None);
        let mut report = Report::of_replay(&self.title, buffers, &offsets)
            .table(
                "What each allocator needs",
                HEADINGS,
                self.allocator_cells(),
            )
            .note("Replayed through npumem's pool on the mock device.");
        if self.ranks.len() > 1 {
            report = report.table("Ranks", Rank::HEADINGS, self.ranks.iter().map(Rank::cells));
        }
        if let Some(comparison) = &self.comparison {
            report = report.setting("Beside the others", &comparison.text);
            if !comparison.differences.is_empty() {
                report = report.table(
                    "How this rank differs",
                    Comparison::HEADINGS,
                    comparison.cells(),
                );
            }
        }
        for (label, value) in self.rows() {
            report = report.fact(label, value);
        }
        if let Some(recorded) = &self.recorded {
            report = recorded.add_to(report, &self.loaded);
        }
        // From a refusal on, the pool holds what the job never had.
        let refusals = self.loaded.recording.iter().flat_map(|it| it.refusals());
        let fatal = refusals.filter(|it| !it.was_survived).map(|it| it.time);
        let end = fatal.chain(self.failure.as_ref().map(|it| it.time)).min();
        let label = if self.pool_fits {
            "npumem's pool"
        } else {
            "The pool, when it failed"
        };
        report = report
            .reserved("reserved by npumem's pool", &self.replay.reserved, end)
            .fact(
                label,
                format!("{} reserved", rough_size(self.peak_reserved_bytes)),
            );
        let recorded_failure = self
            .recorded
            .as_ref()
            .and_then(|recorded| recorded.recorded_out_of_memory.as_ref());
        if let Some(failure) = &self.failure
            && recorded_failure.is_none_or(|recorded| recorded.time != failure.time)
        {
            // Further lines list the largest blocks, which the page's tables do better.
            let cause: Vec<&str> = failure
                .diagnosis
                .iter()
                .flat_map(|text| text.lines().take(2))
                .collect();
            let shown = Failure {
                headline: format!(
                    "npumem's pool could not serve `{}`. Later buffers have no address, and are not drawn.",
                    failure.buffer
                ),
                figures: vec![("Requested", size(failure.requested_bytes))],
                cause: cause.join(";"),
                stack: Vec::new(),
            };
            report = report.failure(failure.time, shown);
        }
        if let Some(capacity) = self.capacity {
            report = report
                .capacity(capacity.usable_bytes)
                .setting("Capacity", capacity.describe());
        }
        if let Some(guide) = self.guide {
            report = report.setting("Guide", guide.summary());
        }
        if self.virtual_memory {
            report = report.note("Addresses are virtual, so a hole need not hold memory, and a block may lie above the capacity. The reserved curve is what counts against it.");
        }
        report
    }
}
