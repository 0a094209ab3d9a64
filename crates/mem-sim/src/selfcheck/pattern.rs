//! What a buffer should hold.
//!
//! Every pattern is a window on one table of random bytes. So writing one is an upload from memory that
//! never changes, which no stream has to wait for, and checking one is a comparison of slices.

use std::ops::Range;

use device_abstraction::{Context, DeviceBuffer, PinnedBuffer, Result, Stream};

/// A prime, so that no stride of a real tensor maps a pattern onto itself.
const PERIOD: u64 = 1_048_573;
/// How much of each end of a sparse value is patterned. One byte repeated fills the rest.
pub(super) const EDGE: u64 = 256;

/// The bytes of one write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    /// An index among the checker's writers.
    pub(super) writer: usize,
    pub(super) len: u64,
    pub(super) is_sparse: bool,
    key: u64,
}

enum Source {
    Table(usize),
    Byte(u8),
}

impl Value {
    pub(super) fn new(writer: usize, step: u64, len: u64, is_sparse: bool) -> Self {
        let key = fastrand::Rng::with_seed(step.rotate_left(32) ^ writer as u64).u64(..PERIOD);
        Self {
            writer,
            len,
            is_sparse: is_sparse && len > 4 * EDGE,
            key,
        }
    }

    /// Cuts `range` into stretches that each have one source.
    fn stretches(self, mut range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Source)> {
        let middle = if self.is_sparse {
            EDGE..self.len - EDGE
        } else {
            0..0
        };
        std::iter::from_fn(move || {
            let start = Some(range.start).filter(|_| !range.is_empty())?;
            let index = (self.key + start % PERIOD) % PERIOD;
            let (end, source) = match start {
                _ if middle.contains(&start) => {
                    (middle.end, Source::Byte((self.key % 254) as u8 + 1))
                }
                _ if start < middle.start => (
                    middle.start.min(start + PERIOD - index),
                    Source::Table(index as usize),
                ),
                _ => (start + PERIOD - index, Source::Table(index as usize)),
            };
            range.start = end.min(range.end);
            Some((start..range.start, source))
        })
    }
}

/// `len` bytes of a value, from `from` on, that lie at `at` in a tensor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) at: u64,
    pub(super) len: u64,
    pub(super) value: Value,
    pub(super) from: u64,
}

/// What a tensor holds.
#[derive(Clone, Debug, Default)]
pub(super) struct Content(pub(super) Vec<Segment>);

impl Content {
    pub(super) fn of(value: Value) -> Self {
        Self(vec![Segment {
            at: 0,
            len: value.len,
            value,
            from: 0,
        }])
    }

    /// The part in `range`, moved to start at `to`.
    pub(super) fn part(&self, range: Range<u64>, to: u64) -> Self {
        let cut = |segment: &Segment| {
            let start = segment.at.max(range.start);
            let end = (segment.at + segment.len).min(range.end);
            (start < end).then(|| Segment {
                at: start - range.start + to,
                len: end - start,
                from: segment.from + (start - segment.at),
                value: segment.value,
            })
        };
        Self(self.0.iter().filter_map(cut).collect())
    }

    pub(super) fn erase(&mut self, range: Range<u64>) {
        let after = self.part(range.end..u64::MAX, range.end);
        *self = self.part(0..range.start, 0);
        self.0.extend(after.0);
    }

    /// Lays the first `len` bytes of `other` over it, at `at`.
    pub(super) fn splice(&mut self, at: u64, len: u64, other: &Self) {
        self.erase(at..at + len);
        self.0.extend(other.part(0..len, at).0);
    }
}

#[derive(Debug)]
pub(super) struct Patterns {
    table: Vec<u8>,
    pinned: PinnedBuffer,
}

impl Patterns {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let mut table = vec![0; PERIOD as usize];
        let mut pinned = context.alloc_pinned(PERIOD as usize)?;
        fastrand::Rng::with_seed(0).fill(&mut table);
        pinned.bytes()?.copy_from_slice(&table);
        Ok(Self { table, pinned })
    }

    pub(super) fn write(
        &mut self,
        stream: &Stream,
        buffer: &DeviceBuffer,
        segment: &Segment,
    ) -> Result<()> {
        for (range, source) in segment
            .value
            .stretches(segment.from..segment.from + segment.len)
        {
            let piece = buffer.slice(
                segment.at + (range.start - segment.from),
                range.end - range.start,
            )?;
            match source {
                Source::Table(index) => stream.upload(&mut self.pinned, index, &piece)?,
                Source::Byte(byte) => stream.fill(&piece, byte)?,
            }
        }
        Ok(())
    }

    /// How many of the first bytes of `found` are those of `value` from `from` on.
    pub(super) fn agreement(&self, value: Value, from: u64, found: &[u8]) -> usize {
        let differs = |(range, source): (Range<u64>, Source)| {
            let start = (range.start - from) as usize;
            let found = &found[start..(range.end - from) as usize];
            let within = match source {
                Source::Table(index) if *found == self.table[index..][..found.len()] => None,
                Source::Table(index) => found
                    .iter()
                    .zip(&self.table[index..])
                    .position(|(a, b)| a != b),
                Source::Byte(byte) => found.iter().position(|&other| other != byte),
            };
            within.map(|within| start + within)
        };
        value
            .stretches(from..from + found.len() as u64)
            .find_map(differs)
            .unwrap_or(found.len())
    }
}
