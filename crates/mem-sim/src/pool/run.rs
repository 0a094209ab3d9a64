//! What the pool did with a recording.

use mem_adapter::{ALIGNMENT, OutOfMemory};
use mem_trace::{Allocator, Device, Event, Recording, RecordingBuilder, RecordingKind, TraceError};

use crate::usage::{Failure, Request, Usage};

/// The pool's run. Times are the recording's.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PoolRun {
    /// The most that any allocator must hold at once, even past a failure: the live blocks, the refused
    /// requests that were made again, and all of each private pool.
    pub needed_bytes: u64,
    /// What the pool needed.
    pub usage: Usage,
    /// The pool's diagnosis, if it failed.
    pub out_of_memory: Option<OutOfMemory>,
    /// By allocation, its address, counted from the lowest one used; `None` if it got none.
    pub offsets: Vec<Option<u64>>,
    /// What the pool held from each time on.
    pub reserved: Vec<(i64, u64)>,
    /// How many requests it served.
    pub served_requests: u64,
    /// How many of those went where its guide said.
    pub followed_requests: u64,
    /// What it holds by the last plan that it made of its own steps, if it made one.
    pub learned_bytes: Option<u64>,
}

impl PoolRun {
    pub(super) fn fail(&mut self, failure: Failure, mut diagnosis: OutOfMemory) {
        // The mock's own size would only mislead.
        diagnosis.device = None;
        self.usage.failure = Some(failure);
        self.out_of_memory = Some(diagnosis);
    }

    pub(super) fn note_reserved(&mut self, time: i64, bytes: u64) {
        if self.reserved.last().is_none_or(|&(_, last)| last != bytes) {
            self.reserved.push((time, bytes));
        }
    }

    /// Puts the blocks of private pools in their segments, and counts all addresses from the lowest.
    pub(super) fn settle_offsets(&mut self, recording: &Recording, segments: &[Option<u64>]) {
        let end = self.usage.failure.map_or(i64::MAX, |failure| failure.time);
        for (index, home) in recording.private_homes() {
            let block = &recording.allocations()[index];
            if let (Some(start), Some(recorded)) = (segments[home], recording.addresses_of(index))
                && block.allocated_at < end
            {
                let within = recorded.start - recording.segments()[home].addresses.start;
                self.offsets[index] = Some(start + within);
            }
        }
        let lowest = self.offsets.iter().flatten().copied().min().unwrap_or(0);
        for address in self.offsets.iter_mut().flatten() {
            *address -= lowest;
        }
    }

    /// The run as a recording of its own: the blocks of `replayed` at the pool's addresses, up to its failure.
    ///
    /// # Errors
    /// As [`RecordingBuilder::finish`].
    pub fn to_recording(&self, replayed: &Recording) -> Result<Recording, TraceError> {
        let mut builder =
            RecordingBuilder::new(RecordingKind::Pool, Device::named(replayed.device()));
        builder.set_allocator(Allocator::Pool);
        builder.set_padding(replayed.padding_bytes());
        let origins = replayed.origins().iter().enumerate();
        let origins = Vec::from_iter(origins.map(|(index, origin)| match index {
            RecordingBuilder::UNKNOWN => index,
            _ => builder.add_origin(origin.clone()),
        }));
        let end = self.usage.failure.map_or(i64::MAX, |failure| failure.time);
        let mut blocks = vec![None; self.offsets.len()];
        for (_, event) in replayed.timed_events().take_while(|&(time, _)| time <= end) {
            match event {
                Event::Allocate {
                    block,
                    stream,
                    bytes,
                } => {
                    let block = block as usize;
                    if let Some(offset) = self.offsets[block] {
                        let origin = origins[replayed.allocations()[block].origin];
                        let new = builder.alloc(bytes, stream.into(), origin);
                        builder.place(new, offset..offset + bytes.next_multiple_of(ALIGNMENT));
                        blocks[block] = Some(new);
                    }
                }
                Event::Free { block } => {
                    if let Some(new) = blocks[block as usize] {
                        builder.free(new);
                    }
                }
                _ => {}
            }
        }
        if let Some(failure) = self.usage.failure {
            let (stream, origin) = match failure.request {
                Request::Block(block) => {
                    let block = &replayed.allocations()[block];
                    (block.stream, block.origin)
                }
                Request::Refusal(refusal) => {
                    let refusal = &replayed.refusals()[refusal];
                    (refusal.stream, refusal.origin)
                }
                Request::Segment(_) => (0, RecordingBuilder::UNKNOWN),
            };
            let diagnosis = self.out_of_memory.as_ref();
            let free = diagnosis.map_or(0, |it| it.limit.saturating_sub(it.live));
            builder.refuse(failure.bytes, stream.into(), origins[origin], Some(free));
        }
        builder.finish()
    }
}
