//! What `plan` prints, for every kind of input.

use npumem::reuse::Fit;
use serde_json::{Map, Value, json};

use super::Job;
use crate::input;
use crate::units::{count, percent, rough_size, size};

/// How many of the buffers alive at the peak are listed.
pub(super) const LISTED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Summary {
    /// What the input holds.
    pub(super) contents: String,
    pub(super) buffers: usize,
    pub(super) peak: u64,
    pub(super) lower_bound: u64,
    pub(super) no_reuse: u64,
    pub(super) weights: Option<u64>,
    /// What fused attention needs beside the plan, unless its kernels are flash ones.
    pub(super) score_bytes: u64,
    /// What the lower bound takes as given, such as "for the orders tried".
    pub(super) proviso: Option<String>,
    /// Set if there is a capacity.
    pub(super) fit: Option<Fit>,
    pub(super) fullest: Fullest,
    /// Further rows of the table, further paragraphs, and their JSON.
    pub(super) rows: Vec<(&'static str, String)>,
    pub(super) paragraphs: Vec<String>,
    pub(super) keys: Map<String, Value>,
}

/// The instant with the most bytes alive.
#[derive(Debug, Default)]
pub(super) struct Fullest {
    pub(super) time: i64,
    pub(super) kernel: Option<String>,
    pub(super) bytes: u64,
    pub(super) buffers: usize,
    /// The largest buffers: name, bytes and a remark.
    pub(super) largest: Vec<(String, u64, String)>,
}

impl Summary {
    pub(super) fn fits(&self) -> bool {
        self.fit.is_none_or(|fit| fit == Fit::Fits)
    }

    fn total(&self) -> u64 {
        self.peak + self.weights.unwrap_or(0)
    }

    fn total_with_scores(&self) -> u64 {
        self.total().saturating_add(self.score_bytes)
    }

    fn least_total(&self) -> u64 {
        self.lower_bound + self.weights.unwrap_or(0)
    }

    fn qualified(&self, claim: &str) -> String {
        self.proviso
            .as_ref()
            .map_or(claim.into(), |proviso| format!("{claim} {proviso}"))
    }

    pub(super) fn text(&self, job: &Job<'_>) -> String {
        let gap = self.peak - self.lower_bound;
        let gap = if gap == 0 {
            format!("none: the plan is {}", self.qualified("optimal"))
        } else {
            format!("{}, {}", size(gap), percent(gap, self.lower_bound))
        };
        let saving = percent(self.no_reuse.saturating_sub(self.peak), self.no_reuse);
        let mut rows = vec![
            ("Peak", size(self.peak)),
            ("Lower bound", size(self.lower_bound)),
            ("Gap", gap),
            (
                "Without reuse",
                format!("{}; reuse saves {saving}", size(self.no_reuse)),
            ),
        ];
        rows.extend(self.rows.iter().cloned());
        if let Some(weights) = self.weights {
            rows.extend([("Weights", size(weights)), ("Total", size(self.total()))]);
        }
        rows.extend(
            job.args
                .capacity
                .map(|capacity| ("Capacity", size(capacity))),
        );
        let stopped = if job.cancel.is_cancelled() {
            ", interrupted: this is the best plan so far"
        } else {
            ""
        };
        rows.push((
            "Time",
            format!("{:.2} s{stopped}", job.started.elapsed().as_secs_f64()),
        ));
        let table: Vec<String> = rows
            .iter()
            .map(|(label, value)| format!("{label:<15}{value}"))
            .collect();

        let mut paragraphs = vec![
            format!("{}: {}", input::name(job.path), self.contents),
            table.join("\n"),
        ];
        paragraphs.extend((self.fullest.buffers > 0).then(|| self.fullest.text()));
        paragraphs.extend(self.paragraphs.iter().cloned());
        paragraphs.extend(
            self.fit
                .zip(job.args.capacity)
                .map(|(fit, capacity)| self.verdict(fit, capacity, job)),
        );
        paragraphs.join("\n\n")
    }

    fn verdict(&self, fit: Fit, capacity: u64, job: &Job<'_>) -> String {
        let unwritten = if job.args.output.is_some() {
            " No plan was written."
        } else {
            ""
        };
        match fit {
            Fit::Fits if self.total_with_scores() > capacity => format!(
                "Fits only with flash attention, with {} to spare. A kernel that holds the attention scores needs {} more, and then it does not fit.",
                size(capacity - self.total()),
                size(self.score_bytes)
            ),
            Fit::Fits => format!("Fits, with {} to spare.", size(capacity - self.total())),
            Fit::NotFound => format!(
                "No plan found in the time: the best is {} over. One may exist, as the bound fits; allow more with --time-limit.{unwritten}",
                size(self.total() - capacity)
            ),
            Fit::DoesNotFit => {
                let weights = self.weights.unwrap_or(0);
                let cause = if weights > capacity {
                    "The weights alone are too large.".into()
                } else if weights + self.fullest.bytes > capacity {
                    format!(
                        "The buffers listed for {} are alive together.",
                        self.fullest.moment()
                    )
                } else {
                    "No single instant is too full, but the buffers cannot be arranged any lower."
                        .into()
                };
                let needed = size(self.least_total());
                let proof = self.qualified("proved");
                format!(
                    "Does not fit ({proof}): it needs at least {needed}, which is {} too much. {cause}{unwritten}",
                    size(self.least_total() - capacity)
                )
            }
        }
    }

    pub(super) fn json(&self, job: &Job<'_>) -> Value {
        let largest: Vec<Value> = self
            .fullest
            .largest
            .iter()
            .map(|(name, bytes, _)| json!({ "name": name, "bytes": bytes }))
            .collect();
        let mut json = json!({
            "buffers": self.buffers,
            "peak_bytes": self.peak,
            "lower_bound_bytes": self.lower_bound,
            "no_reuse_bytes": self.no_reuse,
            "optimal": self.peak == self.lower_bound,
            "seconds": job.started.elapsed().as_secs_f64(),
            "interrupted": job.cancel.is_cancelled(),
            "max_load": { "bytes": self.fullest.bytes, "time": self.fullest.time, "kernel": self.fullest.kernel, "largest": largest },
        });
        if let Some(weights) = self.weights {
            (json["weight_bytes"], json["total_bytes"]) = (weights.into(), self.total().into());
        }
        if let (Some(fit), Some(capacity)) = (self.fit, job.args.capacity) {
            json["capacity_bytes"] = capacity.into();
            json["fits"] = (fit == Fit::Fits).into();
            if self.score_bytes > 0 {
                json["fits_with_attention_scores"] = (self.total_with_scores() <= capacity).into();
            }
            json["needed_bytes"] = self.total().into();
            json["short_bytes"] = self.total().saturating_sub(capacity).into();
            json["verdict"] = match fit {
                Fit::Fits => "fits",
                Fit::DoesNotFit => "does_not_fit",
                Fit::NotFound => "not_found",
            }
            .into();
        }
        self.keys
            .iter()
            .for_each(|(key, value)| json[key] = value.clone());
        json
    }
}

impl Fullest {
    fn moment(&self) -> String {
        self.kernel.as_ref().map_or_else(
            || format!("time {}", self.time),
            |kernel| format!("kernel `{kernel}` (step {})", self.time),
        )
    }

    fn text(&self) -> String {
        let mut lines = vec![format!(
            "Fullest at {}: {} in {} buffers",
            self.moment(),
            rough_size(self.bytes),
            count(self.buffers)
        )];
        let line = |bytes: u64, what: String| {
            format!(
                "  {:>11} {:>7}  {what}",
                rough_size(bytes),
                format!("{:.1}%", 100.0 * bytes as f64 / self.bytes as f64)
            )
        };
        lines.extend(self.largest.iter().map(|(name, bytes, remark)| {
            line(*bytes, format!("{name}  {remark}").trim_end().into())
        }));
        if self.buffers > self.largest.len() {
            let rest = self.bytes - self.largest.iter().map(|(_, bytes, _)| bytes).sum::<u64>();
            lines.push(line(
                rest,
                format!("{} more", count(self.buffers - self.largest.len())),
            ));
        }
        lines.join("\n")
    }
}
