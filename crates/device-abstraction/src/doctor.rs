//! Finds CANN and its devices, and runs the [`conformance`] checks on them.
//!
//! A [`Checkup`] displays as what `npumem doctor` prints, and serialises to its JSON.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use crate::ascend::Cann;
use crate::conformance::{self, Outcome};
use crate::{Context, Result};

/// What was found, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Checkup {
    /// Whether there is no problem.
    pub ok: bool,
    /// The CANN that was loaded, if any was.
    pub cann: Option<Installation>,
    /// The devices that could be opened.
    pub devices: Vec<CheckedDevice>,
    /// What is missing or has failed.
    pub problems: Vec<String>,
}

/// A CANN that could be loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Installation {
    /// The path of its library.
    pub library: String,
    /// The optional functions that it lacks.
    pub missing_functions: Vec<&'static str>,
    /// How many devices it sees, if it could say.
    #[serde(skip)]
    pub device_count: Option<u32>,
}

/// One device and its checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckedDevice {
    /// Its index among the devices of its kind.
    pub index: u32,
    /// The chip's name.
    pub name: String,
    /// Whether no hardware was checked.
    pub simulated: bool,
    /// Its free memory, if it could say.
    pub free_bytes: Option<u64>,
    /// Its whole memory, if it could say.
    pub total_bytes: Option<u64>,
    /// Every check, in the order run.
    pub checks: Vec<CheckResult>,
}

/// How one check went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckResult {
    /// What is required of the device.
    pub name: &'static str,
    /// How it ended.
    pub outcome: CheckOutcome,
    /// Why it was skipped, or how it failed.
    pub reason: Option<String>,
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckOutcome {
    /// The device does what is required.
    Passed,
    /// The device lacks an optional capability.
    Skipped,
    /// The device does something else.
    Failed,
}

impl Checkup {
    /// Checks one open device.
    pub fn of(context: &Context) -> Self {
        let mut checkup = Self::default();
        checkup.check(context);
        checkup.ok = checkup.problems.is_empty();
        checkup
    }

    /// Loads CANN, and checks the device with index `only`, or else every one.
    pub fn of_ascend(only: Option<u32>) -> Self {
        let mut checkup = Self::default();
        if let Err(error) = checkup.check_cards(only) {
            checkup.problems.push(format!(
                "{error}\nWithout an NPU, plan, fit and replay still work, and so do the devices `mock` and `host`."
            ));
        }
        checkup.ok = checkup.problems.is_empty();
        checkup
    }

    fn check_cards(&mut self, only: Option<u32>) -> Result<()> {
        let cann = Cann::load()?;
        let count = cann.device_count();
        self.cann = Some(Installation {
            library: cann.library().display().to_string(),
            missing_functions: cann.missing_functions(),
            device_count: count.as_ref().ok().copied(),
        });
        let count = count?;
        if count == 0 {
            let problem = "CANN sees no device; check the driver with `npu-smi info`, and ASCEND_RT_VISIBLE_DEVICES";
            self.problems.push(problem.into());
        }
        for index in only.map_or_else(|| (0..count).collect(), |index| vec![index]) {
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
        let info = context.info();
        let memory = context.memory_info().ok();
        let mut checks = Vec::new();
        for conformance::Check { name, outcome } in conformance::run(context).checks {
            let (outcome, reason) = match outcome {
                Outcome::Passed => (CheckOutcome::Passed, None),
                Outcome::Skipped(reason) => (CheckOutcome::Skipped, Some(reason)),
                Outcome::Failed(reason) => {
                    self.problems
                        .push(format!("device {} failed: {name}", info.index));
                    (CheckOutcome::Failed, Some(reason))
                }
            };
            checks.push(CheckResult {
                name,
                outcome,
                reason,
            });
        }
        self.devices.push(CheckedDevice {
            index: info.index,
            name: info.name.clone(),
            simulated: info.simulated,
            free_bytes: memory.map(|memory| memory.free),
            total_bytes: memory.map(|memory| memory.total),
            checks,
        });
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        if let Some(cann) = &self.cann {
            lines.push(format!("CANN: {}", cann.library));
            if !cann.missing_functions.is_empty() {
                let missing = cann.missing_functions.join(", ");
                lines.push(format!("It lacks these optional functions: {missing}"));
            }
            lines.extend(cann.device_count.map(|count| format!("Devices: {count}")));
        }
        lines.extend(self.devices.iter().map(|device| format!("\n{device}")));
        lines.extend(
            self.problems
                .iter()
                .map(|problem| format!("Problem: {problem}")),
        );
        if self.ok {
            lines.push("No check failed.".into());
        }
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for CheckedDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device {}: {}", self.index, self.name)?;
        if self.simulated {
            write!(f, " (simulated: no hardware was checked)")?;
        }
        if let Some((free, total)) = self.free_bytes.zip(self.total_bytes) {
            let [free, total] = [free, total].map(|bytes| ByteSize(bytes).display().iec());
            write!(f, ", {free:.2} of {total:.2} free")?;
        }
        for check in &self.checks {
            let outcome = match check.outcome {
                CheckOutcome::Passed => "passed",
                CheckOutcome::Skipped => "skipped",
                CheckOutcome::Failed => "failed",
            };
            write!(f, "\n  {outcome:<8}{}", check.name)?;
            if let Some(reason) = &check.reason {
                write!(f, ": {reason}")?;
            }
        }
        Ok(())
    }
}
