//! Runs jobs side by side.

use crossbeam::queue::SegQueue;

/// Applies `work` to each job on up to `threads` threads, the caller's included. Results keep the jobs' order.
pub(super) fn map_in_order<J: Send, R: Send>(
    jobs: Vec<J>,
    threads: usize,
    work: impl Fn(J) -> R + Sync,
) -> Vec<R> {
    let helpers = threads.min(jobs.len()).saturating_sub(1);
    if helpers == 0 {
        return jobs.into_iter().map(work).collect();
    }
    let (queue, results) = (SegQueue::new(), SegQueue::new());
    jobs.into_iter().enumerate().for_each(|job| queue.push(job));
    let drain = || {
        while let Some((index, job)) = queue.pop() {
            results.push((index, work(job)));
        }
    };
    let scope = crossbeam::scope(|scope| {
        for _ in 0..helpers {
            // If the system has no thread to spare, the others do its share.
            scope.builder().spawn(|_| drain()).ok();
        }
        drain();
    });
    scope.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let mut results: Vec<(usize, R)> = results.into_iter().collect();
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
