//! From a graph and a budget to a schedule with addresses.
//!
//! The search counts live bytes, so its schedule then goes to the packer, and if the addresses need more than the
//! budget it goes on with a lower one.

use kernel_graph::{Graph, Schedule};
use mem_reuse::{Fit, Plan, PlanError, Rules, Search, plan};

use crate::explore::Explorer;
use crate::floor::floor_of;
use crate::found::Found;
use crate::limits::Limits;
use crate::model::{Model, percent, runs_side_by_side};
use crate::{
    Costs, Figures, Floor, Means, Recomputation, RecomputeError, measure_schedule, offload,
    verify_schedule,
};

/// How many schedules may go to the packer.
const MAX_PACKINGS: usize = 8;
/// With a link, fewer and longer tries do better, once one has packed.
const PACKINGS_WITH_LINK: usize = 5;
/// The share of the effort for each packing.
const PACKING_EFFORT: f64 = 0.02;
const LAST_PACKING_EFFORT: f64 = 0.12;
/// Another try is not worth the time if it could save less than this share of the extra time.
const NEGLIGIBLE_GAIN: f64 = 0.004;
/// Under a time limit, each stage gets this share of the time that is left when it starts.
const FLOOR_TIME: f64 = 0.1;
pub(crate) const LINK_TIME: f64 = 0.7;
const PACKING_TIME: f64 = 0.25;
/// Where the progress bar stands when exploring ends.
const EXPLORED_FRACTION: f64 = 0.8;

/// Finds a schedule and addresses within [`Search::capacity`], which includes the weights, for the least extra time.
///
/// On one stream the kernel order is searched too, whatever [`Rules::reorder`] says. On several, first runs keep
/// their order. So does a graph that fits as it is. With a [link](Means::link) and no time limit, the answer is never
/// worse than without.
///
/// # Errors
/// If there is no capacity, the rules forbid reuse, the link has no speed, or the graph cannot be planned at all.
pub fn recompute(
    graph: &Graph,
    rules: Rules,
    means: impl Into<Means>,
    search: &Search,
) -> Result<Recomputation, RecomputeError> {
    let _span = tracing::info_span!("recompute", kernels = graph.kernels().len()).entered();
    let means = means.into();
    let limits = Limits::new(search);
    let capacity = search.capacity_bytes().ok_or(RecomputeError::NoCapacity)?;
    let plain = first_plan(graph, rules, &means, search)?;
    let costs = Costs::of(graph);
    let model = Model::new(graph, &costs, &means, &plain);
    let floor = floor_of(&model, &limits.share(FLOOR_TIME));
    let is_possible = floor.total_bytes <= capacity;
    let given: Schedule = graph.order().iter().copied().collect();
    let mut best = Packed {
        figures: measure_schedule(graph, &given, means.random, None)?,
        schedule: given,
        unrolled: graph.clone(),
        plan: plain.clone(),
    };
    let fitting = |model, floor, limits| Fitting {
        explorer: Explorer::new(model, capacity, search.effort_factor(), limits),
        means: &means,
        rules: plain.placement().rules(),
        capacity,
        floor,
    };
    let mut first = fitting(
        &model,
        floor,
        means.link.map_or(limits, |_| limits.share(LINK_TIME)),
    );
    if is_possible {
        first.run(&mut best)?;
    }
    if is_possible && means.link.is_some() && !limits.is_over() {
        let model = Model::new(graph, &costs, &means.without_link(), &plain);
        let floor = floor_of(&model, &limits.share(FLOOR_TIME));
        if floor.total_bytes <= capacity {
            Fitting {
                explorer: Explorer::new(&model, capacity, search.effort_factor(), limits),
                floor,
                ..first
            }
            .run(&mut best)?;
        }
    }
    search.report(best.plan.peak_bytes().max(floor.bytes), floor.bytes, 1.0);
    Ok(Recomputation {
        fit: Fit::of(best.bytes(), floor.total_bytes, capacity),
        bound_percent: percent(first.explorer.least_ticks),
        schedule: best.schedule,
        figures: best.figures,
        unrolled: best.unrolled,
        plan: best.plan,
        costs,
        floor,
        plain_peak: plain.max_load().bytes(),
    })
}

/// Checks the question, and plans the graph as it is.
pub(crate) fn first_plan(
    graph: &Graph,
    rules: Rules,
    means: &Means,
    search: &Search,
) -> Result<Plan, RecomputeError> {
    if !rules.reuse() {
        return Err(RecomputeError::NoReuse);
    }
    if let Some(link) = means.link
        && (link.bytes_per_second == 0 || !(0.0..=1.0).contains(&link.latency_seconds))
    {
        return Err(RecomputeError::NoLink);
    }
    let search = search.nested().effort(0.0);
    Ok(plan(graph, rules.with_reorder(false), &search)?)
}

struct Packed {
    schedule: Schedule,
    figures: Figures,
    unrolled: Graph,
    plan: Plan,
}

impl Packed {
    fn bytes(&self) -> u64 {
        self.plan.peak_bytes() + self.plan.weight_bytes()
    }

    /// Whether it fits, and takes no more than this.
    fn is_within(&self, capacity: u64, extra_percent: f64) -> bool {
        self.bytes() <= capacity && self.figures.extra_percent <= extra_percent
    }
}

struct Fitting<'a> {
    explorer: Explorer<'a>,
    means: &'a Means,
    rules: Rules,
    capacity: u64,
    floor: Floor,
}

impl Fitting<'_> {
    /// Replaces `best` if it finds a better plan.
    fn run(&mut self, best: &mut Packed) -> Result<(), RecomputeError> {
        let model = self.explorer.model;
        if best.unrolled == *model.graph && best.plan.fit(self.capacity) == Fit::NotFound {
            self.pack(best.schedule.clone(), 1.0, best)?;
        }
        if best.is_within(self.capacity, 0.0) || model.nodes.is_empty() {
            return Ok(());
        }
        let limits = self.explorer.limits;
        let floor = self.floor.bytes;
        let report = |peak_bytes: u64, fraction: f64| {
            let fraction = limits.time_used().unwrap_or(fraction);
            limits.search.report(peak_bytes.max(floor), floor, fraction);
        };
        report(best.plan.peak_bytes(), 0.0);
        let mut starts = self.explorer.starts();
        if best.is_within(self.capacity, percent(self.explorer.least_ticks)) {
            return Ok(());
        }
        if model.link.is_none() {
            starts.push(self.best_order());
        } else if starts.is_empty() {
            starts.push(self.explorer.smallest(model.units(self.floor.bytes)));
        }
        let found = self.explorer.explore(&starts, |found, fraction| {
            report(model.bytes(found.peak), EXPLORED_FRACTION * fraction);
        });
        self.explorer.raise_bound(&found);
        self.fit_addresses(found, best)?;
        if let Some(spare) = self.explorer.spare()
            && !best.is_within(self.capacity, percent(spare.extra_ticks))
        {
            self.pack(spare.schedule(model), PACKING_EFFORT, best)?;
        }
        Ok(())
    }

    /// The planner's choice of order if no repeat is known to be needed, and else the given one.
    fn best_order(&self) -> Found {
        let model = self.explorer.model;
        let graph = model.graph;
        let is_free = !self.means.keeps_order && !runs_side_by_side(graph, self.rules);
        let reorder = || {
            plan(
                graph,
                self.rules.with_reorder(true),
                &self.packer(PACKING_EFFORT),
            )
        };
        let reordered = (self.explorer.least_ticks == 0 && is_free).then(reorder);
        let reordered = reordered.and_then(Result::ok);
        let order = reordered.as_ref().map(|plan| plan.placement().order());
        let legal = order.filter(|order| {
            verify_schedule(graph, &order.iter().copied().collect(), self.means.random).is_ok()
        });
        Found::of_sequence(model, &model.sequence(legal.unwrap_or(graph.order())))
    }

    /// Looks for the highest budget of live bytes whose schedule packs into the capacity.
    fn fit_addresses(&self, first: Found, best: &mut Packed) -> Result<(), RecomputeError> {
        let Explorer { model, limits, .. } = self.explorer;
        let room = self.explorer.budget;
        let floor = model.units(self.floor.bytes);
        let lowest = model.link.map_or(floor, |_| 0);
        let with_gain = |found: &Found| percent(found.extra_ticks) * (1.0 + NEGLIGIBLE_GAIN);
        let worthwhile = with_gain(&first);
        // The last schedule that did not pack.
        let mut failed = first.clone();
        let mut found = first;
        let mut budget = room;
        // The highest budget that has packed, and the lowest that has not.
        let mut packs = None;
        let mut fails = budget;
        // The schedule that missed by least.
        let mut nearest: Option<(u64, Found)> = None;
        for attempt in 0..MAX_PACKINGS {
            let percent = percent(found.extra_ticks);
            let overflow = match best.is_within(self.capacity, percent) {
                true => 0,
                false => self.pack(found.schedule(model), PACKING_EFFORT, best)?,
            };
            tracing::debug!(budget, found.peak, percent, overflow, "packed");
            if overflow == 0 {
                packs = Some(budget);
            } else {
                fails = found.peak.min(budget);
                failed = found.clone();
                if found.peak <= room && nearest.as_ref().is_none_or(|(least, _)| overflow < *least)
                {
                    nearest = Some((overflow, found.clone()));
                }
            }
            let is_stuck = overflow > 0 && packs.is_none() && found.peak > room && attempt > 0;
            let has_had_enough =
                model.link.is_some() && packs.is_some() && attempt + 1 >= PACKINGS_WITH_LINK;
            if best.is_within(self.capacity, worthwhile)
                || is_stuck
                || has_had_enough
                || limits.is_over()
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
            found = match model.link {
                None => self.explorer.refit(&found, budget, attempt as u64),
                // A short polish adds what a lower budget needs, but seldom finds what a higher one can spare.
                Some(_) if budget >= floor => self.explorer.refit(&failed, budget, attempt as u64),
                Some(_) => offload::squeezed(model, &failed.sequence, budget).unwrap_or(found),
            };
        }
        if let Some((_, found)) = nearest
            && !best.is_within(self.capacity, with_gain(&found))
            && !limits.is_over()
        {
            self.pack(found.schedule(model), LAST_PACKING_EFFORT, best)?;
        }
        Ok(())
    }

    fn packer(&self, effort: f64) -> Search {
        let search = self.explorer.limits.search.nested().capacity(self.capacity);
        match self.explorer.limits.share(PACKING_TIME).time_left() {
            Some(time) => search.time_limit(time),
            None => search.effort(self.explorer.effort * effort),
        }
    }

    fn addresses(&self, unrolled: &Graph, effort: f64) -> Result<Plan, PlanError> {
        // A first plan that is cut short is poor, and would waste the whole search.
        if self.explorer.limits.time_left().is_some() || self.explorer.limits.is_over() {
            let whole = Search::new().capacity(self.capacity).effort(0.0);
            let first = plan(unrolled, self.rules, &whole)?;
            if first.fit(self.capacity) != Fit::NotFound || self.explorer.limits.is_over() {
                return Ok(first);
            }
            let searched = plan(unrolled, self.rules, &self.packer(effort))?;
            return Ok(std::cmp::min_by_key(first, searched, Plan::peak_bytes));
        }
        plan(unrolled, self.rules, &self.packer(effort))
    }

    /// Verifies and packs a schedule, keeps it if it is the best, and returns by how much it is too large.
    fn pack(
        &self,
        schedule: Schedule,
        effort: f64,
        best: &mut Packed,
    ) -> Result<u64, RecomputeError> {
        let graph = self.explorer.model.graph;
        let figures = measure_schedule(graph, &schedule, self.means.random, self.means.link)?;
        let unrolled = graph.unroll(&schedule)?;
        let plan = match self.addresses(&unrolled, effort) {
            // Lists that can share bytes in the given order may not in this one.
            Err(PlanError::Contiguity { .. }) => {
                return Ok(best.bytes().saturating_sub(self.capacity));
            }
            planned => planned?,
        };
        let packed = Packed {
            schedule,
            figures,
            unrolled,
            plan,
        };
        let overflow = packed.bytes().saturating_sub(self.capacity);
        let rank = |packed: &Packed| {
            (
                packed.bytes().max(self.capacity),
                packed.figures.extra_percent,
            )
        };
        if rank(&packed) < rank(best) {
            *best = packed;
        }
        Ok(overflow)
    }
}
