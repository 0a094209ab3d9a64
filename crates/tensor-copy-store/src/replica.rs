//! One copy of a tensor.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use device_abstraction::{Context, DeviceBuffer, DeviceError, Event, Stream};
use parking_lot::{Mutex, RwLock};

use crate::transfer::{End, Pinned, Staging};
use crate::{Error, Result};

/// The low bit of a replica's state. The rest counts the writes to its group.
const STALE: u64 = 1;

enum Memory {
    Host(RwLock<Vec<u8>>),
    Pinned(Box<Pinned>),
    Device {
        buffer: DeviceBuffer,
        stream: Stream,
        event: Event,
    },
}

struct Inner {
    id: u64,
    name: Box<str>,
    /// Set when it is named, or else when the replica is first linked.
    layout: OnceLock<Box<str>>,
    len: u64,
    memory: Memory,
    state: AtomicU64,
    /// Held while a refresh copies to it.
    incoming: Mutex<()>,
}

/// One copy of a tensor. Clones are the same replica; no other is equal to it, whatever its address.
#[derive(Clone, derive_more::Debug)]
#[debug("Replica({}, {} bytes{})", self.name(), self.len(), if self.is_stale() { ", stale" } else { "" })]
pub struct Replica(Arc<Inner>);

impl Replica {
    /// Bytes on the host.
    pub fn on_host(name: &str, bytes: Vec<u8>) -> Self {
        Self::new(name, bytes.len() as u64, Memory::Host(RwLock::new(bytes)))
    }

    /// Zeroed, pinned bytes on the host. The host does not wait for a copy between them and the device of `context`.
    pub fn pinned(name: &str, context: &Context, len: usize) -> Result<Self> {
        let memory = Memory::Pinned(Pinned::new(context, len)?.into());
        Ok(Self::new(name, len as u64, memory))
    }

    /// Bytes on a device. Copies to and from them are ordered with the work on `stream`.
    pub fn on_device(name: &str, buffer: DeviceBuffer, stream: &Stream) -> Result<Self> {
        if buffer.context() != stream.context() {
            return Err(DeviceError::WrongDevice("stream").into());
        }
        let event = stream.context().create_event()?;
        Ok(Self::new(
            name,
            buffer.len(),
            Memory::Device {
                buffer,
                stream: stream.clone(),
                event,
            },
        ))
    }

    /// Names the layout of its bytes, such as `NC1HWC0` or `float16`. It stays the same replica.
    ///
    /// # Errors
    /// [`Error::LayoutSettled`] if it was given another layout, or was linked without one.
    pub fn in_layout(self, layout: &str) -> Result<Self> {
        if **self.0.layout.get_or_init(|| layout.into()) == *layout {
            return Ok(self);
        }
        Err(Error::LayoutSettled {
            replica: self,
            wanted: layout.into(),
        })
    }

    /// Its group was checked with the present layout, so that may no longer change.
    pub(crate) fn settle_layout(&self) {
        self.0.layout.get_or_init(Box::default);
    }

    fn new(name: &str, len: u64, memory: Memory) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Inner {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            layout: OnceLock::new(),
            len,
            memory,
            state: AtomicU64::new(0),
            incoming: Mutex::new(()),
        }))
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its layout; empty unless one was named.
    pub fn layout(&self) -> &str {
        self.0.layout.get().map_or("", |layout| layout)
    }

    /// Its size in bytes.
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its device memory; `None` on the host.
    pub fn buffer(&self) -> Option<&DeviceBuffer> {
        match &self.0.memory {
            Memory::Host(_) | Memory::Pinned(_) => None,
            Memory::Device { buffer, .. } => Some(buffer),
        }
    }

    /// The stream that its copies are ordered with; `None` on the host.
    pub fn stream(&self) -> Option<&Stream> {
        match &self.0.memory {
            Memory::Host(_) | Memory::Pinned(_) => None,
            Memory::Device { stream, .. } => Some(stream),
        }
    }

    /// Whether another copy holds a newer value, and the refresh of this one has yet to be queued.
    pub fn is_stale(&self) -> bool {
        self.stale_state().is_some()
    }

    /// Its bytes, after the work queued on its stream. They are returned even if they are stale.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        Ok(Staging::default().read(self.end(None))?)
    }

    /// Replaces its bytes, in stream order. Follow with [`mark_modified`](crate::CopyStore::mark_modified).
    pub fn write(&self, data: &[u8]) -> Result<()> {
        if data.len() as u64 != self.len() {
            return Err(Error::WrongLength {
                replica: self.clone(),
                given: data.len() as u64,
            });
        }
        Ok(Staging::default().write(self.end(None), 0, data)?)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// This replica as used on `stream`, or else on its own.
    pub(crate) fn end<'a>(&'a self, stream: Option<&'a Stream>) -> End<'a> {
        match &self.0.memory {
            Memory::Host(bytes) => End::Host(bytes),
            Memory::Pinned(pinned) => End::Pinned(pinned),
            Memory::Device {
                buffer,
                stream: own,
                event,
            } => End::Device {
                buffer,
                stream: stream.unwrap_or(own),
                event,
            },
        }
    }

    pub(crate) fn set_stale(&self, stale: bool) {
        self.0
            .state
            .update(Ordering::AcqRel, Ordering::Acquire, |state| {
                (state | STALE) + 1 + u64::from(stale)
            });
    }

    fn stale_state(&self) -> Option<u64> {
        Some(self.0.state.load(Ordering::Acquire)).filter(|state| state & STALE != 0)
    }

    /// Runs `copy` if it is stale, and says whether it was. A write to the group meanwhile leaves it stale.
    pub(crate) fn renew<E>(&self, copy: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
        let _incoming = self.0.incoming.lock();
        let Some(state) = self.stale_state() else {
            return Ok(false);
        };
        let copied = copy()?;
        if copied {
            _ = self.0.state.compare_exchange(
                state,
                state & !STALE,
                Ordering::AcqRel,
                Ordering::Acquire,
            );
        }
        Ok(copied)
    }
}

impl PartialEq for Replica {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Replica {}

impl Hash for Replica {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}
