//! Plain data shared by every layer.

/// An address in device memory. Only on the [host device](crate::host) is it a pointer too.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    derive_more::Display,
    derive_more::Debug,
)]
#[display("{_0:#x}")]
#[debug("{self}")]
pub struct DeviceAddress(u64);

impl DeviceAddress {
    /// The address with this numeric value.
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The numeric value, as a kernel's arguments need it.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The address as a pointer, for a kernel on the [host device](crate::host). On any other it points nowhere.
    pub fn as_host_pointer(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// The address `bytes` further on. It saturates, so it cannot wrap into valid memory.
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
#[display("{name}:{index}{}", if *simulated { " (simulated)" } else { "" })]
pub struct DeviceInfo {
    /// The chip's name, such as `Ascend910B3`, or `host` or `mock`.
    pub name: String,
    /// Its index among the devices of its kind.
    pub index: u32,
    /// Whether no hardware is behind it. Output made on such a device should say so.
    pub simulated: bool,
}

impl DeviceInfo {
    /// Describes a piece of hardware.
    pub fn hardware(name: impl Into<String>, index: u32) -> Self {
        Self {
            name: name.into(),
            index,
            simulated: false,
        }
    }

    /// Describes a simulation.
    pub fn simulation(name: impl Into<String>, index: u32) -> Self {
        Self {
            name: name.into(),
            index,
            simulated: true,
        }
    }
}

/// The driver's account of device memory, which covers every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// Bytes that nobody holds.
    pub free: u64,
    /// Bytes on the device.
    pub total: u64,
}

/// The runtime's name for a launched task, by which dumps select it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    /// The runtime's number for the stream.
    pub stream: u32,
    /// The task's number within that stream.
    pub task: u32,
}

/// Which numeric overflows the device watches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OverflowMode {
    /// Overflow in an AI Core.
    AiCore = 1,
    /// Overflow in an atomic add.
    AtomicAdd = 2,
    /// Either.
    Both = 3,
}

impl OverflowMode {
    /// Whether the two modes have a kind of overflow in common.
    pub fn overlaps(self, other: Self) -> bool {
        self as u32 & other as u32 != 0
    }
}
