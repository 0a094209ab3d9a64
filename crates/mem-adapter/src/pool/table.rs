//! Finds a stream's lane without writing to anything that threads share.

use std::sync::OnceLock;

use device_abstraction::Stream;
use device_abstraction::raw::RawStream;
use parking_lot::Mutex;

use super::lane::Lane;

const SLOT_BITS: u32 = 11;
const SLOTS: usize = 1 << SLOT_BITS;
/// Half the slots stay empty, so that probes are short and always end.
pub(super) const MOST_STREAMS: usize = SLOTS / 2;

/// On cache lines of its own, so that two threads on two streams do not slow each other.
#[repr(align(128))]
struct Entry {
    stream: RawStream,
    lane: Mutex<Lane>,
}

/// An open-addressed table that only grows.
pub(super) struct LaneTable(Box<[OnceLock<Box<Entry>>]>);

impl LaneTable {
    pub(super) fn new() -> Self {
        Self((0..SLOTS).map(|_| OnceLock::new()).collect())
    }

    #[inline]
    pub(super) fn get(&self, slot: u16) -> Option<&Mutex<Lane>> {
        Some(&self.0.get(usize::from(slot))?.get()?.lane)
    }

    /// The stream's slot and lane, or else the slot that it would get.
    #[inline]
    pub(super) fn find(&self, stream: RawStream) -> Result<(u16, &Mutex<Lane>), u16> {
        let mut slot = ((stream.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS)) as usize;
        while let Some(entry) = self.0[slot].get() {
            if entry.stream == stream {
                return Ok((slot as u16, &entry.lane));
            }
            slot = (slot + 1) % SLOTS;
        }
        Err(slot as u16)
    }

    /// Fills the slot that `find` has just named. The caller holds the central lock.
    pub(super) fn insert(&self, slot: u16, stream: &Stream) -> &Mutex<Lane> {
        let entry = || Box::new(Entry { stream: stream.raw(), lane: Mutex::new(Lane::new(stream.clone())) });
        &self.0[usize::from(slot)].get_or_init(entry).lane
    }
}
