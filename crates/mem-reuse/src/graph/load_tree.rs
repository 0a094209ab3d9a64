//! Bytes alive over time, with additions to and maxima of a range in logarithmic time.

use std::ops::Range;

#[derive(Debug)]
pub(super) struct LoadTree {
    times: u32,
    /// What was added to a node's whole range, and the maximum below it with that included.
    nodes: Vec<(i128, i128)>,
}

impl LoadTree {
    pub(super) fn new(times: u32) -> Self {
        let times = times.next_power_of_two();
        Self {
            times,
            nodes: vec![(0, 0); 2 * times as usize],
        }
    }

    pub(super) fn add(&mut self, during: &Range<u32>, bytes: i128) {
        self.add_below(1, 0..self.times, during, bytes);
    }

    pub(super) fn max(&self, during: &Range<u32>) -> i128 {
        self.max_below(1, 0..self.times, during).unwrap_or(0)
    }

    fn add_below(&mut self, node: usize, range: Range<u32>, during: &Range<u32>, bytes: i128) {
        if during.start <= range.start && range.end <= during.end {
            self.nodes[node] = (self.nodes[node].0 + bytes, self.nodes[node].1 + bytes);
        } else if during.start < range.end && range.start < during.end {
            let middle = range.start.midpoint(range.end);
            self.add_below(2 * node, range.start..middle, during, bytes);
            self.add_below(2 * node + 1, middle..range.end, during, bytes);
            self.nodes[node].1 =
                self.nodes[node].0 + self.nodes[2 * node].1.max(self.nodes[2 * node + 1].1);
        }
    }

    fn max_below(&self, node: usize, range: Range<u32>, during: &Range<u32>) -> Option<i128> {
        if during.start <= range.start && range.end <= during.end {
            Some(self.nodes[node].1)
        } else if during.start < range.end && range.start < during.end {
            let middle = range.start.midpoint(range.end);
            let left = self.max_below(2 * node, range.start..middle, during);
            Some(
                self.nodes[node].0
                    + left.max(self.max_below(2 * node + 1, middle..range.end, during))?,
            )
        } else {
            None
        }
    }
}
