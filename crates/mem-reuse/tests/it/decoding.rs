//! Traces of a decoder whose cache is replaced by a larger one at every step, and the promise about greedy.

use std::cmp::Reverse;

use fastrand::Rng;
use mem_reuse::{Buffer, Fit, Search, pack};

use crate::naive;

const TOKEN_BYTES: u64 = 1024;

#[derive(Default)]
struct Trace {
    rows: Vec<(i64, i64, u64)>,
    clock: i64,
}

impl Trace {
    fn alloc(&mut self, size: u64) -> usize {
        self.clock += 1;
        self.rows.push((self.clock, i64::MAX, size));
        self.rows.len() - 1
    }

    fn free(&mut self, rows: impl IntoIterator<Item = usize>) {
        for row in rows {
            self.clock += 1;
            self.rows[row].1 = self.clock;
        }
    }

    fn generate(&mut self, rng: &mut Rng, layers: usize, [batch, prompt, new]: [u64; 3]) {
        let mut cache = vec![None; 2 * layers];
        let mut logits = None;
        for step in 0..=new {
            let tokens = if step == 0 { batch * prompt } else { batch };
            let mut hidden = self.alloc(tokens * TOKEN_BYTES);
            for layer_cache in cache.chunks_mut(2) {
                let projected = self.alloc(3 * tokens * TOKEN_BYTES);
                for _ in 0..rng.usize(4..6) {
                    let small = self.alloc(tokens * 64);
                    self.free([small]);
                }
                for slot in layer_cache {
                    let grown = self.alloc(batch * (prompt + step) * TOKEN_BYTES);
                    self.free(slot.replace(grown));
                }
                let scores = self.alloc(tokens * (prompt + step) * 16);
                let result = self.alloc(tokens * TOKEN_BYTES);
                self.free([scores, projected, hidden]);
                hidden = result;
            }
            let newest = self.alloc(batch * 100_000);
            self.free(logits.replace(newest).into_iter().chain([hidden]));
        }
        self.free(cache.into_iter().flatten().chain(logits));
    }

    fn buffers(&self) -> Vec<Buffer> {
        let buffer = |&(lower, upper, size)| Buffer::new("", lower..upper, size);
        self.rows.iter().map(buffer).collect()
    }
}

/// Largest first, then the longest-lived, each at its lowest offset.
fn greedy_peak(buffers: &[Buffer]) -> u64 {
    let mut order: Vec<&Buffer> = buffers.iter().collect();
    order.sort_by_key(|buffer| {
        let life = buffer.lifetime();
        (Reverse((buffer.size(), life.end - life.start)), life.start)
    });
    let mut placed: Vec<(u64, &Buffer)> = Vec::new();
    for buffer in order {
        let life = buffer.lifetime();
        let mut offset = 0;
        for &(start, other) in &placed {
            let meets = other.lifetime().start < life.end && life.start < other.lifetime().end;
            if meets && start < offset + buffer.size() {
                offset = offset.max(start + other.size());
            }
        }
        let position = placed.partition_point(|&(start, _)| start <= offset);
        placed.insert(position, (offset, buffer));
    }
    let ends = placed.iter().map(|(start, buffer)| start + buffer.size());
    ends.max().unwrap_or(0)
}

#[test]
fn a_growing_cache_is_packed_within_a_thousandth_of_its_bound() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let layers = rng.usize(12..32);
        let mut trace = Trace::default();
        for _ in 0..2 {
            let request = [rng.u64(1..9), rng.u64(200..2000), rng.u64(20..60)];
            trace.generate(&mut rng, layers, request);
        }
        let buffers = trace.buffers();
        let packing = pack(&buffers, &Search::new()).unwrap();
        let bound = packing.max_load().bytes();
        assert!(
            packing.peak_bytes() <= bound + bound / 1000,
            "seed {seed}: {} over {bound}",
            packing.peak_bytes()
        );
    }
}

#[test]
fn a_small_cache_is_packed_within_a_hundredth_of_a_proved_bound() {
    let mut beyond_max_load = 0;
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let (mut trace, layers) = (Trace::default(), rng.usize(1..=2));
        let request = [rng.u64(1..33), rng.u64(1..20), rng.u64(60..160)];
        trace.generate(&mut rng, layers, request);
        let packing = pack(&trace.buffers(), &Search::new()).unwrap();
        let bound = packing.lower_bound_bytes();
        assert!(packing.peak_bytes() <= bound + bound / 100, "seed {seed}");
        if bound > packing.max_load().bytes() {
            beyond_max_load += 1;
            let just_under = pack(&trace.buffers(), &Search::new().capacity(bound - 1)).unwrap();
            assert_eq!(just_under.fit(bound - 1), Fit::DoesNotFit, "seed {seed}");
        }
    }
    assert!(beyond_max_load > 0);
}

#[test]
fn however_little_the_effort_no_plan_is_above_largest_first() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let buffers = if seed % 2 == 0 {
            naive::random_buffers(&mut rng, 300, 200, 100_000, 0)
        } else {
            let mut trace = Trace::default();
            let request = [rng.u64(1..9), rng.u64(10..500), rng.u64(5..30)];
            trace.generate(&mut rng, 4, request);
            trace.buffers()
        };
        let packing = pack(&buffers, &Search::new().effort(1e-6)).unwrap();
        assert!(packing.peak_bytes() <= greedy_peak(&buffers), "seed {seed}");
    }
}
