//! The calls that a recording makes of any allocator.
//!
//! A private pool belongs to its graph, whichever allocator serves the rest. So it takes just the segments that it
//! was recorded with, for as long as it had them, and its blocks ask for nothing more.

use mem_trace::{Event, Recording};

use crate::setup::Refusals;
use crate::usage::{Failure, Request};

/// A recording with more streams has them share, as no card has many more.
const MAX_STREAMS: u32 = 256;

/// A request for memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) request: Request,
    pub(crate) bytes: u64,
    pub(crate) time: i64,
    pub(crate) stream: usize,
}

impl Ask {
    pub(crate) fn is_segment(&self) -> bool {
        matches!(self.request, Request::Segment(_))
    }

    pub(crate) fn failure(&self) -> Failure {
        Failure {
            request: self.request,
            bytes: self.bytes,
            time: self.time,
        }
    }
}

/// With an index into [`Workload::asks`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Alloc(usize),
    Free(usize),
    EmptyCache,
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    pub(crate) asks: Vec<Ask>,
    /// Each with its time.
    pub(crate) calls: Vec<(i64, Call)>,
}

impl Workload {
    pub(crate) fn new(recording: &Recording, refusals: Refusals) -> Self {
        let mut workload = Self::default();
        workload.add_private_pools(recording);
        let has_private_pools = !workload.calls.is_empty();
        workload.add_events(recording, refusals);
        if has_private_pools {
            workload.calls.sort_by_key(|&(time, _)| time);
        }
        if let Refusals::UpTo(index) = refusals
            && let Some(last) = recording.refusals().get(index)
        {
            workload.calls.retain(|&(time, _)| time <= last.time);
        }
        workload
    }

    fn add_private_pools(&mut self, recording: &Recording) {
        for (index, segment) in recording.segments().iter().enumerate() {
            if segment.pool.is_some() && !segment.during.is_empty() {
                let ask = self.alloc(
                    Request::Segment(index),
                    segment.bytes(),
                    segment.during.start,
                    0,
                );
                if segment.during.end <= recording.end() {
                    // A change of segments has the time of the event after it.
                    self.calls.push((segment.during.end, Call::Free(ask)));
                }
            }
        }
        let is_alloc = |call| matches!(call, Call::Alloc(_));
        self.calls
            .sort_by_key(|&(time, call)| (time, is_alloc(call)));
    }

    fn add_events(&mut self, recording: &Recording, refusals: Refusals) {
        let mut asks = vec![None; recording.allocations().len()];
        let mut refused = recording.refusals().iter().enumerate();
        for (time, event) in recording.timed_events() {
            match event {
                Event::Allocate {
                    block,
                    stream,
                    bytes,
                } => {
                    let block = block as usize;
                    if bytes > 0 && recording.allocations()[block].pool.is_none() {
                        asks[block] = Some(self.alloc(Request::Block(block), bytes, time, stream));
                    }
                }
                Event::Free { block } => {
                    let ask = asks[block as usize];
                    self.calls.extend(ask.map(|ask| (time, Call::Free(ask))));
                }
                Event::Refuse { stream, bytes } => {
                    let asked = refused.next().filter(|(index, refusal)| match refusals {
                        Refusals::Skip => false,
                        Refusals::Fatal => !refusal.was_survived,
                        Refusals::UpTo(last) => *index == last,
                    });
                    if let Some((index, _)) = asked.filter(|_| bytes > 0) {
                        let ask = self.alloc(Request::Refusal(index), bytes, time, stream);
                        self.calls.push((time, Call::Free(ask)));
                    }
                }
                Event::EmptyCache => self.calls.push((time, Call::EmptyCache)),
                _ => {}
            }
        }
    }

    fn alloc(&mut self, request: Request, bytes: u64, time: i64, stream: u32) -> usize {
        self.calls.push((time, Call::Alloc(self.asks.len())));
        self.asks.push(Ask {
            request,
            bytes,
            time,
            stream: (stream % MAX_STREAMS) as usize,
        });
        self.asks.len() - 1
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.asks
            .iter()
            .map(|ask| ask.stream + 1)
            .max()
            .unwrap_or(1)
    }

    /// The most that is asked for at once.
    pub(crate) fn needed_bytes(&self) -> u64 {
        let mut live = 0u128;
        let mut peak = 0;
        for &(_, call) in &self.calls {
            match call {
                Call::Alloc(ask) => live += u128::from(self.asks[ask].bytes),
                Call::Free(ask) => live -= u128::from(self.asks[ask].bytes),
                Call::EmptyCache => {}
            }
            peak = peak.max(live);
        }
        u64::try_from(peak).unwrap_or(u64::MAX)
    }
}
