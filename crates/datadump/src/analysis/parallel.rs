//! Work on every core, with results in order.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Runs `work` on the items, and gives each result to `take` in the items' order until that breaks.
pub(super) fn in_order<'a, Item: Sync, Out: Send>(
    items: &'a [Item],
    threads: usize,
    work: impl Fn(&'a Item) -> Out + Sync,
    mut take: impl FnMut(&'a Item, Out) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items.iter().try_for_each(|item| take(item, work(item)));
    }
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        // Owned by this closure, so that leaving it early stops the workers at their next send.
        let (results, arrivals) = crossbeam::channel::bounded(64 * threads);
        for _ in 0..threads {
            let (results, next, work) = (results.clone(), &next, &work);
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    if items
                        .get(index)
                        .is_none_or(|item| results.send((index, work(item))).is_err())
                    {
                        break;
                    }
                }
            });
        }
        drop(results);
        let (mut early, mut due) = (BTreeMap::new(), 0);
        for (index, result) in arrivals {
            early.insert(index, result);
            while let Some(result) = early.remove(&due) {
                take(&items[due], result)?;
                due += 1;
            }
        }
        ControlFlow::Continue(())
    })
}

/// [`in_order`], to the end.
pub(super) fn for_all<'a, Item: Sync, Out: Send>(
    items: &'a [Item],
    threads: usize,
    work: impl Fn(&'a Item) -> Out + Sync,
    mut take: impl FnMut(&'a Item, Out),
) {
    let _ = in_order(items, threads, work, |item, result| {
        take(item, result);
        ControlFlow::Continue(())
    });
}
