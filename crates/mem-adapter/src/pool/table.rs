//! Finds a stream's cache without writing to anything that threads share.

use std::ops::Index;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_abstraction::Stream;
use device_abstraction::raw::RawStream;
use parking_lot::{Mutex, MutexGuard};

use super::cache::StreamCache;

/// Where a cache lies in the table.
pub(super) type Slot = u16;

const SLOT_BITS: u32 = 11;
const SLOTS: usize = 1 << SLOT_BITS;
/// Half the slots stay free, so that a stream is found in a few probes.
pub(super) const MOST_STREAMS: usize = SLOTS / 2;
/// 2⁶⁴ over the golden ratio, which spreads handles that differ in few bits.
const HASH_FACTOR: u64 = 0x9E37_79B9_7F4A_7C15;
/// The key of an entry that no stream has.
const VACANT: usize = usize::MAX;

/// On cache lines of its own, so that two threads on two streams do not slow each other.
#[repr(align(128))]
struct Entry {
    /// Its stream's handle. It changes only under the cache's lock, so it can be trusted only there.
    key: AtomicUsize,
    cache: Mutex<StreamCache>,
}

/// An open-addressed table. Entries never move or go; a retired one stays, vacant, for a later stream.
pub(super) struct CacheTable(Box<[OnceLock<Box<Entry>>; SLOTS]>);

#[inline]
fn home(stream: RawStream) -> usize {
    ((stream.0 as u64).wrapping_mul(HASH_FACTOR) >> (64 - SLOT_BITS)) as usize
}

fn probes(stream: RawStream) -> impl Iterator<Item = usize> {
    (home(stream)..home(stream) + SLOTS).map(|slot| slot % SLOTS)
}

impl CacheTable {
    pub(super) fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; SLOTS]))
    }

    #[inline]
    pub(super) fn get(&self, slot: Slot) -> Option<&Mutex<StreamCache>> {
        Some(&self.0.get(usize::from(slot))?.get()?.cache)
    }

    /// The stream's slot and cache, if it has one.
    #[inline(always)]
    pub(super) fn lock(&self, stream: RawStream) -> Option<(Slot, MutexGuard<'_, StreamCache>)> {
        let mut slot = home(stream);
        let mut entry = &**self.0[slot].get()?;
        if entry.key.load(Ordering::Relaxed) != stream.0 {
            (slot, entry) = self.search(stream)?;
        }
        let cache = entry.cache.lock();
        (entry.key.load(Ordering::Relaxed) == stream.0).then_some((slot as Slot, cache))
    }

    #[cold]
    fn search(&self, stream: RawStream) -> Option<(usize, &Entry)> {
        let mut entries = probes(stream).map_while(|slot| Some((slot, &**self.0[slot].get()?)));
        entries.find(|(_, entry)| entry.key.load(Ordering::Relaxed) == stream.0)
    }

    /// Gives a cache to a stream that has none. The caller holds the central lock.
    pub(super) fn insert(&self, stream: &Stream) -> (Slot, MutexGuard<'_, StreamCache>) {
        let vacant = || {
            Box::new(Entry {
                key: AtomicUsize::new(VACANT),
                cache: Mutex::new(StreamCache::new()),
            })
        };
        let (slot, entry) = probes(stream.raw())
            .map(|slot| (slot, self.0[slot].get_or_init(vacant)))
            .find(|(_, entry)| entry.key.load(Ordering::Relaxed) == VACANT)
            .expect("half the slots are free");
        let mut cache = entry.cache.lock();
        cache.stream = Some(stream.clone());
        entry.key.store(stream.raw().0, Ordering::Relaxed);
        (slot as Slot, cache)
    }

    /// Frees the slot of a cache that holds nothing, and returns its stream.
    pub(super) fn vacate(
        &self,
        slot: Slot,
        mut cache: MutexGuard<'_, StreamCache>,
    ) -> Option<Stream> {
        if let Some(entry) = self.0[usize::from(slot)].get() {
            entry.key.store(VACANT, Ordering::Relaxed);
        }
        cache.reset()
    }
}

impl Index<Slot> for CacheTable {
    type Output = Mutex<StreamCache>;

    fn index(&self, slot: Slot) -> &Self::Output {
        self.get(slot).expect("a slot that was handed out stays")
    }
}
