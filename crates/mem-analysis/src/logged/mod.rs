//! What the out-of-memory messages of a log show.

mod allocator;
mod cause;
mod found;
mod text;

use std::sync::Arc;

use mem_formats::{Log, Message, Shortage};
use mem_trace::{Device, DeviceKind};
use serde::Serialize;

use crate::error::Result;
use crate::options::{Capacity, Subject};
use crate::recorded::{Cause, Holder, SAME_CARD_SHARE};
use crate::replay::{Rank, ReplayOptions};
use crate::units::rough_size;
use crate::verdict::{Conclusion, Finding};

/// A failure that a log tells of. A figure is `None` if its message lacks it, and as rough as it was printed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LoggedFailure {
    /// The log.
    pub file: String,
    /// The line on which the message last begins.
    pub line: usize,
    /// How often the log has it.
    pub repeats: usize,
    /// The rank in that line's prefix.
    pub rank: Option<u32>,
    /// Whose message it is.
    pub program: &'static str,
    /// The device that it names.
    pub device: Option<String>,
    /// What was asked for.
    pub requested_bytes: Option<u64>,
    /// The line that asked, if a traceback leads to the message.
    pub requested_by: Option<Arc<str>>,
    /// That traceback, innermost first.
    pub stack: Vec<Arc<str>>,
    /// What was live.
    pub live_bytes: Option<u64>,
    /// The part of that which was already freed, and waited for another stream.
    pub waiting_bytes: u64,
    /// What the allocator held.
    pub reserved_bytes: Option<u64>,
    /// The part of that which private pools held and did not use.
    pub private_unused_bytes: u64,
    /// The most that the allocator was allowed.
    pub limit_bytes: Option<u64>,
    /// The size of the card.
    pub device_bytes: Option<u64>,
    /// What the driver had left.
    pub device_free_bytes: Option<u64>,
    /// For vLLM: the context that would work.
    pub max_model_len: Option<u64>,
    /// For vLLM: the share of the card that would work.
    pub gpu_memory_utilization: Option<f64>,
    /// Why it failed.
    pub cause: Cause,
    /// That in words, with figures.
    pub cause_text: String,
    /// Empty, as no message names them.
    pub owners: Vec<Holder>,
    #[serde(skip)]
    message: Message,
    #[serde(skip)]
    advice: String,
}

/// The answer to [`ReplayOptions`] for a log.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct LogAnswer {
    /// No, unless the card that is asked about may be larger than the job's: then it is unknown.
    pub fits: Option<bool>,
    /// The card that is asked about.
    #[serde(flatten)]
    pub capacity: Option<Capacity>,
    /// The device of the failure that is explained.
    pub recorded_device: Option<String>,
    /// The last of the messages that say most.
    pub recorded_out_of_memory: LoggedFailure,
    /// All the different messages.
    pub messages: Vec<LoggedFailure>,
    /// A row for each log.
    pub ranks: Vec<Rank>,
    #[serde(skip)]
    conclusion: Conclusion,
}

impl LoggedFailure {
    fn new(file: &str, mut message: Message, is_expandable: bool, card_bytes: Option<u64>) -> Self {
        let figures = &mut message.figures;
        if !matches!(message.shortage, Shortage::Host | Shortage::KvCache) {
            figures.total = figures.total.or(card_bytes);
        }
        let found = cause::explain(&message, is_expandable);
        let figures = &message.figures;
        let origin = message.origin.as_ref();
        let device = |index| Device::new(message.device_kind, index).to_string();
        Self {
            file: file.into(),
            line: message.line,
            repeats: message.repeats,
            rank: message.rank,
            program: message.program,
            device: figures.device_index.map(device),
            requested_bytes: figures.requested,
            requested_by: origin.map(|it| it.name.clone()),
            stack: origin.map(|it| it.stack.clone()).unwrap_or_default(),
            live_bytes: figures.live,
            waiting_bytes: figures.waiting,
            reserved_bytes: figures.reserved,
            private_unused_bytes: figures.private_unused,
            limit_bytes: figures.limit.filter(|&bytes| bytes > 0),
            device_bytes: figures.total,
            device_free_bytes: figures
                .free
                .filter(|_| message.shortage != Shortage::KvCache),
            max_model_len: cause::possible_tokens(figures),
            gpu_memory_utilization: cause::possible_share(&message),
            cause: found.cause,
            cause_text: found.text,
            owners: Vec::new(),
            advice: found.advice,
            message,
        }
    }

    /// One failure is often told several times over, by the driver, the allocator and the framework.
    fn detail(&self) -> impl Ord + use<> {
        let figures = &self.message.figures;
        let own = match self.message.shortage {
            Shortage::Driver | Shortage::Opening if self.program != "MindSpore" => 0,
            _ if self.cause == Cause::Undetermined && figures.requested.is_none() => 0,
            Shortage::Host => 1,
            _ if self.cause == Cause::Undetermined => 2,
            _ => 3,
        };
        (
            own,
            figures.live.is_some(),
            figures.requested.is_some(),
            self.cause != Cause::Undetermined,
        )
    }

    fn row(&self) -> Rank {
        Rank {
            rank: self.rank,
            device: self.device.clone(),
            ran_out_of_memory: true,
            cause: Some(self.cause),
            fits: Some(false),
            ..Rank::of_file(&self.file)
        }
    }
}

fn chief(failures: &[LoggedFailure]) -> Option<&LoggedFailure> {
    failures.iter().max_by_key(|it| it.detail())
}

impl LogAnswer {
    /// Each log has its name, and is `None` if it has no message. `None` if all are.
    pub(crate) fn of(
        logs: Vec<(String, Option<Log>)>,
        options: &ReplayOptions,
    ) -> Result<Option<Self>> {
        let card_bytes = options.recorded_on.map(|card| card.0);
        let mut messages = Vec::new();
        let mut ranks = Vec::new();
        for (file, log) in logs {
            let start = messages.len();
            if let Some(log) = log {
                let explain =
                    |it| LoggedFailure::new(&file, it, log.has_expandable_segments, card_bytes);
                messages.extend(log.messages.into_iter().map(explain));
            }
            let named = Rank::of_file(&file);
            let row = chief(&messages[start..]).map(LoggedFailure::row);
            ranks.push(row.map_or(named.clone(), |row| Rank {
                rank: named.rank.or(row.rank),
                ..row
            }));
        }
        let Some(failure) = chief(&messages).cloned() else {
            return Ok(None);
        };
        for row in &mut ranks {
            row.explained = row.file == failure.file;
        }
        let kind = Some(failure.message.device_kind).filter(|&kind| kind != DeviceKind::Cpu);
        let capacity = options
            .memory
            .resolve(Subject::Job(kind.unwrap_or_default()))?;
        let mut conclusion = Conclusion::default();
        conclude(&failure, capacity.as_ref(), &mut conclusion);
        conclusion.advise(&failure.advice);
        Ok(Some(Self {
            fits: conclusion.verdict().and_then(|it| it.as_bool()),
            capacity,
            recorded_device: failure.device.clone(),
            recorded_out_of_memory: failure,
            messages,
            ranks,
            conclusion,
        }))
    }
}

fn conclude(failure: &LoggedFailure, capacity: Option<&Capacity>, conclusion: &mut Conclusion) {
    if failure.cause == Cause::NotDeviceMemory {
        return conclusion.find(Finding::Fails, "The job failed, and would on any card.");
    }
    let Some(capacity) = capacity else {
        return conclusion.find(Finding::Fails, failure.cause.as_verdict(false));
    };
    // vLLM's share is a part of its card, and no need of the job's.
    let request = failure
        .requested_bytes
        .filter(|_| failure.message.shortage != Shortage::Share);
    let needed = failure.live_bytes.unwrap_or(0) + request.unwrap_or(0);
    let is_no_larger = |own: u64| capacity.device_bytes() <= own + own / SAME_CARD_SHARE;
    if failure.device_bytes.is_some_and(is_no_larger) {
        conclusion.find(Finding::Fails, failure.cause.as_verdict(true));
    } else if needed > capacity.usable_bytes {
        let text = format!(
            "Does not fit, with any allocator: {} is needed at once.",
            rough_size(needed)
        );
        conclusion.find(Finding::Fails, text);
    } else {
        let own = failure
            .device_bytes
            .map_or("whose size the log does not give", |_| "that was smaller");
        conclusion.find(
            Finding::Open,
            format!("The job ran out of memory on a card {own}."),
        );
        let gap = "It may need more after that failure. Run it on this card, or estimate it.";
        conclusion.gaps.push(gap.into());
    }
}
