//! Local search on an order: gets a block that is alive at the peak out of the way.

use fastrand::Rng;

use super::model::Model;
use crate::solver::Meter;

/// Moves in a row that may bring nothing, for each job.
const PATIENCE_PER_JOB: usize = 4;
/// And this many more, for the smallest graphs.
const BASE_PATIENCE: usize = 200;
/// A load is near the peak if it is within one part in this many.
const NEAR_PEAK_DIVISOR: u64 = 16;
/// A job may move past the peak by up to one part in this many of the order.
const SLACK_DIVISOR: u32 = 8;

pub(super) fn polish(model: &Model, mut order: Vec<u32>, meter: &mut Meter<'_>) -> Vec<u32> {
    let mut rng = Rng::with_seed(0);
    let mut loads = model.loads(&order);
    let mut idle = 0;
    while meter.has_allowance() && idle < BASE_PATIENCE + PATIENCE_PER_JOB * order.len() {
        meter.charge(40 * order.len() + 10 * model.blocks.len());
        idle += 1;
        let Some(moved) = propose(model, &order, &loads, &mut rng) else {
            continue;
        };
        let moved_loads = model.loads(&moved);
        let old = cost(&loads);
        let new = cost(&moved_loads);
        if new <= old {
            idle = if new.0 < old.0 { 0 } else { idle };
            order = moved;
            loads = moved_loads;
        }
    }
    order
}

/// The peak, and then how much of the rest comes near it.
fn cost(loads: &[u64]) -> (u64, u128) {
    let peak = loads.iter().copied().max().unwrap_or(0);
    (
        peak,
        loads
            .iter()
            .map(|load| u128::from(load.saturating_sub(peak - peak / NEAR_PEAK_DIVISOR)))
            .sum(),
    )
}

fn propose(model: &Model, order: &[u32], loads: &[u64], rng: &mut Rng) -> Option<Vec<u32>> {
    let highest = *loads.iter().max()?;
    let peaks: Vec<usize> = (0..loads.len())
        .filter(|&at| loads[at] == highest)
        .collect();
    let peak = peaks[rng.u32(..peaks.len() as u32) as usize];
    let mut positions = vec![0; order.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(at, &job)| positions[job as usize] = at);
    let position = |job: &u32| positions[*job as usize];

    // Large blocks are the likelier to be picked.
    let mut seen = 0;
    let mut picked = None;
    for block in &model.blocks {
        if block.bytes > 0
            && block.users.iter().any(|job| position(job) <= peak)
            && block.users.iter().any(|job| position(job) >= peak)
        {
            seen += block.bytes;
            picked = if rng.u64(..seen) < block.bytes {
                Some(block)
            } else {
                picked
            };
        }
    }
    let users = picked.map_or(&[][..], |block| &block.users);
    let slack = if rng.bool() {
        0
    } else {
        rng.u32(..1 + order.len() as u32 / SLACK_DIVISOR) as usize
    };
    let mut is_moved = vec![false; order.len()];
    let (range, moved_go_first) = if users.is_empty() || rng.bool() {
        // Put off some earlier job, mostly the block's maker, with all that needs it.
        let anyone = rng.u32(..=peak as u32) as usize;
        let start = users
            .iter()
            .map(position)
            .min()
            .filter(|_| rng.u8(..4) > 0)
            .unwrap_or(anyone);
        let range = start..order.len().min(peak + 2 + slack);
        is_moved[order[start] as usize] = true;
        for &job in &order[range.clone()] {
            is_moved[job as usize] |= model.jobs[job as usize]
                .before
                .iter()
                .any(|&earlier| is_moved[earlier as usize]);
        }
        (range, false)
    } else {
        // Bring its last users forward, with all that they need.
        let range = peak.saturating_sub(slack + 1)..users.iter().map(position).max()? + 1;
        users.iter().for_each(|&job| is_moved[job as usize] = true);
        for &job in order[range.clone()].iter().rev() {
            is_moved[job as usize] |= model.jobs[job as usize]
                .after
                .iter()
                .any(|&later| is_moved[later as usize]);
        }
        (range, true)
    };
    let mut moved = order.to_vec();
    moved[range].sort_by_key(|&job| is_moved[job as usize] != moved_go_first);
    (moved != order).then_some(moved)
}
