//! Dumps the tensors of a self-checking run.

use std::env;

use crate::units::{count, size};
use datadump::{DumpConfig, DumpReport, Route, Selection, SimulatedDump};
use device_abstraction::DebugTarget;
use device_abstraction::mock::{Kernel, MockDevice};
use mem_executor::{Executor, ExecutorError, Launch, LaunchResult};
use serde::Serialize;

use super::options::{DumpRoute, RunOptions};
use crate::error::{AnalysisError, InFile};
use crate::note::Setting;
use crate::options::Size;

/// The text has this many notes. The JSON has them all.
const MOST_NOTES: usize = 20;

/// What was dumped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DumpFigures {
    /// Where.
    pub folder: String,
    /// `None` if the configuration is off.
    pub route: Option<Route>,
    /// For the host route.
    #[serde(flatten)]
    pub host: Option<HostDumpFigures>,
    /// What was skipped or changed.
    pub notes: Vec<String>,
}

/// What the host route wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostDumpFigures {
    /// Tensor files.
    pub tensors: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Rows of statistics.
    pub rows: u64,
    /// Tensors that the budget had no room for.
    pub over_budget: u64,
    /// Kernels that overflowed.
    pub overflows: u64,
}

/// A dump that was asked for.
#[derive(Debug)]
pub(super) struct Dumping {
    config: DumpConfig,
    mock: Option<MockDevice>,
    /// Whether the configuration's route had to give way.
    is_rerouted: bool,
}

impl Dumping {
    pub(super) fn new(
        options: &RunOptions,
        mock: Option<&MockDevice>,
    ) -> Result<Option<Self>, AnalysisError> {
        let encoding = options.text.encoding();
        let route = options.dump_route.map(|route| match route {
            DumpRoute::Host => Route::Host,
            DumpRoute::Device => Route::Device,
        });
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mut config = match (&options.dump_config, variable("MINDSPORE_DUMP_CONFIG")) {
            (Some(path), _) => DumpConfig::from_file_with_encoding(path, encoding)
                .map_err(AnalysisError::failed)?,
            (None, Some(path)) => DumpConfig::from_file_with_encoding(path, encoding)
                .in_file("MINDSPORE_DUMP_CONFIG")?,
            (None, None) if route.is_none() && options.dump_budget.is_none() => return Ok(None),
            (None, None) => {
                return Err(AnalysisError::usage(
                    "a route or a budget needs a dump",
                    [Setting::any("dump_config")],
                ));
            }
        };
        config = config
            .with_rank(user_files::rank(user_files::variable).map_err(AnalysisError::failed)?);
        if let Some(Size(bytes)) = options.dump_budget {
            config = config.with_byte_budget(bytes);
        }
        if mock.is_none() && route == Some(Route::Device) {
            return Err(AnalysisError::usage(
                "self-checking kernels are copies, which a card does not dump",
                [Setting::is("dump_route", "host")],
            ));
        }
        let is_rerouted =
            mock.is_none() && route.is_none() && config.route() == Some(Route::Device);
        if let Some(route) = route.or(is_rerouted.then_some(Route::Host)) {
            config = config.with_route(route);
        }
        Ok(Some(Self {
            config,
            mock: mock.cloned(),
            is_rerouted,
        }))
    }

    pub(super) fn start(&self, executor: &mut Executor) -> Result<(), ExecutorError> {
        let selection = Selection::new(&self.config, executor.graph(), executor.stream().context());
        let (Some(mock), Some(Route::Device)) = (&self.mock, self.config.route()) else {
            return executor.start_host_dump(selection);
        };
        mock.set_hook(SimulatedDump::default());
        let model = mock.create_model();
        let target = DebugTarget::Model(model.clone());
        let add_task = |_, stream: &_| mock.add_task(stream, Some(&model));
        executor.start_device_dump(selection, move || target.clone(), add_task)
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

    pub(super) fn figures(&self, report: &DumpReport) -> DumpFigures {
        let DumpReport {
            tensors,
            bytes,
            rows,
            over_budget,
            overflows,
            ..
        } = *report;
        let mut notes = Vec::new();
        if self.is_rerouted {
            notes.push(
                "a card does not dump self-checking kernels, so the host route was taken".into(),
            );
        }
        if over_budget > 0 {
            notes.push(format!(
                "the dump's budget had no room for {} tensors",
                count(over_budget)
            ));
        }
        notes.extend(report.notes.iter().map(ToString::to_string));
        let route = self.config.route();
        let host = (route == Some(Route::Host)).then_some(HostDumpFigures {
            tensors,
            bytes,
            rows,
            over_budget,
            overflows,
        });
        DumpFigures {
            folder: self.config.folder().to_string_lossy().into(),
            route,
            host,
            notes,
        }
    }
}

impl DumpFigures {
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let folder = &self.folder;
        let summary = match (self.route, self.host) {
            (None, _) => "off".into(),
            (_, None) => format!("by the simulated device, under {folder}"),
            (_, Some(host)) => format!(
                "{} tensors of {} and {} rows of statistics, under {folder}",
                count(host.tensors),
                size(host.bytes),
                count(host.rows)
            ),
        };
        let mut rows = vec![("Dump", summary)];
        rows.extend(
            self.notes
                .iter()
                .take(MOST_NOTES)
                .map(|note| ("Note", note.clone())),
        );
        if self.notes.len() > MOST_NOTES {
            rows.push((
                "Note",
                format!(
                    "{} more, which the JSON lists",
                    self.notes.len() - MOST_NOTES
                ),
            ));
        }
        rows
    }
}
