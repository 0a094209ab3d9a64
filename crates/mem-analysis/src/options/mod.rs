//! The groups of options that several questions share.

mod capacity;
mod model;
mod reading;
mod rules;
pub(crate) mod values;

pub use capacity::{Capacity, CapacityOptions};
pub(crate) use capacity::{Subject, collective_bytes};
pub use model::{Fold, ModelOptions};
pub use reading::{ReadingOptions, TextOptions};
pub(crate) use rules::describe_rules;
pub use rules::{PlanningOptions, RuleOptions, SizeRules};
pub use values::{CardSize, LinkSpeed, Seconds, Size};
