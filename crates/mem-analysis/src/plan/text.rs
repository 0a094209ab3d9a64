//! A plan's answer as text.

use std::fmt;

use super::{MaxLoad, PlanAnswer};
use crate::units::{count, percent, rough_size, share_line, size};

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
                .map(|capacity| ("Capacity", size(capacity.capacity_bytes))),
        );
        let stopped = if self.interrupted {
            ", interrupted: this is the best plan so far"
        } else {
            ""
        };
        rows.push(("Time", format!("{:.2} s{stopped}", self.seconds)));
        let lines = rows
            .iter()
            .map(|(label, value)| format!("{label:<15}{value}"));
        lines.collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for PlanAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        paragraphs.extend((!self.caveats.is_empty()).then(|| self.caveats.join("\n")));
        paragraphs.extend(
            self.capacity
                .as_ref()
                .map(|capacity| capacity.verdict_text.clone()),
        );
        paragraphs.extend(self.recompute_hint.clone());
        f.write_str(&paragraphs.join("\n\n"))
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
