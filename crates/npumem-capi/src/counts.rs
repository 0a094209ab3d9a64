//! The statistics that PyTorch's allocators keep. Any thread updates them, with no lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use npumem::adapter::{PoolStats, align_up};
use parking_lot::Mutex;

use crate::numbers::{NpumemCount, NpumemCounts};

/// Up to this size, PyTorch counts a block as small.
const SMALL_BYTES: u64 = 1 << 20;
/// All blocks, the small ones and the large ones.
const CLASSES: usize = 3;
/// Those of [`NpumemCounts`] that are kept by class, in its order.
const FIGURES: usize = 5;

type Table<T> = [[T; CLASSES]; FIGURES];

/// Sums over small blocks, and over large ones.
#[derive(Debug, Default)]
struct Tally([Sums; 2]);

#[derive(Debug, Default)]
struct Sums {
    blocks: AtomicU64,
    bytes: AtomicU64,
    requested_bytes: AtomicU64,
}

impl Tally {
    #[inline]
    fn add(&self, padded_bytes: u64, padding_bytes: u64) {
        let bytes = align_up(padded_bytes).unwrap_or(u64::MAX);
        let sums = &self.0[usize::from(bytes > SMALL_BYTES)];
        sums.blocks.fetch_add(1, Relaxed);
        sums.bytes.fetch_add(bytes, Relaxed);
        (sums.requested_bytes).fetch_add(padded_bytes - padding_bytes, Relaxed);
    }

    #[inline]
    fn by_class(&self, sum: impl Fn(&Sums) -> &AtomicU64) -> [u64; CLASSES] {
        let [small, large] = [&self.0[0], &self.0[1]].map(|sums| sum(sums).load(Relaxed));
        [small.wrapping_add(large), small, large]
    }
}

/// Each figure is the difference of two sums that only grow.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    padding_bytes: u64,
    allocated: Tally,
    freed: Tally,
    /// Freed blocks that had to wait for other streams, and those of them that no longer do.
    delayed: Tally,
    reclaimed: Tally,
    trimmed_bytes: AtomicU64,
    peaks: Table<AtomicU64>,
    /// The figures when their sums were last reset.
    baseline: Mutex<NpumemCounts>,
}

impl Counts {
    /// Each size that it is given includes `padding_bytes`.
    pub(crate) fn new(padding_bytes: u64) -> Self {
        Self {
            padding_bytes,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn allocate(&self, bytes: u64) {
        self.allocated.add(bytes, self.padding_bytes);
        let levels = self.flows().into_iter().flatten().map(level);
        for (level, peak) in levels.zip(self.peaks.as_flattened()) {
            if level > peak.load(Relaxed) {
                peak.fetch_max(level, Relaxed);
            }
        }
    }

    /// A block that `must_wait` for other streams stays active until it is reclaimed.
    #[inline]
    pub(crate) fn free(&self, bytes: u64, must_wait: bool) {
        self.freed.add(bytes, self.padding_bytes);
        if must_wait {
            self.delayed.add(bytes, self.padding_bytes);
        }
    }

    pub(crate) fn reclaim(&self, bytes: u64) {
        self.reclaimed.add(bytes, self.padding_bytes);
    }

    pub(crate) fn trim(&self, bytes: u64) {
        self.trimmed_bytes.fetch_add(bytes, Relaxed);
    }

    /// What has entered each figure, and what has left it.
    #[inline]
    fn flows(&self) -> Table<(u64, u64)> {
        let flows = |sum: fn(&Sums) -> &AtomicU64| {
            // In this order, another thread's calls in between can only lower a level, and so raise no peak.
            let [allocated, delayed, freed, reclaimed] =
                [&self.allocated, &self.delayed, &self.freed, &self.reclaimed]
                    .map(|it| it.by_class(sum));
            let reusable = |class: usize| {
                let at_once = freed[class].wrapping_sub(delayed[class]);
                at_once.wrapping_add(reclaimed[class])
            };
            let live = std::array::from_fn(|class| (allocated[class], freed[class]));
            (
                live,
                std::array::from_fn(|class| (allocated[class], reusable(class))),
            )
        };
        let (allocation, active) = flows(|sums| &sums.blocks);
        let (allocated_bytes, active_bytes) = flows(|sums| &sums.bytes);
        let (_, requested_bytes) = flows(|sums| &sums.requested_bytes);
        [
            allocation,
            allocated_bytes,
            requested_bytes,
            active,
            active_bytes,
        ]
    }

    fn since_the_start(&self, pool: &PoolStats, refusals: u64) -> NpumemCounts {
        let flows = self.flows();
        let figure = |figure: usize| {
            std::array::from_fn(|class| NpumemCount {
                current: level(flows[figure][class]),
                peak: self.peaks[figure][class].load(Relaxed),
                allocated: flows[figure][class].0,
                freed: flows[figure][class].1,
            })
        };
        let [
            allocation,
            allocated_bytes,
            requested_bytes,
            active,
            active_bytes,
        ] = std::array::from_fn(figure);
        // Only a trim lowers what the pool holds.
        let trimmed_bytes = self.trimmed_bytes.load(Relaxed);
        NpumemCounts {
            allocation,
            allocated_bytes,
            requested_bytes,
            active,
            active_bytes,
            reserved_bytes: NpumemCount {
                current: pool.reserved_bytes,
                peak: pool.peak_reserved_bytes,
                allocated: pool.reserved_bytes.wrapping_add(trimmed_bytes),
                freed: trimmed_bytes,
            },
            refusals,
        }
    }

    pub(crate) fn read(&self, pool: &PoolStats, refusals: u64) -> NpumemCounts {
        let mut counts = self.since_the_start(pool, refusals);
        let mut baseline = *self.baseline.lock();
        for (count, base) in counts.each_mut().zip(baseline.each_mut()) {
            count.allocated = level((count.allocated, base.allocated));
            count.freed = level((count.freed, base.freed));
        }
        counts.refusals = level((counts.refusals, baseline.refusals));
        counts
    }

    pub(crate) fn reset_sums(&self, pool: &PoolStats, refusals: u64) {
        *self.baseline.lock() = self.since_the_start(pool, refusals);
    }

    pub(crate) fn reset_peaks(&self) {
        let levels = self.flows().into_iter().flatten().map(level);
        for (level, peak) in levels.zip(self.peaks.as_flattened()) {
            peak.store(level, Relaxed);
        }
    }
}

/// Sums may wrap, and one that was read later may be ahead.
#[inline]
fn level((entered, left): (u64, u64)) -> u64 {
    (entered.wrapping_sub(left) as i64).max(0) as u64
}
