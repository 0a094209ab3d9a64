//! Keeps a recording in step with the totals of a profile, which lists only some blocks.

use super::RecordingBuilder;
use crate::block::Allocation;

impl RecordingBuilder {
    /// The file says that `total` bytes are live now. What its blocks do not explain was held before, if this
    /// is the first total, or else came or went without a row of its own.
    pub fn match_total(&mut self, total: u64) {
        let is_first = !std::mem::replace(&mut self.totals.is_seen, true);
        let missing = u128::from(total).saturating_sub(self.live_bytes) as u64;
        if missing > 0 {
            let (born, origin) = if is_first {
                (0, Self::HELD_BEFORE)
            } else {
                (self.tick(), Self::UNLISTED)
            };
            let index = self.push(missing, born, 0, origin);
            self.totals.unlisted.push(index);
        }
        let excess = u64::try_from(self.live_bytes - u128::from(total)).unwrap_or(u64::MAX);
        if self.free_from_unlisted(excess) > 0 {
            self.totals.short += 1;
        }
    }

    /// Frees a block whose allocation the file does not show.
    pub fn free_unlisted(&mut self, bytes: u64) {
        if self.totals.is_seen {
            self.free_from_unlisted(bytes);
        } else {
            let index = self.push(bytes, 0, 0, Self::HELD_BEFORE);
            self.free(index);
        }
    }

    /// Returns the bytes that were not there to free.
    fn free_from_unlisted(&mut self, mut bytes: u64) -> u64 {
        while bytes > 0
            && let Some(mut index) = self.totals.unlisted.pop()
        {
            let blocks = &mut self.recording.allocations;
            if blocks[index].bytes > bytes {
                blocks[index].bytes -= bytes;
                self.totals.unlisted.push(index);
                blocks.push(Allocation {
                    bytes,
                    ..blocks[index].clone()
                });
                index = blocks.len() - 1;
            }
            bytes -= blocks[index].bytes;
            self.free(index);
        }
        bytes
    }
}
