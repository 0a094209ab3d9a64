//! Chooses the order of kernels to lower the most bytes alive at once.

mod exact;
mod list;
mod model;
mod polish;

use kernel_graph::{Graph, KernelId};

use super::Rules;
use super::precedence::Precedence;
use super::storage::Storage;
use crate::solver::{Meter, Stop};
use model::Model;

const EXACT_STEPS: f64 = 100_000_000.0;
const POLISH_STEPS: f64 = 120_000_000.0;

/// An order with a lower max load than the given one, if one is found.
///
/// With several streams, that load only hints at the peak, so an order that is no worse is returned too.
pub(super) fn better_order(
    graph: &Graph,
    rules: Rules,
    given: &Precedence,
    storage: &Storage,
    effort: f64,
    stop: &Stop,
) -> Option<Vec<KernelId>> {
    let _span = tracing::debug_span!("reorder").entered();
    let model = Model::new(graph, rules, given, storage);
    let unchanged: Vec<u32> = (0..model.jobs.len() as u32).collect();
    let peak = |order: &Vec<u32>| model.loads(order).into_iter().max().unwrap_or(0);
    let mut best = std::iter::once(unchanged.clone())
        .chain(list::schedules(&model))
        .min_by_key(peak)?;
    best = match exact::least_peak(
        &model,
        peak(&best),
        &mut Meter::new(stop, (EXACT_STEPS * effort) as u64),
    ) {
        exact::Found::Better(order) => order,
        exact::Found::NothingBetter => best,
        exact::Found::TooLarge => polish::polish(
            &model,
            best,
            &mut Meter::new(stop, (POLISH_STEPS * effort) as u64),
        ),
    };
    (best != unchanged).then(|| {
        best.into_iter()
            .map(|job| given.kernel_at(job + 1))
            .collect()
    })
}
