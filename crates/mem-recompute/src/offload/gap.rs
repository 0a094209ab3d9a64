//! The stretches in which a value lies idle, and so could be on the host.

use crate::found::Absence;
use crate::model::{Model, NodeId, ValueId};
use crate::timeline::{Key, SPACING, Timeline, first_after, last_before};

/// The whole idle stretch around an absence, in positions of a [`Row`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    pub(super) absence: Absence,
    /// The first idle position: 0 before a weight's first use.
    pub(super) from: usize,
    /// Its next use: past the row after a weight's last.
    pub(super) until: usize,
    /// The last write before it. A weight that nothing has written needs no store.
    pub(super) written: Option<usize>,
    /// The key of the run that made this result, or 0 for a weight. Each result has one place on the host.
    pub(super) made: Key,
}

/// A timeline by position. After the runs comes one more position, which takes no time and needs the outputs.
#[derive(Default)]
pub(super) struct Row {
    pub(super) keys: Vec<Key>,
    pub(super) nodes: Vec<NodeId>,
    /// The load at each position.
    pub(super) loads: Vec<i64>,
    /// When each starts if nothing waits, in ticks, and once more for the end.
    pub(super) starts: Vec<f64>,
    /// For each multiple of [`SPACING`], the first position at or after that key.
    marks: Vec<u32>,
}

impl Row {
    pub(super) fn read(&mut self, timeline: &Timeline<'_>) {
        let model = timeline.model;
        self.keys.clear();
        self.nodes.clear();
        self.loads.clear();
        self.starts.clear();
        let mut ticks = 0;
        timeline.run_loads().for_each(|(run, load)| {
            self.keys.push(run.key);
            self.nodes.push(run.node);
            self.loads.push(load);
            self.starts.push(ticks as f64);
            ticks += model.nodes[run.node].ticks;
        });
        self.keys.push(timeline.end());
        self.loads.push(timeline.final_load());
        self.starts.extend([ticks as f64; 2]);
        self.marks.clear();
        self.marks
            .resize((timeline.end() / SPACING) as usize + 2, 0);
        for (next, key) in (1..).zip(&self.keys) {
            self.marks[(key / SPACING) as usize + 1] = next;
        }
        for at in 1..self.marks.len() {
            self.marks[at] = self.marks[at].max(self.marks[at - 1]);
        }
    }

    /// How many positions it has.
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn position(&self, key: Key) -> usize {
        let first = self.marks[(key / SPACING) as usize] as usize;
        first + (self.keys[first..].iter().take_while(|&&other| other < key)).count()
    }

    /// `None` unless the value is alive and idle there.
    pub(super) fn gap(&self, timeline: &Timeline<'_>, absence: Absence) -> Option<Gap> {
        let Absence { value, key } = absence;
        let facts = &timeline.model.values[value];
        let (made, remade) = match facts.producer.map(|node| timeline.runs(node)) {
            Some(runs) => (Some(last_before(runs, key + 1)?), first_after(runs, key)),
            None => (None, None),
        };
        let reads = timeline.reads(value);
        let next_read = first_after(reads, key).filter(|&read| remade.is_none_or(|run| read < run));
        let next_use = match next_read {
            None if facts.is_weight => None,
            None if facts.is_kept && remade.is_none() && key < timeline.end() => {
                Some(timeline.end())
            }
            None => return None,
            read => read,
        };
        let last_use = last_before(reads, key + 1).max(made);
        if last_use == Some(key) {
            return None;
        }
        let writes = facts.writers.iter().map(|&node| timeline.runs(node)[0]);
        let written = writes.filter(|&write| write < key).max().or(made);
        // A weight's outer gaps are named by the ends, so that no edit can make them lapse.
        let key = match (last_use, next_use) {
            (None, _) => 0,
            (_, None) => timeline.end(),
            _ => key,
        };
        Some(Gap {
            absence: Absence { value, key },
            from: last_use.map_or(0, |key| self.position(key) + 1),
            until: next_use.map_or(self.len(), |key| self.position(key)),
            written: written.map(|key| self.position(key)),
            made: made.unwrap_or(0),
        })
    }
}

impl Gap {
    pub(super) fn value(&self) -> ValueId {
        self.absence.value
    }

    pub(super) fn size(&self, model: &Model<'_>) -> i64 {
        model.values[self.value()].size
    }

    /// The time of one copy.
    pub(super) fn ticks(&self, model: &Model<'_>) -> f64 {
        model.values[self.value()].copy_ticks
    }

    /// Whether it is one of the two that put a weight on the host between steps.
    pub(super) fn is_outer(&self, row: &Row) -> bool {
        self.from == 0 || self.until == row.len()
    }
}
