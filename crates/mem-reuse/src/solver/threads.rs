//! Runs jobs side by side.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// Applies `work` to each job on up to `threads` threads. Results keep the jobs' order.
pub fn map_in_order<J: Send, R: Send>(
    jobs: Vec<J>,
    threads: usize,
    work: impl Fn(J) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(jobs.len());
    // A pool of its own, as a library must not size the global one.
    if threads > 1
        && let Ok(pool) = ThreadPoolBuilder::new().num_threads(threads).build()
    {
        return pool.install(|| jobs.into_par_iter().with_max_len(1).map(&work).collect());
    }
    jobs.into_iter().map(work).collect()
}
