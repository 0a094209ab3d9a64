//! Deferred stream work, run in an order that the seed chooses among the legal ones.

use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;

use super::shadow::{Actor, HOST, Mode, Stamp};
use super::state::State;
use super::timeline::{Mark, PinnedRange, Work};
use super::{FindingKind, KernelMemory, KernelResult};
use crate::{DeviceError, Result};

/// Like a real queue, a stream that is this far behind makes progress before it takes more.
const QUEUE_DEPTH: usize = 1024;
/// On average, the device runs one task for this many that are queued.
const CALLS_PER_STEP: u8 = 8;
const MOST_STEPS_PER_POLL: u8 = 3;
/// How many tasks in a row one stream may run, on average.
const BURSTS: [u32; 4] = [1, 4, 16, 64];

impl State {
    pub(super) fn mark(&mut self, timeline: usize) -> Mark {
        let host = self.timelines[HOST].clock.clone();
        self.timelines[timeline].clock.join(&host);
        Mark {
            timeline,
            clock: self.timelines[timeline].clock.clone(),
        }
    }

    pub(super) fn enqueue(&mut self, timeline: usize, work: Work) {
        let mut clock = self.mark(timeline).clock;
        let stamp = Stamp {
            timeline,
            tick: clock.tick(timeline),
            label: work.label(),
        };
        self.timelines[timeline].clock.tick(timeline);
        let queue = &mut self.timelines[timeline].queue;
        // All at once, so that a steady workload sees no allocation later.
        queue.reserve((QUEUE_DEPTH + 1).saturating_sub(queue.len()));
        queue.push_back((Actor { stamp, clock }, work));
        if self.rng.u8(..CALLS_PER_STEP) == 0 {
            self.step(None);
        }
        while self.timelines[timeline].queue.len() > QUEUE_DEPTH && self.step(None) {}
    }

    pub(super) fn enqueue_wait(&mut self, timeline: usize, mark: &Mark) {
        self.timelines[timeline].clock.join(&mark.clock);
        self.enqueue(
            timeline,
            Work::Wait {
                timeline: mark.timeline,
                tick: mark.clock.get(mark.timeline),
            },
        );
    }

    fn is_reached(&self, mark: &Mark) -> bool {
        self.timelines[mark.timeline].finished >= mark.clock.get(mark.timeline)
    }

    /// Makes a little progress, so that polling ends, and tells the host if the mark is reached.
    pub(super) fn poll(&mut self, mark: &Mark) -> bool {
        for _ in 0..self.rng.u8(..=MOST_STEPS_PER_POLL) {
            self.step(None);
        }
        let reached = self.is_reached(mark);
        if reached {
            self.timelines[HOST].clock.join(&mark.clock);
        }
        reached
    }

    /// Blocks the host on `mark`. Returns the first failure that is ordered before it, once.
    pub(super) fn wait_for(&mut self, mark: &Mark) -> Result<()> {
        self.run_to(mark);
        self.timelines[HOST].clock.join(&mark.clock);
        let mut covered = self.failures.extract_if(.., |(stamp, _)| {
            stamp.tick <= mark.clock.get(stamp.timeline)
        });
        let first = covered.next();
        covered.for_each(drop);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }

    pub(super) fn run_everything(&mut self) {
        for timeline in 1..self.timelines.len() {
            let mark = self.mark(timeline);
            self.run_to(&mark);
        }
    }

    fn run_to(&mut self, mark: &Mark) {
        while !self.is_reached(mark) {
            // A wait only ever names earlier work, so this chain ends at a timeline that can run.
            let mut needed = mark.timeline;
            while let Some(blocker) = self.blocker(needed) {
                needed = blocker;
            }
            self.step(Some(needed));
        }
    }

    fn blocker(&self, timeline: usize) -> Option<usize> {
        match self.timelines[timeline].queue.front() {
            Some(&(_, Work::Wait { timeline, tick }))
                if self.timelines[timeline].finished < tick =>
            {
                Some(timeline)
            }
            _ => None,
        }
    }

    /// Runs one task, if any can run. The `needed` timeline may run even if it is stalled.
    pub(super) fn step(&mut self, needed: Option<usize>) -> bool {
        let ready: SmallVec<[usize; 16]> = (1..self.timelines.len())
            .filter(|&timeline| {
                !self.timelines[timeline].queue.is_empty() && self.blocker(timeline).is_none()
            })
            .filter(|&timeline| !self.timelines[timeline].stalled || needed == Some(timeline))
            .collect();
        if ready.is_empty() {
            return false;
        }
        // Bursts let one stream get far ahead of another, which a fair coin would almost never do.
        if !ready.contains(&self.running) || self.rng.u32(..self.burst) == 0 {
            self.running = ready[self.rng.usize(..ready.len())];
            self.burst = BURSTS[self.rng.u32(..BURSTS.len() as u32) as usize];
        }
        let timeline = self.running;
        let Some((actor, work)) = self.timelines[timeline].queue.pop_front() else {
            return false;
        };
        if let Err(error) = self.execute(&actor, work)
            && self.failures.len() < QUEUE_DEPTH
        {
            self.failures.push((actor.stamp, error));
        }
        self.timelines[timeline].finished += 1;
        true
    }

    pub(super) fn execute(&mut self, actor: &Actor, work: Work) -> Result<()> {
        match work {
            Work::Wait { .. } => Ok(()),
            Work::Fill { at, len, value } => self.memory.fill(actor, at, len, value),
            Work::Copy { from, to, len } => self.memory.copy(actor, from, to, len),
            Work::Upload { from, to } => {
                // SAFETY: the range is in a live pinned block, which the host leaves alone during the copy.
                let data =
                    unsafe { std::slice::from_raw_parts(self.locate(actor, from)?, from.len) };
                self.memory.write(actor, Mode::Write, to, data)
            }
            Work::Download { from, to } => {
                // SAFETY: as above; and the lock keeps any other copy from running at the same time.
                let data =
                    unsafe { std::slice::from_raw_parts_mut(self.locate(actor, to)?, to.len) };
                self.memory.read(actor, Mode::Read, from, data)
            }
            Work::Kernel(mut info, mut body) => {
                let mut memory = KernelMemory {
                    memory: &mut self.memory,
                    actor,
                    overflow: None,
                };
                let hook = &mut self.hook;
                let outcome = guarded(|| {
                    if let Some(hook) = hook.as_mut() {
                        hook.before_kernel(&info, &mut memory)?;
                    }
                    body(&mut memory)?;
                    info.overflow = memory.overflow;
                    if let Some(hook) = hook.as_mut() {
                        hook.after_kernel(&info, &mut memory)?;
                    }
                    Ok(())
                });
                self.spent.push(body);
                outcome.map_err(|message| DeviceError::KernelFailed {
                    name: info.name.to_string(),
                    message,
                })
            }
        }
    }

    fn locate(&mut self, actor: &Actor, range: PinnedRange) -> Result<*mut u8> {
        match self.pinned.get(&range.base) {
            Some(block) if block.id == range.id => {
                Ok(block.base.as_ptr().wrapping_add(range.offset))
            }
            _ => {
                let message = format!("{} uses pinned memory that has been freed", actor.stamp);
                Err(self
                    .memory
                    .findings
                    .report(FindingKind::UseAfterFree, None, message))
            }
        }
    }
}

/// Runs the caller's code, and turns its error or panic into a message.
pub(super) fn guarded(code: impl FnOnce() -> KernelResult) -> Result<(), String> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(format!("panicked: {}", text.unwrap_or("no message")))
        }
    }
}
