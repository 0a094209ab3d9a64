//! The bytes of one allocation, kept only where they were written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::intervals::Intervals;

const CHUNK: u64 = 64 << 10;

/// A longer write is not shared, as one chunk of it would keep all of it.
const MOST_SHARED_BYTES: usize = 1 << 20;

enum Chunk {
    Own(Box<[u8]>),
    /// A whole chunk, from this offset in bytes that others may hold too.
    Shared(Arc<[u8]>, usize),
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes, start) => &bytes[*start..][..CHUNK as usize],
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(..) => {
                *self = Self::Own(self.bytes().into());
                self.bytes_mut()
            }
        }
    }
}

/// A copy of the host's bytes that were written last. A self-check writes gigabytes from one small table, and
/// chunks that share it need no memory of their own.
#[derive(Default)]
pub(super) struct LastSource {
    address: usize,
    bytes: Arc<[u8]>,
}

impl LastSource {
    /// Bytes that equal `data` from the given offset on.
    fn share(&mut self, data: &[u8]) -> (&Arc<[u8]>, usize) {
        let address = data.as_ptr().addr();
        let start = address.wrapping_sub(self.address);
        if !(self.bytes.get(start..)).is_some_and(|rest| rest.starts_with(data)) {
            *self = Self {
                address,
                bytes: data.into(),
            };
        }
        (&self.bytes, address - self.address)
    }
}

pub(super) struct Storage {
    len: u64,
    /// Written chunks, by their offset.
    chunks: BTreeMap<u64, Chunk>,
    /// The value of every byte outside those chunks.
    background: Intervals<u8>,
}

/// Cuts a range at chunk borders: each chunk's offset, the part within it, and the part within the range.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + len as u64;
    (offset - offset % CHUNK..end)
        .step_by(CHUNK as usize)
        .map(move |chunk| {
            let from = offset.max(chunk);
            let to = end.min(chunk + CHUNK);
            (
                chunk,
                (from - chunk) as usize..(to - chunk) as usize,
                (from - offset) as usize..(to - offset) as usize,
            )
        })
}

fn read_background(background: &Intervals<u8>, offset: u64, data: &mut [u8]) {
    let mut runs = background
        .runs(offset..offset + data.len() as u64)
        .peekable();
    while let Some((start, &value)) = runs.next() {
        let end = runs
            .peek()
            .map_or(data.len(), |(next, _)| (next - offset) as usize);
        data[(start - offset) as usize..end].fill(value);
    }
}

impl Storage {
    pub(super) fn new(len: u64, poison: u8) -> Self {
        Self {
            len,
            chunks: BTreeMap::new(),
            background: Intervals::new(poison),
        }
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        self.chunks
            .values()
            .map(|chunk| chunk.bytes().len() as u64)
            .sum()
    }

    pub(super) fn read(&self, offset: u64, data: &mut [u8]) {
        for (chunk, inside, part) in pieces(offset, data.len()) {
            match self.chunks.get(&chunk) {
                Some(bytes) => data[part].copy_from_slice(&bytes.bytes()[inside]),
                None => read_background(
                    &self.background,
                    chunk + inside.start as u64,
                    &mut data[part],
                ),
            }
        }
    }

    /// The one value of all these bytes, if none of them is in a written chunk.
    pub(super) fn uniform(&self, range: Range<u64>) -> Option<u8> {
        let mut written = self
            .chunks
            .range(range.start - range.start % CHUNK..range.end);
        let mut values = self.background.runs(range).map(|(_, &value)| value);
        let first = values.next()?;
        (written.next().is_none() && values.all(|value| value == first)).then_some(first)
    }

    pub(super) fn write(&mut self, offset: u64, data: &[u8], last: &mut LastSource) {
        let is_shared = (CHUNK as usize..=MOST_SHARED_BYTES).contains(&data.len());
        let shared = is_shared.then(|| last.share(data));
        for (chunk, inside, part) in pieces(offset, data.len()) {
            let start = part.start;
            let part = &data[part];
            // Copying memory that was never written must not make it resident.
            if part.len() == CHUNK as usize && part[1..] == part[..part.len() - 1] {
                self.fill(chunk..chunk + CHUNK, part[0]);
                continue;
            }
            if let Some((bytes, at)) = shared.filter(|_| part.len() == CHUNK as usize) {
                self.chunks
                    .insert(chunk, Chunk::Shared(bytes.clone(), at + start));
                continue;
            }
            let bytes = self.chunks.entry(chunk).or_insert_with(|| {
                let mut bytes = vec![0; CHUNK.min(self.len - chunk) as usize];
                read_background(&self.background, chunk, &mut bytes);
                Chunk::Own(bytes.into())
            });
            bytes.bytes_mut()[inside].copy_from_slice(part);
        }
    }

    pub(super) fn fill(&mut self, range: Range<u64>, value: u8) {
        let met = range.start - range.start % CHUNK..range.end;
        let covered = self.chunks.extract_if(met, |&chunk, bytes| {
            let from = range.start.saturating_sub(chunk) as usize;
            let to = (range.end - chunk).min(bytes.bytes().len() as u64) as usize;
            let whole = to - from == bytes.bytes().len();
            if !whole {
                bytes.bytes_mut()[from..to].fill(value);
            }
            whole
        });
        covered.for_each(drop);
        self.background.set(range, value);
    }
}
