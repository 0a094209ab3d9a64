//! The live bytes of several pools together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The live bytes of several pools together. Their joint peak is not the sum of their peaks.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    live: AtomicU64,
    peak: AtomicU64,
}

impl Meter {
    /// The bytes that the pools' live blocks asked for.
    pub fn live_bytes(&self) -> u64 {
        self.0.live.load(Ordering::Relaxed)
    }

    /// The most that this has been.
    pub fn peak_live_bytes(&self) -> u64 {
        self.0.peak.load(Ordering::Relaxed)
    }

    pub(super) fn add(&self, bytes: u64) {
        let live = self
            .0
            .live
            .fetch_add(bytes, Ordering::Relaxed)
            .wrapping_add(bytes);
        self.0.peak.fetch_max(live, Ordering::Relaxed);
    }

    pub(super) fn subtract(&self, bytes: u64) {
        self.0.live.fetch_sub(bytes, Ordering::Relaxed);
    }
}
