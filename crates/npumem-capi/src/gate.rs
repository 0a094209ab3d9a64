//! Makes `fork` wait until no thread is inside the library, so that the child inherits no lock that is held.
//!
//! Each thread has a slot, and counts itself in there. Threads on different slots share no cache line.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

/// One for each bit of a mask. Further threads share them.
pub(crate) const SLOTS: usize = u64::BITS as usize;
const PAUSE: Duration = Duration::from_micros(50);

#[repr(align(128))]
struct Counter(AtomicUsize);

static INSIDE: [Counter; SLOTS] = [const { Counter(AtomicUsize::new(0)) }; SLOTS];
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static OWNED_SLOTS: AtomicU64 = AtomicU64::new(0);

/// A thread's slot. The lowest free one is taken, so a new thread inherits the holes of one that has ended.
struct Slot {
    index: usize,
    is_owned: bool,
}

impl Slot {
    fn take() -> Self {
        static OVERFLOW: AtomicUsize = AtomicUsize::new(0);
        let with_one_more = |owned: u64| Some(owned | owned.checked_add(1)?);
        match OWNED_SLOTS.fetch_update(Relaxed, Relaxed, with_one_more) {
            Ok(owned) => Self {
                index: owned.trailing_ones() as usize,
                is_owned: true,
            },
            Err(_) => Self {
                index: OVERFLOW.fetch_add(1, Relaxed) % SLOTS,
                is_owned: false,
            },
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.is_owned {
            OWNED_SLOTS.fetch_and(!(1 << self.index), Relaxed);
        }
    }
}

#[inline]
fn slot() -> usize {
    thread_local!(static SLOT: Slot = Slot::take());
    // Destructors of other thread-locals may free blocks after ours has run.
    SLOT.try_with(|slot| slot.index).unwrap_or(0)
}

/// Shows that the thread is inside. A thread must not hold two.
pub(crate) struct Pass {
    pub(crate) slot: usize,
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        INSIDE[self.slot].0.fetch_sub(1, Release);
    }
}

#[inline]
pub(crate) fn enter() -> Pass {
    let slot = slot();
    loop {
        INSIDE[slot].0.fetch_add(1, SeqCst);
        let pass = Pass { slot };
        if !IS_CLOSED.load(SeqCst) {
            return pass;
        }
        drop(pass);
        std::thread::sleep(PAUSE);
    }
}

/// Runs the caller's code outside, for a thread that is inside and holds no lock. That code may wait for a thread
/// that forks, as it does when it needs Python's lock.
pub(crate) fn step_out<T>(work: impl FnOnce() -> T) -> T {
    struct Return;
    impl Drop for Return {
        fn drop(&mut self) {
            std::mem::forget(enter());
        }
    }
    drop(Pass { slot: slot() });
    let _return = Return;
    work()
}

pub(crate) extern "C" fn before_fork() {
    while IS_CLOSED.swap(true, SeqCst) {
        std::thread::sleep(PAUSE);
    }
    while INSIDE.iter().any(|slot| slot.0.load(SeqCst) > 0) {
        std::thread::sleep(PAUSE);
    }
}

pub(crate) extern "C" fn after_fork_in_parent() {
    IS_CLOSED.store(false, SeqCst);
}

pub(crate) fn after_fork_in_child() {
    // A thread may have counted itself in and not yet seen that the gate was closed. It does not exist here.
    INSIDE.iter().for_each(|slot| slot.0.store(0, Relaxed));
    IS_CLOSED.store(false, SeqCst);
}
