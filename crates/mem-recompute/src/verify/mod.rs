//! Checks and measures a schedule from the graph alone. It shares no code with the search.

mod moves;
mod runs;
mod violation;

use kernel_graph::{Graph, Schedule};

use crate::{Link, Random};
pub use moves::Figures;
pub use violation::ScheduleViolation;

/// Checks that every run of `schedule` computes what its kernel does in the graph's own order, and finds its inputs
/// on the device.
///
/// Addresses are a separate matter: give [`Graph::unroll`]'s graph to [`mem_reuse::verify_graph`].
///
/// # Errors
/// The first fault found, naming the step and the kernel or tensor.
///
/// # Panics
/// If an id is of another graph.
pub fn verify_schedule(
    graph: &Graph,
    schedule: &Schedule,
    random: Random,
) -> Result<(), ScheduleViolation> {
    measure_schedule(graph, schedule, random, None).map(drop)
}

/// As [`verify_schedule`], and says what the schedule takes. Without a link, copies take no time.
///
/// # Errors
/// As for [`verify_schedule`].
pub fn measure_schedule(
    graph: &Graph,
    schedule: &Schedule,
    random: Random,
    link: Option<Link>,
) -> Result<Figures, ScheduleViolation> {
    runs::check(graph, schedule, random)?;
    moves::follow(graph, schedule, link)
}
