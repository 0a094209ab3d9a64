//! Chooses the kernels to run again, so that a graph fits a budget for the least extra time.
//!
//! [`recompute`] returns a schedule, which is a list of kernels with repeats, and verified addresses for it.
//! [`verify_schedule`] checks anyone's schedule and shares no code with the search. [`floor`] and [`curve`] say
//! what other budgets would cost. Without a time limit, equal input gives an identical answer.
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
//! assert_eq!(graph[found.schedule()[4]].name(), "make_a");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** this crate touches no device and no file.

#![forbid(unsafe_code)]

mod anneal;
mod answer;
mod bound;
mod costs;
mod curve;
mod demands;
mod fitting;
mod flow;
mod limits;
mod loads;
mod model;
mod moves;
mod random;
mod seed;
mod timeline;
mod verify;
mod views;

pub use answer::{Floor, FloorCause, Recomputation, RecomputeError};
pub use costs::Costs;
pub use curve::{CurvePoint, curve};
pub use fitting::{floor, recompute};
pub use random::Random;
pub use verify::{ScheduleViolation, verify_schedule};

// So that a user of this crate alone can name the types in its API.
pub use {kernel_graph, mem_reuse};
