//! A log's answer as text and as JSON.

use mem_formats::Shortage;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{LogAnswer, LoggedFailure};
use crate::answer::{Answer, to_json};
use crate::note::Spelling;
use crate::recorded::Cause;
use crate::units::{self, count, rough_size};
use crate::verdict::Conclusion;

const MESSAGES_SHOWN: usize = 16;
const PROCESSES_SHOWN: usize = 8;
/// Scripts may read these of any replay, and a log cannot fill them.
const NULL_KEYS: &str = "peak_live_bytes peak_time peak_reserved_bytes recorded_peak_reserved_bytes held_before_bytes \
    driver_calls pool_fits device virtual_memory pytorch_model pytorch_expandable_model torch_npu_model \
    torch_npu_expandable_model owners modules operators growth by_category allocator_settings comparison";

impl LoggedFailure {
    fn headline(&self) -> String {
        let who = self
            .rank
            .map_or("The job".into(), |rank| format!("Rank {rank}"));
        let place = self
            .device
            .as_ref()
            .map_or(String::new(), |device| format!(" on {device}"));
        let line = self
            .requested_by
            .as_ref()
            .map_or(String::new(), |line| format!(" ({line})"));
        match (self.message.shortage, self.requested_bytes) {
            (Shortage::KvCache | Shortage::Share, _) => "vLLM could not start.".into(),
            (_, Some(bytes)) => format!(
                "{who} ran out of memory{place}: {} was refused{line}.",
                rough_size(bytes)
            ),
            (_, None) => format!("{who} ran out of memory{place}{line}."),
        }
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let figures = &self.message.figures;
        let some = |bytes: u64| Some(bytes).filter(|&bytes| bytes > 0);
        let unused = self
            .reserved_bytes
            .zip(self.live_bytes)
            .map(|(held, live)| held.saturating_sub(live));
        let sizes = [
            ("Requested", self.requested_bytes),
            ("Live", self.live_bytes),
            ("Waiting", some(self.waiting_bytes)),
            ("Reserved", self.reserved_bytes),
            ("Unused", unused),
            ("Private", some(self.private_unused_bytes)),
            ("Limit", self.limit_bytes),
            ("Process", figures.own_process),
            ("Free", figures.free),
            ("Card", self.device_bytes),
        ];
        let mut rows = Vec::from_iter(
            sizes
                .into_iter()
                .filter_map(|(label, bytes)| Some((label, rough_size(bytes?)))),
        );
        let listed = figures.processes.iter().take(PROCESSES_SHOWN);
        rows.extend(
            listed.map(|&(id, bytes)| ("Listed", format!("{} in process {id}", rough_size(bytes)))),
        );
        rows
    }

    fn summary(&self, has_file: bool) -> String {
        let mut parts = Vec::from_iter(has_file.then(|| self.file.clone()));
        parts.push(format!("line {}", self.line));
        parts.extend(self.rank.map(|rank| format!("rank {rank}")));
        parts.extend(self.device.clone());
        parts.extend(
            self.requested_bytes
                .map(|bytes| format!("{} refused", rough_size(bytes))),
        );
        parts.extend(
            self.live_bytes
                .map(|bytes| format!("{} live", rough_size(bytes))),
        );
        format!(
            "  {}: {} ({})",
            parts.join(", "),
            self.cause.words(),
            self.program
        )
    }
}

impl LogAnswer {
    fn others(&self) -> Option<String> {
        let chief = &self.recorded_out_of_memory;
        let others = Vec::from_iter(self.messages.iter().filter(|&it| it != chief));
        let has_files = self.ranks.len() > 1;
        let shown = &others[others.len().saturating_sub(MESSAGES_SHOWN)..];
        let title = match others.len() - shown.len() {
            _ if others.is_empty() => return None,
            0 => "Other messages".into(),
            _ => format!("The last of {} other messages", count(others.len())),
        };
        let lines = [title]
            .into_iter()
            .chain(shown.iter().map(|it| it.summary(has_files)));
        Some(Vec::from_iter(lines).join("\n"))
    }
}

impl Answer for LogAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn json(&self, spelling: Spelling) -> String {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            answer: &'a LogAnswer,
            #[serde(flatten)]
            nulls: Map<String, Value>,
        }
        let nulls = NULL_KEYS
            .split(' ')
            .map(|key| (key.into(), Value::Null))
            .collect();
        to_json(
            &Json {
                answer: self,
                nulls,
            },
            &self.conclusion,
            spelling,
        )
    }

    fn figures_text(&self) -> Vec<String> {
        let failure = &self.recorded_out_of_memory;
        let mut title = format!(
            "{}, line {}: a message of {}",
            failure.file, failure.line, failure.program
        );
        if failure.repeats > 1 {
            title += &format!(", {} times", count(failure.repeats));
        }
        if self.ranks.len() > 1 {
            let failed = self.ranks.iter().filter(|it| it.ran_out_of_memory).count();
            title += &format!(". {failed} of the {} logs have one", self.ranks.len());
        }
        let mut lines = vec![failure.headline()];
        if failure.cause != Cause::NotDeviceMemory {
            lines.extend(
                units::rows(failure.rows(), 13)
                    .lines()
                    .map(|row| format!("  {row}")),
            );
        }
        lines.push(failure.cause_text.clone());
        let capacity = self
            .capacity
            .map(|it| format!("Capacity {}.", it.describe()));
        [title, lines.join("\n")]
            .into_iter()
            .chain(self.others())
            .chain(capacity)
            .collect()
    }
}
