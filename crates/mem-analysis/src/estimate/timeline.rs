//! A dry run's blocks in the order of time: as a recording, and as peaks.

use std::collections::BTreeMap;

use mem_trace::{Category, Origin};

use super::observed::{Block, Mark, Observed, Phase, Time};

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
    pub(super) observed: &'a Observed,
    pub(super) events: Vec<(Time, Event)>,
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
