//! A device in host memory that reports the bugs a real one would hide.
//!
//! Stream work is deferred, and streams are interleaved by a seed, so a missing wait gives wrong bytes.
//! It is also *reported*, whatever the interleaving: every access is checked against the order that events
//! and synchronisation establish. What any host thread has waited for counts as known to all of them.
//!
//! ```
//! use device_abstraction::mock::{FindingKind, MockDevice};
//!
//! let mock = MockDevice::builder().seed(7).build();
//! let context = mock.context();
//! let producer = context.create_stream()?;
//! let consumer = context.create_stream()?;
//! let buffer = context.alloc(4)?;
//! let at = buffer.address();
//!
//! mock.launch(&producer, "produce", move |memory| Ok(memory.write(at, &[1, 2, 3, 4])?))?;
//! mock.launch(&consumer, "consume", move |memory| Ok(memory.read(at, &mut [0; 4])?))?;
//! context.synchronize()?;
//! assert_eq!(mock.findings()[0].kind, FindingKind::Race);
//! # Ok::<(), device_abstraction::DeviceError>(())
//! ```

mod backend;
mod builder;
mod calls;
mod findings;
mod hook;
mod intervals;
mod kernel;
mod memory;
mod reentry;
mod schedule;
mod shadow;
mod state;
mod storage;
mod timeline;

use std::sync::Arc;

pub use crate::finding::{Finding, FindingKind};
pub use builder::MockBuilder;
pub use calls::{Call, Fault};
pub use hook::{Hook, HookResult};
pub use kernel::{Kernel, KernelInfo, KernelMemory, KernelResult};

use crate::raw::RawModel;
use crate::{Context, DeviceError, ModelHandle, Result, Stream, TaskId};
use backend::Backend;
use timeline::Work;

impl MockBuilder {
    /// Makes the device.
    pub fn build(self) -> MockDevice {
        let backend = Arc::new(Backend::new(self));
        MockDevice {
            context: Context::new(backend.clone()),
            backend,
        }
    }
}

/// A simulated device, and the controls that a test has over it. Clones share it.
#[derive(Clone, Debug)]
pub struct MockDevice {
    backend: Arc<Backend>,
    context: Context,
}

impl MockDevice {
    /// A device of `capacity` bytes with the default settings.
    pub fn new(capacity: u64) -> Self {
        Self::builder().capacity(capacity).build()
    }

    /// The default settings, to change.
    pub fn builder() -> MockBuilder {
        MockBuilder {
            capacity: 64 << 30,
            index: 0,
            seed: 0,
            backed: true,
            poison: 0,
            page_size: Some(2 << 20),
            max_reservation: None,
        }
    }

    /// The device as the rest of a program sees it.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Queues `body` to run once as a kernel. Its error or panic comes back from the next wait that covers it.
    ///
    /// The body runs with the device locked: it must reach memory through its argument. A call to any mock
    /// from inside it is an error, and so is the free of a buffer that it drops. As on hardware, a launch
    /// keeps no buffer alive.
    pub fn launch(
        &self,
        stream: &Stream,
        kernel: impl Into<Kernel>,
        body: impl FnMut(&mut KernelMemory<'_>) -> KernelResult + Send + 'static,
    ) -> Result<TaskId> {
        self.context.check_owns(stream.context(), "stream")?;
        let kernel = kernel.into();
        // Declared out here so that, if the launch fails, what it captured is dropped after the unlock.
        let mut body: Option<kernel::Body> = Some(Box::new(body));
        self.backend.call(Call::Launch, 0, |state| {
            let timeline = state.timeline(stream.raw())?;
            let task = kernel
                .task
                .unwrap_or_else(|| state.new_task(timeline, None));
            let info = KernelInfo {
                name: kernel.name,
                task,
                stream: stream.raw(),
                dump: kernel.dump,
                overflow: None,
            };
            if let Some(body) = body.take() {
                state.enqueue(timeline, Work::Kernel(info, body));
            }
            Ok(task)
        })
    }

    /// Makes a model handle, for overflow detection and [`Self::add_task`].
    pub fn create_model(&self) -> ModelHandle {
        let raw = RawModel(self.backend.with(|state| state.new_handle()));
        // SAFETY: the mock only compares model handles, so any value is valid for ever.
        unsafe { ModelHandle::from_raw(&self.context, raw) }
    }

    /// Takes a task id ahead of time, as adding a kernel to a model does. Launch it with [`Kernel::task`].
    pub fn add_task(&self, stream: &Stream, model: Option<&ModelHandle>) -> Result<TaskId> {
        self.context.check_owns(stream.context(), "stream")?;
        self.backend.try_with(|state| {
            let timeline = state.timeline(stream.raw())?;
            Ok(state.new_task(timeline, model.map(ModelHandle::raw)))
        })
    }

    /// Installs the simulation of the device's side of dumping, in place of any earlier one.
    pub fn set_hook(&self, hook: impl Hook + 'static) {
        drop(
            self.backend
                .with(|state| state.hook.replace(Box::new(hook))),
        );
    }

    /// While `stalled`, the stream runs only as far as a blocking wait needs it to.
    pub fn stall(&self, stream: &Stream, stalled: bool) -> Result<()> {
        self.context.check_owns(stream.context(), "stream")?;
        self.backend.try_with(|state| {
            state
                .timeline(stream.raw())
                .map(|timeline| state.timelines[timeline].stalled = stalled)
        })
    }

    /// Runs all work that is not stalled. The host learns nothing from this, so no race is hidden.
    pub fn run_queued(&self) {
        self.backend.with(|state| while state.step(None) {});
    }

    /// Plays other processes that hold `bytes` in all, or as much of that as is left.
    pub fn set_held_by_others(&self, bytes: u64) {
        self.backend
            .with(|state| state.memory.set_held_by_others(bytes));
    }

    /// The device memory that this process holds.
    pub fn allocated_bytes(&self) -> u64 {
        self.backend.with(|state| state.memory.allocated)
    }

    /// The host memory spent on the contents of device memory.
    pub fn resident_bytes(&self) -> u64 {
        self.backend.with(|state| state.memory.resident_bytes())
    }

    /// Makes one call fail with no effect: of the coming calls of kind `call` (or of any kind), the one
    /// after `skip` others.
    pub fn inject(&self, call: Option<Call>, skip: u64, fault: Fault) {
        self.backend
            .with(|state| state.calls.inject(call, skip, fault));
    }

    /// The calls that injected faults have hit, in order.
    pub fn failed_calls(&self) -> Vec<Call> {
        self.backend.with(|state| state.calls.failed.clone())
    }

    /// How many calls of kind `call` (or of any kind) have been made.
    pub fn call_count(&self, call: Option<Call>) -> u64 {
        self.backend.with(|state| state.calls.count(call))
    }

    /// The bugs found in work that has run, up to the first 1000.
    pub fn findings(&self) -> Vec<Finding> {
        self.backend.with(|state| state.memory.findings.list())
    }

    /// One finding for each allocation, page, reservation, stream and event that has not been released.
    pub fn leaks(&self) -> Vec<Finding> {
        self.backend.with(|state| state.leaks())
    }

    /// Runs all queued work, and returns the first bug found, or else a kernel's error or panic that has not
    /// come back to the program from a wait. Leaks are left to [`Self::leaks`].
    pub fn check(&self) -> Result<()> {
        self.backend.try_with(|state| {
            state.run_everything();
            let bug = state.memory.findings.list().into_iter().next();
            let bug = bug.map(|finding| DeviceError::Misuse(Box::new(finding)));
            bug.or_else(|| state.failures.first().map(|(_, error)| error.clone()))
                .map_or(Ok(()), Err)
        })?;
        // The wait that reported it may have been a destructor's.
        match self.context.peek_drop_error() {
            Some(error @ DeviceError::KernelFailed { .. }) => Err(error),
            _ => Ok(()),
        }
    }
}
