//! Simulated annealing on repeats and absences together, by the time that the whole timetable takes.

use super::choice::Taste;
use super::layout::{Layout, Room};
use crate::anneal::{Cooling, exponential};
use crate::found::{Absence, Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, ValueId};
use crate::moves::Mover;
use crate::timeline::{Key, Timeline};

/// Keys are spread out afresh after this many edits.
const ROUND_EDITS: usize = 512;
/// What an edit of the timeline takes, in positions looked at.
const VISITS_PER_MOVE: u64 = 60;
const DRAWS: [usize; 3] = [3, 12, 48];
const BACK_CROWDINGS: [f64; 3] = [1.0, 0.3, 0.05];

struct Polisher {
    mover: Mover,
    layout: Layout,
    budget: i64,
    /// Of the schedule that was last accepted.
    absences: Vec<Absence>,
    tight: Vec<Key>,
    cost: f64,
}

/// Each move looks at the whole schedule, so the cooling's length counts positions looked at, and not moves.
///
/// Returns `None` if the start cannot be brought within the budget.
pub(crate) fn polish(
    model: &Model<'_>,
    goal: Goal,
    cooling: Cooling<'_>,
    limits: Limits<'_>,
) -> Option<Found> {
    let mut polisher = Polisher {
        mover: Mover::new(model, cooling.seed),
        layout: Layout::default(),
        budget: goal.budget,
        absences: Vec::new(),
        tight: Vec::new(),
        cost: 0.0,
    };
    let mut timeline = polisher.resume(model, cooling.start)?;
    let mut best = polisher.layout.found(&timeline);
    let mut best_cost = polisher.cost;
    // A repeat's cost, or the whole extra time if that is less.
    let scale = model.mean_ticks().min(polisher.cost);
    for moves in 1.. {
        let counted = (polisher.layout.choice.visits + moves * VISITS_PER_MOVE) as f64
            / cooling.moves.max(1) as f64;
        let left = 1.0 - limits.time_used().unwrap_or(counted);
        if left <= 0.0 || limits.search.is_cancelled() || goal.is_met_by(&best) {
            break;
        }
        let is_kept = polisher.try_move(&mut timeline, cooling.heat * scale * left * left * left);
        if is_kept && polisher.cost < best_cost {
            best_cost = polisher.cost;
            best = polisher.layout.found(&timeline);
        }
        if is_kept && timeline.mark() > ROUND_EDITS {
            timeline = polisher.resume(model, &polisher.layout.found(&timeline))?;
        }
    }
    Some(best)
}

impl Polisher {
    fn resume<'a>(&mut self, model: &'a Model<'a>, start: &Found) -> Option<Timeline<'a>> {
        let timeline = Timeline::new(model, &start.sequence);
        self.layout.choice.read(&timeline, &start.traffic.absences);
        let cost = self.complete(&timeline, Taste::default())?;
        self.accept(cost);
        Some(timeline)
    }

    fn complete(&mut self, timeline: &Timeline<'_>, taste: Taste) -> Option<f64> {
        (self.layout).complete(
            timeline,
            Room::exactly(self.budget),
            taste,
            &mut self.mover.rng,
        )
    }

    fn accept(&mut self, cost: f64) {
        let Layout { choice, timetable } = &self.layout;
        let used = (0..choice.gaps.len()).filter(|&g| !timetable.stays(g));
        self.absences = used.map(|g| choice.gaps[g].absence).collect();
        self.tight = (timetable.tight.iter().map(|&at| choice.row.keys[at])).collect();
        self.cost = cost;
    }

    fn try_move(&mut self, timeline: &mut Timeline<'_>, temperature: f64) -> bool {
        let mark = timeline.mark();
        let most = self.cost + temperature * exponential(&mut self.mover.rng);
        let cost = self.propose(timeline, most).filter(|&cost| cost <= most);
        match cost {
            Some(cost) => self.accept(cost),
            None => timeline.roll_back(mark),
        }
        cost.is_some()
    }

    /// Edits the repeats, drops absences or adds one, and then adds those that the budget needs.
    fn propose(&mut self, timeline: &mut Timeline<'_>, most: f64) -> Option<f64> {
        let hot = self.mover.choose(&self.tight)?;
        // The width of each range is that move's share, in percent.
        let (edits, drops, adds) = match self.mover.rng.u32(..100) {
            0..40 => (true, 0, false),
            40..60 => (true, 1, false),
            60..65 => (true, 2, false),
            65..80 => (false, 1, false),
            80..87 => (false, 2, false),
            87..92 => (false, 1, true),
            _ => (false, 0, true),
        };
        if edits {
            let mark = timeline.mark();
            self.mover.propose(timeline, hot);
            if timeline.mark() == mark || timeline.extra_ticks() as f64 > most {
                return None;
            }
        }
        timeline.settle();
        let mut absences = self.absences.clone();
        let mut taste = Taste {
            back_crowding: self.mover.choose(&BACK_CROWDINGS)?,
            draws: self.mover.choose(&DRAWS),
            shunned: None,
        };
        for _ in 0..drops {
            taste.shunned = self.drop_absence(timeline, &mut absences);
        }
        let choice = &mut self.layout.choice;
        choice.read(timeline, &absences);
        if adds {
            let at = choice.row.position(hot);
            choice.lower(
                timeline,
                at,
                choice.row.loads[at] - 1,
                taste,
                &mut self.mover.rng,
            );
        }
        self.complete(timeline, taste)
    }

    /// A weight that no longer starts and ends on the host cannot go there in between.
    fn drop_absence(
        &mut self,
        timeline: &Timeline<'_>,
        absences: &mut Vec<Absence>,
    ) -> Option<ValueId> {
        let Absence { value, key } = self.mover.choose(absences)?;
        let is_outer = key == 0 || key == timeline.end();
        absences.retain(|other| other.value != value || (other.key != key && !is_outer));
        Some(value)
    }
}
