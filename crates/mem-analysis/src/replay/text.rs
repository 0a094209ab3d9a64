//! A replay's answer as text.

use mem_report::Report;

use super::answer::ReplayAnswer;
use super::figures::AllocatorFigures;
use super::{Comparison, Rank};
use crate::answer::{Answer, to_json};
use crate::note::Spelling;
use crate::units::{self, count, rough_size, size};
use crate::verdict::Conclusion;

pub(super) const HEADINGS: [&str; 4] = ["", "peak reserved", "over live", "driver calls"];

impl ReplayAnswer {
    /// The figures that the text and the page share.
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        match &self.recorded {
            Some(recorded) => recorded.rows(),
            None => vec![("Peak live", size(self.peak_live_bytes))],
        }
    }

    /// The cells under [`HEADINGS`].
    pub(super) fn allocator_cells(&self) -> Vec<[String; 4]> {
        let row = |label: &str, bytes: u64, fits: bool, calls: Option<u64>| {
            let ratio = match self.replay.needed_bytes {
                _ if !fits => "fails".into(),
                0 => "-".into(),
                live => format!("{:.3}", bytes as f64 / live as f64),
            };
            [
                label.into(),
                rough_size(bytes),
                ratio,
                calls.map(count).unwrap_or_default(),
            ]
        };
        let of = |label, figures: AllocatorFigures| {
            row(
                label,
                figures.peak_reserved_bytes,
                figures.fits,
                Some(figures.driver_calls),
            )
        };
        let mut rows = Vec::new();
        if let Some(recorded) = &self.recorded {
            let got_through = recorded.death().is_none();
            rows.extend(
                recorded
                    .recorded_peak_reserved_bytes
                    .map(|bytes| row("As recorded", bytes, got_through, None)),
            );
        }
        match self.guide {
            Some(guide) => rows.extend([
                of("npumem's pool, guided", self.pool()),
                of("  without the guide", guide.unguided),
            ]),
            None => rows.push(of("npumem's pool", self.pool())),
        }
        rows.extend(
            self.steady_reserved_bytes
                .map(|bytes| row("  once its steps repeat", bytes, true, None)),
        );
        let models = [
            ("PyTorch's policy (a model)", self.pytorch_model),
            ("  with expandable segments", self.pytorch_expandable_model),
            ("torch_npu's policy (a model)", self.torch_npu_model),
            (
                "  with expandable segments",
                self.torch_npu_expandable_model,
            ),
        ];
        rows.extend(
            models
                .into_iter()
                .filter_map(|(label, figures)| Some(of(label, figures?))),
        );
        rows.extend(self.static_plan_bytes.map(|bytes| {
            row(
                "A static plan",
                bytes,
                self.capacity
                    .is_none_or(|capacity| bytes <= capacity.usable_bytes),
                None,
            )
        }));
        rows
    }
}

impl Answer for ReplayAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }

    fn picture(&self) -> Option<Report> {
        Some(self.draw())
    }

    fn figures_text(&self) -> Vec<String> {
        let recorded = self.recorded.as_ref();
        let mut paragraphs = Vec::new();
        if self.ranks.len() > 1 {
            paragraphs.push(units::table(
                Rank::HEADINGS,
                self.ranks.iter().map(Rank::cells),
                1..5,
            ));
        }
        if let Some(comparison) = &self.comparison {
            paragraphs.push(comparison.text.clone());
            if !comparison.differences.is_empty() {
                paragraphs.push(units::table(Comparison::HEADINGS, comparison.cells(), 1..3));
            }
        }
        paragraphs.push(format!(
            "{}: {} buffers{}, replayed on the mock device {} virtual memory",
            self.loaded.file,
            count(self.loaded.count()),
            recorded
                .map(|recorded| recorded.source())
                .unwrap_or_default(),
            if self.virtual_memory {
                "with"
            } else {
                "without"
            }
        ));
        paragraphs.extend(
            recorded
                .iter()
                .flat_map(|recorded| recorded.failure_paragraphs()),
        );
        let mut rows = self.rows();
        rows.extend(
            self.capacity
                .map(|capacity| ("Capacity", capacity.describe())),
        );
        rows.extend(self.guide.map(|guide| ("Guide", guide.summary())));
        paragraphs.push(units::rows(rows, 13));
        paragraphs.extend(
            recorded
                .iter()
                .flat_map(|recorded| recorded.owner_paragraphs()),
        );

        let table = [HEADINGS.map(String::from)]
            .into_iter()
            .chain(self.allocator_cells());
        let lines = table.map(|[label, bytes, ratio, calls]| {
            format!("{label:<28}{bytes:>15}{ratio:>11}{calls:>14}")
                .trim_end()
                .to_owned()
        });
        paragraphs.push(Vec::from_iter(lines).join("\n"));
        // For a recording, the owners above say more than the pool's tags do.
        let diagnosis = self
            .failure
            .as_ref()
            .and_then(|failure| failure.diagnosis.clone());
        paragraphs.extend(diagnosis.filter(|_| recorded.is_none()));
        paragraphs
    }
}
