//! Whose memory an allocator hands out: the host's or a card's. The mock has no allocator.

pub use npumem::device::DeviceName as Device;
use npumem::trace::{self, DeviceKind};

/// As a recording names it.
pub(crate) fn recorded(device: Device) -> trace::Device {
    match device {
        Device::Ascend(index) => trace::Device::new(DeviceKind::Npu, index.into()),
        _ => trace::Device::new(DeviceKind::Cpu, 0),
    }
}

/// What is added to a recording's name, if another device of the process has that.
pub(crate) fn suffix_of(device: Device) -> String {
    match device {
        Device::Ascend(index) => format!(".npu{index}"),
        _ => ".cpu".into(),
    }
}
