//! Schedules: kernels with repeats, and the moves of tensors to the host and back.

use crate::{KernelId, TensorId};

/// What happens to a tensor's whole storage, views included, on its way to the host and back.
///
/// Copies run beside the kernels, each direction on a stream of its own, in the schedule's order. One starts no
/// sooner than the steps before it would let a kernel start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Move {
    /// Starts a copy to the host.
    Store,
    /// Waits until the host has the value, and gives up the bytes on the device.
    Free,
    /// Starts a copy into new bytes on the device. Its readers wait for it.
    Load,
}

impl Move {
    /// The name used in files.
    pub const fn name(self) -> &'static str {
        match self {
            Move::Store => "store",
            Move::Free => "free",
            Move::Load => "load",
        }
    }
}

/// One step of a [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Runs a kernel, for the first time or again. It sees the newest result of each input.
    Run(KernelId),
    /// Moves the newest result of a tensor.
    Move(Move, TensorId),
}

/// A way to run a graph. [`Graph::unroll`](crate::Graph::unroll) makes an ordinary graph of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// The weights that are on the host when it starts and ends. No other weight moves.
    pub on_host: Vec<TensorId>,
}

impl Schedule {
    /// Its kernels, with repeats.
    pub fn runs(&self) -> impl Iterator<Item = KernelId> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Run(kernel) => Some(kernel),
            Step::Move(..) => None,
        })
    }

    /// Whether anything is ever on the host.
    pub fn uses_host(&self) -> bool {
        !self.on_host.is_empty() || self.runs().count() < self.steps.len()
    }
}

/// Runs these kernels, and moves nothing.
impl FromIterator<KernelId> for Schedule {
    fn from_iter<I: IntoIterator<Item = KernelId>>(kernels: I) -> Self {
        Self {
            steps: kernels.into_iter().map(Step::Run).collect(),
            on_host: Vec::new(),
        }
    }
}
