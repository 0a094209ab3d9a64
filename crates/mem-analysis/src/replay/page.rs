//! A replay's answer as a page.

use mem_report::Report;
use mem_reuse::Buffer;

use super::answer::ReplayAnswer;
use super::text::HEADINGS;
use crate::units::rough_size;

impl ReplayAnswer {
    /// The picture of the pool's run.
    pub(super) fn draw(&self) -> Report {
        let end = self
            .failure
            .as_ref()
            .map_or(i64::MAX, |failure| failure.time + 1);
        let mut drawn = Vec::new();
        let mut buffers = Vec::new();
        let mut offsets = Vec::new();
        for (index, buffer) in self.loaded.buffers().iter().enumerate() {
            if let Some(&Some(offset)) = self.replay.offsets.get(index) {
                let life = buffer.lifetime();
                drawn.push(index);
                buffers.push(Buffer::new(
                    buffer.name(),
                    life.start..life.end.min(end),
                    buffer.size(),
                ));
                offsets.push(offset);
            }
        }
        let mut report = Report::of_replay(&self.title, &buffers, &offsets)
            .fact("Peak live", rough_size(self.peak_live_bytes))
            .fact(
                if self.pool_fits {
                    "Peak reserved by the pool"
                } else {
                    "Reserved when the pool failed"
                },
                rough_size(self.peak_reserved_bytes),
            )
            .reserved("reserved by the pool", &self.replay.reserved)
            .table("What each allocator needs", HEADINGS, self.comparison())
            .note("Replayed through npumem's pool on the mock device.");
        if let Some(recorded) = &self.recorded {
            report = recorded.add_to(report, &self.loaded, drawn.into_iter());
        }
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
            let text = format!(
                "npumem's pool could not serve `{}`, and the picture ends there.\n{}",
                failure.buffer,
                cause.join(";")
            );
            report = report.failure(failure.time, text);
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
