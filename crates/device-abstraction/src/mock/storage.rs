//! The bytes of one allocation, kept only where they were written.

use std::collections::BTreeMap;
use std::ops::Range;

use super::intervals::Intervals;

const CHUNK: u64 = 64 << 10;

pub(super) struct Storage {
    len: u64,
    /// Written chunks, by their offset.
    chunks: BTreeMap<u64, Box<[u8]>>,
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
        self.chunks.values().map(|chunk| chunk.len() as u64).sum()
    }

    pub(super) fn read(&self, offset: u64, data: &mut [u8]) {
        for (chunk, inside, part) in pieces(offset, data.len()) {
            match self.chunks.get(&chunk) {
                Some(bytes) => data[part].copy_from_slice(&bytes[inside]),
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

    pub(super) fn write(&mut self, offset: u64, data: &[u8]) {
        for (chunk, inside, part) in pieces(offset, data.len()) {
            let part = &data[part];
            // Copying memory that was never written must not make it resident.
            if part.len() == CHUNK as usize && part[1..] == part[..part.len() - 1] {
                self.fill(chunk..chunk + CHUNK, part[0]);
                continue;
            }
            let bytes = self.chunks.entry(chunk).or_insert_with(|| {
                let mut bytes = vec![0; CHUNK.min(self.len - chunk) as usize];
                read_background(&self.background, chunk, &mut bytes);
                bytes.into()
            });
            bytes[inside].copy_from_slice(part);
        }
    }

    pub(super) fn fill(&mut self, range: Range<u64>, value: u8) {
        let met = range.start - range.start % CHUNK..range.end;
        let covered = self.chunks.extract_if(met, |&chunk, bytes| {
            let from = range.start.saturating_sub(chunk) as usize;
            let to = (range.end - chunk).min(bytes.len() as u64) as usize;
            let whole = to - from == bytes.len();
            if !whole {
                bytes[from..to].fill(value);
            }
            whole
        });
        covered.for_each(drop);
        self.background.set(range, value);
    }
}
