//! The instant at which the most bytes are alive.

use std::cmp::Reverse;

use crate::Buffer;

/// The fullest instant of a set of buffers. No plan can be smaller than its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    bytes: u64,
    time: i64,
    alive: Vec<(usize, u64)>,
}

impl Load {
    /// Finds the first instant with the most bytes alive.
    pub fn max_of(buffers: &[Buffer]) -> Self {
        let holdings = || buffers.iter().flat_map(Buffer::holdings);
        let mut starts: Vec<_> = holdings()
            .map(|(time, held)| (time.start, held.end - held.start))
            .collect();
        let mut ends: Vec<_> = holdings()
            .map(|(time, held)| (time.end, held.end - held.start))
            .collect();
        starts.sort_unstable_by_key(|&(time, _)| time);
        ends.sort_unstable_by_key(|&(time, _)| time);
        let mut ends = ends.into_iter().peekable();
        let mut live = 0u128;
        let mut most = 0;
        let mut time = 0;
        for (start, bytes) in starts {
            while let Some((_, freed)) = ends.next_if(|&(end, _)| end <= start) {
                live -= u128::from(freed);
            }
            live += u128::from(bytes);
            if live > most {
                most = live;
                time = start;
            }
        }
        Self::at(buffers, time)
    }

    pub(crate) fn at(buffers: &[Buffer], time: i64) -> Self {
        let held = |buffer: &Buffer| buffer.holdings().find(|(during, _)| during.contains(&time));
        let mut alive: Vec<(usize, u64)> = (buffers.iter().enumerate())
            .filter_map(|(index, buffer)| {
                held(buffer).map(|(_, bytes)| (index, bytes.end - bytes.start))
            })
            .collect();
        alive.sort_by_key(|&(_, bytes)| Reverse(bytes));
        Self {
            bytes: alive
                .iter()
                .fold(0, |sum, &(_, bytes)| bytes.saturating_add(sum)),
            time,
            alive,
        }
    }

    /// The bytes alive then: the max load.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The instant.
    pub fn time(&self) -> i64 {
        self.time
    }

    /// The index of each buffer alive then and the bytes that it holds, largest first.
    pub fn alive(&self) -> &[(usize, u64)] {
        &self.alive
    }
}
