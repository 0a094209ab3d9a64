//! Plans a pool's steps on a thread of its own, so that no request waits for the planner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use npumem::adapter::Pool;
use npumem::guide::Learner;

use crate::{gate, thread};

pub(crate) struct Tutor {
    learner: Learner,
    pool: Pool,
    is_working: AtomicBool,
}

impl Tutor {
    pub(crate) fn new(learner: Learner, pool: Pool) -> Arc<Self> {
        Arc::new(Self {
            learner,
            pool,
            is_working: AtomicBool::new(false),
        })
    }

    /// Call it at each request. Looks grow rare, so each gets a new thread.
    #[inline]
    pub(crate) fn wake(self: &Arc<Self>) {
        if self.learner.is_due()
            && !self.is_working.swap(true, Relaxed)
            && let Err(error) = thread::start(self.clone())
        {
            tracing::warn!("the pool will not plan its steps: {error}");
        }
    }

    /// A forked child has no thread.
    pub(crate) fn after_fork(&self) {
        self.is_working.store(false, Relaxed);
    }
}

impl thread::Work for Tutor {
    fn run(&self) {
        let pass = gate::enter();
        let lesson = self.learner.lesson(&self.pool);
        // A fork need not wait for the planner.
        drop(pass);
        if let Some(plan) = lesson.and_then(|lesson| lesson.plan()) {
            let _pass = gate::enter();
            self.learner.hand_over(&self.pool, plan);
        }
        self.is_working.store(false, Relaxed);
    }
}
