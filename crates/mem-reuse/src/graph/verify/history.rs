//! What each stretch of a buffer's bytes holds, and who has used it since it was written.
//!
//! A whole encloses its parts as one stretch, so using it costs the same however deeply they are nested.

use std::collections::BTreeMap;
use std::ops::Range;

use kernel_graph::TensorId;

/// A kernel's position, and the name under which it uses the bytes.
pub(super) type Use = (u32, TensorId);

#[derive(Clone)]
pub(super) struct Stretch {
    bytes: Range<u64>,
    pub(super) tensor: TensorId,
    /// The stretches that it encloses, as indices of [`History::enclosed`].
    parts: Range<usize>,
    pub(super) uses: Vec<Use>,
    pub(super) updates: Vec<Use>,
}

impl Stretch {
    pub(super) fn has_parts(&self) -> bool {
        !self.parts.is_empty()
    }
}

/// Whether a walk goes on into a stretch's parts.
pub(super) enum Visit {
    Parts,
    SkipParts,
}

#[derive(Default)]
pub(super) struct History {
    /// By buffer and first byte.
    outermost: BTreeMap<(u32, u64), Stretch>,
    enclosed: Vec<Stretch>,
}

impl History {
    /// Cuts stretches at both ends of `bytes`, and returns the keys of those within.
    fn isolate(&mut self, buffer: u32, bytes: &Range<u64>) -> Range<(u32, u64)> {
        for cut in [bytes.start, bytes.end] {
            if let Some((_, stretch)) = self
                .outermost
                .range_mut((buffer, 0)..(buffer, cut))
                .next_back()
                && stretch.bytes.end > cut
            {
                let mut rest = stretch.clone();
                rest.bytes.start = cut;
                stretch.bytes.end = cut;
                self.outermost.insert((buffer, cut), rest);
            }
        }
        (buffer, bytes.start)..(buffer, bytes.end)
    }

    pub(super) fn outermost(
        &mut self,
        buffer: u32,
        bytes: &Range<u64>,
    ) -> impl Iterator<Item = &mut Stretch> {
        let keys = self.isolate(buffer, bytes);
        self.outermost.range_mut(keys).map(|(_, stretch)| stretch)
    }

    /// Visits the stretches that overlap `bytes`, each before its parts.
    pub(super) fn visit(
        &mut self,
        buffer: u32,
        bytes: &Range<u64>,
        mut visitor: impl FnMut(&Stretch) -> Visit,
    ) {
        let keys = self.isolate(buffer, bytes);
        let outermost = self.outermost.range(keys).map(|(_, stretch)| stretch);
        let mut pending: Vec<(&Stretch, Range<u64>)> = outermost
            .rev()
            .map(|stretch| (stretch, stretch.bytes.clone()))
            .collect();
        while let Some((stretch, within)) = pending.pop() {
            if let Visit::Parts = visitor(stretch) {
                let parts = &self.enclosed[stretch.parts.clone()];
                let first = parts.partition_point(|part| part.bytes.end <= within.start);
                let last = parts.partition_point(|part| part.bytes.start < within.end);
                for part in parts[first..last].iter().rev() {
                    pending.push((
                        part,
                        part.bytes.start.max(within.start)..part.bytes.end.min(within.end),
                    ));
                }
            }
        }
    }

    /// Every use of what lies in `bytes`.
    pub(super) fn uses(&mut self, buffer: u32, bytes: &Range<u64>) -> Vec<Use> {
        let mut uses = Vec::new();
        self.visit(buffer, bytes, |stretch| {
            uses.extend(&stretch.uses);
            Visit::Parts
        });
        uses
    }

    /// Writes `tensor` over `bytes`; with no position, before the first kernel.
    pub(super) fn replace(
        &mut self,
        buffer: u32,
        bytes: Range<u64>,
        tensor: TensorId,
        position: Option<u32>,
    ) {
        let keys = self.isolate(buffer, &bytes);
        self.outermost.extract_if(keys, |_, _| true).for_each(drop);
        self.insert(buffer, bytes, tensor, position, 0..0);
    }

    /// Makes what lies in `bytes` the parts of `whole`.
    pub(super) fn enclose(
        &mut self,
        buffer: u32,
        bytes: Range<u64>,
        whole: TensorId,
        position: u32,
    ) {
        let keys = self.isolate(buffer, &bytes);
        let first = self.enclosed.len();
        let parts = self.outermost.extract_if(keys, |_, _| true);
        self.enclosed.extend(parts.map(|(_, part)| part));
        self.insert(
            buffer,
            bytes,
            whole,
            Some(position),
            first..self.enclosed.len(),
        );
    }

    fn insert(
        &mut self,
        buffer: u32,
        bytes: Range<u64>,
        tensor: TensorId,
        position: Option<u32>,
        parts: Range<usize>,
    ) {
        let key = (buffer, bytes.start);
        let uses = position
            .map(|position| (position, tensor))
            .into_iter()
            .collect();
        self.outermost.insert(
            key,
            Stretch {
                bytes,
                tensor,
                parts,
                uses,
                updates: Vec::new(),
            },
        );
    }
}
