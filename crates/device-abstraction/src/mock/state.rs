//! Everything behind the mock's lock, and its handles.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::thread::ThreadId;

use hashbrown::{HashMap, HashSet};

use super::calls::Calls;
use super::kernel::Body;
use super::memory::Memory;
use super::shadow::{Actor, HOST, Label, Stamp};
use super::timeline::{Mark, Timeline};
use super::{Finding, FindingKind, Hook, MockBuilder};
use crate::raw::{MIN_ALIGNMENT, RawEvent, RawModel, RawStream, RawTarget};
use crate::{DeviceError, Result, TaskId};

/// Pinned host memory.
pub(super) struct HostBlock {
    /// Tells this block from a later one at the same address.
    pub(super) id: usize,
    pub(super) base: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the block owns its memory, which has no tie to a thread.
unsafe impl Send for HostBlock {}

impl HostBlock {
    pub(super) fn new(id: usize, len: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), MIN_ALIGNMENT as usize).ok()?;
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) }).map(|base| Self {
            id,
            base,
            layout,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        // SAFETY: `base` was allocated with this layout.
        unsafe { std::alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}

/// Who may ask for the last task's id.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum TaskOwner {
    Model(RawModel),
    Thread(ThreadId),
}

impl TaskOwner {
    pub(super) fn new(model: Option<RawModel>) -> Self {
        model.map_or_else(|| Self::Thread(std::thread::current().id()), Self::Model)
    }
}

pub(super) struct State {
    pub(super) memory: Memory,
    pub(super) calls: Calls,
    pub(super) rng: fastrand::Rng,
    pub(super) timelines: Vec<Timeline>,
    /// The timeline that ran last, which tends to go on.
    pub(super) running: usize,
    /// How many tasks it runs in a row, on average.
    pub(super) burst: u32,
    /// Failed tasks that no wait has reported yet.
    pub(super) failures: Vec<(Stamp, DeviceError)>,
    pub(super) events: BTreeMap<usize, Option<Mark>>,
    pub(super) pinned: BTreeMap<usize, HostBlock>,
    pub(super) hook: Option<Box<dyn Hook>>,
    pub(super) overflow_targets: HashSet<RawTarget>,
    pub(super) last_tasks: HashMap<TaskOwner, TaskId>,
    /// Kernels that have run. What they captured may call the device when dropped, so that waits for the unlock.
    pub(super) spent: Vec<Body>,
    next_handle: usize,
}

impl State {
    pub(super) fn new(settings: MockBuilder) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(settings.seed),
            memory: Memory::new(settings),
            calls: Calls::default(),
            timelines: vec![Timeline::default()],
            running: HOST,
            burst: 1,
            failures: Vec::new(),
            events: BTreeMap::new(),
            pinned: BTreeMap::new(),
            hook: None,
            overflow_targets: HashSet::new(),
            last_tasks: HashMap::new(),
            spent: Vec::new(),
            next_handle: 0x1000,
        }
    }

    pub(super) fn new_handle(&mut self) -> usize {
        self.next_handle += 0x10;
        self.next_handle
    }

    pub(super) fn new_stream(&mut self) -> RawStream {
        let handle = RawStream(self.new_handle());
        // A destroyed stream's timeline is reused, so that clocks stay short.
        let timeline = (1..self.timelines.len())
            .find(|&timeline| self.timelines[timeline].handle.is_none())
            .unwrap_or_else(|| {
                self.timelines.push(Timeline::default());
                self.timelines.len() - 1
            });
        self.timelines[timeline].handle = Some(handle);
        self.timelines[timeline].stalled = false;
        handle
    }

    pub(super) fn timeline(&mut self, stream: RawStream) -> Result<usize> {
        let timeline = self
            .timelines
            .iter()
            .position(|timeline| timeline.handle == Some(stream));
        timeline.ok_or_else(|| {
            self.memory
                .findings
                .invalid_call(format!("{:#x} is not a stream", stream.0))
        })
    }

    pub(super) fn event(&mut self, RawEvent(handle): RawEvent) -> Result<&mut Option<Mark>> {
        let event = self.events.get_mut(&handle);
        event.ok_or_else(|| {
            self.memory
                .findings
                .invalid_call(format!("{handle:#x} is not an event"))
        })
    }

    pub(super) fn new_task(&mut self, timeline: usize, model: Option<RawModel>) -> TaskId {
        let counter = &mut self.timelines[timeline].next_task;
        // The host's timeline has no stream; its tasks take a number that no stream has.
        let task = TaskId {
            stream: timeline
                .checked_sub(1)
                .map_or(u16::MAX.into(), |id| id as u32),
            task: *counter,
        };
        *counter = counter.wrapping_add(1);
        self.last_tasks.insert(TaskOwner::new(model), task);
        task
    }

    /// Starts something that the host does itself.
    pub(super) fn host_actor(&mut self, operation: &'static str) -> Actor {
        let clock = &mut self.timelines[HOST].clock;
        let stamp = Stamp {
            timeline: HOST,
            tick: clock.tick(HOST),
            label: Label::Operation(operation),
        };
        Actor {
            stamp,
            clock: clock.clone(),
        }
    }

    pub(super) fn leaks(&self) -> Vec<Finding> {
        let pinned = self
            .pinned
            .values()
            .map(|block| format!("{} bytes of pinned memory", block.len()));
        let streams = self
            .timelines
            .iter()
            .filter_map(|timeline| Some(format!("stream {:#x}", timeline.handle?.0)));
        let events = self
            .events
            .keys()
            .map(|handle| format!("event {handle:#x}"));
        let debug = self
            .overflow_targets
            .iter()
            .map(|_| "a registration for overflow detection".to_owned());
        let others = pinned.chain(streams).chain(events).chain(debug);
        let mut leaks = self.memory.leaks();
        leaks.extend(others.map(|what| Finding::new(FindingKind::Leak, None, what)));
        leaks
    }
}

impl Drop for State {
    fn drop(&mut self) {
        for leak in self.leaks() {
            tracing::warn!(%leak, "the mock device was closed");
        }
    }
}
