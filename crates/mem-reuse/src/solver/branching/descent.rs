//! A complete search for a layout within a capacity.
//!
//! It branches on the section in a valley with the fewest options for its past failures, jumps back over moves
//! that had no part in a failure, and restarts on a Luby schedule with new noise in its preferences.

use std::cmp::Reverse;
use std::ops::Range;

use fastrand::Rng;

use super::board::Board;
use super::floor::{DeadEnd, Floor, NOWHERE, Sections, hull};
use super::preference::Preference;
use crate::solver::instance::{Instance, Layout};
use crate::solver::meter::Meter;

/// Levels are doubled heights, and sums of two must not overflow.
const MAX_CAPACITY: u64 = 1 << 61;
/// Sections per cached maximum of urgency.
const GROUP: usize = 32;
const DEAD_ENDS_PER_RUN: u64 = 60;
const FAILURE_DECAY: f32 = 0.9;

#[derive(Debug)]
pub(crate) enum Verdict {
    Found(Layout),
    /// No layout of the board's blocks is within the capacity.
    Exhausted,
    /// The run met too many dead ends; the next call starts a new one.
    GaveUp,
    /// The allowance is used; the next call goes on.
    Paused,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Place(u32),
    LeaveEmpty,
}

#[derive(Debug)]
struct Choice {
    section: usize,
    /// Where its untried moves start in `moves`.
    first_move: usize,
    mark: usize,
    focus: Sections,
    /// What the current move touched, and what the failures of its moves rest on.
    touched: Sections,
    evidence: Sections,
}

#[derive(Debug)]
pub(crate) struct Descent {
    floor: Floor,
    choices: Vec<Choice>,
    moves: Vec<Move>,
    failures: Vec<f32>,
    /// The most urgent section of each group, as urgency above its position.
    most_urgent: Vec<u64>,
    preference: Preference,
    /// The sections between two walls that are being worked on.
    focus: Sections,
    /// The capacity of the run under way.
    running: Option<u64>,
    runs: u64,
    dead_ends_left: u64,
    rng: Rng,
}

impl Descent {
    pub(crate) fn new(board: &Board, seed: u64) -> Self {
        Self {
            floor: Floor::default(),
            choices: Vec::new(),
            moves: Vec::new(),
            failures: vec![0.0; board.sections()],
            most_urgent: vec![0; board.sections().div_ceil(GROUP)],
            preference: Preference::default(),
            focus: NOWHERE,
            running: None,
            runs: 0,
            dead_ends_left: 0,
            rng: Rng::with_seed(seed),
        }
    }

    pub(crate) fn can_handle(capacity: u64) -> bool {
        capacity < MAX_CAPACITY
    }

    /// The capacity of the run that is paused.
    pub(crate) fn paused_at(&self) -> Option<u64> {
        self.running
    }

    /// Starts a run, or goes on with the paused one if it has this capacity. Fixed items lie within it.
    /// A new run prefers the order of `guide`, if there is one.
    pub(crate) fn run(
        &mut self,
        instance: &Instance,
        board: &Board,
        capacity: u64,
        guide: Option<&Layout>,
        meter: &mut Meter<'_>,
    ) -> Verdict {
        let mut state = if self.running == Some(capacity) {
            Ok(())
        } else {
            self.restart(board, capacity, guide)
        };
        self.running = None;
        loop {
            state = state.and_then(|()| self.floor.propagate(board));
            meter.charge(std::mem::take(&mut self.floor.steps));
            if let Some(choice) = self.choices.last_mut() {
                choice.touched = self.floor.touched.clone();
            }
            match state {
                Ok(()) if !meter.has_allowance() => {
                    self.running = Some(capacity);
                    return Verdict::Paused;
                }
                Ok(()) => match self.most_urgent_section() {
                    Some(section) => self.open_choice(board, section),
                    None => return Verdict::Found(self.layout(instance, board)),
                },
                Err(dead_end) => {
                    if !self.back_up(board, dead_end) {
                        return Verdict::Exhausted;
                    }
                    if self.dead_ends_left == 0 {
                        return Verdict::GaveUp;
                    }
                    self.dead_ends_left -= 1;
                }
            }
            state = self.make_next_move(board);
        }
    }

    fn restart(
        &mut self,
        board: &Board,
        capacity: u64,
        guide: Option<&Layout>,
    ) -> Result<(), DeadEnd> {
        self.runs += 1;
        self.dead_ends_left = DEAD_ENDS_PER_RUN * luby(self.runs);
        self.choices.clear();
        self.moves.clear();
        self.focus = 0..board.sections();
        self.failures
            .iter_mut()
            .for_each(|count| *count *= FAILURE_DECAY);
        self.preference = match guide {
            Some(layout) => Preference::following(board, layout),
            None => Preference::random(board, self.runs, &mut self.rng),
        };
        self.floor.steps += 8 * board.blocks.len();
        self.floor.recounted = 0..board.sections();
        self.floor.reset(board, capacity)
    }

    fn urgency(&self, section: usize) -> u64 {
        let options = self.floor.options[section];
        let urgency = if options == 1 {
            f32::MAX
        } else {
            (1.0 + self.failures[section]) / options as f32
        };
        if options == 0 {
            0
        } else {
            u64::from(urgency.to_bits()) << 32 | u64::from(!(section as u32))
        }
    }

    /// Stays between the same two walls until the work there is done.
    fn most_urgent_section(&mut self) -> Option<usize> {
        let sections = self.failures.len();
        let recounted = std::mem::replace(&mut self.floor.recounted, NOWHERE);
        let scan = |this: &Self, range: Range<usize>| {
            range
                .map(|section| this.urgency(section))
                .max()
                .unwrap_or(0)
        };
        if !recounted.is_empty() {
            for group in recounted.start / GROUP..recounted.end.div_ceil(GROUP) {
                self.most_urgent[group] =
                    scan(self, group * GROUP..sections.min((group + 1) * GROUP));
                self.floor.steps += 2 * GROUP;
            }
        }
        let Range { start, end } = self.focus;
        let groups = start.div_ceil(GROUP)..end / GROUP;
        let mut best = match self
            .most_urgent
            .get(groups.clone())
            .and_then(|whole| whole.iter().max())
        {
            Some(&best) => best
                .max(scan(self, start..groups.start * GROUP))
                .max(scan(self, groups.end * GROUP..end)),
            None => scan(self, start..end),
        };
        if best == 0 {
            best = self
                .most_urgent
                .iter()
                .copied()
                .max()
                .filter(|&best| best != 0)?;
        }
        let section = !(best as u32) as usize;
        // New walls can only be where the last move touched.
        let region = if self.focus.contains(&section) && !self.choices.is_empty() {
            self.floor.touched.clone()
        } else {
            0..sections
        };
        if !self.focus.contains(&section) {
            self.focus = 0..sections;
        }
        let is_wall = |&at: &usize| self.floor.is_wall(at);
        let start =
            (region.start.max(self.focus.start)..region.end.min(section + 1)).rfind(is_wall);
        let end = (region.start.max(section + 1)..region.end.min(self.focus.end)).find(is_wall);
        self.focus = start.unwrap_or(self.focus.start)..end.unwrap_or(self.focus.end);
        self.floor.steps += 100 + self.most_urgent.len();
        Some(section)
    }

    fn open_choice(&mut self, board: &Board, section: usize) {
        let valley = self.floor.run_around(section);
        let first_move = self.moves.len();
        let level = self.floor.levels[section];
        let sides = self.floor.sides(&valley);
        let candidates = board.starting_in(&(valley.start..section + 1));
        self.floor.steps += 60 + 3 * candidates.len() + valley.len();
        let mut fitting: Vec<usize> = candidates
            .filter(|&index| {
                board.blocks[index].end as usize > section
                    && self.floor.can_sit(board, index, &valley)
            })
            .collect();
        fitting.dedup_by(|a, b| board.blocks[*a].is_twin_of(&board.blocks[*b]));
        let spans_all = |&&index: &&usize| board.blocks[index].sections() == valley;
        match fitting
            .iter()
            .find(spans_all)
            .filter(|_| board.is_plain && sides == [u64::MAX; 2])
        {
            // Whatever would lie beneath such a block can as well lie on top of it.
            Some(&index) => self.moves.push(Move::Place(index as u32)),
            None => {
                self.floor.steps += 30 * fitting.len();
                fitting.sort_by_cached_key(|&index| {
                    (
                        self.preference
                            .of(board, index, &valley, level, sides)
                            .to_bits(),
                        Reverse(index),
                    )
                });
                self.moves.extend(
                    self.floor
                        .may_stay_empty(board, section)
                        .then_some(Move::LeaveEmpty),
                );
                self.moves
                    .extend(fitting.iter().map(|&index| Move::Place(index as u32)));
            }
        }
        let mark = self.floor.mark();
        let focus = self.focus.clone();
        let evidence = self.floor.with_neighbours(&valley);
        self.choices.push(Choice {
            section,
            first_move,
            mark,
            focus,
            touched: NOWHERE,
            evidence,
        });
    }

    fn make_next_move(&mut self, board: &Board) -> Result<(), DeadEnd> {
        let section = self.choices.last().expect("a choice is open").section;
        self.floor.touched = NOWHERE;
        match self.moves.pop().expect("an open choice has a move left") {
            Move::Place(index) => self.floor.place(board, index),
            Move::LeaveEmpty => self.floor.leave_empty(board, section..section + 1),
        }
    }

    /// Undoes moves up to the latest choice that had a part in the failure and has a move left.
    fn back_up(&mut self, board: &Board, dead_end: DeadEnd) -> bool {
        self.failures[dead_end.section] += 1.0;
        self.floor.recounted = hull(
            &self.floor.recounted,
            &(dead_end.section..dead_end.section + 1),
        );
        let mut evidence = hull(&dead_end.evidence, &self.floor.touched);
        while let Some(choice) = self.choices.last_mut() {
            self.floor.undo_to(board, choice.mark);
            if choice.touched.start < evidence.end && evidence.start < choice.touched.end {
                choice.evidence = hull(&choice.evidence, &hull(&evidence, &choice.touched));
                if self.moves.len() > choice.first_move {
                    self.focus = choice.focus.clone();
                    return true;
                }
                evidence = choice.evidence.clone();
            }
            self.moves.truncate(choice.first_move);
            self.choices.pop();
        }
        false
    }

    fn layout(&self, instance: &Instance, board: &Board) -> Layout {
        let mut offsets: Vec<u64> = instance
            .items
            .iter()
            .map(|item| item.fixed_offset().unwrap_or(0))
            .collect();
        for (block, height) in board.blocks.iter().zip(&self.floor.heights) {
            offsets[block.item as usize] = height * board.unit;
        }
        instance.layout(offsets)
    }
}

/// 1, 1, 2, 1, 1, 2, 4, ...: within a logarithmic factor of the best schedule of restarts.
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}
