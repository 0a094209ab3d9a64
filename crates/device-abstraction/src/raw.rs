//! What a backend implements: thin, unchecked calls that mirror a driver.
//!
//! # Safety
//!
//! Every `unsafe fn` here has the same contract, *valid use*:
//!
//! - handles were made by this device and are not yet destroyed;
//! - device ranges lie in one of its allocations or reservations, and are not empty;
//! - host ranges are valid for the access, and the host makes no conflicting access to them;
//! - all of that stays true until the work is done: a release does not wait for queued work.
//!
//! # What safe code can do
//!
//! Valid use does not rule out the three mistakes below, and the safe layer lets them through. On no backend may
//! they be undefined behaviour, or change memory outside the ranges that the calls name.
//!
//! | Mistake | What a backend may do |
//! |---|---|
//! | Unordered calls, from any threads and streams, touch the same bytes, and one writes | Leave any values in those bytes, and in what is read from them |
//! | Bytes are read that were not written since they were allocated or mapped | Give any values, but initialised ones |
//! | A range reaches a page that is not mapped, or is being unmapped | Fail that call or a later one |
//!
//! A page need not keep its bytes when it is unmapped and mapped again.

use std::fmt::Debug;
use std::ptr::NonNull;

use crate::{DeviceAddress, DeviceInfo, MemoryInfo, OverflowMode, Result, TaskId};

/// The alignment that every device and pinned allocation has, and the most that may be assumed.
pub const MIN_ALIGNMENT: u64 = 64;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub usize);
    )*};
}

handles! {
    /// A driver's stream handle; on Ascend, the value of an `aclrtStream`.
    RawStream;
    /// A driver's event handle; on Ascend, the value of an `aclrtEvent`.
    RawEvent;
    /// A driver's handle to physical memory.
    RawPage;
    /// A driver's model handle; on Ascend, the value of an `rtModel_t`.
    RawModel;
}

/// The two ends of a copy. A backend answers a kind that it does not know with `DeviceError::Unsupported`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Transfer {
    /// Host to device.
    Upload {
        /// The source.
        from: *const u8,
        /// The destination.
        to: DeviceAddress,
    },
    /// Device to host.
    Download {
        /// The source.
        from: DeviceAddress,
        /// The destination.
        to: *mut u8,
    },
    /// Between two ranges of one device that do not overlap.
    OnDevice {
        /// The source.
        from: DeviceAddress,
        /// The destination.
        to: DeviceAddress,
    },
}

/// A device. Any thread may make any call.
///
/// # Safety
///
/// The safe layer relies on an implementation for four things: [`alloc_host`](Self::alloc_host) returns
/// memory of the size asked for; a copy touches only the host range given, and none after it has failed to
/// be queued; work that a successful wait or query covers is really finished; and it withstands
/// [what safe code can do](self#what-safe-code-can-do).
#[expect(
    clippy::missing_safety_doc,
    reason = "the module states the one contract of all methods"
)]
pub unsafe trait Device: Debug + Send + Sync {
    /// What the device is.
    fn info(&self) -> DeviceInfo;
    /// Free and total device memory.
    fn memory_info(&self) -> Result<MemoryInfo>;
    /// Makes the device current on this thread, for calls that go to its driver directly.
    fn bind_thread(&self) -> Result<()> {
        Ok(())
    }
    /// Refuses a thread that may not call the device now, such as one inside a simulated kernel.
    /// The safe layer asks this before it takes a lock.
    fn check_caller(&self) -> Result<()> {
        Ok(())
    }
    /// Waits for all streams.
    fn synchronize(&self) -> Result<()>;

    /// Allocates device memory, which is not cleared. Zero bytes is an error.
    fn alloc(&self, bytes: u64) -> Result<DeviceAddress>;
    /// Releases device memory at once.
    unsafe fn free(&self, address: DeviceAddress) -> Result<()>;
    /// Allocates pinned host memory, which is not cleared. Zero bytes is an error.
    fn alloc_host(&self, bytes: usize) -> Result<NonNull<u8>>;
    /// Releases pinned host memory at once.
    unsafe fn free_host(&self, memory: NonNull<u8>) -> Result<()>;

    /// Queues a copy on `stream`. Without one it copies now, unordered with every stream.
    unsafe fn copy(&self, transfer: Transfer, bytes: u64, stream: Option<RawStream>) -> Result<()>;
    /// Queues a fill on `stream`. Without one it fills now, unordered with every stream.
    unsafe fn fill(
        &self,
        at: DeviceAddress,
        value: u8,
        bytes: u64,
        stream: Option<RawStream>,
    ) -> Result<()>;

    /// Creates a stream.
    fn create_stream(&self) -> Result<RawStream>;
    /// Destroys a stream that has been synchronised.
    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()>;
    /// Waits for everything queued on the stream.
    unsafe fn synchronize_stream(&self, stream: RawStream) -> Result<()>;

    /// Creates an event.
    fn create_event(&self) -> Result<RawEvent>;
    /// Destroys an event.
    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()>;
    /// Makes the event stand for the work queued on the stream so far.
    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// Orders the stream's later work after what the event stands for now.
    unsafe fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    /// Whether the event's work is finished.
    unsafe fn query_event(&self, event: RawEvent) -> Result<bool>;
    /// Waits for the event's work.
    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()>;

    /// The calls that map pages, if the device has them.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }
    /// The dump and overflow-debug calls, if the device has them.
    fn dump(&self) -> Option<&dyn Dump> {
        None
    }
}

/// Addresses and physical memory, obtained separately. Sizes are multiples of the granularity.
#[expect(
    clippy::missing_safety_doc,
    reason = "the module states the one contract of all methods"
)]
pub trait VirtualMemory {
    /// The smallest page size.
    fn granularity(&self) -> u64;
    /// The most bytes that one reservation is known to allow.
    fn max_reservation(&self) -> u64 {
        u64::MAX
    }
    /// Reserves addresses with no memory behind them.
    fn reserve(&self, bytes: u64) -> Result<DeviceAddress>;
    /// Releases a reservation in which nothing is mapped.
    unsafe fn unreserve(&self, base: DeviceAddress) -> Result<()>;
    /// Allocates physical memory.
    fn alloc_page(&self, bytes: u64) -> Result<RawPage>;
    /// Releases physical memory that is not mapped.
    unsafe fn free_page(&self, page: RawPage) -> Result<()>;
    /// Maps the whole of `page`, which is `bytes` long, at a reserved address.
    unsafe fn map(&self, at: DeviceAddress, bytes: u64, page: RawPage) -> Result<()>;
    /// Removes the mapping that starts at `at`.
    unsafe fn unmap(&self, at: DeviceAddress) -> Result<()>;
}

/// What overflow detection is switched on for. A backend answers an unknown kind as for a [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RawTarget {
    /// The tasks of a model.
    Model(RawModel),
    /// The tasks of a stream.
    Stream(RawStream),
}

/// The runtime's calls for dumping tensors and detecting overflow.
#[expect(
    clippy::missing_safety_doc,
    reason = "the module states the one contract of all methods"
)]
pub trait Dump {
    /// Hands over an encoded `OpMappingInfo` in device memory, to load or to unload, and waits.
    unsafe fn load_info(&self, message: DeviceAddress, bytes: u32) -> Result<()>;
    /// Allocates memory for overflow records, if the device cannot write them to ordinary memory.
    fn alloc_record(&self, _bytes: u64) -> Result<Option<DeviceAddress>> {
        Ok(None)
    }
    /// Releases what [`alloc_record`](Self::alloc_record) returned.
    unsafe fn free_record(&self, _address: DeviceAddress) -> Result<()> {
        Ok(())
    }
    /// Switches overflow detection on, with records written to `buffer`. Returns the debug task's id.
    unsafe fn register_overflow(
        &self,
        target: RawTarget,
        mode: OverflowMode,
        buffer: DeviceAddress,
    ) -> Result<TaskId>;
    /// Switches overflow detection off.
    unsafe fn unregister_overflow(&self, target: RawTarget) -> Result<()>;
    /// The id of the task last added to `model`, or else last launched by this thread.
    unsafe fn last_task(&self, model: Option<RawModel>) -> Result<TaskId>;
}
