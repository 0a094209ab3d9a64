//! Plain lifetimes as a recording.

use std::ops::Range;

use super::RecordingBuilder;
use crate::block::Allocation;
use crate::error::{Result, TraceError};
use crate::facts::{Device, RecordingKind};
use crate::origin::Origin;
use crate::recording::Recording;

/// What happens at one instant, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Free,
    Allocate,
    FreeAtOnce,
}

impl Recording {
    /// One block for each name, lifetime and size, in this order and on one stream. At one instant, frees come
    /// first. A block that is never live has no bytes. [`file_time`](Self::file_time) gives the times back.
    /// A name costs more memory than its block, and may be empty.
    ///
    /// # Errors
    /// If the sizes add up past 2^61.
    pub fn from_lifetimes<'a>(
        lifetimes: impl IntoIterator<Item = (&'a str, Range<i64>, u64)>,
    ) -> Result<Self> {
        let mut builder = RecordingBuilder::new(RecordingKind::Lifetimes, Device::default());
        let lifetimes = lifetimes.into_iter();
        (builder.recording.allocations).reserve_exact(lifetimes.size_hint().0);
        // Each block holds the file's times until it gets the recording's.
        for (name, life, bytes) in lifetimes {
            let origin = match name {
                "" => RecordingBuilder::UNKNOWN,
                name => builder.add_origin(Origin::named(name)),
            };
            let bytes = if life.is_empty() { 0 } else { bytes };
            let block = builder.push(bytes, life.start, 0, origin);
            builder.recording.allocations[block].reusable_at = life.end.max(life.start);
        }
        let blocks = &builder.recording.allocations;
        let count = u32::try_from(blocks.len()).or(Err(TraceError::TooManyBlocks))?;
        let birth = |block: &Allocation| (block.allocated_at, Action::Allocate);
        let death = |block: &Allocation| match block.reusable_at {
            time if time == block.allocated_at => (time, Action::FreeAtOnce),
            time => (time, Action::Free),
        };
        let in_order = |event: fn(&Allocation) -> (i64, Action)| {
            let mut order = Vec::from_iter(0..count);
            order.sort_by_key(|&block| event(&blocks[block as usize]));
            order.into_iter().map(|block| block as usize).peekable()
        };
        let (mut births, deaths) = (in_order(birth), in_order(death));
        // `freed_at` keeps the tick of a birth, as the file's time is needed until the death.
        let mut times = Vec::with_capacity(2 * count as usize + 2);
        times.extend(births.peek().map(|&first| blocks[first].allocated_at));
        let blocks = &mut builder.recording.allocations;
        for dying in deaths {
            let end = death(&blocks[dying]);
            while let Some(born) = births.next_if(|&next| birth(&blocks[next]) < end) {
                blocks[born].freed_at = times.len() as i64;
                times.push(blocks[born].allocated_at);
            }
            let block = &mut blocks[dying];
            block.number = dying as u32;
            block.allocated_at = block.freed_at;
            block.freed_at = times.len() as i64;
            block.reusable_at = block.freed_at;
            times.push(end.0);
        }
        times.extend(times.last().copied());
        builder.now = 2 * i64::from(count);
        builder.recording.file_times = times;
        builder.finish()
    }
}
