//! Writing patterns and reading them back, in stream order.
//!
//! The host compares late: only when the staging is full, and then the oldest part. Waiting after each
//! kernel would order all streams through the host, and hide the races that a bad plan has.

use std::collections::VecDeque;
use std::ops::Range;

use device_abstraction::{Context, DeviceAddress, DeviceBuffer, PinnedBuffer, Result, Stream};
use mem_recorder::Region;

use super::pattern::{Content, EDGE, Patterns, Segment, Value};
use super::{Corruption, Coverage, Culprit, Outcome};

const CHUNK_BYTES: usize = 1 << 20;
const MOST_CHUNKS: usize = 128;
const MOST_CHECKS_IN_A_CHUNK: usize = 2048;
/// How many of the buffers that start inside a sparse value one check looks for.
const PROBES: usize = 3;
/// Bytes enough to tell whose pattern they are.
const SIGNATURE: usize = 8;

/// A tensor or a workspace.
#[derive(Debug)]
struct Writer {
    name: String,
    kernel: Option<usize>,
    last_write: Option<(Region, bool)>,
}

/// Who reads what: a writer's index for the buffer, and a kernel's unless the step is over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub(super) buffer: usize,
    pub(super) kernel: Option<usize>,
}

#[derive(Debug)]
struct Check {
    /// Its place among all checks, in the order in which they were queued.
    number: u64,
    read: Read,
    step: u64,
    buffer_address: DeviceAddress,
    expected: Segment,
}

#[derive(Debug)]
struct Chunk {
    pinned: PinnedBuffer,
    used: usize,
    checks: Vec<Check>,
}

#[derive(Debug)]
pub(super) struct Checker {
    pub(super) step: u64,
    coverage: Coverage,
    patterns: Patterns,
    kernels: Vec<String>,
    writers: Vec<Writer>,
    /// Where planned buffers start, sorted. Of two that overlap, one holds the other's start.
    starts: Vec<DeviceAddress>,
    /// Each stream fills a chunk of its own.
    filling: Vec<(Stream, Chunk)>,
    full: VecDeque<Chunk>,
    checks: u64,
    first_failed: u64,
    pub(super) outcome: Outcome,
}

impl Checker {
    pub(super) fn new(context: &Context, coverage: Coverage) -> Result<Self> {
        Ok(Self {
            step: 0,
            coverage,
            patterns: Patterns::new(context)?,
            kernels: Vec::new(),
            writers: Vec::new(),
            starts: Vec::new(),
            filling: Vec::new(),
            full: VecDeque::new(),
            checks: 0,
            first_failed: u64::MAX,
            outcome: Outcome::default(),
        })
    }

    pub(super) fn add_kernel(&mut self, name: &str) -> usize {
        self.kernels.push(name.into());
        self.kernels.len() - 1
    }

    pub(super) fn add_writer(
        &mut self,
        name: String,
        kernel: Option<usize>,
        region: Region,
    ) -> usize {
        self.starts.push(region.address);
        self.writers.push(Writer {
            name,
            kernel,
            last_write: None,
        });
        self.writers.len() - 1
    }

    /// Call it once the writers are all added.
    pub(super) fn index(&mut self) {
        self.starts.sort_unstable();
        self.starts.dedup();
    }

    /// What `writer` puts in `buffer` in this step. A value that `lasts` is a weight's, and always sparse.
    pub(super) fn value(&mut self, writer: usize, buffer: &DeviceBuffer, lasts: bool) -> Content {
        let is_sparse = lasts || self.coverage == Coverage::Sampled;
        self.writers[writer].last_write = Some((buffer.into(), is_sparse));
        Content::of(Value::new(writer, self.step, buffer.len(), is_sparse))
    }

    pub(super) fn write(
        &mut self,
        stream: &Stream,
        buffer: &DeviceBuffer,
        content: &Content,
    ) -> Result<()> {
        content
            .0
            .iter()
            .try_for_each(|segment| self.patterns.write(stream, buffer, segment))
    }

    pub(super) fn check(
        &mut self,
        stream: &Stream,
        buffer: &DeviceBuffer,
        content: &Content,
        read: Read,
    ) -> Result<()> {
        for segment in &content.0 {
            for window in self.windows(buffer.address(), segment) {
                for at in window.clone().step_by(CHUNK_BYTES) {
                    let len = (window.end - at).min(CHUNK_BYTES as u64);
                    let expected = Segment {
                        at,
                        len,
                        from: segment.from + (at - segment.at),
                        value: segment.value,
                    };
                    let check = Check {
                        number: self.checks,
                        read,
                        step: self.step,
                        buffer_address: buffer.address(),
                        expected,
                    };
                    self.checks += 1;
                    let chunk = self.room(stream, len as usize)?;
                    stream.download(&buffer.slice(at, len)?, &mut chunk.pinned, chunk.used)?;
                    chunk.used += len as usize;
                    chunk.checks.push(check);
                }
            }
        }
        Ok(())
    }

    /// The parts of a segment to read: all of it, or its ends and some places where other buffers start.
    fn windows(&self, base: DeviceAddress, segment: &Segment) -> Vec<Range<u64>> {
        let start = segment.at;
        let end = segment.at + segment.len;
        if !segment.value.is_sparse || segment.len <= 4 * EDGE {
            return std::iter::once(start..end).collect();
        }
        let [first, last] = [start + EDGE, end - EDGE].map(|at| {
            self.starts
                .partition_point(|&other| other < base.offset(at))
        });
        let inside = &self.starts[first..last];
        let probes = inside
            .iter()
            .cycle()
            .skip(self.checks as usize % inside.len().max(1));
        let probes = probes
            .take(inside.len().min(PROBES))
            .map(|other| other.get() - base.get());
        [start, end - EDGE]
            .into_iter()
            .chain(probes)
            .map(|at| at..at + EDGE)
            .collect()
    }

    fn room(&mut self, stream: &Stream, len: usize) -> Result<&mut Chunk> {
        if let Some(at) = self.filling.iter().position(|(owner, _)| owner == stream) {
            let chunk = &self.filling[at].1;
            if chunk.used + len <= CHUNK_BYTES && chunk.checks.len() < MOST_CHECKS_IN_A_CHUNK {
                return Ok(&mut self.filling[at].1);
            }
            self.full.push_back(self.filling.swap_remove(at).1);
        }
        let is_at_limit = self.full.len() + self.filling.len() >= MOST_CHUNKS;
        let pinned = match self.full.pop_front_if(|_| is_at_limit) {
            Some(oldest) => self.compare(oldest)?,
            None => stream.context().alloc_pinned(CHUNK_BYTES)?,
        };
        Ok(&mut self
            .filling
            .push_mut((
                stream.clone(),
                Chunk {
                    pinned,
                    used: 0,
                    checks: Vec::new(),
                },
            ))
            .1)
    }

    /// Waits for every check that is queued.
    pub(super) fn drain(&mut self) -> Result<()> {
        self.full
            .extend(self.filling.drain(..).map(|(_, chunk)| chunk));
        while let Some(chunk) = self.full.pop_front() {
            self.compare(chunk)?;
        }
        Ok(())
    }

    fn compare(
        &mut self,
        Chunk {
            mut pinned, checks, ..
        }: Chunk,
    ) -> Result<PinnedBuffer> {
        let mut rest = &*pinned.bytes()?;
        for check in checks {
            let Segment {
                len, value, from, ..
            } = check.expected;
            let (found, later) = rest.split_at(len as usize);
            rest = later;
            self.outcome.checked_bytes += len;
            let right = self.patterns.agreement(value, from, found);
            if right < found.len() && check.number < self.first_failed {
                self.first_failed = check.number;
                self.outcome.corruption =
                    Some(self.diagnose(&check, right as u64, &found[right..]));
            }
        }
        Ok(pinned)
    }

    /// Finds whose pattern the `wrong` bytes are, which start `right` bytes into the check.
    fn diagnose(&self, check: &Check, right: u64, wrong: &[u8]) -> Corruption {
        let offset = check.expected.at + right;
        let address = check.buffer_address.offset(offset);
        let name = |kernel: Option<usize>| kernel.map(|kernel| self.kernels[kernel].clone());
        let likeness = |(index, writer): (usize, &Writer)| {
            let (region, is_sparse) = writer
                .last_write
                .filter(|(region, _)| region.contains(address))?;
            let from = address.get() - region.address.get();
            let wrong = &wrong[..wrong
                .len()
                .min(SIGNATURE)
                .min((region.size - from) as usize)];
            let is_from = |step| {
                self.patterns.agreement(
                    Value::new(index, step, region.size, is_sparse),
                    from,
                    wrong,
                ) == wrong.len()
            };
            let is_suspect = index != check.expected.value.writer;
            (is_suspect && (check.step.saturating_sub(1)..=check.step).any(is_from))
                .then_some((wrong.len(), index))
        };
        let culprit = self
            .writers
            .iter()
            .enumerate()
            .filter_map(likeness)
            .max()
            .map(|(_, index)| &self.writers[index]);
        Corruption {
            tensor: self.writers[check.read.buffer].name.clone(),
            offset,
            address,
            step: check.step,
            reader: name(check.read.kernel),
            culprit: culprit.map(|writer| Culprit {
                kernel: name(writer.kernel),
                buffer: writer.name.clone(),
            }),
        }
    }
}
