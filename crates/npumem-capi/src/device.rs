//! Whose memory an allocator hands out.

use std::fmt;

use npumem::trace::{self, DeviceKind};

/// Whose memory an allocator hands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The host's.
    Host,
    /// That of the Ascend card with this index.
    Ascend(u32),
}

impl Device {
    /// As a recording names it.
    pub(crate) fn recorded(self) -> trace::Device {
        match self {
            Self::Host => trace::Device::new(DeviceKind::Cpu, 0),
            Self::Ascend(index) => trace::Device::new(DeviceKind::Npu, index.into()),
        }
    }

    /// What is added to a recording's name, if another device of the process has that.
    pub(crate) fn suffix(self) -> String {
        match self {
            Self::Host => ".cpu".into(),
            Self::Ascend(index) => format!(".npu{index}"),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => write!(f, "the host"),
            Self::Ascend(index) => write!(f, "Ascend device {index}"),
        }
    }
}
