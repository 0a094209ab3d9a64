//! From a graph to a verified plan.

use std::time::{Duration, Instant};

use kernel_graph::{Graph, KernelId, Role};

use super::aliasings::aliasings;
use super::contiguity::{self, Member};
use super::precedence::Precedence;
use super::storage::Storage;
use super::{
    BodyArea, Occupant, Placement, Plan, PlanError, PlannedBuffer, Rules, Streams, lower, reorder,
    verify,
};
use crate::solver::{self, Instance, Item, Piece, Stop};
use crate::{Fit, Search};

/// A step that others follow gets one part in this many of the time that is left.
const EARLY_STEP_SHARE: u32 = 3;
/// The time kept back for verifying, as a multiple of what preparing took.
const VERIFY_RESERVE_FACTOR: u32 = 3;
/// Another aliasing may win if its load is within one part in this many of the first one's.
const RIVAL_LOAD_DIVISOR: u64 = 50;

/// Gives every tensor and workspace of `graph` an offset, keeping the peak as low as `search` allows.
///
/// A [`Search::capacity`] includes the weights.
///
/// ```
/// use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
/// use mem_reuse::{Profile, Rules, Search, plan};
///
/// let mut graph = GraphBuilder::new();
/// let x = graph.tensor(TensorSpec::sized("x", 512).role(Role::Input));
/// let a = graph.tensor(TensorSpec::sized("a", 512));
/// let y = graph.tensor(TensorSpec::sized("y", 512).role(Role::Output));
/// graph.kernel(KernelSpec::new("first").inputs([x]).outputs([a]));
/// let last = graph.kernel(KernelSpec::new("last").inputs([a]).outputs([y]));
/// let graph = graph.build()?;
///
/// let plan = plan(&graph, Rules::new().with_profile(Profile::Aligned).with_donate_inputs(true), &Search::new())?;
/// assert_eq!(plan.peak_bytes(), 1024);
/// let addresses = plan.placement().addresses(&graph, 0x1000_0000);
/// assert_eq!(addresses.output(last, 0), addresses.tensor(x));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If a forced in-place write could race, contiguity demands contradict each other, or sizes overflow.
pub fn plan(graph: &Graph, rules: Rules, search: &Search) -> Result<Plan, PlanError> {
    let started = Instant::now();
    let _span = tracing::info_span!("plan", kernels = graph.kernels().len()).entered();
    let plan = Planner::new(graph, rules, search, started)?.best_plan()?;
    verify::verify_graph(graph, &plan.placement).map_err(PlanError::Unverified)?;
    Ok(plan)
}

/// The lower plan, or `first` on a tie. A longer search could make either win, so the bound holds for both.
fn better_of(first: Plan, second: Option<Plan>) -> Plan {
    let Some(second) = second else { return first };
    let lower_bound = first.lower_bound.min(second.lower_bound);
    Plan {
        lower_bound,
        ..if second.peak_bytes() < first.peak_bytes() {
            second
        } else {
            first
        }
    }
}

/// Too few orders or aliases were tried for their bound to mean anything; only the largest buffer still counts.
fn forget_bound(plan: &mut Plan) {
    let sizes = plan
        .buffers
        .iter()
        .map(|buffer| buffer.bytes.end - buffer.bytes.start);
    plan.lower_bound = plan.lower_bound.min(sizes.max().unwrap_or(0));
}

struct Planner<'a> {
    graph: &'a Graph,
    rules: Rules,
    search: &'a Search,
    started: Instant,
    bodies: Vec<(KernelId, Vec<Placement>)>,
    areas: Vec<(KernelId, u64)>,
    weights: u64,
}

/// One way to order and alias, ready to be packed.
struct Candidate<'p> {
    precedence: &'p Precedence,
    storage: Storage,
    groups: Vec<Vec<Member>>,
    instance: Instance,
    lower_bound: u64,
}

impl<'a> Planner<'a> {
    fn new(
        graph: &'a Graph,
        rules: Rules,
        search: &'a Search,
        started: Instant,
    ) -> Result<Self, PlanError> {
        let mut planner = Self {
            graph,
            rules,
            search,
            started,
            bodies: Vec::new(),
            areas: Vec::new(),
            weights: 0,
        };
        verify::check_forced_writes(graph, graph.order(), rules).map_err(PlanError::UnsafeWrite)?;
        let body_search = Search {
            cancel: search.cancel.clone(),
            threads: search.threads,
            ..Search::new().effort(search.effort.min(1.0) / 10.0)
        };
        let mut body_weights = 0u128;
        for (id, kernel) in graph
            .kernels()
            .filter(|(_, kernel)| !kernel.bodies().is_empty())
        {
            let mut placements = Vec::new();
            for body in kernel.bodies() {
                let planned = Planner::new(body.graph(), rules.for_body(), &body_search, started)
                    .and_then(|p| p.best_plan());
                let in_body = |error| PlanError::InBody {
                    kernel: kernel.name().into(),
                    body: body.name().into(),
                    error: Box::new(error),
                };
                let plan = planned.map_err(in_body)?;
                body_weights += u128::from(plan.weights);
                placements.push(plan.placement);
            }
            planner.areas.push((
                id,
                placements
                    .iter()
                    .map(Placement::peak_bytes)
                    .max()
                    .unwrap_or(0),
            ));
            planner.bodies.push((id, placements));
        }
        planner.weights = planner.check_sizes(body_weights)?;
        Ok(planner)
    }

    /// Returns the size of the weights. Once this passes, no sum of padded sizes and guards overflows.
    fn check_sizes(&self, mut weights: u128) -> Result<u64, PlanError> {
        let graph = self.graph;
        let profile = self.rules.profile();
        let padded = |bytes| profile.padded(bytes).map_or(1 << 64, u128::from);
        let mut sum = weights;
        let mut add = |owner: Occupant, bytes: u64| {
            sum += padded(bytes) + 4 * u128::from(profile.alignment() - 1);
            if sum < u128::from(u64::MAX) {
                Ok(())
            } else {
                Err(PlanError::Overflow {
                    name: owner.name(graph),
                })
            }
        };
        for (id, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.base().is_none() && tensor.role() != Role::Folded)
        {
            add(Occupant::Tensor(id), tensor.bytes())?;
            weights += if tensor.role() == Role::Weight {
                padded(tensor.bytes())
            } else {
                0
            };
        }
        for (id, kernel) in graph.kernels() {
            kernel
                .workspaces()
                .iter()
                .enumerate()
                .try_for_each(|(index, &bytes)| add(Occupant::Workspace(id, index), bytes))?;
        }
        self.areas
            .iter()
            .try_for_each(|&(id, bytes)| add(Occupant::Bodies(id), bytes))?;
        // Only a view of a run-time size can be larger than what it lies in.
        match graph.tensors().find(|(_, tensor)| {
            profile.padded(tensor.bytes()).is_none() && tensor.role() != Role::Folded
        }) {
            Some((_, tensor)) => Err(PlanError::Overflow {
                name: tensor.name().into(),
            }),
            None => Ok(weights as u64),
        }
    }

    fn time_left(&self) -> Option<Duration> {
        self.search
            .time_limit
            .map(|limit| limit.saturating_sub(self.started.elapsed()))
    }

    /// Ends work after `1 / share` of the time that is left.
    fn stop_after(&self, share: u32) -> Stop {
        Stop {
            deadline: self
                .time_left()
                .and_then(|left| Instant::now().checked_add(left / share)),
            cancel: self.search.cancel.clone(),
        }
    }

    fn best_plan(&self) -> Result<Plan, PlanError> {
        let graph = self.graph;
        let rules = self.rules;
        let given = Precedence::new(graph, graph.order().to_vec(), rules.streams());
        let demanded = Storage::new(graph, rules, &given, &self.areas);
        let no_reuse = contiguity::groups(graph, rules.profile(), &demanded)?
            .iter()
            .flatten()
            .map(|m| m.extent.end - m.extent.start)
            .sum();
        let may_reorder = rules.reorder() && rules.reuse() && rules.streams() != Streams::AnyOrder;
        let stop = self.stop_after(EARLY_STEP_SHARE);
        let better_order = may_reorder
            .then(|| {
                reorder::better_order(graph, rules, &given, &demanded, self.search.effort, &stop)
            })
            .flatten()
            .filter(|order| verify::check_forced_writes(graph, order, rules).is_ok());
        let was_cut_short = may_reorder && stop.is_due();
        // Preparing an order takes about as long as verifying it will, and that must fit in the limit too.
        let reserve = if rules.reorder() {
            Duration::ZERO
        } else {
            self.started.elapsed() * VERIFY_RESERVE_FACTOR
        };
        let mut plan = self.plan_in_order(
            given,
            demanded,
            if better_order.is_some() {
                EARLY_STEP_SHARE
            } else {
                1
            },
            reserve,
        )?;
        let given_order_peak_bytes = rules.reorder().then(|| plan.peak_bytes());
        if let Some(order) = better_order {
            let precedence = Precedence::new(graph, order, rules.streams());
            let demanded = Storage::new(graph, rules, &precedence, &self.areas);
            // Contiguity that holds in the given order may not in the new one.
            let reordered = self.plan_in_order(precedence, demanded, 1, reserve).ok();
            plan = better_of(plan, reordered);
        }
        if was_cut_short {
            forget_bound(&mut plan);
        }
        Ok(Plan {
            no_reuse,
            given_order_peak_bytes,
            ..plan
        })
    }

    /// Packs each aliasing that could still win, so that the bound holds for all of them.
    fn plan_in_order(
        &self,
        precedence: Precedence,
        demanded: Storage,
        share: u32,
        reserve: Duration,
    ) -> Result<Plan, PlanError> {
        let stop = self.stop_after(2 * share);
        let last_stop = self.stop_after(1);
        let aliasings = aliasings(
            self.graph,
            self.rules,
            &precedence,
            demanded,
            &stop,
            &last_stop,
        );
        let mut rest = aliasings.found.into_iter().peekable();
        let first = rest.next().expect("there is always one aliasing");
        let has_rival = rest
            .peek()
            .is_some_and(|next| next.load - first.load <= first.load / RIVAL_LOAD_DIVISOR);
        let first = self.candidate(&precedence, first.storage)?;
        let mut best = self.pack(first, 1.0, share + u32::from(has_rival), reserve);
        for (turn, aliasing) in (1..).zip(rest) {
            if aliasing.load >= best.peak_bytes() {
                break;
            }
            let is_good_enough = !self.search.minimize
                && self
                    .search
                    .capacity
                    .is_some_and(|bytes| best.fit(bytes) == Fit::Fits);
            if is_good_enough || self.stop_after(1).is_due() {
                best.lower_bound = best.lower_bound.min(aliasing.load);
                break;
            }
            let candidate = self.candidate(&precedence, aliasing.storage)?;
            if candidate.lower_bound < best.peak_bytes() {
                best = better_of(
                    best,
                    Some(self.pack(candidate, 0.5f64.powi(turn), share + 1, reserve)),
                );
            }
        }
        if aliasings.was_cut_short {
            forget_bound(&mut best);
        }
        Ok(best)
    }

    fn candidate<'p>(
        &self,
        precedence: &'p Precedence,
        storage: Storage,
    ) -> Result<Candidate<'p>, PlanError> {
        let _span = tracing::debug_span!("conflicts").entered();
        let groups = contiguity::groups(self.graph, self.rules.profile(), &storage)?;
        let instance = lower::to_instance(
            self.graph,
            self.rules.profile(),
            precedence,
            &storage,
            &groups,
        )?;
        let mut in_this_order = Instance::default();
        for member in groups.iter().flatten() {
            let piece = Piece::on_timeline(
                storage.stores[member.store].span(precedence.end()),
                member.extent.clone(),
            );
            in_this_order.push(Item::new(member.extent.end, 1), [piece]);
        }
        let mut lower_bound = in_this_order.max_load().0;
        if precedence.is_complete() && !precedence.is_linear() {
            lower_bound = lower_bound.max(solver::heaviest_antichain(
                &instance,
                &self.stop_after(EARLY_STEP_SHARE),
            ));
        }
        Ok(Candidate {
            precedence,
            storage,
            groups,
            instance,
            lower_bound,
        })
    }

    /// Uses that fraction of the effort, or `1 / share` of the time that is left beyond `reserve`.
    fn pack(&self, candidate: Candidate<'_>, effort: f64, share: u32, reserve: Duration) -> Plan {
        let Candidate {
            precedence,
            storage,
            groups,
            instance,
            lower_bound,
        } = candidate;
        let search = Search {
            capacity: self
                .search
                .capacity
                .map(|capacity| capacity.saturating_sub(self.weights)),
            time_limit: self
                .time_left()
                .map(|left| left.saturating_sub(reserve) / share),
            effort: self.search.effort * effort,
            ..self.search.clone()
        };
        let solution = solver::solve(instance, lower_bound, &search, Instant::now());
        let mut offsets = vec![0; storage.stores.len()];
        let mut buffers = Vec::new();
        for (member, base) in groups
            .iter()
            .zip(solution.offsets)
            .flat_map(|(group, base)| group.iter().map(move |m| (m, base)))
        {
            offsets[member.store] = base + member.offset;
            let store = &storage.stores[member.store];
            let mut times = store.touches.to_vec();
            times.sort_unstable();
            times.dedup();
            let span = store.span(precedence.end());
            buffers.push(PlannedBuffer {
                owner: store.owner,
                tensors: store.tensors[..].into(),
                bytes: base + member.extent.start..base + member.extent.end,
                steps: span.start.saturating_sub(1) as usize
                    ..(span.end as usize - 1).min(precedence.order.len().max(1)),
                users: times
                    .into_iter()
                    .map(|time| precedence.kernel_at(time))
                    .collect(),
            });
        }
        let peak = buffers
            .iter()
            .map(|buffer| buffer.bytes.end)
            .max()
            .unwrap_or(0);
        let mut placement = Placement::new(self.graph, self.rules, peak);
        placement.set_order(precedence.order.clone());
        for (id, _) in self.graph.tensors() {
            if let Some((store, within)) = storage.home(id) {
                placement.set_tensor(id, offsets[store] + within);
            }
        }
        let mut bodies = self.bodies.iter();
        for (store, offset) in storage.stores.iter().zip(offsets) {
            match store.owner {
                Occupant::Tensor(_) => {}
                Occupant::Workspace(kernel, index) => {
                    placement.set_workspace(kernel, index, offset)
                }
                Occupant::Bodies(kernel) => {
                    let (_, placements) = bodies
                        .next()
                        .expect("areas are stored in the order of their kernels");
                    placement.set_body_area(kernel, BodyArea::new(offset, placements.clone()));
                }
            }
        }
        Plan {
            placement,
            buffers,
            lower_bound: solution.lower_bound,
            no_reuse: 0,
            weights: self.weights,
            given_order_peak_bytes: None,
        }
    }
}
