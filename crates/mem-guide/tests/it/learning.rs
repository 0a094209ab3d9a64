//! Pools that guide themselves. With `--nocapture`, the tests on the corpus print the figures of docs/performance.md.

use fastrand::Rng;
use mem_adapter::{Pool, PoolStats};
use mem_guide::{Event, Guide, Learner};

use crate::Player;
use crate::corpus::{OTHERS, REPEATING, Trace};
use crate::jobs::{FULL, Job, interleave, with_logging};

const PAGE: u64 = 2 << 20;
const LONGEST_RUN: u64 = 40 << 20;
/// What the driver of a 910B has.
const CARD: u64 = 61 << 30;

/// A pool that maps pages.
struct Run {
    player: Player,
    learner: Option<Learner>,
}

impl Run {
    fn new(capacity: u64, learner: Option<Learner>, guide: Option<&Guide>) -> Self {
        let attach = |builder, learner: &Learner| learner.attach(builder, guide);
        let builder = learner.iter().fold(Pool::builder(), attach);
        Self {
            player: Player::new(builder, capacity),
            learner,
        }
    }

    /// One that learns, and one that does not.
    fn pair(capacity: u64) -> [Self; 2] {
        [Some(Learner::new()), None].map(|learner| Self::new(capacity, learner, None))
    }

    fn play(&mut self, events: &[Event]) -> PoolStats {
        for event in events {
            // A part of a trace may free blocks that it did not allocate.
            if !matches!(event, Event::Free { block } if !self.player.live.contains_key(block)) {
                self.player.play(event);
            }
            if let Some(learner) = self.learner.as_ref().filter(|it| it.is_due()) {
                learner.learn(&self.player.pool);
            }
        }
        self.player.pool.stats()
    }
}

fn held_over_live(stats: &PoolStats) -> f64 {
    stats.reserved_bytes as f64 / stats.peak_live_bytes as f64
}

/// The start of a trace, and what then repeats: its last step, or all its steps if their lengths vary.
fn start_and_round(name: &str) -> (Vec<Event>, Vec<Event>) {
    let trace = Trace::read(name);
    let (start, end) = match name {
        "encoder_profiler" => (0, trace.events.len()),
        "llama1b_decode" => (147, trace.events.len()),
        "bert_varlen_train" => (trace.start_of("forward", 1), trace.start_of("forward", 99)),
        "llama7b_long_train" => (trace.start_of("forward", 2), trace.start_of("forward", 99)),
        _ => (trace.start_of("forward", 1), trace.start_of("forward", 2)),
    };
    let mut round = trace.events[start..end].to_vec();
    let block_of = |event: &Event| match *event {
        Event::Allocate { block, .. } => Some(block),
        _ => None,
    };
    let own: std::collections::HashSet<u64> = round.iter().filter_map(block_of).collect();
    round.retain(|event| !matches!(event, Event::Free { block } if !own.contains(block)));
    (trace.events[..start].to_vec(), round)
}

#[test]
#[ignore = "needs the corpus"]
fn once_steps_repeat_the_pool_holds_a_hundredth_more_and_calls_no_driver_needs_corpus() {
    for name in REPEATING.iter().chain(&OTHERS) {
        let (start, round) = start_and_round(name);
        for capacity in [CARD, 96 << 30] {
            if *name == "llama7b_long_train" && capacity == CARD {
                continue;
            }
            let [(learned, steady), (plain, _)] = Run::pair(capacity).map(|mut run| {
                run.play(&start);
                let stats = Vec::from_iter((0..6).map(|_| run.play(&round)));
                let steady = stats
                    .iter()
                    .position(|it| it.driver_calls == stats[5].driver_calls);
                (stats[5].clone(), steady.unwrap() + 1)
            });
            println!(
                "{name} on {} GiB: unguided {:.3} with {} driver calls; learned {:.3} with {}, none after round {steady}",
                capacity >> 30,
                held_over_live(&plain),
                plain.driver_calls,
                held_over_live(&learned),
                learned.driver_calls,
            );
            // One page is more than a hundredth of the smallest trace.
            let whole_pages = learned.peak_live_bytes.next_multiple_of(PAGE);
            assert!(held_over_live(&learned) <= 1.01 || learned.reserved_bytes == whole_pages);
            assert!(steady <= 4 && learned.peak_reserved_bytes <= plain.peak_reserved_bytes);
        }
    }
}

/// A job whose lengths vary, with evaluations and a log.
fn varied_job(seed: u64, steps: usize) -> Vec<Event> {
    let mut rng = Rng::with_seed(seed);
    let mut job = Job::new(seed);
    job.keeps_losses = seed.is_multiple_of(2);
    for step in 0..steps {
        let longest = if seed.is_multiple_of(3) {
            FULL * (1 + step as u64 / 12)
        } else {
            4 * FULL
        };
        job.train(rng.u64(longest / 8..=longest));
        if seed.is_multiple_of(5) && step % 16 == 15 {
            job.evaluate(rng.u64(FULL..8 * FULL));
        }
    }
    with_logging(&job.events, seed % 4 * 8, &mut rng)
}

/// NPUMEM_SEEDS asks for more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("NPUMEM_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn varying_lengths_never_need_more_than_without_a_plan() {
    let mut gains = 0;
    for seed in seeds(6) {
        let events = varied_job(seed, 40);
        let [learned, plain] = Run::pair(2 * CARD).map(|mut run| run.play(&events));
        assert!(
            learned.peak_reserved_bytes <= plain.peak_reserved_bytes,
            "{seed}: {learned:?} {plain:?}"
        );
        gains += u64::from(learned.reserved_bytes < plain.reserved_bytes);
    }
    assert!(gains >= seeds(6).end * 4 / 5);
}

/// The numbers after ten steps, and after ten more.
fn twice_ten_steps(run: &mut Run, mut step: impl FnMut() -> Vec<Event>) -> [PoolStats; 2] {
    [(); 2].map(|()| run.play(&Vec::from_iter((0..10).flat_map(|_| step()))))
}

fn steps_of(mut job: Job) -> impl FnMut() -> Vec<Event> {
    let mut played = 0;
    move || {
        job.train(2 * FULL);
        job.events[std::mem::replace(&mut played, job.events.len())..].to_vec()
    }
}

#[test]
fn equal_steps_end_in_little_waste_and_no_driver_call() {
    for seed in seeds(6) {
        let [[early, learned], [_, plain]] =
            Run::pair(CARD).map(|mut run| twice_ten_steps(&mut run, steps_of(Job::new(seed))));
        assert_eq!(
            (learned.driver_calls, learned.waits),
            (early.driver_calls, early.waits),
            "{seed}"
        );
        assert!(
            learned.peak_reserved_bytes <= plain.peak_reserved_bytes,
            "{seed}"
        );
        // These jobs have no blocks that could fill the runs of pages around their optimiser's state.
        let allowed = learned.peak_live_bytes / 100 + 4 * LONGEST_RUN;
        assert!(
            learned.reserved_bytes <= learned.peak_live_bytes + allowed,
            "{seed}: {learned:?}"
        );
    }
}

#[test]
fn near_its_limit_the_pool_stops_moving_pages() {
    for seed in seeds(4) {
        let [_, roomy] = twice_ten_steps(&mut Run::new(CARD, None, None), steps_of(Job::new(seed)));
        let capacity = roomy.peak_live_bytes + roomy.peak_live_bytes / 25;
        let [learned, plain] =
            Run::pair(capacity).map(|mut run| twice_ten_steps(&mut run, steps_of(Job::new(seed))));
        assert_eq!(
            learned[0].driver_calls, learned[1].driver_calls,
            "{seed}: {plain:?}"
        );
    }
}

#[test]
fn two_streams_each_get_a_plan() {
    for seed in seeds(3) {
        let [[_, learned], [_, plain]] = Run::pair(2 * CARD).map(|mut run| {
            let [mut one, mut other] =
                [0, 1].map(|stream| steps_of(Job::on_stream(seed + u64::from(stream), stream)));
            let mut rng = Rng::with_seed(seed);
            twice_ten_steps(&mut run, || interleave([&one(), &other()], &mut rng))
        });
        assert!(learned.reserved_bytes < plain.reserved_bytes, "{seed}");
        assert!(
            learned.peak_reserved_bytes <= plain.peak_reserved_bytes,
            "{seed} {learned:?} {plain:?}"
        );
        assert!(
            learned.followed_requests > learned.guided_requests / 2,
            "{seed}"
        );
    }
}

#[test]
fn requests_that_never_repeat_are_served_as_without_a_learner() {
    let mut rng = Rng::with_seed(1);
    let (mut events, mut live) = (Vec::new(), Vec::new());
    for block in 0..3000 {
        let bytes = rng.u64(1..64 << 20) >> rng.u8(..12);
        events.push(Event::Allocate {
            block,
            stream: 0,
            bytes,
        });
        live.push(block);
        while live.len() > rng.usize(50..200) {
            let block = live.swap_remove(rng.usize(..live.len()));
            events.push(Event::Free { block });
        }
    }
    let [learned, plain] = Run::pair(CARD).map(|mut run| {
        run.play(&events);
        (
            run.player.pool.stats().driver_calls,
            Vec::from_iter(
                run.player
                    .pool
                    .segments()
                    .iter()
                    .map(|it| (it.address, it.size)),
            ),
        )
    });
    assert_eq!(learned, plain);
}

/// Peak reserved over live bytes: unguided, and then in pools that expect so many hundredths of the job's peak.
fn peaks_expecting<const N: usize>(events: &[Event], percents: [u64; N]) -> (f64, [f64; N]) {
    let plain = Run::new(2 * CARD, None, None).play(events);
    let over_live =
        |stats: &PoolStats| stats.peak_reserved_bytes as f64 / stats.peak_live_bytes as f64;
    let peaks = percents.map(|percent| {
        let learner = Learner::expecting(plain.peak_live_bytes / 100 * percent);
        over_live(&Run::new(2 * CARD, Some(learner), None).play(events))
    });
    (over_live(&plain), peaks)
}

#[test]
fn an_expected_peak_holds_from_the_first_step_and_a_wrong_one_costs_nothing() {
    for seed in seeds(2) {
        let mut step = steps_of(Job::new(seed));
        let equal = Vec::from_iter((0..6).flat_map(|_| step()));
        for events in [equal, varied_job(seed, 12)] {
            let (plain, [right, low, high]) = peaks_expecting(&events, [100, 50, 200]);
            assert!(
                right <= 1.01 && low.max(high) <= plain,
                "{seed}: {right} {low} {high} {plain}"
            );
        }
    }
}

#[test]
fn a_pool_that_keeps_to_an_expected_peak_stops_moving_pages() {
    for seed in seeds(3) {
        let [_, plain] = twice_ten_steps(&mut Run::new(CARD, None, None), steps_of(Job::new(seed)));
        let mut run = Run::new(CARD, Some(Learner::expecting(plain.peak_live_bytes)), None);
        let [early, late] = twice_ten_steps(&mut run, steps_of(Job::new(seed)));
        assert_eq!(
            (early.driver_calls, early.waits),
            (late.driver_calls, late.waits),
            "{seed}"
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn an_expected_peak_lowers_each_traces_needs_corpus() {
    for name in REPEATING.iter().chain(&OTHERS) {
        let (plain, [expecting]) = peaks_expecting(&Trace::read(name).events, [100]);
        println!("{name}: peak unguided {plain:.3}, expecting it {expecting:.3}");
        assert!(expecting < plain);
    }
}
