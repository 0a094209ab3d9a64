//! Planning kernel graphs: tensors become buffers, happens-before becomes conflicts, and the solver packs them.

mod aliasings;
mod contiguity;
mod error;
mod load_tree;
mod lower;
mod permissions;
mod placement;
mod planned;
mod planner;
mod precedence;
mod ref_counts;
mod reorder;
mod reuse;
mod rules;
mod storage;
mod verify;

pub use error::PlanError;
pub use placement::{Addresses, BodyArea, Placement};
pub use planned::{Occupant, Plan, PlannedBuffer, Totals};
pub use planner::plan;
pub use ref_counts::{RefCounter, RefCounts};
pub use reuse::{Reuse, ReuseKind};
pub use rules::{Profile, Rules, Streams};
pub use verify::{GraphViolation, verify_graph};
