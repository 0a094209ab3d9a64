//! A replay's answer as text.

use std::fmt;

use mem_adapter::Pool;

use super::{AllocatorFigures, ReplayAnswer};
use crate::recorded::Card;
use crate::units::{count, rough_size, size};

pub(super) const HEADINGS: [&str; 4] = ["", "peak reserved", "over live", "driver calls"];

impl ReplayAnswer {
    /// The models that suit the recorded device, or all of them, each with its label and its name in a sentence.
    fn models(&self) -> Vec<(&'static str, &'static str, AllocatorFigures)> {
        let card = self.recorded.as_ref().and_then(|recorded| recorded.card);
        let mut models = Vec::new();
        if card != Some(Card::Npu) {
            models.push((
                "PyTorch's policy (a model)",
                "PyTorch's default policy",
                self.pytorch_model,
            ));
            models.push((
                "  with expandable segments",
                "PyTorch with expandable segments",
                self.pytorch_expandable_model,
            ));
        }
        if card != Some(Card::Cuda) {
            models.push((
                "torch_npu's policy (a model)",
                "torch_npu's default policy",
                self.torch_npu_model,
            ));
            models.push((
                "  with expandable segments",
                "torch_npu with expandable segments",
                self.torch_npu_expandable_model,
            ));
        }
        models
    }

    /// The cells under [`HEADINGS`].
    pub(super) fn comparison(&self) -> Vec<[String; 4]> {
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
            let got_through = recorded.recorded_out_of_memory.is_none();
            rows.extend(
                recorded
                    .recorded_peak_reserved_bytes
                    .map(|bytes| row("As recorded", bytes, got_through, None)),
            );
        }
        match self.guide {
            Some(guide) => rows.extend([
                of("npumem's pool, guided", self.pool),
                of("  without the guide", guide.unguided),
            ]),
            None => rows.push(of("npumem's pool", self.pool)),
        }
        rows.extend(
            self.models()
                .into_iter()
                .map(|(label, _, figures)| of(label, figures)),
        );
        rows.extend(self.static_plan_bytes.map(|bytes| {
            row(
                "A static plan",
                bytes,
                self.capacity_bytes.is_none_or(|capacity| bytes <= capacity),
                None,
            )
        }));
        rows
    }

    pub(super) fn verdict(&self, capacity: u64) -> String {
        let models = self.models();
        let those_that = |fit: bool| {
            let agreeing = models.iter().filter(|(.., figures)| figures.fits == fit);
            Vec::from_iter(agreeing.map(|&(_, name, _)| name)).join(", ")
        };
        if let Some(failure) = &self.failure {
            let mut sentences = Vec::new();
            let request = rough_size(failure.requested_bytes);
            sentences.push(format!("Does not fit with npumem's pool: buffer `{}` fails at time {}, asking for {request}.", failure.buffer, failure.time));
            if let Some(excess) = self
                .replay
                .needed_bytes
                .checked_sub(capacity)
                .filter(|&excess| excess > 0)
            {
                sentences.push(format!(
                    "No allocator can fit it, as {} is needed at once, which is {} too much.",
                    size(self.replay.needed_bytes),
                    size(excess)
                ));
            } else if models.iter().any(|(.., figures)| figures.fits) {
                sentences.push(format!(
                    "By the models, it fits with: {}.",
                    those_that(true)
                ));
            } else {
                sentences.push("Nor does it with any model of PyTorch's allocator.".into());
            }
            return sentences.join(" ");
        }
        let spare = capacity.saturating_sub(self.pool.peak_reserved_bytes);
        let mut provisos = Vec::new();
        if models.iter().any(|(.., figures)| !figures.fits) {
            provisos.push(format!(
                "By the models, it does not fit with: {}.",
                those_that(false)
            ));
        }
        if let Some(recorded) = &self.recorded {
            let too_much = recorded
                .recorded_peak_reserved_bytes
                .filter(|&reserved| reserved > capacity);
            provisos.extend(too_much.map(|reserved| {
                format!(
                    "The job's own allocator reserved {}, which is more than the capacity.",
                    rough_size(reserved)
                )
            }));
            provisos.extend(recorded.qualifications(capacity, spare));
        }
        let default_limit = rough_size(Pool::default_limit(capacity));
        if self.fits_default_limit == Some(false) {
            provisos.insert(0, format!(
                "That takes the whole capacity as the pool's limit. Its default limit on a device of that size, {default_limit}, is too little, so set `limit`."
            ));
        }
        let enough = if self.fits_default_limit == Some(true) {
            format!(
                " The pool's default limit on a device of that size, {default_limit}, is enough."
            )
        } else {
            String::new()
        };
        if provisos.is_empty() {
            return format!(
                "Fits. npumem's pool has {} to spare, and the models of PyTorch's allocator fit too.{enough}",
                size(spare)
            );
        }
        format!(
            "Fits with npumem's pool, with {} to spare.{enough} {}",
            size(spare),
            provisos.join(" ")
        )
    }
}

impl fmt::Display for ReplayAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let recorded = self.recorded.as_ref();
        let mut paragraphs = vec![format!(
            "{}: {} buffers{}, replayed on the mock device {} virtual memory",
            self.loaded.file,
            count(self.loaded.buffers().len()),
            recorded
                .map(|recorded| recorded.source())
                .unwrap_or_default(),
            if self.virtual_memory {
                "with"
            } else {
                "without"
            }
        )];
        paragraphs.extend(
            recorded
                .iter()
                .flat_map(|recorded| recorded.failure_paragraphs()),
        );
        let mut rows = recorded.map_or_else(
            || vec![("Peak live", size(self.peak_live_bytes))],
            |recorded| recorded.rows(),
        );
        rows.extend(
            self.capacity_bytes
                .map(|capacity| ("Capacity", size(capacity))),
        );
        rows.extend(self.guide.map(|guide| ("Guide", guide.summary())));
        paragraphs.push(
            Vec::from_iter(
                rows.iter()
                    .map(|(label, value)| format!("{label:<13}{value}")),
            )
            .join("\n"),
        );
        paragraphs.extend(
            recorded
                .iter()
                .flat_map(|recorded| recorded.owner_paragraphs()),
        );

        let table = [HEADINGS.map(String::from)]
            .into_iter()
            .chain(self.comparison());
        let lines = table.map(|[label, bytes, ratio, calls]| {
            format!("{label:<28}{bytes:>15}{ratio:>11}{calls:>14}")
                .trim_end()
                .to_owned()
        });
        paragraphs.push(Vec::from_iter(lines).join("\n"));
        paragraphs.extend(
            self.advice
                .as_ref()
                .map(|advice| format!("What would help: {advice}")),
        );
        paragraphs.extend((!self.caveats.is_empty()).then(|| self.caveats.join("\n")));
        paragraphs.extend(self.verdict_text.clone());
        // For a recording, the owners above say more than the pool's tags do.
        let diagnosis = self
            .failure
            .as_ref()
            .and_then(|failure| failure.diagnosis.clone());
        paragraphs.extend(diagnosis.filter(|_| {
            recorded.is_none() || self.capacity_bytes >= Some(self.replay.needed_bytes)
        }));
        f.write_str(&paragraphs.join("\n\n"))
    }
}
