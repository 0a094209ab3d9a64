//! MindSpore's dump configuration.

mod note;
mod parse;
mod selector;
mod steps;

use std::path::PathBuf;

use device_abstraction::OverflowMode;
pub use note::Note;
pub(crate) use selector::{Selector, whole_name_regex};
pub(crate) use steps::Steps;

use crate::Io;
use crate::table::Category;

/// Who writes the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Route {
    /// A [`HostDumper`](crate::HostDumper). `e2e_dump_settings` asks for this.
    Host,
    /// The device, set up by a [`DataDumper`](crate::DataDumper).
    Device,
}

/// What to dump, when and where: the contents of the file that `MINDSPORE_DUMP_CONFIG` names.
#[derive(Clone, Debug, derive_setters::Setters)]
#[must_use]
#[setters(generate = false, prefix = "with_")]
pub struct DumpConfig {
    pub(crate) route: Option<Route>,
    /// Replaces the folder that the file names.
    #[setters(generate, into)]
    pub(crate) path: PathBuf,
    pub(crate) net_name: String,
    pub(crate) steps: Steps,
    pub(crate) first_step: u64,
    /// `None` selects every kernel.
    pub(crate) selectors: Option<Vec<Selector>>,
    /// `None` selects both sides.
    pub(crate) only: Option<Io>,
    pub(crate) devices: Vec<u32>,
    pub(crate) overflow: Option<OverflowMode>,
    pub(crate) overflow_limit: Option<u64>,
    pub(crate) tensors: bool,
    pub(crate) statistics: Option<Vec<Category>>,
    pub(crate) to_host_layout: bool,
    /// Sets this process's rank in a collective job, for the folder `rank_<r>`. The default is 0.
    #[setters(generate)]
    pub(crate) rank: u32,
    /// Sets the graph's id, which names its folder and its model on the device. The default is 0.
    #[setters(generate)]
    pub(crate) graph_id: u32,
    /// Limits the `.npy` bytes of the host route. A tensor that does not fit is skipped and counted.
    #[setters(generate, strip_option)]
    pub(crate) byte_budget: Option<u64>,
    /// Each with the one route that it is about, if any.
    notes: Vec<(Option<Route>, Note)>,
}

impl DumpConfig {
    /// Replaces the route that the file asks for. A file that switches dumping off stays off.
    pub fn with_route(self, route: Route) -> Self {
        Self {
            route: self.route.map(|_| route),
            ..self
        }
    }

    /// The route that it asks for, or `None` if it switches dumping off.
    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// The number of the first step.
    pub fn first_step(&self) -> u64 {
        self.first_step
    }

    /// Whether the step with this number is dumped.
    pub fn selects_step(&self, step: u64) -> bool {
        self.steps.contains(step)
    }

    /// The folder that gets one folder for each dumped step.
    pub fn folder(&self) -> PathBuf {
        self.rank_folder()
            .join(&self.net_name)
            .join(self.graph_id.to_string())
    }

    /// The settings that have no effect, or another than they ask for.
    pub fn notes(&self) -> Vec<Note> {
        let applying = self
            .notes
            .iter()
            .filter(|(route, _)| route.is_none() || *route == self.route);
        applying.map(|(_, note)| note.clone()).collect()
    }

    pub(crate) fn rank_folder(&self) -> PathBuf {
        self.path.join(format!("rank_{}", self.rank))
    }

    pub(crate) fn wants(&self, io: Io) -> bool {
        self.only.is_none_or(|only| only == io)
    }
}
