//! A recording as one event after another.

use hashbrown::HashMap;

use crate::block::{Allocation, NO_BLOCK};
use crate::builder::RecordingBuilder;
use crate::error::{Result, TraceError};
use crate::facts::{Allocator, Device, RecordingKind};
use crate::omission::Omission;
use crate::recording::Recording;

/// One thing that was asked of an allocator. In a [`Recording`]'s events, a block is an index into its allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Event {
    /// A block of `bytes` was allocated for a stream.
    Allocate { block: u64, stream: u32, bytes: u64 },
    /// A block was freed.
    Free { block: u64 },
    /// A block was used on a stream other than its own.
    Use { block: u64, stream: u32 },
    /// There was no room for `bytes` on a stream.
    Refuse { stream: u32, bytes: u64 },
    /// For the refusal that follows: the pool's limit, and the part of the device that others did not hold.
    Room { limit: u64, available: u64 },
    /// Unused memory was given back.
    EmptyCache,
    /// A step began, or the last one ended.
    Step,
}

/// Builds a pool's recording from events whose blocks have any numbers.
pub(crate) struct Assembler {
    pub(crate) builder: RecordingBuilder,
    live: HashMap<u64, usize>,
    room: Option<(u64, u64)>,
}

impl Assembler {
    pub(crate) fn new() -> Self {
        let mut builder = RecordingBuilder::new(RecordingKind::Pool, Device::default());
        builder.set_allocator(Allocator::Pool);
        builder.omit(Omission::OnlyPoolBlocks);
        Self {
            builder,
            live: HashMap::new(),
            room: None,
        }
    }

    /// `origin` is that of a request. The error says what the event does wrong.
    pub(crate) fn add(&mut self, event: Event, origin: usize) -> Result<(), &'static str> {
        const NOT_LIVE: &str = "names a block that is not live";
        let builder = &mut self.builder;
        match event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => {
                let index = builder.alloc(bytes, stream.into(), origin);
                if self.live.insert(block, index).is_some() {
                    return Err("allocates a live block");
                }
            }
            Event::Free { block } => builder.free(self.live.remove(&block).ok_or(NOT_LIVE)?),
            Event::Use { block, stream } => {
                builder.record_stream(*self.live.get(&block).ok_or(NOT_LIVE)?, stream.into());
            }
            Event::Refuse { stream, bytes } => {
                builder.refuse(bytes, stream.into(), origin, None);
                if let Some((limit, available)) = self.room.take() {
                    builder.set_room(limit, available);
                }
            }
            Event::Room { limit, available } => self.room = Some((limit, available)),
            Event::EmptyCache => builder.empty_cache(),
            Event::Step => builder.mark_step(),
        }
        Ok(())
    }
}

impl Recording {
    /// A recording of events that were made elsewhere. Blocks may have any numbers, such as their addresses,
    /// and a number may be used again after its free.
    ///
    /// # Errors
    /// If the events contradict each other.
    pub fn from_events(events: impl IntoIterator<Item = Event>) -> Result<Self> {
        let mut assembler = Assembler::new();
        for (index, event) in events.into_iter().enumerate() {
            assembler
                .add(event, RecordingBuilder::UNKNOWN)
                .map_err(|problem| TraceError::Inconsistent { index, problem })?;
        }
        assembler.builder.finish()
    }

    /// Its events, in order. What was held before it is allocated first, and a block is freed once it is reusable.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.timed_events().map(|(_, event)| event)
    }

    /// Its [`events`](Self::events), each with its time.
    pub fn timed_events(&self) -> impl Iterator<Item = (i64, Event)> {
        // Each time from 1 on has a block's allocation or its free. Other events are few, and come after the
        // one of their time.
        let mut ticks = vec![NO_BLOCK; self.end as usize + 1];
        let mut between = Vec::new();
        let allocate = |block: u32| {
            let Allocation { stream, bytes, .. } = self.allocations[block as usize];
            Event::Allocate {
                block: block.into(),
                stream,
                bytes,
            }
        };
        for (block, allocation) in (0..).zip(&self.allocations) {
            match allocation.allocated_at {
                // The parts of an inferred block that was freed piece by piece share its time.
                time if time == 0 || ticks[time as usize] != NO_BLOCK => {
                    between.push((time, allocate(block)))
                }
                time => ticks[time as usize] = block,
            }
            ticks[allocation.reusable_at as usize] = block;
        }
        ticks.pop();
        between.extend(self.refusals.iter().map(|it| {
            let (stream, bytes) = (it.stream, it.bytes);
            (it.time, Event::Refuse { stream, bytes })
        }));
        between.extend(self.uses.iter().map(|it| {
            let (block, stream) = (it.block as u64, it.stream);
            (it.time, Event::Use { block, stream })
        }));
        between.extend((self.cache_emptied_at.iter()).map(|&time| (time, Event::EmptyCache)));
        between.extend(self.steps.iter().map(|&time| (time, Event::Step)));
        for refusal in &self.refusals {
            between.extend(refusal.room.map(|room| {
                let (limit, available) = (room.limit_bytes, room.available_bytes);
                (refusal.time - 1, Event::Room { limit, available })
            }));
        }
        between.sort_by_key(|&(time, _)| time);
        between.reverse();

        let mut next_tick = 0;
        std::iter::from_fn(move || {
            while between.last().is_none_or(|&(time, _)| time >= next_tick) {
                let Some(&block) = ticks.get(next_tick as usize) else {
                    break;
                };
                let time = next_tick;
                next_tick += 1;
                let free = Event::Free {
                    block: block.into(),
                };
                match self.allocations.get(block as usize) {
                    Some(it) if it.allocated_at == time => return Some((time, allocate(block))),
                    Some(_) => return Some((time, free)),
                    None => {}
                }
            }
            between.pop()
        })
    }
}
