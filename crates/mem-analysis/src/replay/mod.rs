//! Runs allocations through the real pool on the mock device, and through models of PyTorch's policies.

pub(crate) mod answer;
mod guided;
mod page;
mod pool;
mod remedies;
mod text;
mod torch_model;
mod trace;

pub use answer::{AllocatorFigures, PoolFailure, ReplayAnswer, ReplayOptions};
pub use guided::GuideFigures;
pub use pool::{Options, Replay, replay};
pub use remedies::Remedy;
use torch_model::TorchPolicy;
pub use torch_model::model_pytorch;
pub use trace::Usage;
