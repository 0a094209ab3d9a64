//! Whose memory an allocator hands out: the host's or a card's. The mock has no allocator.

use npumem::device::Context;
pub use npumem::device::DeviceName as Device;
use npumem::device::ascend::Cann;
use npumem::device::host::Host;
use npumem::trace::{self, DeviceKind};

/// The card's index, or -1 for the host.
pub(crate) fn number_of(device: Device) -> std::ffi::c_int {
    match device {
        Device::Ascend(index) => index as _,
        _ => -1,
    }
}

pub(crate) fn open(device: Device) -> npumem::device::Result<Context> {
    match device {
        Device::Ascend(index) => Cann::load()?.open(index),
        _ => Host::new().open(),
    }
}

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
