//! The advisor of one stream of a pool that learns.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mem_adapter::{Advisor, Place, Survey};

use super::Shared;
use super::history::{History, MOST_REQUESTS, Shade, Shadow};
use super::lesson::{Lesson, Plan};
use crate::follower::Follower;
use crate::guide::Claims;

/// A look is due when the history has grown by this part, or by these few requests.
const HISTORY_PER_LOOK: u64 = 8;
const FEWEST_NEW_REQUESTS: u64 = 16;
/// A job that exceeds what was expected by more than this part is another job.
const EXPECTED_PER_EXCESS_BYTE: u64 = 8;

#[derive(Clone, Copy)]
struct Block {
    number: u64,
    size: u64,
    in_shadow: Option<Shade>,
    /// What the follower calls it.
    label: Option<NonZeroU64>,
    /// Whether the new plan has a spot for it, and it lies elsewhere.
    is_misplaced: bool,
}

/// How far the pool is with a new plan.
#[derive(Default)]
enum Stage {
    #[default]
    Settled,
    /// The plan's step begins after so many more of the requests that it counts.
    Awaiting(Box<Plan>, usize),
    /// It is followed. Its footprint is mapped once the misplaced blocks are gone.
    Moving(Vec<Range<u64>>),
}

pub(super) struct Student {
    /// What the pool held when a plan could do no better, or holds by its plan. Its address names the student.
    pub(super) enough_bytes: Arc<AtomicU64>,
    shared: Arc<Shared>,
    history: History,
    shadow: Shadow,
    /// By label, from 1. Freed ones are `None`, and listed in `spare`.
    blocks: Vec<Option<Block>>,
    spare: Vec<usize>,
    /// The scripts of an earlier run, until it follows one.
    claims: Option<Arc<Claims>>,
    follower: Option<Follower>,
    /// What an earlier run's plan may hold.
    promised_bytes: u64,
    /// What the job should need at its peak, unless it has turned out to be another.
    expected_bytes: Option<u64>,
    stage: Stage,
    misplaced: usize,
    /// The request by which its stage should have ended.
    moved_by: u64,
    live_bytes: u64,
    next_look: u64,
    /// The looks at a full history that have led to no plan.
    vain_looks: u32,
    /// These two are since the last look.
    peak_bytes: u64,
    unplanned_bytes: u64,
}

impl Student {
    pub(super) fn new(shared: Arc<Shared>, claims: Option<Arc<Claims>>) -> Self {
        Self {
            enough_bytes: Arc::default(),
            expected_bytes: shared.expected_bytes,
            shared,
            history: History::default(),
            shadow: Shadow::new(),
            blocks: Vec::new(),
            spare: Vec::new(),
            claims,
            follower: None,
            promised_bytes: 0,
            stage: Stage::Settled,
            misplaced: 0,
            moved_by: 0,
            live_bytes: 0,
            next_look: FEWEST_NEW_REQUESTS,
            vain_looks: 0,
            peak_bytes: 0,
            unplanned_bytes: 0,
        }
    }

    /// Since the last look: its peak, and the bytes that it asked for outside any plan.
    pub(super) fn review(&mut self) -> (u64, u64) {
        let peak = std::mem::replace(&mut self.peak_bytes, self.live_bytes);
        let unplanned = std::mem::take(&mut self.unplanned_bytes);
        (peak, unplanned)
    }

    /// Whether a new plan is under way, and does not yet hold all that it will.
    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.stage, Stage::Settled) && self.history.now() < self.moved_by
    }

    pub(super) fn lesson(&mut self, survey: Survey, is_squeezed: bool) -> Lesson {
        self.vain_looks += u32::from(self.history.seen.len() >= MOST_REQUESTS / 2);
        let number =
            |label: &NonZeroU64| self.blocks[label.get() as usize - 1].map_or(0, |it| it.number);
        Lesson {
            enough_bytes: self.enough_bytes.clone(),
            history: self.history.clone(),
            numbers: survey
                .blocks
                .iter()
                .map(|(_, label)| number(label))
                .collect(),
            survey,
            is_squeezed,
            unadvised_bytes: self.expected_bytes.map(|_| self.shadow.reserved_bytes()),
        }
    }

    pub(super) fn await_entry(&mut self, plan: Plan) {
        let Some(known) = plan.entered_at.checked_sub(self.history.first) else {
            return;
        };
        let since = self.history.seen[known as usize..].iter();
        let counted = since.filter(|seen| seen.size > plan.counted_above).count();
        let left = counted.next_multiple_of(plan.step) - counted;
        self.moved_by =
            self.history.now() + 2 * (self.history.now() - plan.entered_at + plan.step as u64);
        self.stage = Stage::Awaiting(Box::new(plan), left);
    }

    /// Says whether the pool should rearrange itself before this request.
    #[cold]
    fn advance(&mut self, size: u64) -> bool {
        match std::mem::take(&mut self.stage) {
            Stage::Awaiting(plan, left) if left > 0 || size <= plan.counted_above => {
                let left = left - usize::from(size > plan.counted_above);
                self.stage = Stage::Awaiting(plan, left);
                false
            }
            Stage::Awaiting(plan, _) => self.enter(*plan).is_some(),
            stage => {
                self.stage = stage;
                self.misplaced == 0
            }
        }
    }

    /// `None` if the last cycle was not the plan's.
    fn enter(&mut self, plan: Plan) -> Option<()> {
        let lines = &plan.script.lines;
        let numbered = self.history.seen.iter().enumerate().rev();
        let counted = numbered.filter(|(_, seen)| seen.size > plan.counted_above);
        let mut numbers = Vec::new();
        for ((index, seen), line) in counted.zip(lines.iter().rev()) {
            (seen.size == line.size || line.varies && seen.size < line.size).then_some(())?;
            numbers.push(self.history.first + index as u64);
        }
        (numbers.len() == lines.len()).then(|| numbers.reverse())?;
        let line_of = |block: &Block| numbers.binary_search(&block.number).ok();
        let live = self.blocks.iter().flatten().filter_map(line_of);
        let (follower, labels) = Follower::join(plan.script.clone(), live)?;

        let mut labels = labels.into_iter();
        self.misplaced = 0;
        for block in self.blocks.iter_mut().flatten() {
            let line = line_of(block);
            block.label = line.and_then(|_| labels.next());
            block.is_misplaced = line.is_some_and(|at| lines[at].own.bytes > 0);
            self.misplaced += usize::from(block.is_misplaced);
        }
        self.follower = Some(follower);
        self.claims = None;
        self.expected_bytes = (self.expected_bytes).map(|it| it.max(plan.reserved_bytes()));
        self.enough_bytes.store(plan.reserved_bytes(), Relaxed);
        (self.promised_bytes, self.unplanned_bytes, self.vain_looks) = (0, 0, 0);
        self.moved_by = self.history.now() + 2 * (self.history.now() - numbers[0]);
        self.stage = Stage::Moving(plan.footprint);
        Some(())
    }

    #[cold]
    fn ask_for_a_look(&mut self) {
        let usual = (self.history.seen.len() as u64 / HISTORY_PER_LOOK).max(FEWEST_NEW_REQUESTS);
        self.next_look = self.history.now() + (usual << self.vain_looks.min(u32::BITS));
        self.shared.is_due.store(true, Relaxed);
    }

    fn block(&mut self, label: NonZeroU64) -> &mut Option<Block> {
        &mut self.blocks[label.get() as usize - 1]
    }
}

impl Advisor for Student {
    fn region_bytes(&self) -> u64 {
        self.follower.as_ref().map_or(0, Follower::region_bytes)
    }

    fn spot_count(&self) -> u32 {
        self.follower.as_ref().map_or(0, Follower::spot_count)
    }

    fn advise(&mut self, size: u64, has_region: bool) -> (Place, NonZeroU64) {
        if !matches!(self.stage, Stage::Settled) && self.advance(size) {
            return (Place::AfterRearranging, NonZeroU64::MAX);
        }
        if let Some(follower) = self.claims.as_ref().and_then(|claims| claims.follow(size)) {
            self.promised_bytes = follower.script().planned_bytes();
            (self.follower, self.claims) = (Some(follower), None);
        }
        let number = self.history.now();
        if number >= self.next_look {
            self.ask_for_a_look();
        }
        self.history.allocate(size);
        let in_shadow = self.shadow.allocate(size, self.live_bytes);
        self.live_bytes = self.live_bytes.wrapping_add(size);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        self.expected_bytes.take_if(|expected| {
            self.live_bytes.saturating_sub(*expected) > *expected / EXPECTED_PER_EXCESS_BYTE
        });

        let advice = self.follower.as_mut().map(|it| it.advise(size, has_region));
        let place = advice.map_or(Place::Anywhere, |(place, _)| place);
        if !matches!(place, Place::At(_) | Place::Persistent) {
            self.unplanned_bytes = self.unplanned_bytes.saturating_add(size);
        }
        let index = self.spare.pop().unwrap_or_else(|| {
            self.blocks.push(None);
            self.blocks.len() - 1
        });
        self.blocks[index] = Some(Block {
            number,
            size,
            in_shadow,
            label: advice.map(|(_, label)| label),
            is_misplaced: false,
        });
        (place, NonZeroU64::MIN.saturating_add(index as u64))
    }

    fn missed(&mut self, size: u64, has_region: bool, label: NonZeroU64) -> Place {
        self.unplanned_bytes = self.unplanned_bytes.saturating_add(size);
        let is_moving = self.misplaced > 0;
        let Some(block) = self.block(label) else {
            return Place::Anywhere;
        };
        // In the region it would take other blocks' spots, and the disorder might last.
        if is_moving {
            block.is_misplaced = true;
            self.misplaced += 1;
            return Place::Aside;
        }
        let known = block.label.zip(self.follower.as_mut());
        known.map_or(Place::Anywhere, |(label, follower)| {
            follower.missed(size, has_region, label)
        })
    }

    fn freed(&mut self, label: NonZeroU64, was_shared: bool) {
        let Some(block) = self.block(label).take() else {
            return;
        };
        self.spare.push(label.get() as usize - 1);
        self.history.free(block.number, was_shared);
        self.live_bytes = self.live_bytes.wrapping_sub(block.size);
        self.misplaced -= usize::from(block.is_misplaced);
        if let Some(shade) = block.in_shadow {
            self.shadow.free(shade);
        }
        if let Some((label, follower)) = block.label.zip(self.follower.as_mut()) {
            follower.freed(label, was_shared);
        }
    }

    fn footprint(&mut self) -> (Vec<Range<u64>>, bool) {
        let Stage::Moving(footprint) = &self.stage else {
            return (Vec::new(), false);
        };
        let answer = (footprint.clone(), self.misplaced == 0);
        if self.misplaced == 0 {
            self.stage = Stage::Settled;
        }
        answer
    }

    fn ceiling_bytes(&self) -> u64 {
        let unadvised = self.shadow.reserved_bytes().max(self.promised_bytes);
        match (self.expected_bytes, &self.follower) {
            (Some(expected), None) => expected,
            (Some(expected), Some(_)) => expected.min(unadvised),
            (None, _) => unadvised,
        }
    }

    fn is_frugal(&self) -> bool {
        self.follower.is_some() || self.shared.expected_bytes.is_some()
    }
}
