//! The load over a row of buckets, kept up to date in logarithmic time.

use fastrand::Rng;

use crate::marks::Marks;

/// A stretch of buckets. Loads count from the load at its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Stretch {
    change: i64,
    /// The highest, the lowest and the sum of its buckets' peaks.
    highest: i64,
    lowest: i64,
    sum: i64,
}

/// A complete binary tree, whose root is stretch 1 and whose leaves are the buckets.
#[derive(Debug)]
pub(crate) struct Loads {
    stretches: Vec<Stretch>,
    leaves: usize,
    /// The stretches of one level that are out of date, and those of the next.
    changed: Marks,
    parents: Marks,
}

impl Loads {
    pub(crate) fn new(buckets: usize) -> Self {
        let leaves = buckets.next_power_of_two();
        Self {
            stretches: vec![Stretch::default(); 2 * leaves],
            leaves,
            changed: Marks::new(leaves),
            parents: Marks::new(leaves),
        }
    }

    /// Takes effect at [`settle`](Self::settle).
    pub(crate) fn set(&mut self, bucket: usize, change: i64, peak: i64) {
        let leaf = Stretch {
            change,
            highest: peak,
            lowest: peak,
            sum: peak,
        };
        if std::mem::replace(&mut self.stretches[self.leaves + bucket], leaf) != leaf {
            self.changed.push((self.leaves + bucket) / 2);
        }
    }

    pub(crate) fn settle(&mut self) {
        for level in 0..self.leaves.ilog2() {
            let width = 1 << level;
            while let Some(at) = self.changed.pop() {
                let left = self.stretches[2 * at];
                let right = self.stretches[2 * at + 1];
                self.stretches[at] = Stretch {
                    change: left.change + right.change,
                    highest: left.highest.max(left.change + right.highest),
                    lowest: left.lowest.min(left.change + right.lowest),
                    sum: left.sum + right.sum + left.change * width,
                };
                if at > 1 {
                    self.parents.push(at / 2);
                }
            }
            std::mem::swap(&mut self.changed, &mut self.parents);
        }
    }

    pub(crate) fn peak(&self) -> i64 {
        self.stretches[1].highest
    }

    pub(crate) fn change(&self) -> i64 {
        self.stretches[1].change
    }

    /// By how much the buckets' peaks exceed `limit`, summed.
    pub(crate) fn excess(&self, limit: i64) -> i64 {
        self.excess_in(1, self.leaves as i64, limit)
    }

    fn excess_in(&self, at: usize, width: i64, limit: i64) -> i64 {
        let stretch = &self.stretches[at];
        if stretch.highest <= limit {
            0
        } else if stretch.lowest >= limit {
            stretch.sum - limit * width
        } else {
            let change = self.stretches[2 * at].change;
            self.excess_in(2 * at, width / 2, limit)
                + self.excess_in(2 * at + 1, width / 2, limit - change)
        }
    }

    /// Some bucket whose peak is at least `level`, which is at most the highest.
    pub(crate) fn bucket_reaching(&self, mut level: i64, rng: &mut Rng) -> usize {
        let mut coins = rng.u64(..);
        let mut at = 1;
        while at < self.leaves {
            let left = &self.stretches[2 * at];
            let right_reaches = left.change + self.stretches[2 * at + 1].highest >= level;
            at *= 2;
            if left.highest < level || (right_reaches && coins & 1 == 1) {
                level -= left.change;
                at += 1;
            }
            coins >>= 1;
        }
        at - self.leaves
    }
}
