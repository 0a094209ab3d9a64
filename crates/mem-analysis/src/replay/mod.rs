//! What each allocator needs for a recording.

pub(crate) mod answer;
mod guided;
mod page;
mod remedies;
mod text;

pub use answer::{AllocatorFigures, PoolFailure, ReplayAnswer, ReplayOptions};
pub use guided::GuideFigures;
pub use remedies::Remedy;
