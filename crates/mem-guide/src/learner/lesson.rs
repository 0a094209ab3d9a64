//! From a copy of a stream's history to a plan. This is the slow part, and needs no pool.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mem_adapter::Survey;

use super::history::History;
use super::terrain::Terrain;
use super::{PAGE_BYTES, RESERVED_PER_WASTED_BYTE};
use crate::demand::{self, Demand, peak_of};
use crate::guide::usual_search;
use crate::period::{self, Period};
use crate::script::Script;
use crate::timeline::{Kind, Timeline};

/// Steps that fall short of the history's peak by more than this part of it must fill this many quarters of it.
const PEAK_PER_MISSING_BYTE: u64 = 16;
const QUARTERS_FOR_LOWER_STEPS: usize = 3;
/// A step keeps at most this part of the peak for good.
const PEAK_PER_KEPT_BYTE: u64 = 1024;

/// What a stream has done, and where its blocks lie.
#[derive(derive_more::Debug)]
#[debug("Lesson({} requests)", history.seen.len())]
pub struct Lesson {
    /// Its student's.
    pub(super) enough_bytes: Arc<AtomicU64>,
    pub(super) history: History,
    pub(super) survey: Survey,
    /// The request of each of the survey's blocks.
    pub(super) numbers: Vec<u64>,
    pub(super) is_squeezed: bool,
    /// What the pool would hold by now, if it moves pages only to keep within what was expected.
    pub(super) unadvised_bytes: Option<u64>,
}

/// A stream's step, planned around the blocks that stay.
#[derive(derive_more::Debug)]
#[debug("Plan({step} requests a step, {reserved_bytes} bytes)")]
pub struct Plan {
    /// Its student's.
    pub(super) enough_bytes: Arc<AtomicU64>,
    pub(super) script: Arc<Script>,
    pub(super) footprint: Vec<Range<u64>>,
    /// The script has only the requests of more than this size.
    pub(super) counted_above: u64,
    pub(super) step: usize,
    /// A request with which the script's step began.
    pub(super) entered_at: u64,
    reserved_bytes: u64,
}

impl Plan {
    /// About what the pool holds once it follows the plan.
    pub fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes
    }
}

impl Lesson {
    /// `None` if no step repeats, or a plan would gain too little. It takes one thread, for up to a few seconds.
    pub fn plan(self) -> Option<Plan> {
        let all = self.history.demands();
        // A request that no device could serve was refused.
        all.iter()
            .try_fold(0u64, |sum, it| sum.checked_add(it.size))?;
        let small_limit = demand::small_limit(&all);
        let (large, period) = period::find_in_all_or_large(&all, small_limit);
        let demands = large.as_deref().unwrap_or(&all);
        let mut period = period.filter(|period| will_go_on(demands, period))?;
        let step = period.phases.len();
        let entry = quietest(demands, demands.len() - step);
        period
            .phases
            .rotate_left((entry - period.stretch.start) % step);
        let is_lasting = |number: u64| match demands
            .binary_search_by_key(&number, |it| it.recorded_at as u64)
        {
            Ok(birth) => {
                let life = period.phases[(birth + step - entry % step) % step].life;
                birth < period.stretch.start || life.is_none_or(|life| birth + life < demands.len())
            }
            Err(later) => later + step < demands.len(),
        };
        // In a small pool, a page for the small blocks would cost more than the risk of planning them.
        let plans_small =
            large.is_none() && peak_of(&all, |_| true) < PAGE_BYTES * RESERVED_PER_WASTED_BYTE;
        let timeline = Timeline::of_cycle(&period, if plans_small { 0 } else { small_limit });

        let blocks = self.survey.blocks.iter().zip(&self.numbers);
        let lasting = blocks
            .filter(|(_, number)| is_lasting(**number))
            .map(|((range, _), _)| range.clone());
        let mut terrain = Terrain::new(&self.survey, lasting);
        if timeline.carries_blocks() {
            terrain.avoid_mapped(timeline.peak_of(&[Kind::Planned]) / 8 * 9);
        }
        let search = usual_search(timeline.requests.len()).threads(NonZeroUsize::MIN);
        let layout = terrain.place(&timeline.buffers(), &search)?;

        let reserved_bytes = layout.mapped_bytes + timeline.peak_of(&[Kind::Apart]);
        let held = terrain.mapped_now();
        // Where lengths vary, few steps move pages, and each new plan would move them all.
        let stops_moves = self.is_squeezed && !period.phases.iter().any(|phase| phase.varies);
        let most = match self.unadvised_bytes {
            _ if !stops_moves => held - held / RESERVED_PER_WASTED_BYTE,
            unadvised => unadvised.unwrap_or(0).max(held),
        };
        if reserved_bytes > most {
            self.enough_bytes.store(held, Relaxed);
            return None;
        }
        let region_bytes = layout.footprint.iter().map(|it| it.end - it.start).sum();
        Some(Plan {
            enough_bytes: self.enough_bytes,
            script: Arc::new(Script::new(&timeline, &layout.offsets, region_bytes)),
            footprint: layout.footprint,
            counted_above: if large.is_some() { small_limit } else { 0 },
            step,
            entered_at: demands[entry].recorded_at as u64,
            reserved_bytes,
        })
    }
}

/// Whether the next steps are likely to be like these: they are the latest, no longer grow, and are no mere part
/// of a larger step, as an optimiser's loop or a model's layers are.
fn will_go_on(demands: &[Demand], Period { stretch, phases }: &Period) -> bool {
    let step = phases.len();
    if stretch.end < demands.len() {
        return false;
    }
    let varies = phases.iter().any(|phase| phase.varies);
    let was_reached = |birth: usize| {
        let mut earlier = (stretch.start..=birth).rev().step_by(step).skip(1);
        !varies || earlier.any(|other| demands[other].size >= demands[birth].size)
    };
    let kept = phases.iter().filter(|phase| phase.life.is_none());
    let kept_bytes: u64 = kept.map(|phase| phase.size).sum();
    let levels = demand::levels(demands);
    let [whole, repeated] =
        [0, stretch.start].map(|start| levels[start..].iter().copied().max().unwrap_or(0));
    (stretch.end - step..stretch.end).all(was_reached)
        && kept_bytes <= whole / PEAK_PER_KEPT_BYTE
        && (whole - repeated <= whole / PEAK_PER_MISSING_BYTE
            || 4 * stretch.len() >= QUARTERS_FOR_LOWER_STEPS * demands.len())
}

/// The request from `start` on before which the least is live.
fn quietest(demands: &[Demand], start: usize) -> usize {
    let levels = demand::levels(demands);
    let before = |birth: &usize| levels[*birth] - demands[*birth].size;
    (start..demands.len()).min_by_key(before).unwrap_or(start)
}
