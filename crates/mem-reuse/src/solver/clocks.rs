//! Vector clocks that say which pieces may follow which, when time is a partial order.

use smallvec::SmallVec;

/// A place in the partial order: a chain, and a time on the common line.
pub(crate) type Stamp = (u32, u32);

/// For each row (a lifetime): where it starts, and from when each chain comes after its end.
#[derive(Debug, Default)]
pub(crate) struct Clocks {
    chains: usize,
    free_from: Vec<u32>,
    births: Vec<SmallVec<[Stamp; 2]>>,
}

impl Clocks {
    pub(crate) fn new(chains: usize, rows: usize) -> Self {
        Self {
            chains,
            free_from: Vec::with_capacity(chains * rows),
            births: Vec::with_capacity(rows),
        }
    }

    /// Adds a row. `births` holds its first write on each chain that writes it, earliest first.
    pub(crate) fn push(&mut self, births: SmallVec<[Stamp; 2]>, free_from: &[u32]) -> u32 {
        debug_assert!(free_from.len() == self.chains && !births.is_empty());
        self.free_from.extend_from_slice(free_from);
        self.births.push(births);
        self.births.len() as u32 - 1
    }

    pub(crate) fn chains(&self) -> usize {
        self.chains
    }

    pub(crate) fn free_from(&self, row: u32) -> &[u32] {
        &self.free_from[row as usize * self.chains..][..self.chains]
    }

    pub(crate) fn first_birth(&self, row: u32) -> Stamp {
        self.births[row as usize][0]
    }

    pub(crate) fn precedes(&self, earlier: u32, later: u32) -> bool {
        let free_from = self.free_from(earlier);
        self.births[later as usize]
            .iter()
            .all(|&(chain, time)| free_from[chain as usize] <= time)
    }
}
