//! `npumem doctor`.

use npumem::analysis::{AnalysisError, Verdict};
use npumem::device::DeviceName;
use npumem::device::doctor::Checkup;
use npumem::device::host::Host;
use npumem::device::mock::MockDevice;

use crate::terminal::Terminal;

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

pub(super) fn run(args: &Args, terminal: &Terminal) -> Result<Verdict, AnalysisError> {
    let checkup = match args.device {
        Some(DeviceName::Mock) => Checkup::of(MockDevice::builder().build().context()),
        Some(DeviceName::Host) => Checkup::of(&Host::new().open().map_err(AnalysisError::failed)?),
        Some(DeviceName::Ascend(index)) => Checkup::of_ascend(Some(index)),
        None => Checkup::of_ascend(None),
    };
    terminal.print(&checkup)?;
    Ok(checkup.ok.into())
}
