//! Plain lifetimes as a recording.

use std::ops::Range;

use super::RecordingBuilder;
use crate::error::Result;
use crate::facts::{Device, RecordingKind};
use crate::origin::Origin;
use crate::recording::Recording;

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
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Action {
            Free,
            Allocate,
            FreeAtOnce,
        }
        let mut builder = RecordingBuilder::new(RecordingKind::Lifetimes, Device::default());
        let mut actions = Vec::new();
        for (name, life, bytes) in lifetimes {
            let origin = match name {
                "" => RecordingBuilder::UNKNOWN,
                name => builder.add_origin(Origin::named(name)),
            };
            let block = builder.push(if life.is_empty() { 0 } else { bytes }, 0, 0, origin);
            actions.push((life.start, Action::Allocate, block));
            actions.push(if life.is_empty() {
                (life.start, Action::FreeAtOnce, block)
            } else {
                (life.end, Action::Free, block)
            });
        }
        actions.sort_unstable();
        let times = actions.iter().map(|&(time, ..)| time);
        let (first, last) = (times.clone().next(), times.clone().next_back());
        builder.recording.file_times = first.into_iter().chain(times).chain(last).collect();
        for (_, action, block) in actions {
            if action == Action::Allocate {
                let now = builder.tick();
                let allocation = &mut builder.recording.allocations[block];
                allocation.allocated_at = now;
                allocation.number = Some(block);
            } else {
                builder.free(block);
            }
        }
        builder.finish()
    }
}
