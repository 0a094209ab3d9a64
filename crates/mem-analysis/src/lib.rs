//! Opens any input, and answers `plan`, `check`, `import`, `fit`, `replay` and `run`.
//!
//! Each answer is a typed value. It serialises to the command line's JSON, and displays as its text.
//!
//! ```
//! use mem_analysis::{Answer, Input, PlanOptions, plan};
//!
//! let csv = b"id,lower,upper,size\na,0,2,4096\nb,1,3,1024\n";
//! let mut options = PlanOptions::default();
//! options.capacity = Some(5000);
//! let answer = plan(Input::from_bytes("two.csv", csv, Default::default())?, &options)?;
//! assert!(!answer.is_yes());
//! assert_eq!(answer.capacity.unwrap().short_bytes, 120);
//! # Ok::<(), mem_analysis::AnalysisError>(())
//! ```
//!
//! **Invariant:** an answer holds its verdict and its caveats, so every front end says the same.

#![forbid(unsafe_code)]

mod attention;
mod check;
mod error;
mod fit;
mod import;
mod input;
pub mod model;
mod plan;
mod recompute;
mod recorded;
pub mod replay;
mod rules;
pub mod run;
#[doc(hidden)]
pub mod units;

pub use attention::{Attention, AttentionNode};
pub use check::{CheckAnswer, CheckOptions, check};
pub use error::AnalysisError;
pub use fit::{FitAnswer, FitOptions, LimitedBy, fit};
pub use import::{ImportAnswer, import};
pub use input::{Fold, ImportSettings, Input};
pub use plan::{
    CapacityFigures, Explanation, GraphFigures, LifetimeFigures, LiveBuffer, MaxLoad, ModelFigures,
    PlanAnswer, PlanOptions, ReusedBytes, SavingStep, Totals, Verdict, plan,
};
pub use recompute::{BudgetPoint, RecomputeFigures, RepeatedGroup};
pub use recorded::{
    Cause, GrowingOwner, Growth, OtherDevice, Owner, Recorded, RecordedFailure, Share,
};
pub use replay::answer::answer as replay;
pub use rules::RuleChanges;
#[doc(hidden)]
pub use {
    input::{PlacedGraph, input_name, read_text},
    recompute::describe_repeats,
    rules::describe_rules,
};

// So that a user of this crate alone can name the types in its API.
pub use {
    kernel_graph, mem_formats, mem_recompute, mem_report, mem_reuse, mem_sim, mem_trace,
    onnx_import,
};

/// What every answer can do.
pub trait Answer: serde::Serialize + std::fmt::Display {
    /// `false` for a clear no: it does not fit, or a check failed.
    fn is_yes(&self) -> bool;
}
