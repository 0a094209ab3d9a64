//! The calls that a recording makes of any allocator.
//!
//! A private pool belongs to its graph, whichever allocator serves the rest. So it takes just the segments that it
//! was recorded with, for as long as it had them, and its blocks ask for nothing more.

use std::ops::ControlFlow;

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
    pub(crate) fn failure(&self) -> Failure {
        Failure {
            request: self.request,
            bytes: self.bytes,
            time: self.time,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Alloc(Ask),
    /// With the bytes that were asked for.
    Free(Request, u64),
    EmptyCache,
}

/// The calls are made anew for each run, as a list of them would be larger than the recording.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload<'a> {
    recording: &'a Recording,
    refusals: Refusals,
}

impl<'a> Workload<'a> {
    pub(crate) fn new(recording: &'a Recording, refusals: Refusals) -> Self {
        Self {
            recording,
            refusals,
        }
    }

    /// Hands `make` each call in order, with its time, until that breaks off.
    pub(crate) fn try_each<T>(
        self,
        mut make: impl FnMut(i64, Call) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let Self {
            recording,
            refusals,
        } = self;
        let last = match refusals {
            Refusals::UpTo(index) => recording.refusals().get(index),
            _ => None,
        };
        let end = last.map_or(i64::MAX, |refusal| refusal.time);
        let asked = |block: u64| {
            let bytes = recording.allocations()[block as usize].bytes;
            let is_asked = bytes > 0 && recording.pool_of(block as usize).is_none();
            is_asked.then_some((Request::Block(block as usize), bytes))
        };
        let mut of_pools = self.calls_of_private_pools();
        of_pools.retain(|&(time, _)| time <= end);
        of_pools.reverse();
        let mut refused = recording.refusals().iter().enumerate();
        for (time, event) in recording
            .timed_events()
            .take_while(|&(time, _)| time <= end)
        {
            while let Some((time, call)) = of_pools.pop_if(|(at, _)| *at <= time) {
                make(time, call)?;
            }
            match event {
                Event::Allocate { block, stream, .. } => {
                    if let Some((request, bytes)) = asked(block) {
                        make(time, alloc(request, bytes, time, stream))?;
                    }
                }
                Event::Free { block } => {
                    if let Some((request, bytes)) = asked(block) {
                        make(time, Call::Free(request, bytes))?;
                    }
                }
                Event::Refuse { stream, bytes } => {
                    let asked = refused.next().filter(|(index, refusal)| match refusals {
                        Refusals::Skip => false,
                        Refusals::Fatal => !refusal.was_survived,
                        Refusals::UpTo(last) => *index == last,
                    });
                    if let Some((index, _)) = asked.filter(|_| bytes > 0) {
                        make(time, alloc(Request::Refusal(index), bytes, time, stream))?;
                        make(time, Call::Free(Request::Refusal(index), bytes))?;
                    }
                }
                Event::EmptyCache => make(time, Call::EmptyCache)?,
                _ => {}
            }
        }
        (of_pools.into_iter().rev()).try_for_each(|(time, call)| make(time, call))
    }

    fn calls_of_private_pools(self) -> Vec<(i64, Call)> {
        let mut calls = Vec::new();
        for (index, segment) in self.recording.segments().iter().enumerate() {
            if segment.pool.is_some() && !segment.during.is_empty() {
                let (request, bytes) = (Request::Segment(index), segment.bytes());
                let time = segment.during.start;
                calls.push((time, alloc(request, bytes, time, 0)));
                if segment.during.end <= self.recording.end() {
                    // A change of segments has the time of the event after it.
                    calls.push((segment.during.end, Call::Free(request, bytes)));
                }
            }
        }
        calls.sort_by_key(|&(time, call)| (time, matches!(call, Call::Alloc(_))));
        calls
    }

    /// The most that is asked for at once.
    pub(crate) fn needed_bytes(self) -> u64 {
        let mut live = 0u128;
        let mut peak = 0;
        _ = self.try_each(|_, call| {
            match call {
                Call::Alloc(ask) => live += u128::from(ask.bytes),
                Call::Free(_, bytes) => live -= u128::from(bytes),
                Call::EmptyCache => {}
            }
            peak = peak.max(live);
            ControlFlow::<()>::Continue(())
        });
        u64::try_from(peak).unwrap_or(u64::MAX)
    }
}

fn alloc(request: Request, bytes: u64, time: i64, stream: u32) -> Call {
    let stream = (stream % MAX_STREAMS) as usize;
    Call::Alloc(Ask {
        request,
        bytes,
        time,
        stream,
    })
}
