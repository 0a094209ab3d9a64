//! A plan's answer as text.

use mem_report::Report;
use serde::Serialize;

use super::{MaxLoad, PlanAnswer};
use crate::answer::{Answer, to_json};
use crate::note::Spelling;
use crate::units::{self, count, percent, rough_size, share_line, size};
use crate::verdict::{Conclusion, Verdict};

impl PlanAnswer {
    fn figures(&self) -> String {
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
    let mut lines = vec![format!(
        "Fullest at {}: {} in {} buffers",
        load.moment(),
        rough_size(load.bytes),
        count(load.buffers)
    )];
    let mut rest = load.bytes;
    for listed in &load.largest {
        lines.push(share_line(
            listed.bytes,
            load.bytes,
            &format!("{}  {}", listed.name, listed.remark),
        ));
        rest -= listed.bytes;
    }
    if load.buffers > load.largest.len() {
        lines.push(share_line(
            rest,
            load.bytes,
            &format!("{} more", count(load.buffers - load.largest.len())),
        ));
    }
    lines.join("\n")
}
