//! How long to search, on how many threads, and who is told.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Stops a search from another thread. The search then returns its best plan so far.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A token that has not been cancelled. Its clones share its state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks every search that holds this token to stop.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Where a search stands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The peak of the best plan so far.
    pub peak_bytes: u64,
    /// No plan can be smaller.
    pub lower_bound_bytes: u64,
    /// The share of the effort or the time that is used, from 0 to 1.
    pub fraction: f64,
}

/// Whether something fits a capacity. The last two answers differ in what is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The plan fits.
    Fits,
    /// The lower bound exceeds the capacity, so no plan can fit. For a graph, see
    /// [`Plan::lower_bound_bytes`](crate::Plan::lower_bound_bytes) for what the bound covers.
    DoesNotFit,
    /// The best plan found is too large, but a longer search might find one that fits.
    NotFound,
}

impl Fit {
    /// What a size that was reached and a size that is proved necessary say about a capacity.
    pub fn of(peak: u64, lower_bound: u64, capacity: u64) -> Self {
        if peak <= capacity {
            Fit::Fits
        } else if lower_bound > capacity {
            Fit::DoesNotFit
        } else {
            Fit::NotFound
        }
    }
}

type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// The limits of a search.
///
/// By default effort is counted in steps, so the plan is the same on every run, machine and thread count.
#[derive(Clone)]
#[must_use]
pub struct Search {
    pub(crate) capacity: Option<u64>,
    pub(crate) minimize: bool,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) effort: f64,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) cancel: Cancel,
    pub(crate) observer: Option<Observer>,
}

impl Default for Search {
    fn default() -> Self {
        let cancel = Cancel::new();
        Self {
            capacity: None,
            minimize: false,
            time_limit: None,
            effort: 1.0,
            threads: None,
            cancel,
            observer: None,
        }
    }
}

impl Search {
    /// The default effort, on all cores, with no capacity.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops at the first plan within `bytes`, and tries harder than usual while that is undecided.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.capacity = Some(bytes);
        self
    }

    /// Goes on lowering the peak after the capacity is met.
    pub fn minimize(mut self, minimize: bool) -> Self {
        self.minimize = minimize;
        self
    }

    /// Searches until the plan is proved optimal or the call has taken this long, in place of counting steps.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Multiplies the number of steps. At 0 the first plan is returned.
    pub fn effort(mut self, factor: f64) -> Self {
        self.effort = factor;
        self
    }

    /// Uses at most this many threads.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Stops when `token` is cancelled.
    pub fn cancel_on(mut self, token: Cancel) -> Self {
        self.cancel = token;
        self
    }

    /// Calls `observer` on the calling thread after each round of the search.
    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }
}

/// For a search that is built on this one and keeps its limits.
impl Search {
    /// What [`capacity`](Self::capacity) set.
    pub fn capacity_bytes(&self) -> Option<u64> {
        self.capacity
    }

    /// What [`time_limit`](Self::time_limit) set.
    pub fn time_allowed(&self) -> Option<Duration> {
        self.time_limit
    }

    /// What [`effort`](Self::effort) set.
    pub fn effort_factor(&self) -> f64 {
        self.effort
    }

    /// What [`threads`](Self::threads) set.
    pub fn thread_limit(&self) -> Option<NonZeroUsize> {
        self.threads
    }

    /// Whether its token is cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// A default search on the same threads, which the same token stops.
    #[doc(hidden)]
    pub fn nested(&self) -> Self {
        Self {
            threads: self.threads,
            cancel: self.cancel.clone(),
            ..Self::default()
        }
    }

    /// Tells the observer, if there is one.
    #[doc(hidden)]
    pub fn report(&self, peak_bytes: u64, lower_bound_bytes: u64, fraction: f64) {
        if let Some(observer) = &self.observer {
            observer(Progress {
                peak_bytes,
                lower_bound_bytes,
                fraction,
            });
        }
    }
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search")
            .field("capacity", &self.capacity)
            .field("minimize", &self.minimize)
            .field("time_limit", &self.time_limit)
            .field("effort", &self.effort)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
