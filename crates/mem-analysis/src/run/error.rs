//! Why a run could not be made.

use mem_adapter as adapter;
use mem_executor::ExecutorError;

/// Why a run could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The input or its plan cannot be read.
    #[error(transparent)]
    Input(#[from] crate::AnalysisError),
    /// The graph cannot be planned.
    #[error("{file}: {source}")]
    #[non_exhaustive]
    Plan {
        /// The graph's file.
        file: String,
        /// The planner's error.
        source: Box<mem_reuse::PlanError>,
    },
    /// No schedule with repeats can be searched for.
    #[error("{file}: {source}")]
    #[non_exhaustive]
    Recompute {
        /// The graph's file.
        file: String,
        /// The search's error.
        source: Box<mem_recompute::RecomputeError>,
    },
    /// The plan's schedule cannot be followed at all.
    #[error("{file}: {source}")]
    #[non_exhaustive]
    Schedule {
        /// The plan's file.
        file: String,
        /// Its fault.
        source: mem_recompute::ScheduleViolation,
    },
    /// The executor or the device failed.
    #[error("{file}: {source}")]
    #[non_exhaustive]
    Execution {
        /// The plan's file, or else the graph's.
        file: String,
        /// The executor's error.
        source: Box<ExecutorError>,
    },
    /// The device cannot be opened.
    #[error(
        "cannot open the device (`npumem doctor` looks into it; `--device mock` needs none): {0}"
    )]
    NoDevice(#[source] device_abstraction::DeviceError),
    /// A seed was given for a real device.
    #[error("only the mock's interleaving can be chosen; remove --seed")]
    SeedWithoutMock,
    /// The dump configuration cannot be read.
    #[error(transparent)]
    DumpConfig(#[from] datadump::DumpError),
    /// The same, for the one that the environment names.
    #[error("MINDSPORE_DUMP_CONFIG: {0}")]
    DumpConfigVariable(#[source] datadump::DumpError),
    /// A dump's option was given with no dump.
    #[error("--dump-route and --dump-budget need a dump; add --dump-config FILE")]
    NoDump,
    /// The device route was asked of a real device.
    #[error("self-checking kernels are copies, which a card does not dump; use --dump-route host")]
    DeviceRouteWithoutMock,
    /// The rank is no number.
    #[error(transparent)]
    Rank(#[from] user_files::BadRank),
    /// The record cannot be written.
    #[error(transparent)]
    Record(#[from] mem_recorder::Error),
}

pub(super) fn is_lack_of_memory(error: &ExecutorError) -> bool {
    match error {
        ExecutorError::DoesNotFit { .. } => true,
        ExecutorError::Memory(error) => {
            error.out_of_memory().is_some() || matches!(error, adapter::Error::DeviceTooFull { .. })
        }
        ExecutorError::Device(error) => error.is_out_of_memory(),
        ExecutorError::Launch { cause, .. } => cause.downcast_ref().is_some_and(is_lack_of_memory),
        _ => false,
    }
}
