//! What a stream's queued work keeps alive.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

/// Letting go of up to this many things allocates nothing.
const HOLDS_ON_STACK: usize = 32;

/// Anything that queued work keeps alive.
pub(super) type Hold = Arc<dyn Send + Sync>;

/// A stream's queue, which its events and its context also retire from. It is never locked while waiting for the
/// device, or while a hold is dropped: that can run a user's destructor.
#[derive(Default)]
pub(super) struct SharedQueue(Mutex<Queue>);

impl SharedQueue {
    pub(super) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock()
    }

    pub(super) fn position(&self) -> u64 {
        self.lock().position
    }

    /// Lets go of what was last used at or before `position`, which is known to be finished.
    pub(super) fn retire(&self, position: u64) {
        let finished = self.lock().take_finished(position);
        drop(finished);
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// How many calls have been queued through this layer.
    pub(super) position: u64,
    /// What queued work uses, by identity, with the position of its last use.
    pub(super) holds: HashMap<usize, (u64, Hold)>,
    pub(super) holds_at_last_check: usize,
}

impl Queue {
    /// Notes a call that uses `holds`, and returns its position.
    pub(super) fn push(&mut self, holds: impl IntoIterator<Item = Hold>) -> u64 {
        self.position += 1;
        for hold in holds {
            self.holds
                .insert(Arc::as_ptr(&hold).addr(), (self.position, hold));
        }
        self.position
    }

    /// Removes the holds that were last used at or before `position`.
    fn take_finished(&mut self, position: u64) -> SmallVec<[Hold; HOLDS_ON_STACK]> {
        let finished = self
            .holds
            .extract_if(|_, (last_use, _)| *last_use <= position);
        let finished = finished.map(|(_, (_, hold))| hold).collect();
        self.holds_at_last_check = self.holds_at_last_check.min(self.holds.len());
        finished
    }
}
