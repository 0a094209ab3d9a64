//! When each chosen gap's store, free and load is issued, and how long kernels then wait.
//!
//! A store starts as soon as its value is written. Its free comes when it is done, or sooner, with a wait, if the
//! bytes are needed. Loads are the same in reverse: going backwards, each is issued once it has had time to arrive, or
//! later if there is no room. A value whose load would come before its free just stays.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use kernel_graph::Move;

use super::choice::Choice;
use crate::found::Issue;
use crate::model::Model;

#[derive(Clone, Copy, Default)]
struct Trip {
    stays: bool,
    free_at: Option<usize>,
    load_at: Option<usize>,
    stored: f64,
    arrival: f64,
}

#[derive(Default)]
pub(super) struct Timetable {
    /// For each gap.
    trips: Vec<Trip>,
    /// The gaps' indices by their first idle position, and by their last write.
    by_start: Vec<usize>,
    by_write: Vec<usize>,
    /// The gaps in the order in which they are freed.
    freed: Vec<usize>,
    pub(super) peak: i64,
    pub(super) wait_ticks: f64,
    pub(super) copy_ticks: f64,
    /// The positions at which room is short.
    pub(super) tight: Vec<usize>,
}

impl Timetable {
    /// Copies under way fill no position beyond the budget. The choice's loads are left with
    /// the values that are on their way back.
    pub(super) fn draw_up(&mut self, model: &Model<'_>, choice: &mut Choice, budget: i64) {
        let gaps = &choice.gaps;
        self.trips.clear();
        self.trips.resize(gaps.len(), Trip::default());
        self.tight.clear();
        self.by_start.clear();
        self.by_start.extend(0..gaps.len());
        self.by_start.sort_unstable_by_key(|&g| (gaps[g].from, g));
        self.place_loads(model, choice, budget);

        let gaps = &choice.gaps;
        let is_stored = |&g: &usize| gaps[g].written.is_some() && !self.trips[g].stays;
        self.by_write.clear();
        self.by_write.extend((0..gaps.len()).filter(is_stored));
        self.by_write
            .sort_unstable_by_key(|&g| (gaps[g].written, gaps[g].value(), g));
        self.place_frees(model, choice, budget);
    }

    /// Time runs backwards here.
    fn place_loads(
        &mut self,
        model: &Model<'_>,
        Choice { row, gaps, .. }: &mut Choice,
        budget: i64,
    ) {
        let mut starting = self.by_start.iter().rev().peekable();
        let is_loaded = |&g: &usize| gaps[g].until < row.keys.len();
        let mut ending = (0..gaps.len()).rev().filter(is_loaded).peekable();
        let mut under_way: VecDeque<(usize, f64)> = VecDeque::new();
        let mut held = 0;
        let mut now = 0.0;
        let mut link = 0.0f64;
        for at in (0..row.keys.len()).rev() {
            while let Some(&g) = starting.next_if(|&&g| gaps[g].from > at) {
                if self.trips[g].load_at.is_none() && is_loaded(&g) {
                    self.trips[g].stays = true;
                    held -= gaps[g].size(model);
                }
            }
            while let Some(&(g, done)) = under_way.front() {
                if !self.trips[g].stays {
                    if done > now {
                        if row.loads[at] + held <= budget {
                            break;
                        }
                        now = done;
                        self.tight.push(at);
                    }
                    self.trips[g].load_at = Some(at + 1);
                    held -= gaps[g].size(model);
                }
                under_way.pop_front();
            }
            row.loads[at] += held;
            now += row.starts[at + 1] - row.starts[at];
            while let Some(g) = ending.next_if(|&g| gaps[g].until == at) {
                link = link.max(now) + gaps[g].ticks(model);
                under_way.push_back((g, link));
                held += gaps[g].size(model);
            }
        }
        for (g, _) in under_way {
            self.trips[g].load_at = Some(0).filter(|_| !self.trips[g].stays);
        }
    }

    fn place_frees(&mut self, model: &Model<'_>, Choice { row, gaps, .. }: &Choice, budget: i64) {
        let trips = &mut self.trips;
        let mut starting = self.by_start.iter().peekable();
        let mut writes = self.by_write.iter().peekable();
        let loads: Vec<_> = (0..gaps.len())
            .filter_map(|g| Some((g, trips[g].load_at?)))
            .collect();
        let mut loads = loads.iter().peekable();
        let mut ending = (0..gaps.len()).peekable();
        // Times are not negative, so their bits are in the same order.
        let mut leaving = BinaryHeap::new();
        let mut held = 0;
        let [mut now, mut out, mut back] = [0.0f64; 3];
        let mut fullest = 0;
        self.freed.clear();
        self.peak = 0;
        self.copy_ticks = 0.0;
        for at in 0..row.len() {
            while let Some(&g) = starting.next_if(|&&g| gaps[g].from == at) {
                let just_ends = gaps[g].until == row.len() && gaps[g].written.is_none();
                if at > 0 && !just_ends && !trips[g].stays {
                    leaving.push(Reverse((trips[g].stored.to_bits(), g)));
                    held += gaps[g].size(model);
                }
            }
            for &(g, _) in loads.clone().take_while(|load| load.1 == at) {
                if gaps[g].from > 0 && trips[g].free_at.is_none() {
                    trips[g].stays = true;
                    held -= gaps[g].size(model);
                }
            }
            while let Some(&Reverse((_, g))) = leaving.peek() {
                if !trips[g].stays {
                    if trips[g].stored > now {
                        if row.loads[at] + held <= budget && at + 1 < row.len() {
                            break;
                        }
                        now = trips[g].stored;
                        self.tight.push(at);
                    }
                    trips[g].free_at = Some(at);
                    self.freed.push(g);
                    held -= gaps[g].size(model);
                }
                leaving.pop();
            }
            if row.loads[at] + held > self.peak {
                self.peak = row.loads[at] + held;
                fullest = at;
            }
            while let Some(&(g, _)) = loads.next_if(|load| load.1 == at) {
                if !trips[g].stays {
                    back = back.max(now) + gaps[g].ticks(model);
                    trips[g].arrival = back;
                }
            }
            while let Some(g) = ending.next_if(|&g| gaps[g].until == at) {
                now = now.max(trips[g].arrival);
            }
            now += row.starts[at + 1] - row.starts[at];
            let mut last_stored = None;
            while let Some(&g) = writes.next_if(|&&g| gaps[g].written == Some(at)) {
                if last_stored.replace(gaps[g].value()) != last_stored {
                    out = out.max(now) + gaps[g].ticks(model);
                }
                trips[g].stored = out;
            }
        }
        self.tight.push(fullest);
        self.wait_ticks = now - row.starts[row.len()];
        self.copy_ticks = gaps.iter().map(|gap| gap.ticks(model)).sum();
    }

    /// Whether the gap's value turned out not to have to leave.
    pub(super) fn stays(&self, gap: usize) -> bool {
        self.trips[gap].stays
    }

    /// The moves, in order.
    pub(super) fn issues(&self, Choice { gaps, .. }: &Choice) -> Vec<Issue> {
        let issue = |g: usize, kind, position: Option<usize>| {
            Some(Issue {
                position: position.filter(|_| !self.trips[g].stays)?,
                kind,
                value: gaps[g].value(),
            })
        };
        let store = |&g: &usize| issue(g, Move::Store, gaps[g].written.map(|at| at + 1));
        let mut issues: Vec<Issue> = self.by_write.iter().filter_map(store).collect();
        issues.dedup_by_key(|issue| (issue.position, issue.value));
        let free = |&g: &usize| issue(g, Move::Free, self.trips[g].free_at);
        issues.extend(self.freed.iter().filter_map(free));
        issues.extend((0..gaps.len()).filter_map(|g| issue(g, Move::Load, self.trips[g].load_at)));
        issues.sort_by_key(|issue| issue.position);
        issues
    }
}
