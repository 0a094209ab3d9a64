//! Is each other user of the bytes that a kernel `updates` surely before it, or surely after?

use hashbrown::HashSet;
use kernel_graph::{Graph, TensorId};

use super::GraphViolation;
use super::history::{History, Use};
use super::ordering::{Claim, Ordering};

/// The graph's own order says on which side each user belongs, and the plan's must keep it there.
pub(super) fn check(graph: &Graph, ordering: &Ordering<'_>) -> Result<(), GraphViolation> {
    let updates = graph.kernels().flat_map(|(_, kernel)| kernel.updates());
    let roots: HashSet<TensorId> = updates.map(|&updated| graph.root(updated).0).collect();
    let mut history = History::default();
    for &root in &roots {
        history.replace(root.index() as u32, 0..u64::MAX, root, None);
    }
    // A dynamic tensor may be declared with no size.
    let place = |tensor: TensorId| {
        let (root, start) = graph.root(tensor);
        let end = start.saturating_add(graph[tensor].bytes().max(1));
        (root.index() as u32, start..end)
    };

    let mut claims = Vec::new();
    let mut claim = |user: u32, update: Use, user_is_first: bool| {
        let (earlier, later) = match user_is_first {
            true => (user, update.0),
            false => (update.0, user),
        };
        // Where the framework orders the streams, a plan can still turn two kernels of one stream round.
        let is_reversed =
            || earlier > later && ordering.stream_at(earlier) == ordering.stream_at(later);
        if earlier != later && (!graph.has_unordered_updates() || is_reversed()) {
            let about = (user, update);
            claims.push(Claim {
                earlier,
                later,
                about,
            });
        }
    };
    for &id in graph.order() {
        let position = ordering.position(id);
        let inputs = graph[id].inputs().iter();
        for &input in inputs.filter(|&&input| roots.contains(&graph.root(input).0)) {
            let (buffer, bytes) = place(input);
            for stretch in history.outermost(buffer, &bytes) {
                if let Some(&update) = stretch.updates.last() {
                    claim(position, update, false);
                }
                stretch.uses.push((position, input));
            }
        }
        for &updated in graph[id].updates() {
            let (buffer, bytes) = place(updated);
            for stretch in history.outermost(buffer, &bytes) {
                for (user, _) in stretch.uses.drain(..) {
                    claim(user, (position, updated), true);
                }
                stretch.updates = vec![(position, updated)];
            }
        }
    }
    let Some(refuted) = ordering.refute(claims) else {
        return Ok(());
    };
    let (user, (updater, updated)) = refuted.about;
    let name_at = |position| graph[ordering.kernel_at(position)].name().into();
    Err(GraphViolation::UpdateRace {
        updater: name_at(updater),
        updated: graph[updated].name().into(),
        user: name_at(user),
    })
}
