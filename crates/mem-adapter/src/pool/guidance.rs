//! What a stream's cache keeps for its advisor.

use std::ops::Range;

use super::advice::{Advisor, Spot};
use crate::ALIGNMENT;

/// What a cache keeps for its advisor.
pub(super) struct Guidance {
    pub(super) advisor: Box<dyn Advisor>,
    /// Its offsets in the common heap. It is no block: whatever is not in use is an ordinary hole.
    pub(super) region: Option<Range<u64>>,
    /// By spot, the [`Allocation::index`] of the block that was last put there.
    pub(super) occupants: Vec<u32>,
    /// The requests that it has labelled, and that are being placed with no lock held. The cache must stay for them.
    pub(super) unplaced: u32,
}

/// How many requests were advised, and how many of them went where the plan says.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) requests: u64,
    pub(super) followed: u64,
    /// How often the stream was waited for, only so that the pool would hold less.
    pub(super) frugal_waits: u64,
}

impl Guidance {
    pub(super) fn new(advisor: Box<dyn Advisor>) -> Self {
        Self {
            occupants: vec![0; advisor.spot_count() as usize],
            region: None,
            unplaced: 0,
            advisor,
        }
    }

    #[inline(always)]
    pub(super) fn range_of(&self, spot: Spot, size: u64) -> Option<Range<u64>> {
        let region = self.region.as_ref()?;
        let start = region.start.checked_add(spot.offset)?;
        let end = start.checked_add(size)?;
        (end <= region.end && start.is_multiple_of(ALIGNMENT)).then_some(start..end)
    }
}
