//! A message's figures, each read by the words beside it.

use super::phrases::{Passage, squeezed};
use super::squeezed::BREAK;
use super::{MessageFigures, Shortage};

/// A figure can stand this far before the phrase that its message is known by.
const LEAD: usize = 240;
/// MindSpore and CANN tell of one failure in several lines, within this much squeezed text.
const NEIGHBOURHOOD: usize = 1500;
const MAX_NUMBER_BYTES: usize = 32;
/// PyTorch prints a figure that it could not get as 2^64, and refuses requests from here on unseen.
const EXBIBYTE: u64 = 1 << 60;
/// Each program means powers of two, however it writes them. A unit comes before those that it starts or ends with.
#[rustfmt::skip]
const UNITS: [(&str, u32); 13] = [
    ("bytes", 0), ("kib", 10), ("mib", 20), ("gib", 30), ("tib", 40), ("pib", 50), ("eib", 60),
    ("kb", 10), ("mb", 20), ("gb", 30), ("tb", 40), ("eb", 60), ("b", 0),
];

/// Squeezed text. In a pattern, `{}` is a size with its unit, `{n}` a whole number, and `{m}` one of mebibytes.
#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

fn is_of_number(c: char) -> bool {
    c.is_ascii_digit() || c == '.' || c == BREAK
}

fn scaled(number: &str, shift: u32) -> Option<u64> {
    let number = (number.len() <= MAX_NUMBER_BYTES).then(|| number.replace(BREAK, ""))?;
    let bytes = number.parse::<f64>().ok()? * (1u64 << shift) as f64;
    Some((bytes.round() as u64).min(EXBIBYTE))
}

/// The size that `text` starts with, and what follows it.
fn leading_size(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(is_of_number);
    let (unit, shift) = UNITS.iter().find(|(unit, _)| rest.starts_with(unit))?;
    let bytes = scaled(&text[..text.len() - rest.len()], *shift)?;
    Some((bytes, &rest[unit.len()..]))
}

fn trailing_size(text: &str) -> Option<u64> {
    let (rest, shift) =
        (UNITS.iter()).find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    let number = &rest[rest.trim_end_matches(is_of_number).len()..];
    // The full stop of the sentence before is no part of it.
    scaled(number.trim_start_matches('.'), *shift)
}

/// Digits on the next line belong to it only if the message plainly goes on after them.
fn leading_whole(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == BREAK);
    let digits = &text[..text.len() - rest.len()];
    let goes_on = [
        "]", ")", ",", ";", "(", "b", "m", "plus", "and", "is", "has", "free", "device",
    ]
    .iter()
    .any(|it| rest.starts_with(it));
    let digits = match digits.split_once(BREAK) {
        Some((first, _)) if !goes_on && !is_sentence_end(rest) => first,
        _ => digits,
    };
    let number: u64 = digits.replace(BREAK, "").parse().ok()?;
    Some((number.min(EXBIBYTE), rest))
}

fn is_sentence_end(text: &str) -> bool {
    (text.strip_prefix('.')).is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

impl Words<'_> {
    fn has(self, words: &str) -> bool {
        self.0.contains(&squeezed(words))
    }

    /// By the first pattern that matches.
    fn figure(self, patterns: &[&str]) -> Option<u64> {
        patterns.iter().find_map(|pattern| self.matching(pattern))
    }

    fn matching(self, pattern: &str) -> Option<u64> {
        let pattern = squeezed(pattern);
        let (before, rest) = pattern.split_once('{')?;
        let (kind, after) = rest.split_once('}')?;
        if before.is_empty() {
            let mut places = self.0.match_indices(after);
            return places.find_map(|(at, _)| trailing_size(&self.0[..at]));
        }
        self.0.match_indices(before).find_map(|(at, _)| {
            let text = &self.0[at + before.len()..];
            let (figure, rest) = match kind {
                "" => leading_size(text)?,
                "n" => leading_whole(text)?,
                _ => leading_whole(text).and_then(|(mebibytes, rest)| {
                    Some((mebibytes.min(EXBIBYTE >> 20) << 20, rest.strip_prefix('m')?))
                })?,
            };
            rest.starts_with(after).then_some(figure)
        })
    }

    /// `Process 12 has 1.00 GiB memory in use`, for each.
    fn processes(self) -> Vec<(u64, u64)> {
        let read = |(at, word): (usize, &str)| {
            let (id, rest) = leading_whole(&self.0[at + word.len()..])?;
            let (bytes, _) = leading_size(rest.strip_prefix("has")?)?;
            (bytes < EXBIBYTE).then_some((id, bytes))
        };
        self.0.match_indices("process").filter_map(read).collect()
    }
}

/// `None` if the passage turns out to tell of no failure.
pub(super) fn read(passage: &Passage, text: &str) -> Option<(Shortage, MessageFigures)> {
    let (start, end) = (passage.span.start, passage.span.end);
    let own = Words(&text[start..end]);
    let led = Words(&text[passage.earliest.max(start.saturating_sub(LEAD))..end]);
    let around =
        Words(&text[start.saturating_sub(NEIGHBOURHOOD)..text.len().min(start + NEIGHBOURHOOD)]);
    let is_opened = passage.phrase.program.is_some();
    let mut shortage = passage.phrase.shortage;
    let figures = match shortage {
        Shortage::TorchBlock | Shortage::Workspace => {
            let figures = of_torch(if is_opened { own } else { led });
            // npumem's pool starts as PyTorch does, and its own words follow.
            if own.has("out of memory. npumem") {
                return None;
            }
            let is_torchs = figures.total.or(figures.live).is_some()
                || own.has("iB (GPU")
                || own.has("iB. GPU");
            (is_opened || is_torchs).then_some(figures)?
        }
        Shortage::MindSporeBlock => of_mindspore(own, around)?,
        Shortage::PoolBlock(_) => of_pool(led),
        Shortage::Driver => {
            if [
                "rtSetDevice",
                "aclrtSetDevice",
                "_cuda_setDevice",
                "_npu_setDevice",
                "cudaMemGetInfo",
            ]
            .iter()
            .any(|it| around.has(it))
            {
                shortage = Shortage::Opening;
            }
            MessageFigures {
                requested: led.figure(&[
                    "info [size:{n}",
                    "allocate [{n}] bytes",
                    "failed: size={n}",
                ]),
                ..MessageFigures::default()
            }
        }
        Shortage::Opening => MessageFigures {
            device_index: own.figure(&[", Device {n}", ".Device {n}"]),
            requested: own.figure(&["failed, size[{n}"]),
            total: own.figure(&[
                "Available HBM size:{n}",
                "Available MOC size:{n}",
                "total size:{n}",
            ]),
            free: own.figure(&["free size:{n}"]),
            ..MessageFigures::default()
        },
        Shortage::Host => MessageFigures {
            requested: led.figure(&["to allocate {}", "to allocate size: {n}"]),
            ..MessageFigures::default()
        },
        Shortage::KvCache => of_kv_cache(if is_opened { own } else { led })?,
        Shortage::Share => of_share(own)?,
    };
    Some((shortage, figures))
}

fn of_torch(words: Words<'_>) -> MessageFigures {
    let known = |patterns: &[&str]| words.figure(patterns).filter(|&bytes| bytes < EXBIBYTE);
    let allocated = known(&[
        "{} already allocated",
        "{} is allocated",
        "Of the allocated memory {}",
        "Currently allocated: {}",
        "MPS allocated: {}",
    ]);
    // PyTorch counts what private pools keep unused as allocated.
    let private_unused = known(&["{} allocated in private pools"])
        .unwrap_or(0)
        .min(allocated.unwrap_or(0));
    let active = known(&["{} current active"]).max(allocated);
    let unused = known(&["{} is reserved", "{} cached)"]);
    let reserved = known(&["{} reserved in total"])
        .or(allocated.zip(unused).map(|(used, unused)| used + unused));
    let mut figures = MessageFigures {
        device_index: words.figure(&["(GPU {n};", "(NPU {n};", "GPU {n} has", "device id: {n}"]),
        requested: words.figure(&[
            "tried to allocate {}",
            "allocate more than {}",
            "Requested: {}",
            "Requested size: {}",
        ]),
        total: known(&[
            "{} total capacity",
            "capacity of {}",
            "capacty of {}",
            "Device limit: {}",
            "max allowed: {}",
        ]),
        free: known(&[
            "{} is free",
            "{} free;",
            "{} free)",
            "(according to CUDA): {}",
        ]),
        live: active.map(|bytes| bytes - private_unused),
        waiting: active
            .zip(allocated)
            .map_or(0, |(active, allocated)| active - allocated),
        reserved: reserved.map(|bytes| bytes.max(active.unwrap_or(0))),
        private_unused,
        limit: known(&["{} allowed;", "memory fraction): {}"]),
        own_process: known(&["this process has {}"]),
        processes: words.processes(),
        ..MessageFigures::default()
    };
    if let Some((own, other)) = allocated.zip(known(&["other allocations: {}"])) {
        figures.reserved = active;
        figures.own_process = Some(own + other);
        figures.free = figures.total.map(|total| total.saturating_sub(own + other));
    }
    // This refusal names the limit, and not its size.
    if words.has("would exceed per_process_memory_fraction") {
        figures.limit = figures.limit.or(Some(0));
    }
    figures
}

fn of_pool(words: Words<'_>) -> MessageFigures {
    MessageFigures {
        requested: words.figure(&["B ({n} bytes):"]),
        total: words.figure(&["device {}, free"]),
        free: words.figure(&[", free {}, held"]),
        live: words.figure(&[", live {}, pending"]),
        limit: words.figure(&["limit {}, live"]),
        ..MessageFigures::default()
    }
}

fn of_mindspore(own: Words<'_>, around: Words<'_>) -> Option<MessageFigures> {
    let sum = |words: Words<'_>, first: &str, second: &str| {
        Some(words.matching(first)? + words.matching(second).unwrap_or(0))
    };
    let waiting = "TotalUsedByEventMemStatistics : {n}";
    let live = sum(own, "TotalUsedMemStatistics : {n}", waiting)
        .or(sum(own, "(dynamic[{n}", "static[{n}"))
        .or(around.figure(&["total used size is {m}", ", in used mem:{m}"]))
        .or(sum(
            own,
            "Total Static Memory size: {m}",
            "Dynamic memory size of this graph: {m}",
        ));
    let figures = MessageFigures {
        requested: own.figure(&[
            "alloc size: {n}",
            "Request memory size: {n}",
            "alloc size is {n}",
            "required size[{n}",
            "malloc [{n}",
        ]),
        total: around.figure(&[
            "Device HBM memory size: {m}",
            "Device MOC memory size: {m}",
            "Device HBM memory size: {n}",
        ]),
        free: own.figure(&[
            "device free size {n}",
            "free memory size is {n}",
            "free memory size[{n}",
        ]),
        live,
        waiting: own.matching(waiting).unwrap_or(0).min(live.unwrap_or(0)),
        reserved: around
            .figure(&["pool total size is {m}", "total allocated mem:{m}"])
            .map(|bytes| bytes.max(live.unwrap_or(0))),
        limit: own
            .figure(&["total mem size : {n}", "!!! total[{n}"])
            .or(around.figure(&[
                "MindSpore Used memory size: {m}",
                "MindSpore Used memory size: {n}",
            ])),
        ..MessageFigures::default()
    };
    (figures.requested.is_some() || own.has("alloc failed") || own.has("Allocate memory failed"))
        .then_some(figures)
}

fn of_kv_cache(words: Words<'_>) -> Option<MessageFigures> {
    let is_failure = [
        "KV cache is needed",
        "stored in KV cache",
        "No available memory",
    ];
    is_failure
        .iter()
        .any(|it| words.has(it))
        .then(|| MessageFigures {
            requested: words.figure(&["{} KV cache is needed"]),
            free: words.figure(&["available KV cache memory ({}"]),
            wanted_tokens: words.figure(&["max seq len ({n}"]),
            possible_tokens: words
                .figure(&["stored in KV cache ({n}", "maximum model length is {n}"]),
            ..MessageFigures::default()
        })
}

/// `(40.10/60.96 GiB) on startup is less than desired GPU memory utilization (0.9, 54.86 GiB)`. vLLM also logs the
/// first words when all is well.
fn of_share(words: Words<'_>) -> Option<MessageFigures> {
    let (sizes, rest) = words.0.split_once(")onstartupisless")?;
    let (free, total) = sizes.rsplit_once('(')?.1.split_once('/')?;
    let wanted = rest
        .split_once(',')
        .and_then(|(_, size)| leading_size(size));
    Some(MessageFigures {
        requested: wanted.map(|(bytes, _)| bytes),
        total: leading_size(total).map(|(bytes, _)| bytes),
        free: scaled(free, 30),
        ..MessageFigures::default()
    })
}
