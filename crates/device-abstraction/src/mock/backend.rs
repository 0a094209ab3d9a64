//! The mock as a [`Device`].

use std::ptr::NonNull;

use parking_lot::Mutex;

use super::calls::INTERNAL_ERROR;
use super::reentry::{Inside, refuse_inside_kernel};
use super::schedule::guarded;
use super::shadow::{HOST, Mode};
use super::state::{HostBlock, State, TaskOwner};
use super::timeline::{PinnedRange, Work};
use super::{Call, FindingKind, KernelMemory, MockBuilder};
use crate::raw::{
    Device, Dump, RawEvent, RawModel, RawPage, RawStream, RawTarget, Transfer, VirtualMemory,
};
use crate::{DeviceAddress, DeviceInfo, MemoryInfo, OverflowMode, Result, TaskId};

// CANN's codes for the same failures.
const DUMP_FAILED: i32 = 507_019;
const REGISTER_FAILED: i32 = 507_029;
const UNREGISTER_FAILED: i32 = 507_030;

#[derive(derive_more::Debug)]
#[debug("{settings:?}")]
pub(super) struct Backend {
    settings: MockBuilder,
    state: Mutex<State>,
}

impl Backend {
    pub(super) fn new(settings: MockBuilder) -> Self {
        Self {
            state: Mutex::new(State::new(settings.clone())),
            settings,
        }
    }

    pub(super) fn try_with<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let inside = Inside::enter()?;
        let mut state = self.state.lock();
        let result = action(&mut state);
        let spent = std::mem::take(&mut state.spent);
        drop((state, inside));
        drop(spent);
        result
    }

    /// For controls that return no error. Inside a kernel it unwinds, which fails that kernel.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        self.try_with(|state| Ok(action(state)))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// A driver call: it is counted, and may be failed on purpose.
    pub(super) fn call<T>(
        &self,
        call: Call,
        bytes: u64,
        action: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.try_with(|state| state.calls.enter(call, bytes).and_then(|()| action(state)))
    }
}

impl State {
    fn submit(
        &mut self,
        stream: Option<RawStream>,
        operation: &'static str,
        work: Work,
    ) -> Result<()> {
        match stream {
            Some(stream) => self
                .timeline(stream)
                .map(|timeline| self.enqueue(timeline, work)),
            None => {
                let host = self.host_actor(operation);
                self.execute(&host, work)
            }
        }
    }

    fn drain(&mut self, stream: RawStream) -> Result<()> {
        let timeline = self.timeline(stream)?;
        let mark = self.mark(timeline);
        self.wait_for(&mark)
    }

    /// The pinned block that a queued copy can use later. With ordinary memory a copy happens before the
    /// call returns, after the stream's earlier work, as on Ascend.
    fn defer(
        &mut self,
        host: usize,
        len: usize,
        stream: Option<RawStream>,
    ) -> Result<Option<PinnedRange>> {
        let below = self.pinned.range(..=host).next_back();
        match below.filter(|(base, block)| host < *base + block.len()) {
            Some((&base, block)) if len <= block.len() - (host - base) => {
                Ok(stream.map(|_| PinnedRange {
                    base,
                    id: block.id,
                    offset: host - base,
                    len,
                }))
            }
            Some((_, block)) => {
                let message = format!(
                    "a copy of {len} bytes runs past the end of {} pinned bytes",
                    block.len()
                );
                Err(self
                    .memory
                    .findings
                    .report(FindingKind::OutOfBounds, None, message))
            }
            None => {
                if let Some(stream) = stream {
                    self.drain(stream)?;
                }
                Ok(None)
            }
        }
    }
}

// SAFETY: pinned blocks are real allocations; a deferred copy checks its block before it touches it; and
// waits and queries succeed only once the tasks that they cover have been run.
unsafe impl Device for Backend {
    fn info(&self) -> DeviceInfo {
        DeviceInfo::simulation("mock", self.settings.index)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        self.call(Call::MemoryInfo, 0, |state| Ok(state.memory.info()))
    }

    fn check_caller(&self) -> Result<()> {
        refuse_inside_kernel()
    }

    fn synchronize(&self) -> Result<()> {
        self.call(Call::Synchronize, 0, |state| {
            let marks: smallvec::SmallVec<[_; 8]> = (1..state.timelines.len())
                .map(|timeline| state.mark(timeline))
                .collect();
            let mut outcome = Ok(());
            for mark in &marks {
                outcome = outcome.and(state.wait_for(mark));
            }
            outcome
        })
    }

    fn alloc(&self, bytes: u64) -> Result<DeviceAddress> {
        self.call(Call::Alloc, bytes, |state| {
            state.memory.alloc(bytes).map(DeviceAddress::new)
        })
    }

    unsafe fn free(&self, address: DeviceAddress) -> Result<()> {
        self.call(Call::Free, 0, |state| {
            let host = state.host_actor("a free");
            state.memory.free(&host, address.get())
        })
    }

    fn alloc_host(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.call(Call::AllocHost, bytes as u64, |state| {
            if bytes == 0 {
                return Err(state
                    .memory
                    .findings
                    .invalid_call("a pinned allocation of 0 bytes".into()));
            }
            let block = HostBlock::new(state.new_handle(), bytes).ok_or_else(|| {
                Call::AllocHost.out_of_memory(bytes as u64, "the host has no room".into())
            })?;
            let base = block.base;
            state.pinned.insert(base.addr().get(), block);
            Ok(base)
        })
    }

    unsafe fn free_host(&self, memory: NonNull<u8>) -> Result<()> {
        self.call(Call::FreeHost, 0, |state| {
            state
                .pinned
                .remove(&memory.addr().get())
                .map(drop)
                .ok_or_else(|| {
                    let message = format!("{memory:p} is not allocated pinned memory");
                    state
                        .memory
                        .findings
                        .report(FindingKind::DoubleFree, None, message)
                })
        })
    }

    unsafe fn copy(&self, transfer: Transfer, bytes: u64, stream: Option<RawStream>) -> Result<()> {
        let len = bytes as usize;
        self.call(Call::Copy, bytes, |state| match transfer {
            Transfer::OnDevice { from, to } => state.submit(
                stream,
                "a copy",
                Work::Copy {
                    from: from.get(),
                    to: to.get(),
                    len: bytes,
                },
            ),
            Transfer::Upload { from, to } => match state.defer(from.addr(), len, stream)? {
                Some(from) => {
                    state.submit(stream, "an upload", Work::Upload { from, to: to.get() })
                }
                None => {
                    let host = state.host_actor("an upload");
                    // SAFETY: the caller vouches for the host range during this call.
                    state.memory.write(&host, Mode::Write, to.get(), unsafe {
                        std::slice::from_raw_parts(from, len)
                    })
                }
            },
            Transfer::Download { from, to } => match state.defer(to.addr(), len, stream)? {
                Some(to) => state.submit(
                    stream,
                    "a download",
                    Work::Download {
                        from: from.get(),
                        to,
                    },
                ),
                None => {
                    let host = state.host_actor("a download");
                    // SAFETY: the caller vouches for exclusive use of the host range during this call.
                    state.memory.read(&host, Mode::Read, from.get(), unsafe {
                        std::slice::from_raw_parts_mut(to, len)
                    })
                }
            },
        })
    }

    unsafe fn fill(
        &self,
        at: DeviceAddress,
        value: u8,
        bytes: u64,
        stream: Option<RawStream>,
    ) -> Result<()> {
        self.call(Call::Fill, bytes, |state| {
            state.submit(
                stream,
                "a fill",
                Work::Fill {
                    at: at.get(),
                    len: bytes,
                    value,
                },
            )
        })
    }

    fn create_stream(&self) -> Result<RawStream> {
        self.call(Call::CreateStream, 0, |state| Ok(state.new_stream()))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        self.call(Call::DestroyStream, 0, |state| {
            let timeline = state.timeline(stream)?;
            if state.timelines[HOST].clock.get(timeline)
                < state.timelines[timeline].clock.get(timeline)
            {
                let message = format!(
                    "stream {} is destroyed without being synchronised",
                    timeline - 1
                );
                return Err(state.memory.findings.invalid_call(message));
            }
            state.timelines[timeline].handle = None;
            Ok(())
        })
    }

    unsafe fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        self.call(Call::Synchronize, 0, |state| state.drain(stream))
    }

    fn create_event(&self) -> Result<RawEvent> {
        self.call(Call::CreateEvent, 0, |state| {
            let handle = state.new_handle();
            state.events.insert(handle, None);
            Ok(RawEvent(handle))
        })
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.call(Call::DestroyEvent, 0, |state| {
            state.event(event)?;
            state.events.remove(&event.0);
            Ok(())
        })
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        self.call(Call::RecordEvent, 0, |state| {
            let timeline = state.timeline(stream)?;
            *state.event(event)? = Some(state.mark(timeline));
            Ok(())
        })
    }

    unsafe fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        self.call(Call::WaitEvent, 0, |state| {
            let timeline = state.timeline(stream)?;
            if let Some(mark) = state.event(event)?.clone() {
                state.enqueue_wait(timeline, &mark);
            }
            Ok(())
        })
    }

    unsafe fn query_event(&self, event: RawEvent) -> Result<bool> {
        self.call(Call::QueryEvent, 0, |state| {
            Ok(state
                .event(event)?
                .clone()
                .is_none_or(|mark| state.poll(&mark)))
        })
    }

    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        self.call(Call::Synchronize, 0, |state| {
            if let Some(mark) = state.event(event)?.clone() {
                state.wait_for(&mark)?;
            }
            Ok(())
        })
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.settings.page_size.map(|_| self as _)
    }

    fn dump(&self) -> Option<&dyn Dump> {
        Some(self)
    }
}

impl VirtualMemory for Backend {
    fn granularity(&self) -> u64 {
        self.settings.page_size.unwrap_or(1)
    }

    fn max_reservation(&self) -> u64 {
        self.settings.reservation_limit()
    }

    fn reserve(&self, bytes: u64) -> Result<DeviceAddress> {
        self.call(Call::Reserve, bytes, |state| {
            state.memory.reserve(bytes).map(DeviceAddress::new)
        })
    }

    unsafe fn unreserve(&self, base: DeviceAddress) -> Result<()> {
        self.call(Call::Unreserve, 0, |state| {
            state.memory.unreserve(base.get())
        })
    }

    fn alloc_page(&self, bytes: u64) -> Result<RawPage> {
        self.call(Call::AllocPage, bytes, |state| {
            state.memory.alloc_page(bytes)
        })
    }

    unsafe fn free_page(&self, page: RawPage) -> Result<()> {
        self.call(Call::FreePage, 0, |state| state.memory.free_page(page))
    }

    unsafe fn map(&self, at: DeviceAddress, bytes: u64, page: RawPage) -> Result<()> {
        self.call(Call::Map, bytes, |state| {
            state.memory.map(at.get(), bytes, page)
        })
    }

    unsafe fn unmap(&self, at: DeviceAddress) -> Result<()> {
        self.call(Call::Unmap, 0, |state| {
            let host = state.host_actor("an unmap");
            state.memory.unmap(&host, at.get())
        })
    }
}

impl Dump for Backend {
    unsafe fn load_info(&self, message: DeviceAddress, bytes: u32) -> Result<()> {
        self.call(Call::LoadDumpInfo, bytes.into(), |state| {
            let actor = state.host_actor("loading a dump message");
            let mut memory = KernelMemory {
                memory: &mut state.memory,
                actor: &actor,
                overflow: None,
            };
            let mut data = vec![0; bytes as usize];
            memory.read(message, &mut data)?;
            let Some(hook) = &mut state.hook else {
                return Ok(());
            };
            guarded(|| hook.load_info(&data, &mut memory))
                .map_err(|why| Call::LoadDumpInfo.failure(DUMP_FAILED, why))
        })
    }

    unsafe fn register_overflow(
        &self,
        target: RawTarget,
        mode: OverflowMode,
        buffer: DeviceAddress,
    ) -> Result<TaskId> {
        self.call(Call::RegisterOverflow, 0, |state| {
            let (timeline, model) = match target {
                RawTarget::Stream(stream) => (state.timeline(stream)?, None),
                RawTarget::Model(model) => (HOST, Some(model)),
            };
            if !state.overflow_targets.insert(target) {
                return Err(
                    Call::RegisterOverflow.failure(REGISTER_FAILED, "it is already registered")
                );
            }
            let task = state.new_task(timeline, model);
            if let Some(hook) = &mut state.hook {
                hook.register_overflow(target, mode, buffer, task);
            }
            Ok(task)
        })
    }

    unsafe fn unregister_overflow(&self, target: RawTarget) -> Result<()> {
        self.call(Call::UnregisterOverflow, 0, |state| {
            if !state.overflow_targets.remove(&target) {
                return Err(
                    Call::UnregisterOverflow.failure(UNREGISTER_FAILED, "it is not registered")
                );
            }
            if let Some(hook) = &mut state.hook {
                hook.unregister_overflow(target);
            }
            Ok(())
        })
    }

    unsafe fn last_task(&self, model: Option<RawModel>) -> Result<TaskId> {
        self.call(Call::LastTask, 0, |state| {
            let task = state.last_tasks.get(&TaskOwner::new(model)).copied();
            task.ok_or_else(|| Call::LastTask.failure(INTERNAL_ERROR, "there has been no task yet"))
        })
    }
}
