//! Out-of-memory messages, wherever they are in a log.
//!
//! The log is first squeezed, so that prefixes, wrapping and case do not matter. Each known phrase then
//! opens a message or continues one, and the figures are read by the words beside them. So a message that has
//! lost its start or its end still gives what is left.

mod figures;
mod phrases;
mod squeezed;
mod traceback;

use hashbrown::HashMap;
use mem_trace::{DeviceKind, Origin};
use user_files::{Encoding, Text};

use phrases::Passage;
use squeezed::Squeezed;

/// Of a log with more different messages, the last ones are kept.
const MAX_MESSAGES: usize = 1024;

/// What could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shortage {
    /// A block from the allocator of PyTorch or torch_npu.
    TorchBlock,
    /// A block from MindSpore's pool.
    MindSporeBlock,
    /// A block from npumem's pool, whose message says why.
    PoolBlock(Obstacle),
    /// An operator's scratch, which torch_npu takes from the driver.
    Workspace,
    /// Memory that a library or the runtime asked the driver for.
    Driver,
    /// What a process takes as it opens the card.
    Opening,
    /// Memory of the host.
    Host,
    /// vLLM's room for the longest request.
    KvCache,
    /// vLLM's share of the card, as it starts.
    Share,
}

/// What npumem's pool found in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    /// Its live blocks, within its limit.
    LiveData,
    /// The holes between them.
    Holes,
    /// Whatever else is on the card.
    Others,
}

/// The figures of a message, in bytes unless named otherwise. Each is `None` if the message lacks it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MessageFigures {
    /// The device's index, as the process saw it.
    pub device_index: Option<u64>,
    /// What was asked for.
    pub requested: Option<u64>,
    /// The size of the card.
    pub total: Option<u64>,
    /// What the driver had left; for a KV cache, what was left for that.
    pub free: Option<u64>,
    /// The allocator's live blocks, with those that wait for another stream.
    pub live: Option<u64>,
    /// The part of that which waited.
    pub waiting: u64,
    /// All that the allocator held.
    pub reserved: Option<u64>,
    /// The part of that which private pools held and did not use.
    pub private_unused: u64,
    /// The most that the allocator was allowed.
    pub limit: Option<u64>,
    /// All that this process held, if the message says which it is.
    pub own_process: Option<u64>,
    /// The id and the memory of each process that is listed. In a container, one of them is the job.
    pub processes: Vec<(u64, u64)>,
    /// The context that vLLM was to serve.
    pub wanted_tokens: Option<u64>,
    /// The context that vLLM says it could serve.
    pub possible_tokens: Option<u64>,
}

/// One failure, as a log tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// What could not be had.
    pub shortage: Shortage,
    /// Whose form it has, such as `torch_npu`.
    pub program: &'static str,
    /// The kind of card, if the form shows it.
    pub device_kind: DeviceKind,
    /// Its figures.
    pub figures: MessageFigures,
    /// The rank in its line's prefix.
    pub rank: Option<u32>,
    /// The line on which it last begins, from 1.
    pub line: usize,
    /// How often the log has it.
    pub repeats: usize,
    /// The Python traceback that leads to it.
    pub origin: Option<Origin>,
}

/// What a log says of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Log {
    /// Its different messages, in order. There is at least one.
    pub messages: Vec<Message>,
    /// Whether it shows that the job had expandable segments. A message's own advice does not count.
    pub has_expandable_segments: bool,
}

impl Log {
    /// As [`parse`](Self::parse). A log may hold any bytes, and those that do not decode are passed over.
    pub fn from_bytes(bytes: &[u8], encoding: Encoding) -> Option<Self> {
        Self::parse(Text::decode(bytes, encoding).as_str())
    }

    /// Finds the messages of PyTorch, torch_npu, CANN, MindSpore, vLLM and npumem's pool. `None` if there is none.
    pub fn parse(text: &str) -> Option<Self> {
        let log = Squeezed::new(text);
        let mut seen = HashMap::new();
        let mut messages = Vec::<Message>::new();
        for passage in phrases::passages(&log.text).iter().rev() {
            let Some(mut message) = read(passage, &log) else {
                continue;
            };
            let key = (message.shortage, message.rank, message.figures.clone());
            let index = match seen.get(&key) {
                Some(&index) => index,
                None if messages.len() == MAX_MESSAGES => continue,
                None => {
                    seen.insert(key, messages.len());
                    message.repeats = 0;
                    messages.push(message);
                    messages.len() - 1
                }
            };
            let kept = &mut messages[index];
            kept.repeats += 1;
            // A launcher repeats a message without its traceback.
            if kept.origin.is_none() && kept.repeats <= traceback::MAX_TRIES {
                kept.origin = traceback::before(&log, passage.span.start);
            }
        }
        messages.reverse();
        (!messages.is_empty()).then(|| Self {
            messages,
            has_expandable_segments: phrases::shows_expandable_segments(&log.text),
        })
    }
}

fn read(passage: &Passage, log: &Squeezed<'_>) -> Option<Message> {
    let (shortage, figures) = figures::read(passage, &log.text)?;
    let line = log.line_at(passage.span.start);
    let text = &log.text[passage.span.clone()];
    let (program, device_kind) = match passage.phrase.program {
        Some(known) => known,
        None if text.contains("(npu") || text.contains("currentactive") => phrases::TORCH_NPU,
        None if text.contains("gpu") => phrases::CUDA,
        None => phrases::TORCH,
    };
    Some(Message {
        shortage,
        program,
        device_kind,
        figures,
        rank: line.rank(),
        line: line.number,
        repeats: 1,
        origin: None,
    })
}
