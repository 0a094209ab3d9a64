//! The C functions. `cargo xtask codegen` makes `include/npumem.h` from them.

mod arguments;
mod blocks;
mod owners;
mod queries;
mod report;
mod settings;
mod status;

pub use arguments::NPUMEM_HOST;
pub use blocks::*;
pub use owners::*;
pub use queries::*;
pub use report::{npumem_last_error, npumem_last_status};
pub use settings::*;
pub use status::*;

pub use crate::framework::{NpumemChange, NpumemFramework};
pub use crate::numbers::{NpumemBlock, NpumemCount, NpumemCounts, NpumemPiece, NpumemStats};
pub use crate::owners::NpumemOwner;
