//! Checks a placement from the graph alone. It shares no liveness or ordering code with the planner.
//!
//! It works out from the offsets which tensors alias, replays the accesses within each buffer and the
//! tenants of each address, and then proves every ordering that those rely on.

mod aliases;
mod history;
mod ordering;
mod sharing;
mod updates;
mod values;
mod violation;

use kernel_graph::{Graph, KernelId};

use super::{Placement, Rules};
use aliases::Aliases;
use ordering::Ordering;
pub use violation::GraphViolation;

/// Checks anyone's placement under the rules that it records.
///
/// # Errors
/// The first fault found, naming the tensors and kernels.
pub fn verify_graph(graph: &Graph, placement: &Placement) -> Result<(), GraphViolation> {
    let _span = tracing::debug_span!("verify").entered();
    verify_under(graph, placement, placement.rules())
}

fn verify_under(graph: &Graph, placement: &Placement, rules: Rules) -> Result<(), GraphViolation> {
    let ordering = Ordering::new(graph, placement.order(), rules.streams())?;
    let aliases = Aliases::of_placement(graph, placement, rules)?;
    values::check(graph, rules, &aliases, &ordering)?;
    updates::check(graph, &ordering)?;
    sharing::check(graph, placement, rules, &aliases, &ordering)?;
    for (id, kernel) in graph.kernels() {
        let placements = placement
            .body_area(id)
            .map_or(&[][..], |area| area.bodies());
        for (at, body) in kernel.bodies().iter().enumerate() {
            let kernel = kernel.name();
            let name = body.name();
            let missing = || GraphViolation::Missing {
                name: format!("{kernel} (body {name})"),
            };
            verify_under(
                body.graph(),
                placements.get(at).ok_or_else(missing)?,
                rules.for_body(),
            )
            .map_err(|violation| GraphViolation::InBody {
                kernel: kernel.into(),
                body: name.into(),
                violation: Box::new(violation),
            })?;
        }
    }
    Ok(())
}

/// Checks the in-place writes that the graph demands, which no choice of offsets can make safe.
pub(super) fn check_forced_writes(
    graph: &Graph,
    order: &[KernelId],
    rules: Rules,
) -> Result<(), GraphViolation> {
    if graph
        .kernels()
        .all(|(id, _)| graph.modified_by(id).next().is_none())
    {
        return Ok(());
    }
    let ordering = Ordering::new(graph, order, rules.streams())?;
    values::check(graph, rules, &Aliases::demanded(graph), &ordering)?;
    updates::check(graph, &ordering)
}
