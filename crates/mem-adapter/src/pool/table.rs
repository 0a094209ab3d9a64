//! Finds a stream's lane without writing to anything that threads share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_abstraction::Stream;
use device_abstraction::raw::RawStream;
use parking_lot::{Mutex, MutexGuard};

use super::lane::Lane;

const SLOT_BITS: u32 = 11;
const SLOTS: usize = 1 << SLOT_BITS;
/// Half the slots stay free, so that a stream is found in a few probes.
pub(super) const MOST_STREAMS: usize = SLOTS / 2;
/// The key of an entry that no stream has.
const VACANT: usize = usize::MAX;

/// On cache lines of its own, so that two threads on two streams do not slow each other.
#[repr(align(128))]
struct Entry {
    /// Its stream's handle. It changes only under the lane's lock, so it can be trusted only there.
    key: AtomicUsize,
    lane: Mutex<Lane>,
}

/// An open-addressed table. Entries never move or go; a retired one stays, vacant, for a later stream.
pub(super) struct LaneTable(Box<[OnceLock<Box<Entry>>; SLOTS]>);

#[inline]
fn home(stream: RawStream) -> usize {
    ((stream.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS)) as usize
}

fn probes(stream: RawStream) -> impl Iterator<Item = usize> {
    (home(stream)..home(stream) + SLOTS).map(|slot| slot % SLOTS)
}

impl LaneTable {
    pub(super) fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; SLOTS]))
    }

    #[inline]
    pub(super) fn get(&self, slot: u16) -> Option<&Mutex<Lane>> {
        Some(&self.0.get(usize::from(slot))?.get()?.lane)
    }

    /// The stream's slot and lane, if it has one.
    #[inline(always)]
    pub(super) fn lock(&self, stream: RawStream) -> Option<(u16, MutexGuard<'_, Lane>)> {
        let mut slot = home(stream);
        let mut entry = &**self.0[slot].get()?;
        if entry.key.load(Ordering::Relaxed) != stream.0 {
            (slot, entry) = self.search(stream)?;
        }
        let lane = entry.lane.lock();
        (entry.key.load(Ordering::Relaxed) == stream.0).then_some((slot as u16, lane))
    }

    #[cold]
    fn search(&self, stream: RawStream) -> Option<(usize, &Entry)> {
        let mut entries = probes(stream).map_while(|slot| Some((slot, &**self.0[slot].get()?)));
        entries.find(|(_, entry)| entry.key.load(Ordering::Relaxed) == stream.0)
    }

    /// Gives a lane to a stream that has none. The caller holds the central lock.
    pub(super) fn insert(&self, stream: &Stream) -> (u16, MutexGuard<'_, Lane>) {
        let vacant = || {
            Box::new(Entry {
                key: AtomicUsize::new(VACANT),
                lane: Mutex::new(Lane::new(None)),
            })
        };
        let (slot, entry) = probes(stream.raw())
            .map(|slot| (slot, self.0[slot].get_or_init(vacant)))
            .find(|(_, entry)| entry.key.load(Ordering::Relaxed) == VACANT)
            .expect("half the slots are free");
        let mut lane = entry.lane.lock();
        lane.stream = Some(stream.clone());
        entry.key.store(stream.raw().0, Ordering::Relaxed);
        (slot as u16, lane)
    }

    /// Lets go of the stream of a lane that holds nothing. Its new heaps refuse the blocks of the old ones.
    pub(super) fn vacate(&self, slot: u16, mut lane: MutexGuard<'_, Lane>) {
        if let Some(entry) = self.0[usize::from(slot)].get() {
            entry.key.store(VACANT, Ordering::Relaxed);
        }
        *lane = Lane::new(None);
    }
}
