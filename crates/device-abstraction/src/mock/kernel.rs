//! Closures as kernels, and their view of device memory.

use std::sync::Arc;

use super::memory::Memory;
use super::shadow::{Actor, Mode};
use crate::raw::RawStream;
use crate::{DeviceAddress, OverflowMode, Result, TaskId};

/// What a kernel returns.
pub type KernelResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub(super) type Body = Box<dyn FnMut(&mut KernelMemory<'_>) -> KernelResult + Send>;

/// How a kernel is launched. A name converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kernel {
    pub(super) name: Arc<str>,
    pub(super) task: Option<TaskId>,
    pub(super) dump: bool,
}

impl Kernel {
    /// A kernel that findings call `name`.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            task: None,
            dump: false,
        }
    }

    /// Runs it under an id from [`add_task`](super::MockDevice::add_task), instead of a fresh one.
    pub fn task(self, task: TaskId) -> Self {
        Self {
            task: Some(task),
            ..self
        }
    }

    /// Sets the runtime's dump flag on the launch.
    pub fn dump(self, dump: bool) -> Self {
        Self { dump, ..self }
    }
}

impl<Name: Into<Arc<str>>> From<Name> for Kernel {
    fn from(name: Name) -> Self {
        Self::new(name)
    }
}

/// A running kernel, as a [`Hook`](super::Hook) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Its name.
    pub name: Arc<str>,
    /// Its id.
    pub task: TaskId,
    /// The stream that it runs on.
    pub stream: RawStream,
    /// Whether it was launched with the dump flag.
    pub dump: bool,
    /// The overflow that it raised, once it has run.
    pub overflow: Option<OverflowMode>,
}

/// Device memory as a kernel sees it. Every access is checked.
///
/// A bad address is an error and a finding. A race is only a finding, and the access goes ahead.
#[derive(derive_more::Debug)]
#[debug("KernelMemory({})", actor.stamp)]
pub struct KernelMemory<'a> {
    pub(super) memory: &'a mut Memory,
    pub(super) actor: &'a Actor,
    pub(super) overflow: Option<OverflowMode>,
}

impl KernelMemory<'_> {
    /// Fills `data` from the bytes at `at`.
    pub fn read(&mut self, at: DeviceAddress, data: &mut [u8]) -> Result<()> {
        self.memory.read(self.actor, Mode::Read, at.get(), data)
    }

    /// Writes `data` at `at`.
    pub fn write(&mut self, at: DeviceAddress, data: &[u8]) -> Result<()> {
        self.memory.write(self.actor, Mode::Write, at.get(), data)
    }

    /// Sets `len` bytes at `at` to `value`, at no cost in host memory.
    pub fn fill(&mut self, at: DeviceAddress, len: u64, value: u8) -> Result<()> {
        self.memory.fill(self.actor, at.get(), len, value)
    }

    /// Reads `count` little-endian floats.
    pub fn read_f32(&mut self, at: DeviceAddress, count: usize) -> Result<Vec<f32>> {
        // Checked first, so that a wild count is an error and not an allocation.
        self.memory.touch(
            self.actor,
            Mode::Peek,
            at.get(),
            (count as u64).saturating_mul(4),
        )?;
        let mut words = vec![[0; 4]; count];
        self.read(at, words.as_flattened_mut())?;
        Ok(words.into_iter().map(f32::from_le_bytes).collect())
    }

    /// Writes little-endian floats.
    pub fn write_f32(&mut self, at: DeviceAddress, values: &[f32]) -> Result<()> {
        self.write(
            at,
            &values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect::<Vec<_>>(),
        )
    }

    /// Has a read checked without moving any bytes.
    pub fn declare_read(&mut self, at: DeviceAddress, len: u64) -> Result<()> {
        self.memory.touch(self.actor, Mode::Read, at.get(), len)
    }

    /// Has a write checked without changing any bytes.
    pub fn declare_write(&mut self, at: DeviceAddress, len: u64) -> Result<()> {
        self.memory.touch(self.actor, Mode::Write, at.get(), len)
    }

    /// Reads with no check for races, as the device's own machinery would.
    pub fn peek(&mut self, at: DeviceAddress, data: &mut [u8]) -> Result<()> {
        self.memory.read(self.actor, Mode::Peek, at.get(), data)
    }

    /// Writes with no check for races, as the device's own machinery would.
    pub fn poke(&mut self, at: DeviceAddress, data: &[u8]) -> Result<()> {
        self.memory.write(self.actor, Mode::Poke, at.get(), data)
    }

    /// Signals a numeric overflow in this kernel, for [`KernelInfo::overflow`].
    pub fn raise_overflow(&mut self, kind: OverflowMode) {
        self.overflow = Some(if self.overflow.is_none_or(|earlier| earlier == kind) {
            kind
        } else {
            OverflowMode::Both
        });
    }
}
