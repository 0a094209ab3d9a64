//! The phrases by which a message is known, from the sources of the programs that write them.

use std::ops::Range;

use mem_trace::DeviceKind;

use super::Obstacle;
use super::Shortage::{self, *};
use super::squeezed::{BREAK, squeeze_into};

/// In squeezed text, the parts of one message are no further apart.
const REACH: usize = 700;

type Program = (&'static str, DeviceKind);

pub(super) const TORCH: Program = ("PyTorch", DeviceKind::Unknown);
pub(super) const CUDA: Program = ("PyTorch", DeviceKind::Cuda);
pub(super) const TORCH_NPU: Program = ("torch_npu", DeviceKind::Npu);
const CANN: Program = ("CANN", DeviceKind::Npu);
const NVIDIA: Program = ("CUDA", DeviceKind::Cuda);
const MINDSPORE: Program = ("MindSpore", DeviceKind::Unknown);
const POOL: Program = ("npumem's pool", DeviceKind::Unknown);
const VLLM: Program = ("vLLM", DeviceKind::Unknown);
const SYSTEM: Program = ("the host", DeviceKind::Cpu);

pub(super) struct Phrase {
    words: &'static str,
    pub(super) shortage: Shortage,
    /// `None` for a later part of a message, which means nothing without figures.
    pub(super) program: Option<Program>,
    /// A phrase continues the message of one with a lower place.
    place: u8,
}

const fn opens(words: &'static str, shortage: Shortage, program: Program) -> Phrase {
    Phrase {
        words,
        shortage,
        program: Some(program),
        place: 0,
    }
}

const fn continues(words: &'static str, shortage: Shortage, place: u8) -> Phrase {
    Phrase {
        words,
        shortage,
        program: None,
        place,
    }
}

#[rustfmt::skip]
const PHRASES: &[Phrase] = &[
    opens("CUDA out of memory", TorchBlock, CUDA),
    opens("HIP out of memory", TorchBlock, CUDA),
    opens("XPU out of memory", TorchBlock, TORCH),
    opens("MPS backend out of memory", TorchBlock, TORCH),
    opens("would exceed allowed memory", TorchBlock, CUDA),
    opens("OutOfMemoryError: Allocation on device", TorchBlock, CUDA),
    opens("NPU out of memory", TorchBlock, TORCH_NPU),
    opens("NPUWorkspaceAllocator tried", Workspace, TORCH_NPU),
    continues("tried to allocate", TorchBlock, 1),
    continues("has a total capac", TorchBlock, 2),
    continues("total capacity;", TorchBlock, 2),
    continues("Of the allocated memory", TorchBlock, 3),

    opens("bytes): live data leaves no room", PoolBlock(Obstacle::LiveData), POOL),
    opens("bytes): the limit is rounded down", PoolBlock(Obstacle::LiveData), POOL),
    opens("bytes): the free memory lies in holes", PoolBlock(Obstacle::Holes), POOL),
    opens("bytes): other processes or allocators", PoolBlock(Obstacle::Others), POOL),

    opens("CUDA error: out of memory", Driver, NVIDIA),
    opens("HIP error: out of memory", Driver, NVIDIA),
    opens("CUDA driver error: out of memory", Driver, NVIDIA),
    opens("cuda runtime error (2) : out of memory", Driver, NVIDIA),
    opens("Cuda failure 2 'out of memory'", Driver, NVIDIA),
    opens("Cuda failure 'out of memory'", Driver, NVIDIA),
    opens("Triton Error [CUDA]: out of memory", Driver, NVIDIA),
    opens("CUDA_ERROR_OUT_OF_MEMORY", Driver, NVIDIA),
    opens("_STATUS_ALLOC_FAILED", Driver, NVIDIA),
    opens("EL0004", Driver, CANN),
    opens("error code is 207001", Driver, CANN),
    opens("result = 207001", Driver, CANN),
    opens("driver error:out of memory", Driver, CANN),
    opens("Failed to allocate resource[DeviceMemory]", Driver, CANN),
    opens("bytes of NPU memory", Driver, CANN),

    opens("TotalUsedMemStatistics :", MindSporeBlock, MINDSPORE),
    opens("Request memory size:", MindSporeBlock, MINDSPORE),
    opens("device memory is not enough, the free memory size is", MindSporeBlock, MINDSPORE),
    opens("current free memory size[", MindSporeBlock, MINDSPORE),
    opens("memory isn't enough and alloc failed", MindSporeBlock, MINDSPORE),
    opens("RuntimeError: Allocate memory failed", MindSporeBlock, MINDSPORE),
    opens("Out of memory!!! total[", MindSporeBlock, MINDSPORE),
    opens("Malloc device memory failed, size[", Opening, MINDSPORE),
    opens("Malloc device memory failed, free memory size is less", Opening, MINDSPORE),

    opens("max seq len (", KvCache, VLLM),
    continues("KV cache is needed", KvCache, 1),
    continues("tokens that can be stored in KV cache", KvCache, 1),
    opens("No available memory for the cache blocks", KvCache, VLLM),
    opens("Free memory on device", Share, VLLM),

    opens("DefaultCPUAllocator: can't allocate memory", Host, SYSTEM),
    opens("DefaultCPUAllocator: not enough memory", Host, SYSTEM),
    opens("Torch: not enough memory", Host, SYSTEM),
    opens("cudaHostAlloc failed", Host, SYSTEM),
    opens("aclrtMallocHost failed", Host, SYSTEM),
    opens("rtMallocHost execute failed", Host, SYSTEM),
    opens("rtMallocHost execution failed", Host, SYSTEM),
    opens("host out of memory", Host, SYSTEM),
    opens("Insufficient_Host_Memory", Host, SYSTEM),
    opens("bytes of host memory via", Host, SYSTEM),
    opens("Failed to allocate host memory", Host, SYSTEM),
    opens("MemoryError: Unable to allocate", Host, SYSTEM),
    opens("std::bad_alloc", Host, SYSTEM),
    opens("[Errno 12] Cannot allocate memory", Host, SYSTEM),
    opens("out of memory: Killed process", Host, SYSTEM),
    opens("oom-kill event", Host, SYSTEM),
    opens("oom_kill event", Host, SYSTEM),
    opens("Reason: OOMKilled", Host, SYSTEM),
    opens("due to the node running low on memory", Host, SYSTEM),
];

/// The stretch of squeezed text that one message may take.
pub(super) struct Passage {
    /// The one that it starts with.
    pub(super) phrase: &'static Phrase,
    /// From that phrase on.
    pub(super) span: Range<usize>,
    /// Where the phrases of the message before it end.
    pub(super) earliest: usize,
}

pub(super) fn squeezed(words: &str) -> String {
    let mut text = String::with_capacity(words.len());
    squeeze_into(&mut text, words);
    text
}

/// A line may end within a phrase's number.
fn spellings(words: String) -> Vec<String> {
    let pairs = (1..).zip(words.as_bytes().windows(2));
    let within_numbers = pairs.filter(|(_, pair)| pair.iter().all(u8::is_ascii_digit));
    let broken = within_numbers.map(|(at, _)| format!("{}{BREAK}{}", &words[..at], &words[at..]));
    broken.chain([words.clone()]).collect()
}

pub(super) fn passages(text: &str) -> Vec<Passage> {
    let mut found = Vec::new();
    for phrase in PHRASES {
        for words in spellings(squeezed(phrase.words)) {
            let places = text.match_indices(&words);
            found.extend(places.map(|(at, _)| (at..at + words.len(), phrase)));
        }
    }
    found.sort_by_key(|(span, _)| span.start);
    let mut passages = Vec::<Passage>::new();
    let (mut last_place, mut last_end) = (0, 0);
    for (words, phrase) in found {
        let end = text.len().min(words.end + REACH);
        match passages.last_mut() {
            Some(open)
                if words.start < open.span.end
                    && phrase.place > last_place
                    && open.takes(phrase) =>
            {
                open.span.end = end;
            }
            open => {
                if let Some(open) = open {
                    open.span.end = open.span.end.min(words.start);
                }
                passages.push(Passage {
                    phrase,
                    span: words.start..end,
                    earliest: last_end.min(words.start),
                });
            }
        }
        (last_place, last_end) = (phrase.place, words.end);
    }
    // torch_npu opens its message on a workspace as it does the others.
    passages.dedup_by(|next, open| {
        let is_one =
            next.phrase.shortage == Workspace && open.span.len() <= "npuoutofmemory.".len();
        if is_one {
            (open.phrase, open.span.end) = (next.phrase, next.span.end);
        }
        is_one
    });
    passages
}

impl Passage {
    fn takes(&self, later: &Phrase) -> bool {
        match self.phrase.shortage {
            Workspace => later.shortage == TorchBlock,
            Host => later.place == 1 && later.shortage == TorchBlock,
            own => own == later.shortage,
        }
    }
}

pub(super) fn shows_expandable_segments(text: &str) -> bool {
    let is_advice = |at: usize| {
        let before = &text[at.saturating_sub("trysettingpytorch_cuda_alloc_conf=".len())..at];
        before.contains("try") || text[at..].starts_with("expandable_segments:truetoavoid")
    };
    let mut settings = text.match_indices("expandable_segments:true");
    settings.any(|(at, _)| !is_advice(at))
        || text.contains("expandable_segments:memorymappingfailed")
}
