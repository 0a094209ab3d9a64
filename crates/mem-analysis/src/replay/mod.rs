//! Runs allocations through the real pool on the mock device, and through models of PyTorch's policies.

mod answer;
mod guided;
mod page;
mod pool;
mod remedies;
mod text;
mod torch_model;
mod trace;

pub use answer::{AllocatorFigures, PoolFailure, ReplayAnswer, ReplayOptions, answer};
pub use guided::GuideFigures;
pub use pool::{Options, Replay, replay};
pub use remedies::Remedy;
pub use torch_model::{TorchPolicy, model_pytorch};
pub use trace::Usage;
