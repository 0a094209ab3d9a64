//! Freed blocks that other streams may still be using.
//!
//! A fence on such a stream covers every free before it, so frees can share one.

use std::collections::VecDeque;
use std::sync::Arc;

use device_abstraction::Stream;

use super::class::Class;
use super::fence::Fence;
use crate::Allocation;

/// So that one slow stream does not take all of the pool's fences.
const FENCES_PER_QUEUE: usize = 64;

/// Numbers a cache's frees and drains in order, so that what was learnt without its lock applies to no later one.
pub(super) type Ticket = u64;

/// The frees that wait for one other stream, in the order in which it will finish with them.
struct Queue {
    user: Stream,
    frees: VecDeque<(Ticket, Class, Allocation)>,
    /// Each with the last free that it covers.
    fences: VecDeque<(Ticket, Arc<Fence>)>,
}

impl Queue {
    fn last_free(&self) -> Ticket {
        self.frees.back().map_or(0, |(ticket, ..)| *ticket)
    }

    fn needs_fence_for(&self, ticket: Ticket) -> bool {
        self.fences.len() < FENCES_PER_QUEUE
            && self
                .fences
                .back()
                .is_none_or(|(covered, _)| *covered < ticket)
            && self
                .frees
                .front()
                .is_some_and(|(first, ..)| *first <= ticket)
    }
}

/// What it takes to learn a queue's progress with no lock held.
pub(super) struct Watch {
    pub(super) user: Stream,
    pub(super) fences: VecDeque<(Ticket, Arc<Fence>)>,
    pub(super) last_free: Ticket,
}

#[derive(Default)]
pub(super) struct PendingFrees(Vec<Queue>);

impl PendingFrees {
    fn queue(&mut self, user: &Stream) -> Option<&mut Queue> {
        self.0.iter_mut().find(|queue| queue.user == *user)
    }

    pub(super) fn push(&mut self, user: &Stream, free: (Ticket, Class, Allocation)) {
        match self.queue(user) {
            Some(queue) => queue.frees.push_back(free),
            None => self.0.push(Queue {
                user: user.clone(),
                frees: [free].into(),
                fences: VecDeque::new(),
            }),
        }
    }

    pub(super) fn has_room_for_fence(&mut self, user: &Stream) -> bool {
        self.queue(user)
            .is_none_or(|queue| queue.fences.len() < FENCES_PER_QUEUE)
    }

    /// The last free that waits for `user`, if it has no fence and may have one.
    pub(super) fn unfenced(&mut self, user: &Stream) -> Option<Ticket> {
        let queue = self.queue(user)?;
        Some(queue.last_free()).filter(|ticket| queue.needs_fence_for(*ticket))
    }

    /// Notes a fence that was recorded on `user` after the free with `ticket`.
    pub(super) fn add_fence(&mut self, user: &Stream, ticket: Ticket, fence: Fence) {
        if let Some(queue) = self.queue(user)
            && queue.needs_fence_for(ticket)
        {
            queue.fences.push_back((ticket, Arc::new(fence)));
        }
    }

    pub(super) fn watches(&self) -> Vec<Watch> {
        let watch = |queue: &Queue| Watch {
            user: queue.user.clone(),
            fences: queue.fences.clone(),
            last_free: queue.last_free(),
        };
        self.0.iter().map(watch).collect()
    }

    /// Hands `each` the frees up to `ticket`, which `user` has finished with.
    /// Returns the queue's stream if that empties it, to be dropped with no lock held.
    pub(super) fn finish(
        &mut self,
        user: &Stream,
        ticket: Ticket,
        mut each: impl FnMut(Class, Allocation),
    ) -> Option<Stream> {
        let index = self.0.iter().position(|queue| queue.user == *user)?;
        let queue = &mut self.0[index];
        queue.fences.retain(|(covered, _)| *covered > ticket);
        while let Some((_, class, allocation)) =
            queue.frees.pop_front_if(|(own, ..)| *own <= ticket)
        {
            each(class, allocation);
        }
        queue.frees.is_empty().then(|| self.0.remove(index).user)
    }

    /// A block comes once for each stream that it waits for.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (Class, Allocation)> {
        let frees = self.0.iter().flat_map(|queue| &queue.frees);
        frees.map(|&(_, class, allocation)| (class, allocation))
    }

    pub(super) fn users(&self) -> impl Iterator<Item = &Stream> {
        self.0.iter().map(|queue| &queue.user)
    }
}
