//! `npumem doctor`.

use anyhow::Result;
use npumem::analysis::units::rough_size;
use npumem::device::doctor::{CheckedDevice, Checkup};
use npumem::device::host::Host;
use npumem::device::mock::MockDevice;

use super::Answer;
use crate::device::{Device, parse_device};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
CANN is looked for on the loader's path, under ASCEND_HOME_PATH, and in its usual places.
The exit status is 1 if CANN or a device is missing, or a check fails.

Examples:
  npumem doctor
  npumem doctor --device mock")]
pub(crate) struct Args {
    /// Check only this one: mock, host, ascend or ascend:N. [default: every Ascend device]
    #[arg(long, value_parser = parse_device)]
    device: Option<Device>,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let checkup = match args.device {
        Some(Device::Mock) => Checkup::of(MockDevice::builder().build().context()),
        Some(Device::Host) => Checkup::of(&Host::new().open()?),
        Some(Device::Ascend(index)) => Checkup::of_ascend(Some(index)),
        _ => Checkup::of_ascend(None),
    };
    printer.print_as(&text(&checkup), &checkup)?;
    Ok(checkup.ok.into())
}

fn text(checkup: &Checkup) -> String {
    let mut lines = Vec::new();
    if let Some(cann) = &checkup.cann {
        lines.push(format!("CANN: {}", cann.library));
        if !cann.missing_functions.is_empty() {
            lines.push(format!(
                "It lacks these optional functions: {}",
                cann.missing_functions.join(", ")
            ));
        }
        lines.extend(cann.device_count.map(|count| format!("Devices: {count}")));
    }
    lines.extend(checkup.devices.iter().map(describe));
    lines.extend(
        checkup
            .problems
            .iter()
            .map(|problem| format!("Problem: {problem}")),
    );
    if checkup.ok {
        lines.push("No check failed.".into());
    }
    lines.join("\n")
}

fn describe(device: &CheckedDevice) -> String {
    let mut text = format!("\nDevice {}: {}", device.index, device.name);
    if device.simulated {
        text += " (simulated: no hardware was checked)";
    }
    if let Some((free, total)) = device.free_bytes.zip(device.total_bytes) {
        text += &format!(", {} of {} free", rough_size(free), rough_size(total));
    }
    for check in &device.checks {
        text += &format!("\n  {:<8}{}", check.outcome, check.name);
        if let Some(reason) = &check.reason {
            text += &format!(": {reason}");
        }
    }
    text
}
