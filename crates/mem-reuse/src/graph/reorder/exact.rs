//! The best order of a small graph: a shortest-path search over the sets of finished jobs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;

use super::model::Model;
use crate::solver::Meter;

pub(super) enum Found {
    Better(Vec<u32>),
    NothingBetter,
    TooLarge,
}

/// Looks for the order with the least max load, if that is below `to_beat`.
pub(super) fn least_peak(model: &Model, to_beat: u64, meter: &mut Meter<'_>) -> Found {
    let jobs = model.jobs.len() as u32;
    if jobs > u128::BITS {
        return Found::TooLarge;
    }
    let set = |members: &[u32]| members.iter().fold(0u128, |set, &job| set | 1 << job);
    let needs: Vec<u128> = model.jobs.iter().map(|job| set(&job.before)).collect();
    let users: Vec<u128> = model.blocks.iter().map(|block| set(&block.users)).collect();
    // The job that each set was first reached by, which is on a best path to it.
    let mut reached_by: HashMap<u128, u32> = HashMap::new();
    let mut queue = BinaryHeap::from([(Reverse(0), 0, 0u128, model.initial, 0)]);
    while let Some((Reverse(peak), count, done, live, last)) = queue.pop() {
        if !meter.has_allowance() {
            return Found::TooLarge;
        }
        if reached_by.try_insert(done, last).is_err() {
            continue;
        }
        if count == jobs {
            let sets = std::iter::successors(Some(done), |set| Some(set & !(1 << reached_by[set])));
            let mut order: Vec<u32> = sets
                .take(jobs as usize)
                .map(|set| reached_by[&set])
                .collect();
            order.reverse();
            return Found::Better(order);
        }
        let ready =
            (0..jobs).filter(|&job| done >> job & 1 == 0 && needs[job as usize] & !done == 0);
        let mut moves: Vec<_> = ready
            .map(|job| {
                let next = done | 1 << job;
                let (during, after) =
                    model.step(job, live, |block| users[block as usize] & !next == 0);
                (Reverse(peak.max(during)), count + 1, next, after, job)
            })
            .filter(|&(Reverse(peak), ..)| peak < to_beat)
            .collect();
        meter.charge(100 + 2 * jobs as usize + 100 * moves.len());
        // A job that raises neither the peak nor the live bytes is best run at once.
        if let Some(&free) = moves
            .iter()
            .find(|&&(Reverse(new_peak), _, _, after, _)| new_peak == peak && after <= live)
        {
            moves = vec![free];
        }
        queue.extend(
            moves
                .into_iter()
                .filter(|next| !reached_by.contains_key(&next.2)),
        );
    }
    Found::NothingBetter
}
