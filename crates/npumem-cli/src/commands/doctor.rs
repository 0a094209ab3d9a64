//! `npumem doctor`.

use anyhow::Result;
use npumem::device::DeviceName;
use npumem::device::doctor::Checkup;
use npumem::device::host::Host;
use npumem::device::mock::MockDevice;

use super::Answer;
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
    #[arg(long)]
    device: Option<DeviceName>,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let checkup = match args.device {
        Some(DeviceName::Mock) => Checkup::of(MockDevice::builder().build().context()),
        Some(DeviceName::Host) => Checkup::of(&Host::new().open()?),
        Some(DeviceName::Ascend(index)) => Checkup::of_ascend(Some(index)),
        None => Checkup::of_ascend(None),
    };
    printer.print_as(&checkup.to_string(), &checkup)?;
    Ok(checkup.ok.into())
}
