//! A schedule that takes single runs in and out cheaply, and knows its load.
//!
//! Each run has a key, which orders it and leaves room for others between. A result lives from its run to its
//! last reader before the next run of the same node. Most edits are taken back unweighed, so an edit only notes the
//! values that it touches, and their lives are worked out when the load is asked for.

use std::iter::repeat_n;
use std::ops::Range;

use crate::lists::Lists;
use crate::loads::Loads;
use crate::marks::Marks;
use crate::model::{Model, NodeId, ValueId};

pub(crate) type Key = u64;

/// The distance between neighbours in a new timeline.
pub(crate) const SPACING: Key = 1 << 32;
/// Few enough that the sum of their peaks cannot overflow.
const MAX_BUCKETS: usize = 1 << 19;
const RUNS_PER_BUCKET: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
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
    buckets: Lists<Slot>,
    bucket_bits: u32,
    runs: Lists<Key>,
    reads: Lists<Key>,
    /// For each value, the runs that are counted as the last use of a result.
    releases: Lists<Key>,
    new_releases: Vec<Key>,
    loads: Loads,
    stale_values: Marks,
    stale_buckets: Marks,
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
            buckets: Lists::new(repeat_n(runs_per_bucket + 1, buckets)),
            bucket_bits,
            runs: Lists::new(repeat_n(2, model.nodes.len())),
            reads: Lists::new(repeat_n(4, model.values.len())),
            loads: Loads::new(buckets),
            releases: Lists::new(repeat_n(2, model.values.len())),
            new_releases: Vec::new(),
            stale_values: Marks::new(model.values.len()),
            stale_buckets: Marks::new(buckets),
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
        self.slots(0..self.buckets.len()).map(Slot::run)
    }

    fn slots(&self, buckets: Range<usize>) -> impl DoubleEndedIterator<Item = &Slot> {
        buckets.flat_map(|bucket| &self.buckets[bucket])
    }

    /// The load during each run.
    pub(crate) fn run_loads(&self) -> impl Iterator<Item = (Run, i64)> {
        let slots = self.slots(0..self.buckets.len());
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

    /// This and the next three need [`settle`](Self::settle) after an edit.
    pub(crate) fn area(&self) -> i128 {
        self.area
    }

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
        match (bucket < self.buckets.len()).then(|| &self.buckets[bucket]) {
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
        let mut buckets = (0..self.bucket(key.min(self.end)) + 1).rev();
        let slot = buckets.find_map(|at| self.buckets[at].iter().rfind(|slot| slot.key < key));
        slot.map(Slot::run)
    }

    /// The first run after `key`.
    pub(crate) fn after(&self, key: Key) -> Option<Run> {
        let mut buckets = self.bucket(key.min(self.end))..self.buckets.len();
        let slot = buckets.find_map(|at| self.buckets[at].iter().find(|slot| slot.key > key));
        slot.map(Slot::run)
    }

    /// The run that is `count` further than the nearest one on that side of `key`, or the furthest.
    pub(crate) fn further(&self, key: Key, forwards: bool, mut count: usize) -> Option<Run> {
        let nearest = if forwards {
            self.after(key)
        } else {
            self.before(key)
        }?;
        let mut bucket = self.bucket(nearest.key);
        let mut slots = &self.buckets[bucket];
        let at = slots.iter().filter(|slot| slot.key < nearest.key).count();
        count += if forwards { at } else { slots.len() - 1 - at };
        while count >= slots.len() {
            count -= slots.len();
            bucket = if forwards {
                bucket + 1
            } else {
                bucket.wrapping_sub(1)
            };
            if bucket >= self.buckets.len() {
                return if forwards {
                    self.before(self.end)
                } else {
                    self.after(0)
                };
            }
            slots = &self.buckets[bucket];
        }
        Some(
            slots[if forwards {
                count
            } else {
                slots.len() - 1 - count
            }]
            .run(),
        )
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
        while let Some(value) = self.stale_values.pop() {
            self.settle_value(value);
        }
        while let Some(bucket) = self.stale_buckets.pop() {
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
        let facts = &self.model.nodes[node];
        let bucket = self.bucket(key);
        let slot = Slot {
            key,
            node,
            gains: facts.made + facts.scratch,
            loses: facts.scratch,
        };
        self.buckets.insert(bucket, slot, |slot| slot.key > key);
        self.stale_buckets.push(bucket);
        self.area -= i128::from(facts.made) * i128::from(key);
        self.extra_ticks += facts.ticks + 1;
        self.runs.insert(node, key, |&run| run > key);
        for &value in &facts.inputs {
            self.reads.insert(value, key, |&read| read > key);
            self.stale_values.push(value);
        }
        for &value in &facts.outputs {
            self.stale_values.push(value);
        }
    }

    fn take(&mut self, Run { node, key }: Run) {
        let facts = &self.model.nodes[node];
        let bucket = self.bucket(key);
        self.buckets.remove(bucket, |slot| slot.key == key);
        self.stale_buckets.push(bucket);
        self.area += i128::from(facts.made) * i128::from(key);
        self.extra_ticks -= facts.ticks + 1;
        self.runs.remove(node, |&run| run == key);
        for &value in &facts.inputs {
            self.reads.remove(value, |&read| read == key);
        }
        for &value in facts.inputs.iter().chain(&facts.outputs) {
            self.stale_values.push(value);
            if self.releases.remove(value, |&release| release == key) {
                self.area -= i128::from(self.model.values[value].size) * i128::from(key);
            }
        }
    }

    fn settle_value(&mut self, value: ValueId) {
        let facts = &self.model.values[value];
        let reads = &self.reads[value][..];
        let births = facts.producer.map_or(&[0][..], |node| &self.runs[node]);
        let mut releases = std::mem::take(&mut self.new_releases);
        releases.clear();
        for pair in births.windows(2) {
            releases.push(last_before(reads, pair[1]).map_or(pair[0], |read| read.max(pair[0])));
        }
        if !facts.is_kept {
            releases.extend(births.last().max(reads.last()).copied());
        }
        if !releases.iter().eq(&self.releases[value]) {
            for at in 0..self.releases[value].len() {
                self.release(value, self.releases[value][at], -facts.size);
            }
            self.releases.clear(value);
            for &key in &releases {
                self.release(value, key, facts.size);
                self.releases.insert(value, key, |_| false);
            }
        }
        self.new_releases = releases;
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
