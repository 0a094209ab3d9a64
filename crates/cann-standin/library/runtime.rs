//! The state of the process, and the way in for every call.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::capture::Model;
use crate::memory::Block;
use crate::streams::{Event, Stream};

pub(crate) const DEVICES: usize = 2;
pub(crate) const BAD_ARGUMENT: i32 = 107_000;
pub(crate) const NO_CONTEXT: i32 = 107_002;
pub(crate) const BAD_HANDLE: i32 = 107_017;
pub(crate) const OUT_OF_MEMORY: i32 = 207_001;

pub(crate) const NOT_SUPPORTED: i32 = 207_000;
pub(crate) const OUT_OF_EVENTS: i32 = 207_007;
pub(crate) const OUT_OF_STREAMS: i32 = 207_008;

/// A status code and the text behind it.
pub(crate) type Outcome<T = ()> = Result<T, (i32, &'static str)>;

thread_local! {
    pub(crate) static CURRENT: Cell<usize> = const { Cell::new(0) };
    pub(crate) static MESSAGE: RefCell<Option<String>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Runtime {
    pub(crate) initialised: bool,
    pub(crate) violations: u64,
    issued: usize,
    pub(crate) device_uses: [usize; DEVICES],
    pub(crate) default_contexts: [usize; DEVICES],
    /// The device of each context.
    pub(crate) contexts: BTreeMap<usize, usize>,
    /// Allocations by their address, and physical pages by their handle.
    pub(crate) blocks: BTreeMap<usize, Block>,
    /// The block behind each allocated or mapped address.
    pub(crate) mappings: BTreeMap<usize, usize>,
    pub(crate) reservations: BTreeMap<usize, usize>,
    pub(crate) pinned: BTreeMap<usize, Vec<u8>>,
    pub(crate) streams: BTreeMap<usize, Stream>,
    pub(crate) events: BTreeMap<usize, Event>,
    pub(crate) models: BTreeMap<usize, Model>,
    pub(crate) registered: BTreeSet<usize>,
    /// The allocations that the task scheduler can reach.
    pub(crate) scheduler_memory: BTreeSet<usize>,
    pub(crate) refuses_mapping: bool,
    /// Each device's size, if it is not the default.
    pub(crate) capacity: Option<usize>,
    pub(crate) used_bytes: [usize; DEVICES],
    /// Calls that obtained, mapped, unmapped or returned device memory.
    pub(crate) memory_calls: u64,
    /// How long `aclrtMemcpyAsync` takes to begin.
    pub(crate) copy_delay: Duration,
    pub(crate) delayed_copies: u64,
    pub(crate) fails_next_copy: bool,
    /// Whether it plays a 950 under CANN 9.1.
    pub(crate) is_950: bool,
}

impl Runtime {
    /// A fresh range of numbers, for a handle or for addresses. The host cannot dereference them.
    pub(crate) fn issue(&mut self, len: usize) -> usize {
        let start = 0x00F0_0000_0000_0000 + self.issued;
        self.issued += (len + 4096).next_multiple_of(2 << 20);
        start
    }

    pub(crate) fn device(&self) -> Outcome<usize> {
        self.contexts
            .get(&CURRENT.get())
            .copied()
            .ok_or((NO_CONTEXT, "the context is a null pointer"))
    }
}

pub(crate) fn lock() -> MutexGuard<'static, Runtime> {
    static RUNTIME: LazyLock<Mutex<Runtime>> = LazyLock::new(Mutex::default);
    RUNTIME.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn require(holds: bool, rule: &'static str) -> Outcome {
    if holds {
        Ok(())
    } else {
        Err((BAD_ARGUMENT, rule))
    }
}

/// Stores a result through the caller's pointer.
pub(crate) fn put<T>(out: Option<&mut T>, value: T) -> Outcome {
    out.map(|out| *out = value)
        .ok_or((BAD_ARGUMENT, "an output pointer is null"))
}

/// A failure that a correct caller can meet too.
pub(crate) fn refuse(code: i32, text: &str) -> i32 {
    MESSAGE.set(Some(format!("EE{code}: {text}")));
    code
}

pub(crate) fn call(body: impl FnOnce(&mut Runtime) -> Outcome) -> i32 {
    let mut runtime = lock();
    let outcome = if runtime.initialised {
        body(&mut runtime)
    } else {
        Err((100_001, "call aclInit first"))
    };
    let Err((code, text)) = outcome else { return 0 };
    if ![OUT_OF_MEMORY, NOT_SUPPORTED].contains(&code) {
        runtime.violations += 1;
        // torch_npu ignores some failures, and a process that has ended cannot be asked.
        if cfg!(feature = "torch_npu") {
            eprintln!("the CANN stand-in saw a violation: {text}");
        }
    }
    refuse(code, text)
}

/// A call that needs a current context on this thread.
pub(crate) fn call_in_context(body: impl FnOnce(&mut Runtime) -> Outcome) -> i32 {
    call(|runtime| runtime.device().and_then(|_| body(runtime)))
}
