//! A dry run's blocks in the order of time: as a recording, and as peaks.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use mem_trace::{
    Allocator, Category, Device, DeviceKind, Origin, Recording, RecordingBuilder, RecordingKind,
    TorchSettings,
};

use super::observed::{Block, Kernel, Mark, Observed, Phase, Time};
use super::repeat::Pattern;
use crate::error::{AnalysisError, Result};

/// At one time they come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Event {
    Free(usize),
    Alloc(usize),
    /// Of the kernel with this index.
    Scratch(usize),
    Mark(usize),
}

/// Which of the blocks that were made before the first step count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Build {
    All,
    /// Those that the code put on the card by name, and those that last. The others may be on the host.
    Named,
    /// Those that last.
    Lasting,
}

/// The most that is live at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Peak {
    pub(super) time: Time,
    pub(super) live_bytes: u64,
    /// With kernels' scratch. That may come at another time.
    pub(super) needed_bytes: u64,
}

impl Peak {
    fn raise(&mut self, time: Time, live_bytes: u64, scratch_bytes: u64) {
        if live_bytes > self.live_bytes {
            (self.time, self.live_bytes) = (time, live_bytes);
        }
        self.needed_bytes = self
            .needed_bytes
            .max(live_bytes.saturating_add(scratch_bytes));
    }
}

pub(super) struct Timeline<'a> {
    observed: &'a Observed,
    events: Vec<(Time, Event)>,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(observed: &'a Observed, build: Build) -> Self {
        let start = observed.start();
        let counts_from = |block: &Block| match build {
            Build::All => block.born,
            Build::Named => block.named.unwrap_or(start).min(start).max(block.born),
            Build::Lasting => block.born.max(start),
        };
        let mut events = Vec::with_capacity(2 * observed.blocks.len());
        for (index, block) in observed.blocks.iter().enumerate() {
            let from = counts_from(block);
            if block.bytes > 0 && block.freed.is_none_or(|freed| from < freed) {
                events.push((from, Event::Alloc(index)));
                events.extend(block.freed.map(|freed| (freed, Event::Free(index))));
            }
        }
        for (index, kernel) in observed.kernels.iter().enumerate() {
            if kernel.scratch_bytes > 0 && (build == Build::All || kernel.time >= start) {
                events.push((kernel.time, Event::Scratch(index)));
            }
        }
        let marks = observed.marks.iter().enumerate();
        events.extend(marks.map(|(index, &(time, _))| (time, Event::Mark(index))));
        events.sort_unstable();
        Self { observed, events }
    }

    /// Calls `visit` after each event, with its time and phase, the live bytes and the scratch.
    fn walk(&self, mut visit: impl FnMut(Time, Phase, u64, u64)) {
        let Observed {
            blocks,
            kernels,
            marks,
            ..
        } = self.observed;
        let mut live = 0u64;
        let mut phase = Phase::Loading;
        for &(time, event) in &self.events {
            let mut scratch = 0;
            match event {
                Event::Alloc(block) => live = live.saturating_add(blocks[block].bytes),
                Event::Free(block) => live = live.saturating_sub(blocks[block].bytes),
                Event::Scratch(kernel) => scratch = kernels[kernel].scratch_bytes,
                Event::Mark(mark) => {
                    if let Mark::Phase(next) = marks[mark].1 {
                        phase = next;
                    }
                }
            }
            visit(time, phase, live, scratch);
        }
    }

    pub(super) fn peak(&self, times: impl std::ops::RangeBounds<Time>) -> Peak {
        let mut peak = Peak::default();
        self.walk(|time, _, live, scratch| {
            if times.contains(&time) {
                peak.raise(time, live, scratch);
            }
        });
        peak
    }

    pub(super) fn by_phase(&self) -> BTreeMap<Phase, u64> {
        let mut peaks = BTreeMap::new();
        self.walk(|_, phase, live, scratch| {
            let peak = peaks.entry(phase).or_insert(0);
            *peak = live.saturating_add(scratch).max(*peak);
        });
        peaks
    }

    /// Those after `start`, up to and with `end`.
    pub(super) fn between(&self, start: Time, end: Time) -> impl Iterator<Item = Event> {
        let place = |time| self.events.partition_point(|&(at, _)| at <= time);
        self.events[place(start)..place(end)]
            .iter()
            .map(|&(_, event)| event)
    }

    /// What it asks for.
    pub(super) fn bytes(&self, event: Event) -> Option<u64> {
        match event {
            Event::Alloc(block) => Some(self.observed.blocks[block].bytes),
            Event::Scratch(kernel) => Some(self.observed.kernels[kernel].scratch_bytes),
            _ => None,
        }
    }

    /// Scratch is a block that lives for its instant.
    pub(super) fn recording(&self, kind: DeviceKind) -> Result<Recording> {
        let Observed {
            blocks,
            kernels,
            marks,
            repeats,
            recipe,
            ..
        } = self.observed;
        let mut builder = RecordingBuilder::new(RecordingKind::DryRun, Device::new(kind, 0));
        if kind != DeviceKind::Cpu {
            let mut settings = TorchSettings::default();
            settings.expandable_segments = Some(recipe.expandable_segments);
            builder.set_allocator(Allocator::Torch(settings));
        }
        let mut origins = HashMap::new();
        let mut stream_and_origin = |builder: &mut RecordingBuilder, event| match event {
            Event::Scratch(index) => {
                let kernel: &Kernel = &kernels[index];
                let key = (
                    None,
                    &kernel.module,
                    &kernel.operator,
                    Category::Temporaries,
                );
                let origin = origins.entry(key).or_insert_with(|| {
                    let name = format!("scratch of {}", kernel.operator);
                    builder.add_origin(Origin::of_python(
                        [],
                        Some(&kernel.module),
                        Some(&name),
                        Some(Category::Temporaries),
                    ))
                });
                (
                    kernel
                        .makes
                        .first()
                        .map_or(0, |&block| blocks[block].stream),
                    *origin,
                )
            }
            Event::Alloc(index) | Event::Free(index) | Event::Mark(index) => {
                let block = &blocks[index];
                let key = (
                    Some(block.stack),
                    &block.module,
                    &block.operator,
                    block.category,
                );
                (
                    block.stream,
                    *origins
                        .entry(key)
                        .or_insert_with(|| builder.add_origin(self.origin(block))),
                )
            }
        };
        let patterns = Vec::from_iter(
            repeats
                .iter()
                .filter_map(|it| Some((Pattern::of(it, self)?, it.apart))),
        );
        // A pattern stands for what was run apart, but for its results.
        let is_apart = |born, freed: Option<Time>| {
            let span = patterns[..patterns.partition_point(|(_, [start, _])| *start < born)].last();
            span.is_some_and(|(_, [_, end])| freed.is_some_and(|freed| freed <= *end))
        };
        let mut waiting = patterns.iter().map(|(pattern, _)| pattern).peekable();
        let mut placed = vec![0; blocks.len()];
        for &(time, event) in &self.events {
            if let Some(pattern) = waiting.next_if(|pattern| pattern.end < time) {
                pattern.add_to(&mut builder, &mut placed, &mut stream_and_origin);
            }
            match event {
                Event::Alloc(index) | Event::Free(index)
                    if is_apart(blocks[index].born, blocks[index].freed) => {}
                Event::Scratch(_) if is_apart(time, Some(time)) => {}
                Event::Alloc(index) => {
                    let (stream, origin) = stream_and_origin(&mut builder, event);
                    placed[index] = builder.alloc(blocks[index].bytes, stream, origin);
                }
                Event::Free(index) => builder.free(placed[index]),
                Event::Scratch(index) => {
                    let (stream, origin) = stream_and_origin(&mut builder, event);
                    let scratch = builder.alloc(kernels[index].scratch_bytes, stream, origin);
                    builder.free(scratch);
                }
                Event::Mark(index) => match marks[index].1 {
                    Mark::Step => builder.mark_step(),
                    Mark::EmptyCache => builder.empty_cache(),
                    _ => {}
                },
            }
        }
        builder.finish().map_err(AnalysisError::failed)
    }

    /// What lasts, and what the backward pass makes, is better known by its category than by its line.
    pub(super) fn origin(&self, block: &Block) -> Origin {
        let Observed { frames, stacks, .. } = self.observed;
        let stack = stacks[block.stack].iter().map(|&frame| &frames[frame]);
        let has_line = matches!(
            block.category,
            Category::Activations | Category::Temporaries
        );
        let stack = stack
            .filter(|_| has_line)
            .map(|(file, line, function)| (&**file, *line, &**function));
        let operator = Some(&*block.operator).filter(|name| has_line && !name.is_empty());
        Origin::of_python(stack, Some(&block.module), operator, Some(block.category))
    }
}
