//! Greedy list schedules, as starting points.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::model::Model;

pub(super) fn schedules(model: &Model) -> [Vec<u32>; 3] {
    let lazy = demand_ranks(model);
    [
        // Whatever frees most; then whatever frees anything, in the given order or in order of demand.
        schedule(model, |job, growth| (growth, job)),
        schedule(model, |job, growth| (i128::from(growth > 0), job)),
        schedule(model, |job, growth| {
            (i128::from(growth > 0), lazy[job as usize])
        }),
    ]
}

/// Always runs the ready job with the least key, which may depend on how much the job adds to the live bytes.
fn schedule(model: &Model, key: impl Fn(u32, i128) -> (i128, u32)) -> Vec<u32> {
    let mut users_left = model.user_counts();
    let mut waiting_for: Vec<usize> = model.jobs.iter().map(|job| job.before.len()).collect();
    let mut growth: Vec<i128> = model.jobs.iter().map(|job| job.allocates.into()).collect();
    for block in model.blocks.iter().filter(|block| block.users.len() == 1) {
        growth[block.users[0] as usize] -= i128::from(block.bytes);
    }
    let entry = |job: u32, growth: &[i128]| Reverse((key(job, growth[job as usize]), job));
    let mut ready: BinaryHeap<_> = (0..model.jobs.len() as u32)
        .filter(|&job| waiting_for[job as usize] == 0)
        .map(|job| entry(job, &growth))
        .collect();
    let mut is_done = vec![false; model.jobs.len()];
    let mut order = Vec::with_capacity(model.jobs.len());
    // Keys only fall, so an outdated entry comes up after its job is done.
    while let Some(Reverse((_, job))) = ready.pop() {
        if std::mem::replace(&mut is_done[job as usize], true) {
            continue;
        }
        order.push(job);
        for &index in &model.jobs[job as usize].uses {
            let block = &model.blocks[index as usize];
            users_left[index as usize] -= 1;
            if users_left[index as usize] == 1
                && let Some(&last) = block.users.iter().find(|&&user| !is_done[user as usize])
            {
                growth[last as usize] -= i128::from(block.bytes);
                ready.extend((waiting_for[last as usize] == 0).then(|| entry(last, &growth)));
            }
        }
        for &next in &model.jobs[job as usize].after {
            waiting_for[next as usize] -= 1;
            ready.extend((waiting_for[next as usize] == 0).then(|| entry(next, &growth)));
        }
    }
    order
}

/// Depth first from the final jobs, so that nothing is made before it is needed.
fn demand_ranks(model: &Model) -> Vec<u32> {
    let mut depths = vec![0u32; model.jobs.len()];
    for (index, job) in model.jobs.iter().enumerate() {
        depths[index] = job
            .before
            .iter()
            .map(|&earlier| depths[earlier as usize] + 1)
            .max()
            .unwrap_or(0);
    }
    let mut finals: Vec<u32> = (0..model.jobs.len() as u32)
        .filter(|&job| model.jobs[job as usize].after.is_empty())
        .collect();
    finals.sort_by_key(|&job| Reverse((depths[job as usize], job)));
    let mut stack: Vec<(u32, bool)> = finals.into_iter().map(|job| (job, false)).collect();
    let mut ranks = vec![0; depths.len()];
    let mut is_entered = vec![false; depths.len()];
    let mut next_rank = 0;
    while let Some((job, is_leaving)) = stack.pop() {
        if is_leaving {
            (ranks[job as usize], next_rank) = (next_rank, next_rank + 1);
        } else if !std::mem::replace(&mut is_entered[job as usize], true) {
            stack.push((job, true));
            // The deepest input goes first, so that the others wait for it no longer than they must.
            let first = stack.len();
            stack.extend(
                model.jobs[job as usize]
                    .before
                    .iter()
                    .map(|&earlier| (earlier, false)),
            );
            stack[first..].sort_by_key(|&(earlier, _)| depths[earlier as usize]);
        }
    }
    ranks
}
