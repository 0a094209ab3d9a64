//! Random edits that keep a schedule legal.

use fastrand::Rng;

use crate::model::{Model, NodeId, ValueId};
use crate::timeline::{Key, Run, Timeline, first_after, last_before};

/// The most runs that one move inserts.
const MAX_CHAIN: usize = 40;
/// How often to draw before giving up on finding a suitable value or node.
const DRAWS: usize = 24;
/// The largest value is drawn this many times as often as the smallest.
const MAX_WEIGHT: f64 = 24.0;
/// An input this many times smaller than what is remade is usually just kept.
const NEGLIGIBLE_RATIO: i64 = 16;
/// Distances are below 2 to this power, in runs.
const MAX_DISTANCE_BITS: u32 = 6;
/// A value of the mean size is drawn this many times more than once.
const MEAN_WEIGHT: f64 = 6.0;
/// How often a value is remade some way before its reader.
const EARLY_REMAKE_PERCENT: u32 = 25;
/// How often a chain keeps its negligible inputs.
const KEEP_NEGLIGIBLE_PERCENT: u32 = 85;
/// How often a chain remakes only what is dead at the crowded key.
const ONLY_DEAD_PERCENT: u32 = 70;
/// How often a chain takes the place of its nodes' next runs, and how often it leaves them whatever else holds.
const REPLACE_NEXT_PERCENT: u32 = 50;
const KEEP_NEXT_PERCENT: u32 = 15;
/// What [`Eagerness::percent`] and [`Eagerness::length`] are drawn from.
const REMAKE_PERCENTS: [u32; 5] = [0, 50, 75, 90, 100];
const HOIST_PERCENTS: [u32; 3] = [0, 0, 50];
const CHAIN_LENGTHS: [usize; 6] = [2, 3, 5, 8, 14, MAX_CHAIN];

/// How eagerly a chain remakes the inputs of its first node.
#[derive(Clone, Copy)]
struct Eagerness {
    /// Results that are dead by this key are candidates.
    dead_by: Key,
    smallest: i64,
    percent: u32,
    length: usize,
}

pub(crate) struct Mover {
    pub(crate) rng: Rng,
    /// The values that can be remade, the larger ones several times.
    lottery: Vec<ValueId>,
    chain: Vec<NodeId>,
    maybe_unread: Vec<Run>,
}

impl Mover {
    pub(crate) fn new(model: &Model<'_>, seed: u64) -> Self {
        let remakable = (0..model.values.len()).filter(|&value| {
            let producer = model.values[value].producer;
            producer.is_some_and(|node| model.may_repeat(node))
        });
        let size = |value: ValueId| model.values[value].size as f64;
        let mean = remakable.clone().map(size).sum::<f64>() / remakable.clone().count() as f64;
        let weight =
            |value| (1.0 + MEAN_WEIGHT * (size(value) / mean).sqrt()).min(MAX_WEIGHT) as usize;
        Self {
            rng: Rng::with_seed(seed),
            lottery: remakable
                .flat_map(|value| std::iter::repeat_n(value, weight(value)))
                .collect(),
            chain: Vec::new(),
            maybe_unread: Vec::new(),
        }
    }

    /// Makes one move, which is often aimed at the crowded key `hot`. It may change nothing.
    pub(crate) fn propose(&mut self, timeline: &mut Timeline<'_>, hot: Key) {
        // The width of each range is that move's share, in percent.
        match self.rng.u32(..100) {
            0..22 => self.evict(timeline, hot),
            22..40 => self.remake_input(timeline, hot),
            40..56 => self.drop_repeat(timeline),
            56..72 => self
                .drop_repeat(timeline)
                .and_then(|()| self.evict(timeline, hot)),
            72..76 => self.drop_repeat(timeline).and_then(|()| {
                self.evict(timeline, hot);
                self.evict(timeline, hot)
            }),
            76..80 => self.drop_repeat(timeline).and_then(|()| {
                self.drop_repeat(timeline);
                self.evict(timeline, hot)
            }),
            80..86 => self.hoist(timeline, hot),
            _ => self.shift(timeline, hot),
        };
    }

    /// Removes a run whose readers can see an earlier result, and the runs that only served it.
    pub(crate) fn remove(&mut self, timeline: &mut Timeline<'_>, run: Run) {
        self.take_out(timeline, run);
        self.sweep(timeline);
    }

    /// Removes the run if nothing needs it.
    pub(crate) fn remove_if_unread(&mut self, timeline: &mut Timeline<'_>, run: Run) {
        self.maybe_unread.push(run);
        self.sweep(timeline);
    }

    // Draws are 32 bits wide, so that they are the same on every machine.
    fn index(&mut self, length: usize) -> Option<usize> {
        (length > 0).then(|| self.rng.u32(..length as u32) as usize)
    }

    pub(crate) fn choose<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        Some(items[self.index(items.len())?])
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn some_repeat(&mut self, timeline: &Timeline<'_>) -> Option<Run> {
        (0..DRAWS).find_map(|_| {
            let drawn = self.index(self.lottery.len())?;
            let node = timeline.model.values[self.lottery[drawn]].producer?;
            let key = self.choose(&timeline.runs(node)[1..])?;
            Some(Run { node, key })
        })
    }

    /// A run some way from `key`, more often near than far.
    fn walk(&mut self, timeline: &Timeline<'_>, key: Key, forwards: bool) -> Option<Run> {
        let bits = self.rng.u32(..=MAX_DISTANCE_BITS);
        timeline.further(key, forwards, self.rng.u32(..1 << bits) as usize)
    }

    fn some_run(&mut self, timeline: &Timeline<'_>, hot: Key) -> Option<Run> {
        match self.rng.u32(..10) {
            0..2 => self.walk(timeline, hot + 1, false),
            2..5 => self.walk(timeline, hot.saturating_sub(1), true),
            5..8 => self.some_repeat(timeline),
            _ => timeline.after(self.rng.u64(..timeline.end())),
        }
    }

    fn drop_repeat(&mut self, timeline: &mut Timeline<'_>) -> Option<()> {
        let run = self.some_repeat(timeline)?;
        self.remove(timeline, run);
        Some(())
    }

    /// Remakes a value that lies idle at `hot`, before its next reader.
    fn evict(&mut self, timeline: &mut Timeline<'_>, hot: Key) -> Option<()> {
        let (value, reader) = (0..DRAWS).find_map(|_| {
            let drawn = self.index(self.lottery.len())?;
            let value = self.lottery[drawn];
            let at_end = timeline.model.values[value].is_kept.then(|| timeline.end());
            let reader = first_after(timeline.reads(value), hot).or(at_end)?;
            (timeline.source(value, reader)?.key < hot).then_some((value, reader))
        })?;
        self.remake(timeline, value, reader, hot)
    }

    fn remake_input(&mut self, timeline: &mut Timeline<'_>, hot: Key) -> Option<()> {
        let reader = self.some_run(timeline, hot)?;
        let value = self.choose(&timeline.model.nodes[reader.node].inputs)?;
        self.remake(timeline, value, reader.key, reader.key)
    }

    fn remake(
        &mut self,
        timeline: &mut Timeline<'_>,
        value: ValueId,
        reader: Key,
        dead_by: Key,
    ) -> Option<()> {
        let model = timeline.model;
        let node = model.values[value].producer?;
        let mut place = reader;
        if self.chance(EARLY_REMAKE_PERCENT) {
            place = self.walk(timeline, reader, false)?.key;
        }
        let keeps_negligible = self.chance(KEEP_NEGLIGIBLE_PERCENT);
        let eagerness = Eagerness {
            dead_by: if self.chance(ONLY_DEAD_PERCENT) {
                dead_by.min(place)
            } else {
                place
            },
            smallest: i64::from(keeps_negligible) * model.values[value].size / NEGLIGIBLE_RATIO,
            percent: self.choose(&REMAKE_PERCENTS)?,
            length: self.choose(&CHAIN_LENGTHS)?,
        };
        self.insert_chain(timeline, Run { node, key: place }, reader, eagerness)
    }

    /// Brings a run forward with the ancestors that it needs, so that its inputs may die sooner.
    fn hoist(&mut self, timeline: &mut Timeline<'_>, hot: Key) -> Option<()> {
        let run = self.some_run(timeline, hot)?;
        let key = self.walk(timeline, run.key, false)?.key;
        let eagerness = Eagerness {
            dead_by: key,
            smallest: 0,
            percent: self.choose(&HOIST_PERCENTS)?,
            length: MAX_CHAIN,
        };
        self.insert_chain(timeline, Run { key, ..run }, run.key + 1, eagerness)
    }

    /// Runs a node and some ancestors just before a key, in place of their next runs if those are before `reader`.
    fn insert_chain(
        &mut self,
        timeline: &mut Timeline<'_>,
        Run { node, key: place }: Run,
        reader: Key,
        eagerness: Eagerness,
    ) -> Option<()> {
        self.chain.clear();
        self.gather(timeline, node, place, eagerness)?;
        // Nodes are numbered in a legal order.
        self.chain.sort_unstable();

        let start = timeline.before(place).map_or(0, |run| run.key);
        let stride = (place - start) / (self.chain.len() as Key + 1);
        if stride == 0 {
            return None;
        }
        let replaces_next = self.chance(REPLACE_NEXT_PERCENT);
        let keeps_next = self.chance(KEEP_NEXT_PERCENT);
        for at in 0..self.chain.len() {
            let node = self.chain[at];
            let key = start + stride * (at as Key + 1);
            let previous = last_before(timeline.runs(node), key);
            let next = first_after(timeline.runs(node), key);
            timeline.insert(Run { node, key });
            self.maybe_unread.push(Run { node, key });
            self.maybe_unread
                .extend(previous.map(|key| Run { node, key }));
            let is_moved = |&next: &Key| replaces_next || next < reader || previous.is_none();
            let may_stay = keeps_next && timeline.model.may_repeat(node);
            if let Some(key) = next.filter(is_moved).filter(|_| !may_stay) {
                self.take_out(timeline, Run { node, key });
            } else {
                self.maybe_unread.extend(next.map(|key| Run { node, key }));
            }
        }
        self.sweep(timeline);
        Some(())
    }

    /// Adds `node` to the chain, with the producers that it needs or is better off with.
    fn gather(
        &mut self,
        timeline: &Timeline<'_>,
        node: NodeId,
        place: Key,
        eagerness: Eagerness,
    ) -> Option<()> {
        let model = timeline.model;
        if self.chain.len() >= MAX_CHAIN || !may_run_before(timeline, node, place) {
            return None;
        }
        self.chain.push(node);
        let inputs = &model.nodes[node].inputs;
        let turn = self.index(inputs.len()).unwrap_or(0);
        for &value in inputs[turn..].iter().chain(&inputs[..turn]) {
            let Some(producer) = model.values[value].producer else {
                continue;
            };
            if self.chain.contains(&producer) {
                continue;
            }
            let is_missing = timeline.runs(producer)[0] >= place;
            let is_wanted = self.chain.len() < eagerness.length
                && model.values[value].size >= eagerness.smallest
                && self.chance(eagerness.percent)
                && (timeline.last_use(value, place)).is_some_and(|key| key < eagerness.dead_by)
                && may_run_before(timeline, producer, place);
            if is_missing || is_wanted {
                self.gather(timeline, producer, place, eagerness)?;
            }
        }
        Some(())
    }

    /// Moves one run, as far as its readers or its inputs allow or some way towards that.
    fn shift(&mut self, timeline: &mut Timeline<'_>, hot: Key) -> Option<()> {
        let model = timeline.model;
        let run = self.some_run(timeline, hot)?;
        let node = &model.nodes[run.node];
        let forwards = self.rng.bool();
        let (start, end) = if forwards {
            let reads = node.outputs.iter().map(|&value| timeline.reads(value));
            let is_first = timeline.runs(run.node)[0] == run.key;
            let followers = node.later.iter().filter(|e| is_first || e.binds_repeats());
            let mut end = reads
                .chain([timeline.runs(run.node)])
                .filter_map(|keys| first_after(keys, run.key))
                .chain(followers.map(|edge| timeline.runs(edge.node)[0]))
                .fold(timeline.end(), Key::min);
            if self.rng.bool() {
                end = end.min(self.walk(timeline, run.key, true)?.key + 1);
            }
            let start = timeline.before(end)?.key;
            (
                start,
                timeline
                    .after(start)
                    .map_or(timeline.end(), |next| next.key),
            )
        } else {
            let sources = node
                .inputs
                .iter()
                .filter_map(|&v| timeline.source(v, run.key));
            let mut start = sources
                .map(|source| source.key)
                .chain(last_before(timeline.runs(run.node), run.key))
                .fold(earliest(timeline, run.node), Key::max);
            if self.rng.bool() {
                start = start.max(self.walk(timeline, run.key, false)?.key);
            }
            (start, timeline.after(start)?.key)
        };
        if start == run.key || end == run.key || end - start < 2 {
            return None;
        }
        timeline.insert(Run {
            node: run.node,
            key: start.midpoint(end),
        });
        self.remove(timeline, run);
        Some(())
    }

    fn take_out(&mut self, timeline: &mut Timeline<'_>, run: Run) {
        let inputs = timeline.model.nodes[run.node].inputs.iter();
        self.maybe_unread
            .extend(inputs.filter_map(|&value| timeline.source(value, run.key)));
        timeline.remove(run);
    }

    fn sweep(&mut self, timeline: &mut Timeline<'_>) {
        while let Some(run) = self.maybe_unread.pop() {
            if is_needless(timeline, run) {
                self.take_out(timeline, run);
            }
        }
    }
}

/// The key that the node's edges put it after.
fn earliest(timeline: &Timeline<'_>, node: NodeId) -> Key {
    let edges = timeline.model.nodes[node].earlier.iter();
    let keys = edges.map(|edge| match timeline.runs(edge.node) {
        [.., last] if edge.binds_repeats() => *last,
        runs => runs[0],
    });
    keys.max().unwrap_or(0)
}

/// Whether the node may run just before `place`, given its inputs: again, or else sooner.
fn may_run_before(timeline: &Timeline<'_>, node: NodeId, place: Key) -> bool {
    let later = timeline.model.nodes[node].later.iter();
    (timeline.model.may_repeat(node) || timeline.runs(node)[0] >= place)
        && earliest(timeline, node) < place
        && later
            .filter(|edge| edge.binds_repeats())
            .all(|edge| place <= timeline.runs(edge.node)[0])
}

fn is_needless(timeline: &Timeline<'_>, run: Run) -> bool {
    let node = &timeline.model.nodes[run.node];
    let runs = timeline.runs(run.node);
    let is_unread = |&value: &ValueId| timeline.last_use(value, run.key + 1) == Some(run.key);
    runs.len() > 1
        && runs.binary_search(&run.key).is_ok()
        && node.outputs.iter().all(is_unread)
        && (runs[0] != run.key
            || node
                .later
                .iter()
                .all(|e| runs[1] < timeline.runs(e.node)[0]))
}
