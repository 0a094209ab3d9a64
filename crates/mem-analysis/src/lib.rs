//! Every question that npumem answers, and every verdict.
//!
//! Each [`Question`] is a struct of options, whose fields are both the command's flags and Python's keywords. Its
//! [`Answer`] is a typed value with a [`Conclusion`]: yes, no or unknown, with caveats and advice as data.
//!
//! ```
//! use mem_analysis::{Answer, Asker, CapacityOptions, Input, PlanOptions, Verdict};
//!
//! let csv = b"id,lower,upper,size\na,0,2,4096\nb,1,3,1024\n";
//! let mut options = PlanOptions::default();
//! options.memory = CapacityOptions::exactly(5000);
//! let answer = options.answer(Input::from_bytes("two.csv", csv, Default::default())?, &Asker::default())?;
//! assert_eq!(answer.verdict(), Verdict::No);
//! assert_eq!(answer.capacity.unwrap().short_bytes, 120);
//! # Ok::<(), mem_analysis::AnalysisError>(())
//! ```
//!
//! **Invariant:** an answer holds its verdict and its caveats, so every front end says the same. No text here
//! spells a flag: a [`Note`] names its options, and the front end writes them.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod answer;
mod attention;
mod card;
mod cards;
mod check;
mod dump;
mod error;
pub mod estimate;
mod fit;
mod hints;
mod import;
mod input;
mod logged;
pub mod make_fit;
mod model;
mod note;
mod options;
mod output;
mod plan;
mod question;
mod recompute;
mod recorded;
mod replay;
mod run;
mod units;
mod verdict;

pub use answer::Answer;
pub use attention::{Attention, AttentionNode};
pub use card::{Card, Speeds};
pub use cards::{CardRow, CardsAnswer, CardsOptions};
pub use check::{CheckAnswer, CheckOptions};
pub use dump::{
    DiffOptions, DumpAnswer, DumpReadingOptions, Layout, ScanOptions, Unusual, remedy_for,
};
pub use error::AnalysisError;
pub use fit::{FitAnswer, FitOptions, LimitedBy};
pub use import::{ImportAnswer, ImportOptions};
pub use input::{Input, OtherDevice, read_text};
pub use logged::{LogAnswer, LoggedFailure};
pub use note::{Note, Setting, SettingValue, Spelling};
pub use options::{
    Capacity, CapacityOptions, CardSize, Fold, LinkSpeed, ModelOptions, PlanningOptions,
    ReadingOptions, RuleOptions, Seconds, Size, SizeRules, TextOptions,
};
pub use output::write_file;
pub use plan::{
    CapacityFigures, Explanation, GraphFigures, LifetimeFigures, LiveBuffer, MaxLoad, ModelFigures,
    PlanAnswer, PlanFit, PlanOptions, ReusedBytes, SavingStep, Totals,
};
pub use question::{Asker, Question, StandardOutput};
pub use recompute::{BudgetPoint, MovedGroup, RecomputeFigures, RepeatedGroup, TrafficFigures};
pub use recorded::{
    ByCategory, Cause, GrowingOwner, Growth, Holder, Recorded, RecordedFailure, Share,
};
pub use replay::{
    AllocatorFigures, Comparison, Diagnosis, Difference, GuideFigures, PoolFailure, Rank, Remedy,
    ReplayAnswer, ReplayOptions,
};
pub use run::{
    ArenaFigures, Checking, Completed, DumpFigures, DumpRoute, HostDumpFigures, LostValue,
    RunAnswer, RunOptions,
};
pub use units::{printable, rough_size};
pub use verdict::{Conclusion, Verdict};

// So that a user of this crate alone can name the types in its API.
pub use {datadump, kernel_graph, mem_formats, mem_report, mem_reuse, mem_trace};
