//! The work that a stream has yet to do.

use std::collections::VecDeque;

use super::kernel::{Body, KernelInfo};
use super::shadow::{Actor, Clock, Label};
use crate::raw::RawStream;

/// A range of a pinned block, which is looked up when the copy runs in case it has been freed.
#[derive(Clone, Copy)]
pub(super) struct PinnedRange {
    pub(super) base: usize,
    pub(super) id: usize,
    pub(super) offset: usize,
    pub(super) len: usize,
}

pub(super) enum Work {
    Wait { timeline: usize, tick: u64 },
    Fill { at: u64, len: u64, value: u8 },
    Copy { from: u64, to: u64, len: u64 },
    Upload { from: PinnedRange, to: u64 },
    Download { from: u64, to: PinnedRange },
    Kernel(KernelInfo, Body),
}

impl Work {
    pub(super) fn label(&self) -> Label {
        Label::Operation(match self {
            Self::Wait { .. } => "a wait",
            Self::Fill { .. } => "a fill",
            Self::Copy { .. } => "a copy",
            Self::Upload { .. } => "an upload",
            Self::Download { .. } => "a download",
            Self::Kernel(info, _) => return Label::Kernel(info.name.clone()),
        })
    }
}

/// A point in a stream, with all that is ordered before it.
#[derive(Clone)]
pub(super) struct Mark {
    pub(super) timeline: usize,
    pub(super) clock: Clock,
}

/// The work of one stream, or of the host, in its order.
#[derive(Default)]
pub(super) struct Timeline {
    pub(super) handle: Option<RawStream>,
    pub(super) stalled: bool,
    pub(super) next_task: u32,
    /// What is ordered before the next task queued here.
    pub(super) clock: Clock,
    pub(super) finished: u64,
    pub(super) queue: VecDeque<(Actor, Work)>,
}
