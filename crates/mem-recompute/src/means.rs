//! What a search may do to make room.

use kernel_graph::TensorId;

/// What starting a copy costs on a PCIe link.
const USUAL_LATENCY_SECONDS: f64 = 1e-5;

/// What may become of a kernel that draws random numbers. Their first runs always keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Random {
    /// It runs once.
    #[default]
    Once,
    /// It may run again, as the runtime gives a repeat the random state of the first run.
    Replayed,
}

/// The way to the host's memory. It carries one copy at a time in each direction, beside the kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// Its speed each way. A plan for more than the link has waits long, so give about 80% of what you measure.
    pub bytes_per_second: u64,
    /// What each copy takes besides.
    pub latency_seconds: f64,
    /// The most that the copies on the host may add up to.
    pub host_bytes: Option<u64>,
}

impl Link {
    /// A link with a latency of 10 µs, to a host with room for everything.
    pub fn new(bytes_per_second: u64) -> Self {
        Self {
            bytes_per_second,
            latency_seconds: USUAL_LATENCY_SECONDS,
            host_bytes: None,
        }
    }

    /// Sets [`host_bytes`](Self::host_bytes).
    #[must_use]
    pub fn with_host_bytes(self, host_bytes: Option<u64>) -> Self {
        Self { host_bytes, ..self }
    }

    /// The time of one copy.
    pub fn seconds(&self, bytes: u64) -> f64 {
        self.latency_seconds + bytes as f64 / self.bytes_per_second as f64
    }
}

/// What a search may do to make room. By default it reorders kernels and runs them again, and moves nothing.
///
/// A [`Random`] converts into the default with that choice.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Means {
    /// Whether random kernels may run again.
    pub random: Random,
    /// With a link, results and weights may also wait on the host. Inputs never move.
    pub link: Option<Link>,
    /// Whether the first runs of kernels keep the graph's order, as in a framework that runs eagerly.
    pub keeps_order: bool,
    /// Tensors whose storage is never made again. To forbid all recomputation, list every tensor.
    pub never_remade: Vec<TensorId>,
    /// Tensors whose storage never goes to the host.
    pub never_moved: Vec<TensorId>,
}

impl Means {
    pub(crate) fn without_link(&self) -> Self {
        Self {
            link: None,
            ..self.clone()
        }
    }
}

impl From<Random> for Means {
    fn from(random: Random) -> Self {
        Self {
            random,
            ..Self::default()
        }
    }
}
