//! The heaviest set of pieces that all conflict, which bounds the peak under a partial order.
//!
//! By Dilworth's theorem it weighs as much as all pieces, less the most bytes that pieces can hand on to
//! later ones. That is a maximum flow. The pieces that may follow one are a suffix of each chain, so the flow
//! is found without listing those pairs.

use super::clocks::Clocks;
use super::instance::Instance;
use super::meter::{Meter, Stop};

const MAX_STEPS: u64 = 1_500_000_000;
/// Longer augmenting paths would strain the stack.
const MAX_LEVELS: u32 = 1_000;
const UNREACHED: u32 = u32::MAX;

/// Pieces are numbered by chain and birth, so that each chain is a range. Each is a giver and a taker.
struct Flow<'a> {
    clocks: &'a Clocks,
    rows: Vec<u32>,
    births: Vec<u32>,
    sizes: Vec<u64>,
    chain_starts: Vec<usize>,
    to_give: Vec<u64>,
    to_take: Vec<u64>,
    /// For each taker, who gives to it and how much.
    received: Vec<Vec<(u32, u64)>>,
    giver_levels: Vec<u32>,
    taker_levels: Vec<u32>,
    /// For each level, the ranges of takers that may still lead somewhere: chain, start, end.
    open: Vec<Vec<(usize, usize, usize)>>,
    next_giver: Vec<u32>,
    steps: usize,
}

/// The exact weight, unless the steps or the time run out first; then that of some set that all conflict.
pub(crate) fn heaviest_antichain(instance: &Instance, stop: &Stop) -> u64 {
    let Some(clocks) = &instance.clocks else {
        return instance.max_load().0;
    };
    let mut flow = Flow::new(instance, clocks);
    let mut givers: Vec<usize> = (0..flow.rows.len()).collect();
    let deaths: Vec<u32> = flow
        .rows
        .iter()
        .map(|&row| clocks.free_from(row).iter().copied().min().unwrap_or(0))
        .collect();
    // The latest givers have the fewest takers to choose from.
    givers.sort_by_key(|&giver| std::cmp::Reverse(deaths[giver]));
    let mut meter = Meter::new(stop, MAX_STEPS);
    let mut heaviest = 0;
    while meter.has_allowance() {
        let can_improve = flow.label(&givers);
        heaviest = heaviest.max(flow.heaviest_cut());
        if !can_improve {
            break;
        }
        for &giver in &givers {
            if flow.to_give[giver] > 0 && !meter.must_stop() {
                flow.to_give[giver] -= flow.give(giver, flow.to_give[giver]);
            }
            meter.charge(std::mem::take(&mut flow.steps));
        }
    }
    tracing::debug!(heaviest, steps = meter.spent(), "found an antichain");
    heaviest
}

impl<'a> Flow<'a> {
    fn new(instance: &Instance, clocks: &'a Clocks) -> Self {
        // Ignoring a piece's other births only removes conflicts, so the bound stays true.
        let mut pieces: Vec<_> = instance
            .pieces
            .iter()
            .map(|p| (clocks.first_birth(p.row), p.row, p.end - p.start))
            .collect();
        pieces.sort_unstable();
        let sizes: Vec<u64> = pieces.iter().map(|piece| piece.2).collect();
        Self {
            clocks,
            rows: pieces.iter().map(|piece| piece.1).collect(),
            births: pieces.iter().map(|piece| piece.0.1).collect(),
            chain_starts: (0..=clocks.chains() as u32)
                .map(|chain| pieces.partition_point(|p| p.0.0 < chain))
                .collect(),
            to_give: sizes.clone(),
            to_take: sizes.clone(),
            received: vec![Vec::new(); sizes.len()],
            giver_levels: vec![UNREACHED; sizes.len()],
            taker_levels: vec![UNREACHED; sizes.len()],
            open: Vec::new(),
            next_giver: vec![0; sizes.len()],
            steps: 0,
            sizes,
        }
    }

    /// Numbers givers and takers by their distance from unused bytes. Returns whether some can find a taker.
    fn label(&mut self, givers: &[usize]) -> bool {
        self.giver_levels.fill(UNREACHED);
        self.taker_levels.fill(UNREACHED);
        self.next_giver.fill(0);
        self.open.clear();
        let mut unreached_to = self.chain_starts[1..].to_vec();
        let mut front: Vec<usize> = givers
            .iter()
            .copied()
            .filter(|&giver| self.to_give[giver] > 0)
            .collect();
        front.iter().for_each(|&giver| self.giver_levels[giver] = 0);
        let mut can_improve = false;
        for level in 0..MAX_LEVELS {
            let mut earliest = vec![u32::MAX; self.clocks.chains()];
            self.steps += (front.len() + 1) * (30 + earliest.len());
            for giver in front.drain(..) {
                let free_from = self.clocks.free_from(self.rows[giver]);
                earliest
                    .iter_mut()
                    .zip(free_from)
                    .for_each(|(time, &free)| *time = free.min(*time));
            }
            let mut ranges = Vec::new();
            for (chain, time) in earliest.into_iter().enumerate() {
                let first = self.chain_starts[chain];
                let end = unreached_to[chain];
                unreached_to[chain] =
                    first + self.births[first..end].partition_point(|&birth| birth < time);
                ranges.extend((unreached_to[chain] < end).then_some((
                    chain,
                    unreached_to[chain],
                    end,
                )));
            }
            for taker in ranges.iter().flat_map(|&(_, start, end)| start..end) {
                self.taker_levels[taker] = level;
                can_improve |= self.to_take[taker] > 0;
                self.received[taker].retain(|&(_, bytes)| bytes > 0);
                self.steps += 20 + 5 * self.received[taker].len();
                for &(giver, _) in &self.received[taker] {
                    if self.giver_levels[giver as usize] == UNREACHED && level + 1 < MAX_LEVELS {
                        self.giver_levels[giver as usize] = level + 1;
                        front.push(giver as usize);
                    }
                }
            }
            self.open.push(ranges);
            if front.is_empty() {
                break;
            }
        }
        can_improve
    }

    /// For each level, the givers up to it that none of those can give to all conflict. Returns the best level's weight.
    fn heaviest_cut(&self) -> u64 {
        let mut changes = vec![0i128; self.open.len() + 1];
        for ((&giver, &taker), &size) in self
            .giver_levels
            .iter()
            .zip(&self.taker_levels)
            .zip(&self.sizes)
        {
            if giver < taker {
                changes[giver as usize] += i128::from(size);
                changes[self.open.len().min(taker as usize)] -= i128::from(size);
            }
        }
        changes
            .iter()
            .fold((0, 0), |(weight, best), change| {
                (weight + change, (weight + change).max(best))
            })
            .1 as u64
    }

    /// Hands on up to `bytes` to the takers of the giver's level, latest first. Returns how many.
    fn give(&mut self, giver: usize, bytes: u64) -> u64 {
        let level = self.giver_levels[giver] as usize;
        let free_from = self.clocks.free_from(self.rows[giver]);
        let mut left = bytes;
        while left > 0 {
            self.steps += 10 + 2 * self.open[level].len();
            let reachable =
                self.open[level]
                    .iter()
                    .enumerate()
                    .filter(|&(_, &(chain, start, end))| {
                        start < end && self.births[end - 1] >= free_from[chain]
                    });
            let Some((range, &(_, _, end))) =
                reachable.max_by_key(|&(_, &(_, _, end))| self.births[end - 1])
            else {
                break;
            };
            let taken = self.take(end - 1, left);
            if taken > 0 {
                self.received[end - 1].push((giver as u32, taken));
            }
            if taken < left {
                self.open[level][range].2 -= 1;
            }
            left -= taken;
        }
        bytes - left
    }

    /// Accepts up to `bytes`, sending what it had from deeper givers elsewhere if it must. Returns how many.
    fn take(&mut self, taker: usize, bytes: u64) -> u64 {
        let mut taken = bytes.min(self.to_take[taker]);
        self.to_take[taker] -= taken;
        while taken < bytes {
            let at = self.next_giver[taker] as usize;
            let Some(&(giver, had)) = self.received[taker].get(at) else {
                break;
            };
            self.steps += 10;
            let is_deeper = self.giver_levels[giver as usize] == self.taker_levels[taker] + 1;
            let moved = if is_deeper && had > 0 {
                self.give(giver as usize, had.min(bytes - taken))
            } else {
                0
            };
            self.received[taker][at].1 -= moved;
            taken += moved;
            self.next_giver[taker] += u32::from(taken < bytes);
        }
        taken
    }
}
