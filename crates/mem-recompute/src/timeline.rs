//! A schedule that takes single runs in and out cheaply, and knows its load.
//!
//! Each run has a key, which orders it and leaves room for others between. A result lives from its run to its
//! last reader before the next run of the same node.

use smallvec::SmallVec;

use crate::loads::Loads;
use crate::model::{Model, NodeId, ValueId};

pub(crate) type Key = u64;

/// The distance between neighbours in a new timeline.
pub(crate) const SPACING: Key = 1 << 32;
/// Few enough that the sum of their peaks cannot overflow.
const MAX_BUCKETS: usize = 1 << 19;
const RUNS_PER_BUCKET: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Slot {
    key: Key,
    node: NodeId,
    /// What the load gains as the run starts, and loses once it is over.
    gains: i64,
    loses: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) node: NodeId,
    pub(crate) key: Key,
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    Inserted(Run),
    Removed(Run),
}

#[derive(Debug)]
pub(crate) struct Timeline<'a> {
    pub(crate) model: &'a Model<'a>,
    buckets: Vec<SmallVec<[Slot; 3]>>,
    bucket_bits: u32,
    runs: Vec<SmallVec<[Key; 2]>>,
    reads: Vec<SmallVec<[Key; 4]>>,
    loads: Loads,
    stale_buckets: Vec<usize>,
    /// The load before the first run.
    initial: i64,
    end: Key,
    extra_ticks: i64,
    /// The sum of sizes times lifetimes, up to a constant.
    area: i128,
    journal: Vec<Edit>,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(model: &'a Model<'a>, sequence: &[NodeId]) -> Self {
        let end = (sequence.len() as Key + 1) * SPACING;
        let runs_per_bucket = RUNS_PER_BUCKET.max((sequence.len() + 2).div_ceil(MAX_BUCKETS));
        let bucket_bits = SPACING.ilog2() + runs_per_bucket.next_power_of_two().ilog2();
        let buckets = (end >> bucket_bits) as usize + 1;
        let from_start = model.values.iter().filter(|value| value.producer.is_none());
        let mut timeline = Self {
            model,
            buckets: vec![SmallVec::new(); buckets],
            bucket_bits,
            runs: vec![SmallVec::new(); model.nodes.len()],
            reads: vec![SmallVec::new(); model.values.len()],
            loads: Loads::new(buckets),
            stale_buckets: Vec::new(),
            initial: model.fixed + from_start.map(|value| value.size).sum::<i64>(),
            end,
            extra_ticks: -model.nodes.iter().map(|node| node.ticks + 1).sum::<i64>(),
            area: 0,
            journal: Vec::new(),
        };
        for (place, &node) in (1..).zip(sequence) {
            let key = place * SPACING;
            timeline.put(Run { node, key });
        }
        timeline.settle();
        timeline
    }

    pub(crate) fn sequence(&self) -> Vec<NodeId> {
        self.all_runs().map(|run| run.node).collect()
    }

    pub(crate) fn all_runs(&self) -> impl DoubleEndedIterator<Item = Run> {
        self.buckets.iter().flatten().map(Slot::run)
    }

    /// The load during each run.
    pub(crate) fn run_loads(&self) -> impl Iterator<Item = (Run, i64)> {
        let slots = self.buckets.iter().flatten();
        slots.scan(self.initial, |load, slot| {
            let during = *load + slot.gains;
            *load = during - slot.loses;
            Some((slot.run(), during))
        })
    }

    /// The load after the last run. It needs [`settle`](Self::settle) after an edit.
    pub(crate) fn final_load(&self) -> i64 {
        self.initial + self.loads.change()
    }

    /// A key after every run.
    pub(crate) fn end(&self) -> Key {
        self.end
    }

    /// What the repeats cost. Each counts a tick more, so that none is free.
    pub(crate) fn extra_ticks(&self) -> i64 {
        self.extra_ticks
    }

    pub(crate) fn area(&self) -> i128 {
        self.area
    }

    /// This and the next two need [`settle`](Self::settle) after an edit.
    pub(crate) fn peak(&self) -> i64 {
        self.initial + self.loads.peak()
    }

    pub(crate) fn excess(&self, budget: i64) -> i64 {
        self.loads.excess(budget - self.initial)
    }

    /// A key at which the load is about `level` or more.
    pub(crate) fn key_reaching(&self, level: i64, rng: &mut fastrand::Rng) -> Key {
        let level = level.min(self.peak()) - self.initial;
        let bucket = self.loads.bucket_reaching(level, rng);
        match self.buckets.get(bucket) {
            Some(slots) if !slots.is_empty() => slots[rng.u32(..slots.len() as u32) as usize].key,
            _ => ((bucket as Key) << self.bucket_bits).min(self.end),
        }
    }

    pub(crate) fn runs(&self, node: NodeId) -> &[Key] {
        &self.runs[node]
    }

    pub(crate) fn reads(&self, value: ValueId) -> &[Key] {
        &self.reads[value]
    }

    /// The last run before `key`.
    pub(crate) fn before(&self, key: Key) -> Option<Run> {
        let buckets = &self.buckets[..=self.bucket(key.min(self.end))];
        let mut slots = buckets.iter().flatten().rev();
        slots.find(|slot| slot.key < key).map(Slot::run)
    }

    /// The first run after `key`.
    pub(crate) fn after(&self, key: Key) -> Option<Run> {
        let buckets = &self.buckets[self.bucket(key.min(self.end))..];
        let mut slots = buckets.iter().flatten();
        slots.find(|slot| slot.key > key).map(Slot::run)
    }

    /// The run that made what a reader of `value` at `key` sees.
    pub(crate) fn source(&self, value: ValueId, key: Key) -> Option<Run> {
        let node = self.model.values[value].producer?;
        let key = last_before(&self.runs[node], key)?;
        Some(Run { node, key })
    }

    /// The last use of the result that a reader at `key` sees. `None` if there is none or it lives to the end.
    pub(crate) fn last_use(&self, value: ValueId, key: Key) -> Option<Key> {
        let facts = &self.model.values[value];
        let Some(producer) = facts.producer else {
            return self.reads[value].last().copied().filter(|_| !facts.is_kept);
        };
        let births = &self.runs[producer];
        let earlier = births.partition_point(|&birth| birth < key);
        let birth = births[earlier.checked_sub(1)?];
        let last_read = match births.get(earlier) {
            Some(&next) => last_before(&self.reads[value], next),
            None if facts.is_kept => return None,
            None => self.reads[value].last().copied(),
        };
        Some(last_read.map_or(birth, |read| read.max(birth)))
    }

    pub(crate) fn insert(&mut self, run: Run) {
        self.put(run);
        self.journal.push(Edit::Inserted(run));
    }

    pub(crate) fn remove(&mut self, run: Run) {
        self.take(run);
        self.journal.push(Edit::Removed(run));
    }

    /// A state to [`roll_back`](Self::roll_back) to.
    pub(crate) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(crate) fn roll_back(&mut self, mark: usize) {
        while self.journal.len() > mark {
            match self.journal.pop() {
                Some(Edit::Inserted(run)) => self.take(run),
                Some(Edit::Removed(run)) => self.put(run),
                None => {}
            }
        }
    }

    pub(crate) fn settle(&mut self) {
        self.stale_buckets.sort_unstable();
        self.stale_buckets.dedup();
        for bucket in self.stale_buckets.drain(..) {
            let mut load = 0;
            let mut peak = 0;
            for slot in &self.buckets[bucket] {
                peak = peak.max(load + slot.gains);
                load += slot.gains - slot.loses;
            }
            self.loads.set(bucket, load, peak);
        }
        self.loads.settle();
    }

    fn bucket(&self, key: Key) -> usize {
        (key >> self.bucket_bits) as usize
    }

    fn put(&mut self, Run { node, key }: Run) {
        let model = self.model;
        let facts = &model.nodes[node];
        let made: i64 = facts.outputs.iter().map(|&v| model.values[v].size).sum();
        let bucket = self.bucket(key);
        let slots = &mut self.buckets[bucket];
        let slot = Slot {
            key,
            node,
            gains: made + facts.scratch,
            loses: facts.scratch,
        };
        slots.insert(slots.partition_point(|slot| slot.key < key), slot);
        self.stale_buckets.push(bucket);
        self.area -= i128::from(made) * i128::from(key);
        self.extra_ticks += facts.ticks + 1;
        for &value in &facts.inputs {
            let old = self.last_use(value, key);
            insert_sorted(&mut self.reads[value], key);
            self.move_release(value, old, self.last_use(value, key));
        }
        for &value in &facts.outputs {
            self.move_release(value, self.last_use(value, key), None);
        }
        insert_sorted(&mut self.runs[node], key);
        for &value in &facts.outputs {
            self.move_release(value, None, self.last_use(value, key));
            self.move_release(value, None, self.last_use(value, key + 1));
        }
    }

    fn take(&mut self, Run { node, key }: Run) {
        let model = self.model;
        let facts = &model.nodes[node];
        for &value in &facts.outputs {
            self.move_release(value, self.last_use(value, key), None);
            self.move_release(value, self.last_use(value, key + 1), None);
            self.area += i128::from(model.values[value].size) * i128::from(key);
        }
        remove_sorted(&mut self.runs[node], key);
        for &value in &facts.outputs {
            self.move_release(value, None, self.last_use(value, key));
        }
        for &value in &facts.inputs {
            let old = self.last_use(value, key);
            remove_sorted(&mut self.reads[value], key);
            self.move_release(value, old, self.last_use(value, key));
        }
        let bucket = self.bucket(key);
        self.buckets[bucket].retain(|slot| slot.key != key);
        self.stale_buckets.push(bucket);
        self.extra_ticks -= facts.ticks + 1;
    }

    fn move_release(&mut self, value: ValueId, from: Option<Key>, to: Option<Key>) {
        if from != to {
            let size = self.model.values[value].size;
            from.inspect(|&key| self.release(value, key, -size));
            to.inspect(|&key| self.release(value, key, size));
        }
    }

    fn release(&mut self, value: ValueId, key: Key, size: i64) {
        let bucket = self.bucket(key);
        let slot = self.buckets[bucket].iter_mut().find(|slot| slot.key == key);
        let slot = slot.expect("a result is released by a run");
        if self.model.nodes[slot.node].takes_over == Some(value) {
            slot.gains -= size;
        } else {
            slot.loses += size;
        }
        self.stale_buckets.push(bucket);
        self.area += i128::from(size) * i128::from(key);
    }
}

impl Slot {
    fn run(&self) -> Run {
        Run {
            node: self.node,
            key: self.key,
        }
    }
}

pub(crate) fn last_before(keys: &[Key], key: Key) -> Option<Key> {
    keys[..keys.partition_point(|&other| other < key)]
        .last()
        .copied()
}

pub(crate) fn first_after(keys: &[Key], key: Key) -> Option<Key> {
    keys.get(keys.partition_point(|&other| other <= key))
        .copied()
}

fn insert_sorted<A: smallvec::Array<Item = Key>>(keys: &mut SmallVec<A>, key: Key) {
    keys.insert(keys.partition_point(|&other| other < key), key);
}

fn remove_sorted<A: smallvec::Array<Item = Key>>(keys: &mut SmallVec<A>, key: Key) {
    keys.remove(keys.partition_point(|&other| other < key));
}
