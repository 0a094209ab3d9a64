//! Chooses what to run again and what to move to the host, so that a graph fits a budget for the least extra time.
//!
//! [`recompute`] returns a schedule, which is a list of kernels with repeats and moves, and verified addresses for it.
//! [`schedule`] is quicker, and leaves the addresses to a framework's allocator. [`Means`] says what they may do.
//! [`verify_schedule`] and [`measure_schedule`] judge anyone's schedule, and share no code with the search. [`floor`]
//! and [`curve`] say what other budgets would cost. Without a time limit, equal input gives an identical answer.
//!
//! ```
//! use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
//! use mem_recompute::{Random, recompute};
//! use mem_reuse::{Fit, Profile, Rules, Search};
//!
//! // `a` is read at both ends, and lies idle while `b` and `c` are alive.
//! let mut graph = GraphBuilder::new();
//! let [a, b, c] = ["a", "b", "c"].map(|name| graph.tensor(TensorSpec::sized(name, 100)));
//! let d = graph.tensor(TensorSpec::sized("d", 1));
//! let y = graph.tensor(TensorSpec::sized("y", 1).role(Role::Output));
//! graph.kernel(KernelSpec::new("make_a").outputs([a]).seconds(1.0));
//! graph.kernel(KernelSpec::new("make_b").inputs([a]).outputs([b]).seconds(3.0));
//! graph.kernel(KernelSpec::new("make_c").inputs([b]).outputs([c]).seconds(3.0));
//! graph.kernel(KernelSpec::new("make_d").inputs([c]).outputs([d]).seconds(2.0));
//! graph.kernel(KernelSpec::new("make_y").inputs([a, d]).outputs([y]).seconds(1.0));
//! let graph = graph.build()?;
//!
//! let rules = Rules::new().with_profile(Profile::Exact);
//! let found = recompute(&graph, rules, Random::Once, &Search::new().capacity(200))?;
//! assert_eq!(found.fit(), Fit::Fits);
//! assert_eq!(found.extra_percent(), 10.0);
//! assert_eq!(found.repeats().map(|id| graph[id].name()).collect::<Vec<_>>(), ["make_a"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** this crate touches no device and no file.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod anneal;
mod answer;
mod bound;
mod costs;
mod curve;
mod demands;
mod explore;
mod fitting;
mod floor;
mod flow;
mod found;
mod limits;
mod lists;
mod loads;
mod marks;
mod means;
mod model;
mod moves;
mod offload;
mod seed;
mod timeline;
mod unplaced;
mod verify;
mod views;

pub use answer::{Recomputation, RecomputeError};
pub use costs::Costs;
pub use curve::{CurvePoint, curve};
pub use fitting::recompute;
pub use floor::{Floor, FloorCause, floor};
pub use means::{Link, Means, Random};
pub use unplaced::{Unplaced, schedule};
pub use verify::{Figures, ScheduleViolation, measure_schedule, verify_schedule};

// So that a user of this crate alone can name the types in its API.
pub use {kernel_graph, mem_reuse};
