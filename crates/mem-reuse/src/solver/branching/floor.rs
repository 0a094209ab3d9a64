//! The floor of a board that is being filled from below, with everything that follows from a move.
//!
//! A *level* is twice a height, plus one if nothing may start at exactly that height. A *valley* is a run of
//! sections at one level whose neighbours are higher, or are walled off because no block crosses to them.

use std::ops::Range;

use super::board::Board;

pub(super) type Sections = Range<usize>;

#[expect(clippy::reversed_empty_ranges, reason = "the identity of `hull`")]
pub(super) const NOWHERE: Sections = usize::MAX..0;
const PLACED: u32 = u32::MAX;

pub(super) fn hull(a: &Sections, b: &Sections) -> Sections {
    a.start.min(b.start)..a.end.max(b.end)
}

/// A section that cannot be completed, and the sections whose state shows it.
#[derive(Debug)]
pub(super) struct DeadEnd {
    pub(super) section: usize,
    pub(super) evidence: Sections,
}

#[derive(Debug)]
enum Undo {
    Level(Sections, u64),
    Place(u32),
}

#[derive(Debug, Default)]
pub(super) struct Floor {
    capacity_bytes: u64,
    top_level: u64,
    pub(super) levels: Vec<u64>,
    /// The highest level from which a section's unplaced blocks still fit.
    pub(super) limits: Vec<u64>,
    crossings: Vec<u32>,
    /// Each block's end section, or `PLACED`; so one comparison finds the unplaced blocks within a run.
    ends: Vec<u32>,
    /// For each section, a block that was last seen able to start within the limit.
    witnesses: Vec<u32>,
    pub(super) heights: Vec<u64>,
    /// For each section in a valley, the number of ways to go on there; 0 elsewhere.
    pub(super) options: Vec<u32>,
    trail: Vec<Undo>,
    /// Sections whose valleys must be looked at again.
    stale: Sections,
    /// Sections whose `options` were rewritten, and sections that the last move and its results depend on.
    pub(super) recounted: Sections,
    pub(super) touched: Sections,
    pub(super) steps: usize,
}

impl Floor {
    /// Empties the board. The capacity is below 2^62.
    pub(super) fn reset(&mut self, board: &Board, capacity_bytes: u64) -> Result<(), DeadEnd> {
        let sections = board.sections();
        let capacity = capacity_bytes.div_ceil(board.unit);
        let capacity = if board.is_plain {
            capacity_bytes / board.unit
        } else {
            capacity
        };
        if let Some(section) = board.loads.iter().position(|&load| load > capacity) {
            return Err(DeadEnd {
                section,
                evidence: 0..sections,
            });
        }
        self.capacity_bytes = capacity_bytes;
        self.top_level = 2 * capacity;
        self.levels = vec![0; sections];
        self.limits = board
            .loads
            .iter()
            .map(|load| 2 * (capacity - load))
            .collect();
        self.crossings.clone_from(&board.crossings);
        self.ends = board.blocks.iter().map(|block| block.end).collect();
        self.witnesses.resize(sections, PLACED);
        self.heights.resize(board.blocks.len(), 0);
        self.options = vec![0; sections];
        self.trail.clear();
        self.steps += 4 * (sections + board.blocks.len());
        self.stale = NOWHERE;
        self.lift(board, 0..sections, 0)
    }

    pub(super) fn mark(&self) -> usize {
        self.trail.len()
    }

    pub(super) fn undo_to(&mut self, board: &Board, mark: usize) {
        for undo in self.trail.drain(mark..).rev() {
            match undo {
                Undo::Level(sections, level) => {
                    self.stale = hull(&self.stale, &sections);
                    self.steps += 10 + sections.len();
                    self.levels[sections].fill(level);
                }
                Undo::Place(index) => {
                    let block = &board.blocks[index as usize];
                    self.ends[index as usize] = block.end;
                    self.limits[block.sections()]
                        .iter_mut()
                        .for_each(|limit| *limit -= 2 * block.size);
                    self.crossings[block.first as usize + 1..block.end as usize]
                        .iter_mut()
                        .for_each(|count| *count += 1);
                }
            }
        }
    }

    /// Puts a block on the floor of its valley.
    pub(super) fn place(&mut self, board: &Board, index: u32) -> Result<(), DeadEnd> {
        let block = &board.blocks[index as usize];
        let level = self.levels[block.first as usize];
        self.trail.push(Undo::Place(index));
        self.ends[index as usize] = PLACED;
        self.heights[index as usize] = level / 2;
        self.limits[block.sections()]
            .iter_mut()
            .for_each(|limit| *limit += 2 * block.size);
        self.crossings[block.first as usize + 1..block.end as usize]
            .iter_mut()
            .for_each(|count| *count -= 1);
        self.lift(board, block.sections(), level + 2 * block.size)
    }

    /// Decides that no block starts on the floor of these sections of a valley.
    pub(super) fn leave_empty(&mut self, board: &Board, sections: Sections) -> Result<(), DeadEnd> {
        let level = self.levels[sections.start];
        self.lift(board, sections, level + 1)
    }

    pub(super) fn may_stay_empty(&self, board: &Board, section: usize) -> bool {
        let level = self.levels[section] + 1;
        let fixed = board
            .obstacle_above(section, level / 2)
            .map_or(0, |obstacle| obstacle.size_from_here);
        level + 2 * fixed <= self.limits[section]
    }

    fn is_finished(&self, section: usize) -> bool {
        self.limits[section] == self.top_level
    }

    /// Whether no unplaced block joins this section to the one before it.
    pub(super) fn is_wall(&self, section: usize) -> bool {
        self.crossings[section] == 0
    }

    /// Raises a run of sections that are at one level.
    fn lift(&mut self, board: &Board, sections: Sections, level: u64) -> Result<(), DeadEnd> {
        self.trail
            .push(Undo::Level(sections.clone(), self.levels[sections.start]));
        self.levels[sections.clone()].fill(level);
        self.stale = hull(&self.stale, &sections);
        self.touched = hull(&self.touched, &sections);
        self.steps += 20 + 3 * sections.len();
        for section in sections.clone() {
            let mut fixed = 0;
            if let Some(obstacle) = board.obstacle_above(section, level / 2) {
                self.steps += 15;
                fixed = obstacle.size_from_here;
                if obstacle.start <= level / 2 {
                    self.levels[section] = 2 * obstacle.end;
                    fixed -= obstacle.end - obstacle.start;
                }
            }
            if self.levels[section] + 2 * fixed > self.limits[section] && !self.is_finished(section)
            {
                return Err(DeadEnd {
                    section,
                    evidence: sections,
                });
            }
        }
        self.check_beside(board, &sections, level)
    }

    /// Checks that each lower section beside a raised run keeps a block that can start low enough.
    fn check_beside(
        &mut self,
        board: &Board,
        raised: &Sections,
        level: u64,
    ) -> Result<(), DeadEnd> {
        let mut found = (PLACED, u64::MAX);
        let mut section = raised.start;
        while !self.is_wall(section) && self.levels[section - 1] < level {
            section -= 1;
            self.steps += 2;
            if self.limits[section] < level {
                self.keep_witness(board, section, raised, &mut found)?;
            }
        }
        section = raised.end;
        while !self.is_wall(section) && self.levels[section] < level {
            self.steps += 2;
            if self.limits[section] < level {
                self.keep_witness(board, section, raised, &mut found)?;
            }
            section += 1;
        }
        Ok(())
    }

    /// `found` is the last witness found and the level at which it can start; neighbours often share one.
    fn keep_witness(
        &mut self,
        board: &Board,
        section: usize,
        raised: &Sections,
        found: &mut (u32, u64),
    ) -> Result<(), DeadEnd> {
        self.steps += 6;
        let witness = self.witnesses[section] as usize;
        let limit = self.limits[section];
        if self.ends.get(witness).is_some_and(|&end| {
            end != PLACED
                && (end as usize <= raised.start
                    || board.blocks[witness].first as usize >= raised.end)
        }) {
            return Ok(());
        }
        if found.1 > limit || !board.blocks[found.0 as usize].sections().contains(&section) {
            *found = self.find_witness(board, section)?;
        }
        self.witnesses[section] = found.0;
        Ok(())
    }

    fn find_witness(&mut self, board: &Board, section: usize) -> Result<(u32, u64), DeadEnd> {
        let limit = self.limits[section];
        let mut low = section + 1..section + 1;
        let mut highest = 0;
        while self.levels[low.start - 1] <= limit {
            low.start -= 1;
            highest = highest.max(self.levels[low.start]);
            self.steps += 6;
            for index in board.starting_in(&(low.start..low.start + 1)) {
                let end = self.ends[index] as usize;
                self.steps += 2;
                if end <= section || end == PLACED as usize {
                    continue;
                }
                while low.end < end && self.levels[low.end] <= limit {
                    highest = highest.max(self.levels[low.end]);
                    low.end += 1;
                    self.steps += 2;
                }
                if end <= low.end {
                    return Ok((index as u32, highest));
                }
            }
            if self.is_wall(low.start) {
                break;
            }
        }
        Err(DeadEnd {
            section,
            evidence: self.with_neighbours(&low),
        })
    }

    /// The run of sections at this one's level.
    pub(super) fn run_around(&self, section: usize) -> Sections {
        let mut start = section;
        while !self.is_wall(start) && self.levels[start - 1] == self.levels[section] {
            start -= 1;
        }
        start..self.run_end(section)
    }

    fn run_end(&self, section: usize) -> usize {
        let level = self.levels[section];
        let rest = section + 1..self.levels.len();
        let same = self.levels[rest.clone()].iter().zip(&self.crossings[rest]);
        section
            + 1
            + same
                .take_while(|&(&other, &crossings)| other == level && crossings != 0)
                .count()
    }

    pub(super) fn with_neighbours(&self, run: &Sections) -> Sections {
        run.start - usize::from(!self.is_wall(run.start))
            ..run.end + usize::from(!self.is_wall(run.end))
    }

    /// The levels to the left and right of a run; a wall is infinitely high.
    pub(super) fn sides(&self, run: &Sections) -> [u64; 2] {
        let left = if self.is_wall(run.start) {
            u64::MAX
        } else {
            self.levels[run.start - 1]
        };
        [
            left,
            if self.is_wall(run.end) {
                u64::MAX
            } else {
                self.levels[run.end]
            },
        ]
    }

    /// Whether the block is unplaced and can lie on the floor of a valley that it starts in.
    pub(super) fn can_sit(&self, board: &Board, index: usize, valley: &Sections) -> bool {
        self.ends[index] as usize <= valley.end
            && (board.is_plain || self.can_start_at(board, index, self.levels[valley.start] / 2))
    }

    fn can_start_at(&self, board: &Board, index: usize, height: u64) -> bool {
        let block = &board.blocks[index];
        let is_clear = |section| {
            board
                .obstacle_above(section, height)
                .is_none_or(|above| above.start >= height + block.size)
        };
        height.is_multiple_of(block.alignment)
            && height * board.unit + block.bytes <= self.capacity_bytes
            && (board.obstacles.is_empty() || block.sections().all(is_clear))
    }

    /// Makes every forced move, and brings `options` up to date.
    pub(super) fn propagate(&mut self, board: &Board) -> Result<(), DeadEnd> {
        while !self.stale.is_empty() {
            let stale = std::mem::replace(&mut self.stale, NOWHERE);
            let mut start = self.run_around(stale.start.saturating_sub(1)).start;
            while start < self.levels.len() && start <= stale.end {
                let run = start..self.run_end(start);
                start = run.end;
                if let Err(dead_end) = self.examine(board, run) {
                    self.stale = hull(&self.stale, &stale);
                    return Err(dead_end);
                }
            }
        }
        Ok(())
    }

    fn examine(&mut self, board: &Board, run: Sections) -> Result<(), DeadEnd> {
        self.steps += 12 + 2 * run.len();
        self.recounted = hull(&self.recounted, &run);
        self.options[run.clone()].fill(0);
        let (level, [left, right]) = (self.levels[run.start], self.sides(&run));
        if left <= level || right <= level || self.is_finished(run.start) {
            return Ok(());
        }
        if level % 2 == 1 {
            return self.flood(board, run, left.min(right));
        }
        let blocks = board.starting_in(&run);
        self.steps +=
            4 * (blocks.len() + run.len()) * if board.obstacles.is_empty() { 1 } else { 8 };
        for index in blocks {
            if self.can_sit(board, index, &run) {
                let Range { start, end } = board.blocks[index].sections();
                self.options[start] = self.options[start].wrapping_add(1);
                if end < run.end {
                    self.options[end] = self.options[end].wrapping_sub(1);
                }
            }
        }
        let mut count = 0u32;
        let mut is_covered = true;
        for section in run.clone() {
            count = count.wrapping_add(self.options[section]);
            is_covered &= count > 0;
            self.options[section] = if count > 0 {
                count + u32::from(self.may_stay_empty(board, section))
            } else {
                0
            };
        }
        if is_covered {
            return Ok(());
        }
        self.touched = hull(&self.touched, &self.with_neighbours(&run));
        let mut start = run.start;
        while let Some(first) = (start..run.end).find(|&section| self.options[section] == 0) {
            start = (first..run.end)
                .find(|&section| self.options[section] > 0)
                .unwrap_or(run.end);
            self.leave_empty(board, first..start)?;
        }
        Ok(())
    }

    /// Raises a valley on whose floor nothing may start to the next level at which something can.
    fn flood(&mut self, board: &Board, valley: Sections, lower_side: u64) -> Result<(), DeadEnd> {
        let evidence = self.with_neighbours(&valley);
        self.touched = hull(&self.touched, &evidence);
        let height = self.levels[valley.start] / 2;
        let mut level = lower_side;
        let mut lowest_top = u64::MAX;
        self.steps += 2 * board.starting_in(&valley).len();
        for index in board
            .starting_in(&valley)
            .filter(|&index| self.ends[index] as usize <= valley.end)
        {
            let block = &board.blocks[index];
            if block.alignment == 1 || height.is_multiple_of(block.alignment) {
                lowest_top = lowest_top.min(height + block.size);
            } else {
                level = level.min(2 * height.next_multiple_of(block.alignment));
            }
        }
        if !board.obstacles.is_empty() {
            let starts = valley
                .clone()
                .filter_map(|section| board.obstacle_above(section, height));
            level = starts.fold(level, |level, obstacle| level.min(2 * obstacle.start + 1));
        }
        // Room is never wasted where a block could have lain: the plan with it there is at least as good.
        if level > self.top_level || lowest_top <= level / 2 {
            let section = valley
                .min_by_key(|&section| self.limits[section])
                .unwrap_or(evidence.start);
            return Err(DeadEnd { section, evidence });
        }
        self.lift(board, valley, level)
    }
}
