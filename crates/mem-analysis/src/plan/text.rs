//! A plan's answer as text.

use mem_report::Report;
use serde::Serialize;

use super::answer::LISTED;
use super::{LiveBuffer, MaxLoad, PlanAnswer};
use crate::answer::{Answer, to_json};
use crate::note::Spelling;
use crate::units::{self, count, percent, rough_size, share_line, size};
use crate::verdict::{Conclusion, Verdict};

impl PlanAnswer {
    /// The figures that the text and the page share.
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let gap = match self.peak_bytes - self.lower_bound_bytes {
            0 => format!("none: the plan is {}", self.qualified("optimal")),
            gap => format!("{}, {}", size(gap), percent(gap, self.lower_bound_bytes)),
        };
        let saving = percent(
            self.no_reuse_bytes.saturating_sub(self.peak_bytes),
            self.no_reuse_bytes,
        );
        let mut rows = vec![
            ("Peak", size(self.peak_bytes)),
            ("Lower bound", size(self.lower_bound_bytes)),
            ("Gap", gap),
            (
                "Without reuse",
                format!("{}; reuse saves {saving}", size(self.no_reuse_bytes)),
            ),
        ];
        rows.extend(
            self.graph
                .iter()
                .flat_map(|graph| graph.rows(self.peak_bytes)),
        );
        rows.extend(self.recompute.iter().flat_map(|figures| figures.rows()));
        rows.extend(self.recorded.iter().flat_map(|recorded| recorded.rows()));
        rows
    }

    fn figures(&self) -> String {
        let mut rows = self.rows();
        rows.extend(
            self.capacity
                .as_ref()
                .map(|capacity| ("Capacity", capacity.capacity.describe())),
        );
        let stopped = if self.interrupted {
            ", interrupted: this is the best plan so far"
        } else {
            ""
        };
        rows.push(("Time", format!("{:.2} s{stopped}", self.seconds)));
        units::rows(rows, 15)
    }

    /// The largest weights, if it does not fit and they are most of it.
    fn blamed_weights(&self) -> Option<String> {
        if self.is_within_capacity() || self.weight_bytes() < self.peak_bytes {
            return None;
        }
        let all = self.weights();
        let heading = format!("The largest of {} weights", count(all.len()));
        let largest = &all[..all.len().min(LISTED)];
        (!all.is_empty()).then(|| list(heading, largest, all.len(), self.weight_bytes()))
    }
}

impl Answer for PlanAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn json(&self, spelling: Spelling) -> String {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            answer: &'a PlanAnswer,
            #[serde(skip_serializing_if = "Option::is_none")]
            fits: Option<Option<bool>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            recompute_hint: Option<String>,
        }
        let keys = Keys {
            answer: self,
            fits: self.conclusion.verdict().map(Verdict::as_bool),
            recompute_hint: self
                .recompute_hint
                .as_ref()
                .map(|hint| hint.spelled(spelling)),
        };
        to_json(&keys, &self.conclusion, spelling)
    }

    fn picture(&self) -> Option<Report> {
        Some(self.draw())
    }

    fn figures_text(&self) -> Vec<String> {
        let mut heading = format!("{}: {}", self.file, self.contents);
        heading.extend(
            self.settings
                .iter()
                .map(|(label, value)| format!("\n{label}: {value}")),
        );
        let mut paragraphs = vec![heading];
        if let Some(recorded) = &self.recorded {
            paragraphs.extend(recorded.failure_paragraphs());
            paragraphs.push(self.figures());
            paragraphs.extend(recorded.owner_paragraphs());
        } else {
            paragraphs.push(self.figures());
            paragraphs.extend(self.blamed_weights());
            paragraphs.extend((self.max_load.buffers > 0).then(|| fullest(&self.max_load)));
        }
        paragraphs.extend(
            self.graph
                .iter()
                .flat_map(|graph| &graph.explain)
                .map(ToString::to_string),
        );
        paragraphs.extend(
            self.model
                .iter()
                .flat_map(|model| model.paragraphs(self.weight_bytes())),
        );
        paragraphs.extend(
            self.recompute
                .iter()
                .flat_map(|figures| figures.paragraphs()),
        );
        paragraphs
    }
}

fn fullest(load: &MaxLoad) -> String {
    let heading = format!(
        "Fullest at {}: {} in {} buffers",
        load.moment(),
        rough_size(load.bytes),
        count(load.buffers)
    );
    list(heading, &load.largest, load.buffers, load.bytes)
}

/// The `largest` of so many buffers, which hold `bytes` in all.
fn list(heading: String, largest: &[LiveBuffer], buffers: usize, bytes: u64) -> String {
    let mut lines = vec![heading];
    let mut rest = bytes;
    for listed in largest {
        let name = format!("{}  {}", listed.name, listed.remark);
        lines.push(share_line(listed.bytes, bytes, &name));
        rest -= listed.bytes;
    }
    if buffers > largest.len() {
        let more = format!("{} more", count(buffers - largest.len()));
        lines.push(share_line(rest, bytes, &more));
    }
    lines.join("\n")
}
