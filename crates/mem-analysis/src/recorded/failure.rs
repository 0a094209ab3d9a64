//! Why the recorded job ran out of memory.

use std::sync::Arc;

use mem_trace::{Category, Recording, Room};
use serde::Serialize;

use super::categories::ByCategory;
use super::cause::{Cause, Figures};
use super::owners::{self, Holder};
use crate::units::{count, rough_size};

/// How many of the unused pieces an answer lists.
const PIECES_LISTED: usize = 32;

/// A request that the recorded job was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordedFailure {
    /// Its size.
    pub requested_bytes: u64,
    /// The line or operator that made it.
    pub requested_by: Arc<str>,
    /// Its stack, innermost first.
    pub stack: Vec<Arc<str>>,
    /// When, in events from the start.
    pub time: i64,
    /// How many requests were refused in all. This is the last.
    pub refusals: usize,
    /// How many allocations succeeded after it.
    pub allocations_after: usize,
    /// Whether the job went on with its work, as after a workspace that it can do without.
    pub survived: bool,
    /// What was live.
    pub live_bytes: u64,
    /// The part of that which was already freed, and waited for another stream.
    pub waiting_bytes: u64,
    /// What the allocator held.
    pub reserved_bytes: Option<u64>,
    /// The part of that which private pools held and did not use.
    pub private_unused_bytes: u64,
    /// What the driver had left.
    pub device_free_bytes: Option<u64>,
    /// How many pieces the unused part of the reserved memory lay in.
    pub unused_piece_count: Option<usize>,
    /// The largest of them.
    pub unused_pieces: Vec<u64>,
    /// Why it was refused.
    pub cause: Cause,
    /// That in words, with figures.
    pub cause_text: String,
    /// Who held the live bytes.
    pub owners: Vec<Holder>,
    /// What they were for, where the file shows that.
    pub by_category: Option<ByCategory>,
    #[serde(skip)]
    pub(crate) known_room: Option<Room>,
    /// The size of the card that ran the job.
    #[serde(skip)]
    pub(crate) card_bytes: Option<u64>,
}

impl RecordedFailure {
    pub(super) fn of(
        recording: &Recording,
        categories: &[Option<Category>],
        card_bytes: Option<u64>,
    ) -> Option<Self> {
        let refusal = recording.refusals().last()?;
        let origin = &recording.origins()[refusal.origin];
        let pieces = recording.unused_pieces(refusal.time);
        let figures = Figures {
            requested: refusal.bytes,
            live: recording
                .live_at(refusal.time)
                .map(|block| block.bytes)
                .sum(),
            reserved: recording.reserved_at(refusal.time),
            largest_piece: pieces.iter().flatten().copied().max().unwrap_or(0),
            device_free: refusal.device_free_bytes,
            private_unused: recording.private_unused_bytes(refusal.time),
            device: recording.device_bytes().or(card_bytes),
        };
        let (cause, cause_text) = match refusal.room {
            Some(room) => figures.explain_within(room),
            None => figures.explain(),
        };
        Some(Self {
            requested_bytes: refusal.bytes,
            requested_by: origin.name.clone(),
            stack: origin.stack.clone(),
            time: refusal.time,
            refusals: recording.refusals().len(),
            allocations_after: recording
                .allocations()
                .iter()
                .filter(|block| block.allocated_at > refusal.time)
                .count(),
            survived: refusal.was_survived,
            private_unused_bytes: figures.private_unused,
            card_bytes: figures.device,
            live_bytes: figures.live,
            waiting_bytes: recording
                .live_at(refusal.time)
                .filter(|block| block.freed_at <= refusal.time)
                .map(|block| block.bytes)
                .sum(),
            reserved_bytes: figures.reserved,
            device_free_bytes: figures.device_free,
            unused_piece_count: pieces.as_ref().map(Vec::len),
            unused_pieces: pieces.into_iter().flatten().take(PIECES_LISTED).collect(),
            cause,
            cause_text,
            owners: owners::by_name(recording, categories, refusal.time),
            by_category: ByCategory::at(recording, categories, refusal.time),
            known_room: refusal.room,
        })
    }

    /// What the job is known to have had: its allocator's memory, and the driver's free memory if that is given.
    pub(crate) fn room(&self) -> u64 {
        if let Some(room) = self.known_room {
            return room.bytes();
        }
        let held = self.reserved_bytes.unwrap_or(0).max(self.live_bytes);
        held.saturating_add(self.device_free_bytes.unwrap_or(0))
    }

    /// The live blocks and the request.
    pub(crate) fn needed(&self) -> u64 {
        self.live_bytes + self.requested_bytes
    }

    pub(crate) fn headline(&self) -> String {
        let mut text = format!(
            "{}: {} was refused ({}).",
            if self.survived {
                "The job survived a refusal"
            } else {
                "The job ran out of memory"
            },
            rough_size(self.requested_bytes),
            self.requested_by
        );
        if self.refusals > 1 {
            text += &format!(" That is the last of {} refusals.", count(self.refusals));
        }
        if self.allocations_after > 0 {
            text += &match self.allocations_after {
                1 => " It went on, with one more allocation.".into(),
                more => format!(" It went on, with {} more allocations.", count(more)),
            };
        }
        text
    }
}
