//! `npumem run --dump-config`.

use std::env;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use npumem::device::DebugTarget;
use npumem::device::mock::{Kernel, MockDevice};
use npumem::dump::{DumpConfig, DumpReport, Route, Selection, SimulatedDump};
use npumem::formats::Encoding;
use npumem::{Executor, Launch, LaunchResult};
use serde_json::{Value, json};

use crate::units::{count, parse_size, size};

const CONFIG_VARIABLE: &str = "MINDSPORE_DUMP_CONFIG";

/// The text has this many notes. The JSON has them all.
const MOST_NOTES: usize = 20;

#[derive(Debug, clap::Args)]
pub(super) struct DumpArgs {
    /// Dump tensors as this MindSpore dump configuration says. [default: the file in MINDSPORE_DUMP_CONFIG]
    #[arg(long, value_name = "FILE")]
    dump_config: Option<PathBuf>,
    /// Who writes the dump: the host (.npy), or the mock as an Ascend device would.
    /// [default: as the configuration says; host on a card]
    #[arg(long, value_name = "ROUTE", value_parser = ["host", "device"])]
    dump_route: Option<String>,
    /// The most that the host route may write in .npy files. A tensor that does not fit is skipped and counted.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    dump_budget: Option<u64>,
}

/// A dump that was asked for.
#[derive(Debug)]
pub(super) struct Dumping {
    config: DumpConfig,
    mock: Option<MockDevice>,
    /// Whether the configuration's route had to give way.
    is_rerouted: bool,
}

impl DumpArgs {
    pub(super) fn load(
        &self,
        mock: Option<&MockDevice>,
        encoding: Encoding,
    ) -> Result<Option<Dumping>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mut config = match (&self.dump_config, variable(CONFIG_VARIABLE)) {
            (Some(path), _) => DumpConfig::from_file_in(path, encoding)?,
            (None, Some(path)) => {
                DumpConfig::from_file_in(path, encoding).context(CONFIG_VARIABLE)?
            }
            (None, None) if self.dump_route.is_none() && self.dump_budget.is_none() => {
                return Ok(None);
            }
            (None, None) => {
                bail!("--dump-route and --dump-budget need a dump; add --dump-config FILE")
            }
        };
        if let Some(rank) = variable("RANK_ID") {
            let number = rank.to_str().and_then(|rank| rank.trim().parse().ok());
            config = config.with_rank(
                number.with_context(|| format!("RANK_ID is {rank:?}; set it to a number"))?,
            );
        }
        if let Some(bytes) = self.dump_budget {
            config = config.with_byte_budget(bytes);
        }
        let asked = self.dump_route.as_deref().map(|route| {
            if route == "host" {
                Route::Host
            } else {
                Route::Device
            }
        });
        ensure!(
            mock.is_some() || asked != Some(Route::Device),
            "self-checking kernels are copies, which a card does not dump; use --dump-route host"
        );
        let is_rerouted =
            mock.is_none() && asked.is_none() && config.route() == Some(Route::Device);
        if let Some(route) = asked.or(is_rerouted.then_some(Route::Host)) {
            config = config.with_route(route);
        }
        Ok(Some(Dumping {
            config,
            mock: mock.cloned(),
            is_rerouted,
        }))
    }
}

impl Dumping {
    pub(super) fn start(&self, executor: &mut Executor) -> Result<()> {
        let selection = Selection::new(&self.config, executor.graph(), executor.stream().context());
        let (Some(mock), Some(Route::Device)) = (&self.mock, self.config.route()) else {
            return Ok(executor.start_host_dump(selection)?);
        };
        mock.set_hook(SimulatedDump::default());
        let model = mock.create_model();
        let target = DebugTarget::Model(model.clone());
        let add_task = |_, stream: &_| mock.add_task(stream, Some(&model));
        Ok(executor.start_device_dump(selection, move || target.clone(), add_task)?)
    }

    /// The device dumps tasks, and a self-checking kernel is only copies. So an empty task follows them.
    pub(super) fn after_launch(&self, launch: &Launch<'_>) -> LaunchResult {
        if let (Some(mock), Some(task)) = (&self.mock, launch.dump_task()) {
            let kernel = Kernel::new(launch.kernel().name())
                .task(task)
                .dump(launch.needs_dump_flag());
            mock.launch(launch.stream(), kernel, |_| Ok(()))?;
        }
        Ok(())
    }

    /// The labelled lines of the text, and the JSON.
    pub(super) fn describe(&self, report: &DumpReport) -> (Vec<(&'static str, String)>, Value) {
        let folder = self.config.folder();
        let mut json = json!({ "folder": folder.to_string_lossy() });
        let (route, summary) = match self.config.route() {
            None => (None, "off".into()),
            Some(Route::Device) => (
                Some("device"),
                format!("by the simulated device, under {}", folder.display()),
            ),
            Some(_) => {
                let DumpReport {
                    tensors,
                    bytes,
                    rows,
                    over_budget,
                    overflows,
                    ..
                } = *report;
                for (key, value) in [
                    ("tensors", tensors),
                    ("bytes", bytes),
                    ("rows", rows),
                    ("over_budget", over_budget),
                    ("overflows", overflows),
                ] {
                    json[key] = value.into();
                }
                let (tensors, bytes, rows, folder) =
                    (count(tensors), size(bytes), count(rows), folder.display());
                (
                    Some("host"),
                    format!(
                        "{tensors} tensors of {bytes} and {rows} rows of statistics, under {folder}"
                    ),
                )
            }
        };
        let mut notes = Vec::new();
        if self.is_rerouted {
            notes.push(
                "a card does not dump self-checking kernels, so the host route was taken".into(),
            );
        }
        if report.over_budget > 0 {
            notes.push(format!(
                "--dump-budget had no room for {} tensors",
                count(report.over_budget)
            ));
        }
        notes.extend(report.notes.iter().map(ToString::to_string));

        let mut lines = vec![("Dump", summary)];
        lines.extend(
            notes
                .iter()
                .take(MOST_NOTES)
                .map(|note| ("Note", note.clone())),
        );
        if notes.len() > MOST_NOTES {
            lines.push((
                "Note",
                format!("{} more; --json lists them all", notes.len() - MOST_NOTES),
            ));
        }
        (json["route"], json["notes"]) = (route.into(), notes.into());
        (lines, json)
    }
}
