//! From a timeline to the moves that bring it within a budget.

use fastrand::Rng;

use super::choice::{Choice, Taste};
use super::timetable::Timetable;
use crate::found::{Absence, Found, Traffic};
use crate::timeline::{SPACING, Timeline};

/// Of two schedules that wait equally long, the one that copies less is better.
const COPY_PRICE: f64 = 1e-4;

/// Three loads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// What each position is brought down to where that is possible, and what it must be brought down to.
    pub(super) target: i64,
    pub(super) limit: i64,
    /// What copies under way may fill it up to.
    pub(super) with_copies: i64,
}

impl Room {
    pub(super) fn exactly(budget: i64) -> Self {
        Self {
            target: budget,
            limit: budget,
            with_copies: budget,
        }
    }
}

/// The last layout, and its working memory.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) choice: Choice,
    pub(super) timetable: Timetable,
}

impl Layout {
    /// Adds gaps to the choice until it has the room. Returns the cost in ticks, or `None` if it cannot.
    pub(super) fn complete(
        &mut self,
        timeline: &Timeline<'_>,
        room: Room,
        taste: Taste,
        rng: &mut Rng,
    ) -> Option<f64> {
        let choice = &mut self.choice;
        if !choice.lower_all(timeline, room.target, room.limit, taste, rng) {
            return None;
        }
        let timetable = &mut self.timetable;
        timetable.draw_up(timeline.model, choice, room.with_copies);
        let waits = timetable.wait_ticks + COPY_PRICE * timetable.copy_ticks;
        Some(timeline.extra_ticks() as f64 + waits)
    }

    /// Starts from no absences.
    pub(super) fn afresh(
        &mut self,
        timeline: &Timeline<'_>,
        room: Room,
        taste: Taste,
    ) -> Option<Found> {
        self.choice.read(timeline, &[]);
        self.complete(timeline, room, taste, &mut Rng::with_seed(0))?;
        Some(self.found(timeline))
    }

    /// The layout that was last completed.
    pub(super) fn found(&self, timeline: &Timeline<'_>) -> Found {
        let Choice { row, gaps, .. } = &self.choice;
        let used = (0..gaps.len()).filter(|&g| !self.timetable.stays(g));
        let absences = used.map(|g| Absence {
            value: gaps[g].value(),
            key: match gaps[g].is_outer(row) {
                true => gaps[g].from.min(1) as u64 * row.len() as u64 * SPACING,
                false => (gaps[g].from as u64 + 1) * SPACING,
            },
        });
        let on_host = gaps.iter().filter(|gap| gap.from == 0);
        Found {
            sequence: row.nodes.clone(),
            peak: self.timetable.peak,
            extra_ticks: (timeline.extra_ticks()).saturating_add(self.timetable.wait_ticks as i64),
            traffic: Traffic {
                absences: absences.collect(),
                issues: self.timetable.issues(&self.choice),
                on_host: on_host.map(|gap| gap.value()).collect(),
            },
        }
    }
}
