//! From a graph and a budget to a schedule with addresses.
//!
//! Bounds come first, and their cuts start the annealing. The annealing counts live bytes, so its schedule then
//! goes to the packer, and if the addresses need more than the budget it goes on with a lower one.

use kernel_graph::{Graph, KernelId};
use mem_reuse::{Fit, Plan, PlanError, Rules, Search, plan};

use crate::anneal::{Cooling, Found, Goal, anneal};
use crate::bound::{Moment, crowded_nodes, operand_load};
use crate::limits::Limits;
use crate::model::{Model, NodeId, STEP_TICKS, runs_side_by_side};
use crate::timeline::Timeline;
use crate::{
    Costs, Floor, FloorCause, Random, Recomputation, RecomputeError, seed, verify_schedule,
};

/// The default effort, in moves. Small graphs get more for each node, up to a total.
const MOVES_PER_NODE: f64 = 250.0;
const SMALL_GRAPH_MOVES_PER_NODE: f64 = 10_000.0;
const SMALL_GRAPH_MOVES: f64 = 900_000.0;
/// The coolings of each round, which run side by side. A mild one polishes, and a hot one looks elsewhere.
const HEATS: [[f64; 2]; 4] = [[0.03, 0.3], [0.1, 2.0], [0.05, 0.5], [0.01, 0.1]];
/// The moments that are tried for a bound, before the search and after it.
pub(crate) const MOMENTS: usize = 3;
/// How many schedules may go to the packer.
const MAX_PACKINGS: usize = 8;
/// The share of the effort for each packing, and for each annealing between two.
const PACKING_EFFORT: f64 = 0.02;
const LAST_PACKING_EFFORT: f64 = 0.12;
const REFIT_EFFORT: f64 = 0.06;
const REFIT_HEAT: f64 = 0.02;
/// At the default effort, the search ends this near to the bound.
const NEGLIGIBLE_GAP: f64 = 0.001;
/// Another try is not worth the time if it could save less than this share of the extra time.
const NEGLIGIBLE_GAIN: f64 = 0.004;
/// Under a time limit, each stage gets this share of the time that is left when it starts.
const FLOOR_TIME: f64 = 0.1;
const BOUND_TIME: f64 = 0.15;
const EXPLORE_TIME: f64 = 0.6;
const REFIT_TIME: f64 = 0.2;
const PACKING_TIME: f64 = 0.25;
/// Where the progress bar stands when exploring ends.
const EXPLORED_FRACTION: f64 = 0.8;

/// Finds a schedule and addresses within [`Search::capacity`], which includes the weights, for the least extra time.
///
/// On one stream the kernel order is searched too, whatever [`Rules::reorder`] says. On several, first runs keep
/// their order. So does a graph that fits as it is.
///
/// # Errors
/// If there is no capacity, the rules forbid reuse, or the graph cannot be planned at all.
pub fn recompute(
    graph: &Graph,
    rules: Rules,
    random: Random,
    search: &Search,
) -> Result<Recomputation, RecomputeError> {
    let _span = tracing::info_span!("recompute", kernels = graph.kernels().len()).entered();
    let limits = Limits::new(search);
    let capacity = search.capacity_bytes().ok_or(RecomputeError::NoCapacity)?;
    let plain = first_plan(graph, rules, search)?;
    let costs = Costs::of(graph);
    let model = Model::new(graph, &costs, random, plain.placement());
    let floor = floor_of(&model, &limits.share(FLOOR_TIME));
    let plain_peak = plain.max_load().bytes();
    let room = capacity.checked_sub(plain.weight_bytes());
    let mut fitting = Fitting {
        model: &model,
        rules: plain.placement().rules(),
        random,
        limits,
        capacity,
        room: room.unwrap_or(0),
        floor,
        least_ticks: 0,
        best: Packed {
            schedule: graph.order().to_vec(),
            unrolled: graph.clone(),
            plan: plain,
            extra_ticks: 0,
        },
    };
    let is_possible = room.is_some_and(|room| floor.bytes <= room);
    if is_possible {
        fitting.run()?;
    }
    let fit = match (fitting.fits(), is_possible) {
        (true, _) => Fit::Fits,
        (false, true) => Fit::NotFound,
        (false, false) => Fit::DoesNotFit,
    };
    Ok(Recomputation {
        bound_percent: 100.0 * fitting.least_ticks as f64 / STEP_TICKS,
        schedule: fitting.best.schedule,
        unrolled: fitting.best.unrolled,
        plan: fitting.best.plan,
        fit,
        costs,
        floor,
        plain_peak,
    })
}

/// The least memory that any schedule needs, as far as can be proved quickly, under the rules of a plan of `graph`.
///
/// # Panics
/// If the plan is of another graph.
pub fn floor(graph: &Graph, plain: &Plan, random: Random, search: &Search) -> Floor {
    let model = Model::new(graph, &Costs::of(graph), random, plain.placement());
    floor_of(&model, &Limits::new(search))
}

pub(crate) fn first_plan(
    graph: &Graph,
    rules: Rules,
    search: &Search,
) -> Result<Plan, RecomputeError> {
    if !rules.reuse() {
        return Err(RecomputeError::NoReuse);
    }
    Ok(plan(
        graph,
        rules.with_reorder(false),
        &search.nested().effort(0.0),
    )?)
}

pub(crate) fn floor_of(model: &Model<'_>, limits: &Limits<'_>) -> Floor {
    let kept = model.values.iter().filter(|value| value.is_kept);
    let mut highest = model.least_fixed + kept.map(|value| value.least_size).sum::<i64>();
    let mut cause = FloorCause::Outputs;
    let mut raise = |load: i64, by: FloorCause| {
        if load > highest {
            highest = load;
            cause = by;
        }
    };
    let mut nodes = model.given_order();
    let crowded = crowded_nodes(model, &nodes, MOMENTS);
    nodes.sort_by_cached_key(|&node| std::cmp::Reverse(operand_load(model, node)));
    nodes.truncate(MOMENTS);
    for &node in &nodes {
        raise(
            operand_load(model, node),
            FloorCause::Operands(model.nodes[node].kernel),
        );
    }
    for node in nodes.into_iter().chain(crowded) {
        let load = Moment::new(model, node).least_load(limits);
        raise(load, FloorCause::Unrepeatable(model.nodes[node].kernel));
    }
    let bytes = model.bytes(highest);
    Floor { bytes, cause }
}

pub(crate) fn moves_for(model: &Model<'_>, effort: f64) -> u64 {
    let nodes = model.nodes.len() as f64;
    let for_small = (nodes * SMALL_GRAPH_MOVES_PER_NODE).min(SMALL_GRAPH_MOVES);
    (for_small.max(nodes * MOVES_PER_NODE) * effort) as u64
}

struct Packed {
    schedule: Vec<KernelId>,
    unrolled: Graph,
    plan: Plan,
    extra_ticks: i64,
}

struct Fitting<'a> {
    model: &'a Model<'a>,
    rules: Rules,
    random: Random,
    limits: Limits<'a>,
    capacity: u64,
    /// The capacity less the weights.
    room: u64,
    floor: Floor,
    least_ticks: i64,
    best: Packed,
}

impl Fitting<'_> {
    fn fits(&self) -> bool {
        self.best.plan.fit(self.capacity) == Fit::Fits
    }

    fn effort(&self) -> f64 {
        self.limits.search.effort_factor()
    }

    /// A time limit asks for the bound itself.
    fn good_enough(&self) -> i64 {
        let is_counted = self.limits.time_left().is_none();
        let gap = if is_counted {
            NEGLIGIBLE_GAP / self.effort().max(1.0)
        } else {
            0.0
        };
        (self.least_ticks as f64 * (1.0 + gap)) as i64
    }

    fn report(&self, peak_bytes: u64, fraction: f64) {
        let fraction = self.limits.time_used().unwrap_or(fraction);
        self.limits
            .search
            .report(peak_bytes.max(self.floor.bytes), self.floor.bytes, fraction);
    }

    fn run(&mut self) -> Result<(), RecomputeError> {
        let model = self.model;
        if self.best.plan.fit(self.capacity) == Fit::NotFound {
            self.pack(model.graph.order().to_vec(), 0, 1.0)?;
        }
        if self.fits() || model.nodes.is_empty() {
            return Ok(());
        }
        self.report(self.best.plan.peak_bytes(), 0.0);
        let budget = model.units(self.room);
        let mut starts = self.raise_bound(&model.given_order());
        starts.truncate(1);
        starts.push(self.best_order());
        let found = self.explore(budget, &starts);
        self.raise_bound(&found.sequence);
        self.fit_addresses(found, budget)?;
        self.report(self.best.plan.peak_bytes(), 1.0);
        Ok(())
    }

    /// Judges the moments at which `sequence` is fullest. Returns their schedules, that of the best bound first.
    fn raise_bound(&mut self, sequence: &[NodeId]) -> Vec<Vec<NodeId>> {
        let model = self.model;
        let budget = model.units(self.room);
        let nodes = crowded_nodes(model, sequence, MOMENTS);
        let mut judged = self.limits.share(BOUND_TIME).map(nodes, |node, limits| {
            let moment = Moment::new(model, node);
            let verdict = moment.judge(budget, &limits);
            (
                verdict.least_ticks,
                seed::from_cuts(model, &moment, &verdict, budget),
            )
        });
        judged.sort_by_key(|&(ticks, _)| std::cmp::Reverse(ticks));
        self.least_ticks = judged
            .iter()
            .fold(self.least_ticks, |most, (ticks, _)| most.max(*ticks));
        tracing::debug!(least_ticks = self.least_ticks, "bounded");
        judged.into_iter().map(|(_, sequence)| sequence).collect()
    }

    /// The planner's choice of order if no repeat is known to be needed, and else the given one.
    fn best_order(&self) -> Vec<NodeId> {
        let graph = self.model.graph;
        let reordered = (self.least_ticks == 0 && !runs_side_by_side(graph, self.rules))
            .then(|| {
                plan(
                    graph,
                    self.rules.with_reorder(true),
                    &self.packer(PACKING_EFFORT),
                )
                .ok()
            })
            .flatten();
        let order = reordered.as_ref().map(|plan| plan.placement().order());
        let legal = order.filter(|order| verify_schedule(graph, order, self.random).is_ok());
        self.model.sequence(legal.unwrap_or(graph.order()))
    }

    /// Anneals from each start, and then from the best so far.
    fn explore(&self, budget: i64, starts: &[Vec<NodeId>]) -> Found {
        let model = self.model;
        let goal = Goal {
            budget,
            least_ticks: self.good_enough(),
        };
        let moves = moves_for(model, self.effort()) / (2 * HEATS.len() as u64);
        let limits = self.limits.share(EXPLORE_TIME);
        let mut best = Found::of(&Timeline::new(model, &model.given_order()));
        for (round, heats) in HEATS.iter().enumerate() {
            let cooling = |(at, &heat): (usize, &f64)| Cooling {
                start: if round == 0 {
                    &starts[at % starts.len()]
                } else {
                    &best.sequence
                },
                heat,
                moves,
                seed: (round * heats.len() + at) as u64,
            };
            let coolings = heats.iter().enumerate().map(cooling).collect();
            let limits = limits.share(1.0 / (HEATS.len() - round) as f64);
            for found in limits.map(coolings, |cooling, limits| {
                anneal(model, goal, cooling, limits)
            }) {
                tracing::debug!(
                    round,
                    found.peak,
                    percent = 100.0 * found.extra_ticks as f64 / STEP_TICKS,
                    "annealed"
                );
                best = std::cmp::min_by_key(best, found, |found| found.rank(budget));
            }
            self.report(
                model.bytes(best.peak),
                EXPLORED_FRACTION * (round + 1) as f64 / HEATS.len() as f64,
            );
            if goal.is_met_by(&best) {
                break;
            }
        }
        best
    }

    /// Looks for the highest budget of live bytes whose schedule packs into the capacity.
    fn fit_addresses(&mut self, first: Found, mut budget: i64) -> Result<(), RecomputeError> {
        let model = self.model;
        let room = model.units(self.room);
        let lowest = model.units(self.floor.bytes);
        let with_gain = |ticks: i64| (ticks as f64 * (1.0 + NEGLIGIBLE_GAIN)) as i64;
        let worthwhile = with_gain(first.extra_ticks);
        let mut found = first;
        // The highest budget that has packed, and the lowest that has not.
        let mut packs = None;
        let mut fails = budget;
        // The schedule that missed by least.
        let mut nearest: Option<(u64, Found)> = None;
        for attempt in 0..MAX_PACKINGS {
            let schedule = model.schedule(&found.sequence);
            let is_hopeful = !self.fits() || found.extra_ticks < self.best.extra_ticks;
            let overflow = if is_hopeful {
                self.pack(schedule, found.extra_ticks, PACKING_EFFORT)?
                    .saturating_sub(self.room)
            } else {
                0
            };
            tracing::debug!(
                budget,
                found.peak,
                percent = 100.0 * found.extra_ticks as f64 / STEP_TICKS,
                overflow,
                "packed"
            );
            if overflow == 0 {
                packs = Some(budget);
            } else {
                fails = found.peak.min(budget);
                if found.peak <= room && nearest.as_ref().is_none_or(|(least, _)| overflow < *least)
                {
                    nearest = Some((overflow, found.clone()));
                }
            }
            let is_stuck = overflow > 0 && packs.is_none() && found.peak > room && attempt > 0;
            if (self.fits() && self.best.extra_ticks <= worthwhile)
                || is_stuck
                || self.limits.is_over()
            {
                break;
            }
            budget = match packs {
                Some(packs) => packs.midpoint(fails),
                None => {
                    let step = (model.units(overflow) + 1) * (2 + attempt as i64) / 2;
                    (fails - step).max(lowest.midpoint(fails))
                }
            };
            let cooling = Cooling {
                start: &found.sequence,
                heat: REFIT_HEAT,
                moves: moves_for(model, self.effort() * REFIT_EFFORT),
                seed: attempt as u64,
            };
            let goal = Goal {
                budget,
                least_ticks: self.least_ticks,
            };
            found = anneal(model, goal, cooling, self.limits.share(REFIT_TIME));
        }
        if let Some((_, found)) = nearest
            && (!self.fits() || self.best.extra_ticks > with_gain(found.extra_ticks))
            && !self.limits.is_over()
        {
            self.pack(
                model.schedule(&found.sequence),
                found.extra_ticks,
                LAST_PACKING_EFFORT,
            )?;
        }
        Ok(())
    }

    fn packer(&self, effort: f64) -> Search {
        let search = self.limits.search.nested().capacity(self.capacity);
        match self.limits.share(PACKING_TIME).time_left() {
            Some(time) => search.time_limit(time),
            None => search.effort(self.effort() * effort),
        }
    }

    fn addresses(&self, unrolled: &Graph, effort: f64) -> Result<Plan, PlanError> {
        // A first plan that is cut short is poor, and would waste the whole search.
        if self.limits.time_left().is_some() || self.limits.is_over() {
            let whole = Search::new().capacity(self.capacity).effort(0.0);
            let first = plan(unrolled, self.rules, &whole)?;
            if first.fit(self.capacity) != Fit::NotFound || self.limits.is_over() {
                return Ok(first);
            }
            let searched = plan(unrolled, self.rules, &self.packer(effort))?;
            return Ok(std::cmp::min_by_key(first, searched, Plan::peak_bytes));
        }
        plan(unrolled, self.rules, &self.packer(effort))
    }

    /// Verifies and packs a schedule, keeps it if it is the best, and returns its peak.
    fn pack(
        &mut self,
        schedule: Vec<KernelId>,
        extra_ticks: i64,
        effort: f64,
    ) -> Result<u64, RecomputeError> {
        let graph = self.model.graph;
        verify_schedule(graph, &schedule, self.random)?;
        let unrolled = graph.unroll(&schedule)?;
        let plan = match self.addresses(&unrolled, effort) {
            // Lists that can share bytes in the given order may not in this one.
            Err(PlanError::Contiguity { .. }) => return Ok(self.best.plan.peak_bytes()),
            planned => planned?,
        };
        let peak = plan.peak_bytes();
        let rank = |packed: &Packed| (packed.plan.peak_bytes().max(self.room), packed.extra_ticks);
        let packed = Packed {
            schedule,
            unrolled,
            plan,
            extra_ticks,
        };
        if rank(&packed) < rank(&self.best) {
            self.best = packed;
        }
        Ok(peak)
    }
}
