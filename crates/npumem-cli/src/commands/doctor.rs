//! `npumem doctor`.

use anyhow::Result;
use npumem::device::ascend::Cann;
use npumem::device::conformance::{self, Outcome};
use npumem::device::mock::MockDevice;
use npumem::device::{Context, DeviceError};
use serde_json::{Value, json};

use super::Answer;
use crate::device::{Device, parse_device};
use crate::output::Printer;
use crate::units::rough_size;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
CANN is looked for on the loader's path, under ASCEND_HOME_PATH, and in its usual places.
The exit status is 1 if CANN or a device is missing, or a check fails.

Examples:
  npumem doctor
  npumem doctor --device mock")]
pub(crate) struct Args {
    /// Check only this one: mock, ascend or ascend:N. [default: every Ascend device]
    #[arg(long, value_parser = parse_device)]
    device: Option<Device>,
}

#[derive(Default)]
struct Findings {
    lines: Vec<String>,
    cann: Value,
    devices: Vec<Value>,
    problems: Vec<String>,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let mut findings = Findings::default();
    match args.device {
        Some(Device::Mock) => findings.check(MockDevice::new(64 << 30).context()),
        Some(Device::Ascend(index)) => findings.check_cann(Some(index)),
        None => findings.check_cann(None),
    }
    let Findings {
        mut lines,
        cann,
        devices,
        problems,
    } = findings;
    lines.extend(problems.iter().map(|problem| format!("Problem: {problem}")));
    lines.extend(problems.is_empty().then(|| "No check failed.".into()));
    printer.print(
        &lines.join("\n"),
        &json!({ "ok": problems.is_empty(), "cann": cann, "devices": devices, "problems": problems }),
    )?;
    Ok(problems.is_empty().into())
}

impl Findings {
    fn check_cann(&mut self, only: Option<u32>) {
        if let Err(error) = self.check_cards(only) {
            self.problems.push(format!(
                "{error}\nWithout an NPU, plan, fit and replay still work, and so does --device mock."
            ));
        }
    }

    fn check_cards(&mut self, only: Option<u32>) -> Result<(), DeviceError> {
        let cann = Cann::load()?;
        let (library, missing) = (
            cann.library().display().to_string(),
            cann.missing_functions(),
        );
        self.lines.push(format!("CANN: {library}"));
        self.lines.extend(
            (!missing.is_empty())
                .then(|| format!("It lacks these optional functions: {}", missing.join(", "))),
        );
        self.cann = json!({ "library": library, "missing_functions": missing });
        let count = cann.device_count()?;
        self.lines.push(format!("Devices: {count}"));
        if count == 0 {
            self.problems.push(
                "CANN sees no device; check the driver with `npu-smi info`, and ASCEND_RT_VISIBLE_DEVICES"
                    .into(),
            );
        }
        for index in only.map_or((0..count).collect(), |index| vec![index]) {
            match cann.open(index) {
                Ok(context) => self.check(&context),
                Err(error) => self
                    .problems
                    .push(format!("device {index} cannot be opened: {error}")),
            }
        }
        Ok(())
    }

    fn check(&mut self, context: &Context) {
        let (info, memory) = (context.info(), context.memory_info().ok());
        let kind = if info.simulated {
            " (simulated: no hardware was checked)"
        } else {
            ""
        };
        let room = memory.map_or(String::new(), |memory| {
            format!(
                ", {} of {} free",
                rough_size(memory.free),
                rough_size(memory.total)
            )
        });
        self.lines.push(format!(
            "\nDevice {}: {}{kind}{room}",
            info.index, info.name
        ));
        let mut checks = Vec::new();
        for check in conformance::run(context).checks {
            let (outcome, reason) = match check.outcome {
                Outcome::Passed => ("passed", None),
                Outcome::Skipped(reason) => ("skipped", Some(reason)),
                Outcome::Failed(reason) => ("failed", Some(reason)),
                other => ("failed", Some(format!("{other:?}"))),
            };
            self.problems.extend(
                (outcome == "failed")
                    .then(|| format!("device {} failed: {}", info.index, check.name)),
            );
            self.lines.push(format!(
                "  {outcome:<8}{}{}",
                check.name,
                reason
                    .as_ref()
                    .map_or(String::new(), |reason| format!(": {reason}"))
            ));
            checks.push(json!({ "name": check.name, "outcome": outcome, "reason": reason }));
        }
        self.devices.push(json!({
            "index": info.index,
            "name": info.name,
            "simulated": info.simulated,
            "free_bytes": memory.map(|memory| memory.free),
            "total_bytes": memory.map(|memory| memory.total),
            "checks": checks,
        }));
    }
}
