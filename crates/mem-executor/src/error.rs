//! Why a graph cannot be laid out or run.

use std::error::Error;
use std::path::PathBuf;

use device_abstraction::DeviceError;
use mem_adapter::OutOfMemory;
use mem_reuse::GraphViolation;

pub(crate) type Result<T, E = ExecutorError> = std::result::Result<T, E>;

/// What a launch callback returns.
pub type LaunchResult = Result<(), Box<dyn Error + Send + Sync>>;

/// Why a graph cannot be laid out or run. The executor stays usable after any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum ExecutorError {
    /// The verifier refused the placement.
    #[error("the plan is unsafe: {0}")]
    Unsafe(Box<GraphViolation>),
    /// An unverified placement cannot even be laid out.
    #[error("in the plan, `{name}` {problem}; check that the plan was made for this graph")]
    #[non_exhaustive]
    Mismatch { name: String, problem: &'static str },
    /// Kernels on hardware need aligned operands.
    #[error(
        "a plan with the profile `exact` cannot run on {device}; plan with `ascend` or `aligned`"
    )]
    #[non_exhaustive]
    ExactOnHardware { device: String },
    /// The arena is too small. Nothing was taken from it.
    #[error(
        "the graph needs {region} bytes for its planned region and {weights} for weights, but the arena has \
         {free}; use a larger arena or a smaller batch"
    )]
    #[non_exhaustive]
    DoesNotFit {
        region: u64,
        weights: u64,
        free: u64,
    },
    /// A tensor was given more bytes than it has room for.
    #[error(
        "`{tensor}` has room for {room} bytes, but needs {bytes}; plan or bind it for the larger size, or \
         give it the role `dynamic`"
    )]
    #[non_exhaustive]
    TooLarge {
        tensor: String,
        room: u64,
        bytes: u64,
    },
    /// A tensor cannot be used in that way, or not now.
    #[error("`{tensor}` {problem}")]
    #[non_exhaustive]
    Tensor {
        tensor: String,
        problem: &'static str,
    },
    /// A kernel has no body or workspace with that index.
    #[error("kernel `{kernel}` has no {kind} {index}")]
    #[non_exhaustive]
    NoSuchPart {
        kernel: String,
        kind: &'static str,
        index: usize,
    },
    /// The builder allows no stream.
    #[error("an executor needs a stream; set `max_streams` to 1 or more")]
    NoStreams,
    /// Nothing would order the executors that share memory.
    #[error(
        "executors that share memory need one main stream; build the others with the same `streams`"
    )]
    MainStreamsDiffer,
    /// Another executor is using the planned region now.
    #[error("a graph that overlays this one is running; run them one at a time")]
    RegionBusy,
    /// The planned region is gone.
    #[error("the arena was reset under the executor; build a new executor")]
    ArenaReset,
    /// An executor has one dump at a time.
    #[error("a dump is running already; call `finish_dump` first")]
    DumpRunning,
    /// The dump's selection names other kernels than the executor has.
    #[error("the selection was made for another graph or device; make it from this executor's")]
    ForeignSelection,
    /// The dump was started by the route that its configuration does not ask for.
    #[error(
        "the configuration asks for the other dump route; take that one, or change it with `DumpConfig::with_route`"
    )]
    WrongDumpRoute,
    /// A launch, or the work around it, failed. `record` is where the recorder exported to, if it did.
    #[error(
        "cannot launch kernel `{kernel}` in step {step}: {cause}{}",
        mention(record)
    )]
    #[non_exhaustive]
    Launch {
        kernel: String,
        step: u64,
        #[source]
        cause: Box<dyn Error + Send + Sync>,
        record: Option<PathBuf>,
    },
    /// The device failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The arena or the pool failed.
    #[error(transparent)]
    Memory(#[from] mem_adapter::Error),
    /// A copy could not be refreshed.
    #[error(transparent)]
    Copies(#[from] tensor_copy_store::Error),
    /// A dump could not be set up or written.
    #[cfg(feature = "dump")]
    #[error(transparent)]
    Dump(#[from] datadump::DumpError),
}

impl ExecutorError {
    /// The diagnosis, if an arena or a pool found no room, however deep in a launch or a body that was.
    pub fn out_of_memory(&self) -> Option<&OutOfMemory> {
        self.causes().find_map(|cause| match cause.downcast_ref() {
            Some(Self::Memory(error)) => error.out_of_memory(),
            _ => cause
                .downcast_ref()
                .and_then(mem_adapter::Error::out_of_memory),
        })
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        std::iter::successors(Some(self as &dyn Error), |&error| error.source())
    }
}

fn mention(record: &Option<PathBuf>) -> String {
    record.as_ref().map_or_else(String::new, |path| {
        format!("; the last launches are in {}", path.display())
    })
}
