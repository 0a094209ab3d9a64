//! The `--device` flag.

pub(crate) use npumem::analysis::run::DeviceChoice as Device;

pub(crate) fn parse_device(text: &str) -> Result<Device, &'static str> {
    match text {
        "mock" => Some(Device::Mock),
        "host" => Some(Device::Host),
        "ascend" => Some(Device::Ascend(0)),
        _ => text
            .strip_prefix("ascend:")
            .and_then(|index| index.parse().ok())
            .map(Device::Ascend),
    }
    .ok_or("write mock, host, ascend, or ascend:N for the card with index N")
}
