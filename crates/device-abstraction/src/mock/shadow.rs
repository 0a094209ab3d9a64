//! Race detection by vector clocks. Timeline 0 is the host, and each stream has a timeline of its own.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::intervals::Intervals;

pub(super) const HOST: usize = 0;

/// For each timeline, how many of its tasks are known to be finished.
#[derive(Clone, Default)]
pub(super) struct Clock(SmallVec<[u64; 12]>);

impl Clock {
    pub(super) fn get(&self, timeline: usize) -> u64 {
        self.0.get(timeline).copied().unwrap_or(0)
    }

    pub(super) fn tick(&mut self, timeline: usize) -> u64 {
        self.grow(timeline + 1);
        self.0[timeline] += 1;
        self.0[timeline]
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(own, other)| *own = (*own).max(*other));
    }

    fn grow(&mut self, timelines: usize) {
        if self.0.len() < timelines {
            self.0.resize(timelines, 0);
        }
    }
}

#[derive(Clone)]
pub(super) enum Label {
    Operation(&'static str),
    Kernel(Arc<str>),
}

/// One task of one timeline.
#[derive(Clone)]
pub(super) struct Stamp {
    pub(super) timeline: usize,
    pub(super) tick: u64,
    pub(super) label: Label,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label {
            Label::Operation(operation) => f.write_str(operation)?,
            Label::Kernel(name) => write!(f, "kernel {name}")?,
        }
        if self.timeline == HOST {
            f.write_str(" by the host")
        } else {
            write!(f, " on stream {}", self.timeline - 1)
        }
    }
}

/// A task, with all that is ordered before it.
pub(super) struct Actor {
    pub(super) stamp: Stamp,
    pub(super) clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Read,
    Write,
    /// A read that is not checked for races.
    Peek,
    /// A write that is not checked for races.
    Poke,
}

impl Mode {
    pub(super) fn verb(self) -> &'static str {
        if matches!(self, Self::Read | Self::Peek) {
            "reads"
        } else {
            "writes"
        }
    }
}

#[derive(Clone, Default)]
struct History {
    write: Option<Stamp>,
    /// The last read by each timeline since that write.
    reads: SmallVec<[Stamp; 1]>,
}

/// The last accesses to each byte of one allocation.
pub(super) struct Shadow(Intervals<History>);

impl Shadow {
    pub(super) fn new() -> Self {
        Self(Intervals::new(History::default()))
    }

    /// Records an access. Returns the first earlier one that it races with, and where.
    pub(super) fn access(
        &mut self,
        actor: &Actor,
        mode: Mode,
        range: Range<u64>,
    ) -> Option<(u64, Stamp, Mode)> {
        if matches!(mode, Mode::Peek | Mode::Poke) {
            return None;
        }
        let conflict = self.0.runs(range.clone()).find_map(|(offset, history)| {
            let write = history.write.iter().map(|stamp| (stamp, Mode::Write));
            let reads = history
                .reads
                .iter()
                .filter(|_| mode == Mode::Write)
                .map(|stamp| (stamp, Mode::Read));
            let (stamp, mode) = write
                .chain(reads)
                .find(|(stamp, _)| stamp.tick > actor.clock.get(stamp.timeline))?;
            Some((offset, stamp.clone(), mode))
        });
        if mode == Mode::Write {
            self.0.set(
                range,
                History {
                    write: Some(actor.stamp.clone()),
                    reads: SmallVec::new(),
                },
            );
        } else {
            self.0.update(range, |history| {
                history
                    .reads
                    .retain(|read| read.timeline != actor.stamp.timeline);
                history.reads.push(actor.stamp.clone());
            });
        }
        conflict
    }
}
