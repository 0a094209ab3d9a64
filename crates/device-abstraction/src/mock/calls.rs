//! Counting driver calls, and failing chosen ones.

use crate::{DeviceError, Result};

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A kind of driver call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Call {
            $($(#[$doc])* $name,)*
        }

        const NAMES: &[&str] = &[$(concat!("mock ", stringify!($name)),)*];
    };
}

calls! {
    /// Asking for free and total memory.
    MemoryInfo,
    /// Allocating device memory.
    Alloc,
    /// Freeing device memory.
    Free,
    /// Allocating pinned memory.
    AllocHost,
    /// Freeing pinned memory.
    FreeHost,
    /// A copy, on a stream or not.
    Copy,
    /// A fill, on a stream or not.
    Fill,
    /// Launching a kernel.
    Launch,
    /// Creating a stream.
    CreateStream,
    /// Destroying a stream.
    DestroyStream,
    /// Blocking the host on a stream, an event or the device.
    Synchronize,
    /// Creating an event.
    CreateEvent,
    /// Destroying an event.
    DestroyEvent,
    /// Recording an event.
    RecordEvent,
    /// Making a stream wait for an event.
    WaitEvent,
    /// Polling an event.
    QueryEvent,
    /// Reserving addresses.
    Reserve,
    /// Releasing reserved addresses.
    Unreserve,
    /// Allocating a physical page.
    AllocPage,
    /// Freeing a physical page.
    FreePage,
    /// Mapping a page.
    Map,
    /// Unmapping a page.
    Unmap,
    /// Loading or unloading a dump message.
    LoadDumpInfo,
    /// Switching overflow detection on.
    RegisterOverflow,
    /// Switching overflow detection off.
    UnregisterOverflow,
    /// Asking for the last task's id.
    LastTask,
}

impl Call {
    /// Whether the call gives something back, so that its failure can leave that thing allocated.
    pub fn releases(self) -> bool {
        use Call::*;
        matches!(
            self,
            Free | FreeHost
                | DestroyStream
                | DestroyEvent
                | Unreserve
                | FreePage
                | Unmap
                | UnregisterOverflow
        )
    }

    pub(super) fn out_of_memory(self, requested: u64, message: String) -> DeviceError {
        DeviceError::OutOfMemory {
            call: NAMES[self as usize],
            requested,
            message,
        }
    }

    pub(super) fn failure(self, code: i32, message: impl Into<String>) -> DeviceError {
        DeviceError::Driver {
            call: NAMES[self as usize],
            code,
            message: message.into(),
        }
    }
}

/// How an injected failure looks to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// [`DeviceError::OutOfMemory`].
    OutOfMemory,
    /// [`DeviceError::Driver`].
    Driver,
}

/// CANN's code for an internal error of the runtime.
pub(super) const INTERNAL_ERROR: i32 = 507_000;

#[derive(Default)]
pub(super) struct Calls {
    counts: [u64; NAMES.len()],
    /// Each fault, with the value of its counter at which it strikes.
    planned: Vec<(Option<Call>, u64, Fault)>,
    pub(super) failed: Vec<Call>,
}

impl Calls {
    pub(super) fn count(&self, call: Option<Call>) -> u64 {
        call.map_or_else(
            || self.counts.iter().sum(),
            |call| self.counts[call as usize],
        )
    }

    pub(super) fn inject(&mut self, call: Option<Call>, skip: u64, fault: Fault) {
        self.planned
            .push((call, self.count(call).saturating_add(skip), fault));
    }

    pub(super) fn enter(&mut self, call: Call, bytes: u64) -> Result<()> {
        let due = |&(kind, at, _): &(Option<Call>, u64, Fault)| {
            kind.is_none_or(|k| k == call) && self.count(kind) == at
        };
        let fault = self
            .planned
            .iter()
            .position(due)
            .map(|index| self.planned.remove(index).2);
        self.counts[call as usize] += 1;
        let Some(fault) = fault else { return Ok(()) };
        self.failed.push(call);
        Err(match fault {
            Fault::OutOfMemory => call.out_of_memory(bytes, "injected fault".into()),
            Fault::Driver => call.failure(INTERNAL_ERROR, "injected fault"),
        })
    }
}
