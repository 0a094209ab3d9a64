//! Whether a trace of the CPU counts its model's weights. It counts only what was allocated under some profile.

use hashbrown::HashMap;
use mem_trace::Frame;

/// The operators by which a trace is known to run a model.
const TAKE_WEIGHTS: [&str; 6] = [
    "aten::linear",
    "aten::addmm",
    "aten::convolution",
    "aten::embedding",
    "aten::lstm",
    "aten::gru",
];
/// Weights take at least this part of the peak. Less is a batch of tokens, or an earlier loss.
const LEAST_SHARE: u64 = 100;

/// Follows the memory that could be weights: what lasts from an earlier profile, and what no operator computed.
#[derive(Default)]
pub(super) struct Weights {
    /// By live block: its size, and whether it could be a weight.
    live: HashMap<usize, (u64, bool)>,
    listed_bytes: u64,
    plain_bytes: u64,
    most_plain_bytes: u64,
    total_bytes: u64,
    peak_bytes: u64,
}

impl Weights {
    /// `stack` is innermost first. A module makes a weight with `empty`, and a loader with no operator.
    pub(super) fn alloc(&mut self, block: usize, bytes: u64, stack: &[u32], frames: &[Frame]) {
        let mut outermost_first = stack.iter().rev().map(|&at| &frames[at as usize]);
        let is_plain = (outermost_first.find_map(operator)).is_none_or(|it| it == "aten::empty");
        self.live.insert(block, (bytes, is_plain));
        self.listed_bytes = self.listed_bytes.saturating_add(bytes);
        if is_plain {
            self.plain_bytes = self.plain_bytes.saturating_add(bytes);
            self.most_plain_bytes = self.most_plain_bytes.max(self.plain_bytes);
        }
    }

    pub(super) fn free(&mut self, block: usize) {
        let (bytes, is_plain) = self.live.remove(&block).unwrap_or_default();
        self.listed_bytes = self.listed_bytes.saturating_sub(bytes);
        if is_plain {
            self.plain_bytes = self.plain_bytes.saturating_sub(bytes);
        }
    }

    pub(super) fn note_total(&mut self, bytes: u64) {
        self.total_bytes = bytes;
        self.peak_bytes = self.peak_bytes.max(bytes);
    }

    pub(super) fn are_missing(&self, frames: &[Frame]) -> bool {
        let mut operators = frames.iter().filter_map(operator);
        let lasting_bytes = self.total_bytes.saturating_sub(self.listed_bytes);
        operators.any(|name| TAKE_WEIGHTS.contains(&name))
            && lasting_bytes.saturating_add(self.most_plain_bytes) <= self.peak_bytes / LEAST_SHARE
    }
}

fn operator(frame: &Frame) -> Option<&str> {
    match frame {
        Frame::Operator(name) => Some(name),
        _ => None,
    }
}
