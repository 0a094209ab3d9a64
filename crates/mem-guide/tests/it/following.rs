//! How much a guided pool reserves on generated jobs.

use fastrand::Rng;
use mem_adapter::Pool;
use mem_adapter::device_abstraction::mock::MockDevice;
use mem_guide::{Event, Recording};

use crate::jobs::{FULL, Job, interleave, with_logging};
use crate::{followed, guide_of, overhead, play, play_on};

const SEEDS: u64 = 6;
const TIGHT: f64 = 1.005;

fn steps(seed: u64, count: usize) -> Vec<Event> {
    Job::new(seed).trained(vec![FULL; count]).events
}

/// Calls `check` with the guided overhead, the unguided one, and the share of requests that followed the plan.
fn for_each_job(
    make: impl Fn(u64, &mut Rng) -> [Vec<Event>; 2],
    check: impl Fn(f64, f64, f64) -> bool,
) {
    for seed in 0..SEEDS {
        let [recorded, run] = make(seed, &mut Rng::with_seed(seed));
        let stats = play(&run, Some(&guide_of(&recorded)));
        let guided = overhead(&stats);
        let plain = overhead(&play(&run, None));
        let share = followed(&stats);
        assert!(
            check(guided, plain, share),
            "seed {seed}: {guided} against {plain}, {share} followed"
        );
    }
}

fn is_tight(guided: f64, _: f64, followed: f64) -> bool {
    guided <= TIGHT && followed > 0.9
}

fn costs_little(guided: f64, plain: f64, _: f64) -> bool {
    guided <= 1.02 * plain
}

fn lengths_with_the_longest(count: usize, rng: &mut Rng) -> Vec<u64> {
    let mut lengths: Vec<u64> = (0..count).map(|_| rng.u64(40..FULL)).collect();
    lengths[rng.usize(..count)] = FULL;
    lengths
}

#[test]
fn three_steps_guide_many_despite_logging_and_evaluation() {
    let make = |seed, rng: &mut Rng| {
        let mut job = Job::new(seed);
        job.keeps_losses = true;
        job.evaluate(300);
        let mut job = job.trained([FULL; 5]);
        job.evaluate(FULL);
        job.evaluate(FULL / 2);
        let run = job.trained([FULL; 6]).events;
        [steps(seed, 3), with_logging(&run, 24, rng)]
    };
    for_each_job(make, is_tight);
}

#[test]
fn the_recording_may_have_logging_or_evaluation_too() {
    let logging =
        |seed, rng: &mut Rng| [3, 8].map(|count| with_logging(&steps(seed, count), 9, rng));
    for_each_job(logging, |guided, _, _| guided <= TIGHT);
    let evaluation = |seed, _: &mut Rng| {
        let mut job = Job::new(seed).trained([FULL; 2]);
        job.evaluate(300);
        [job.trained([FULL]).events, steps(seed, 8)]
    };
    for_each_job(evaluation, is_tight);
}

#[test]
fn short_batches_use_the_full_ones_places() {
    let make = |seed, rng: &mut Rng| {
        let lengths = [FULL, FULL, rng.u64(20..FULL), FULL, FULL - 1, FULL];
        [steps(seed, 3), Job::new(seed).trained(lengths).events]
    };
    for_each_job(make, is_tight);
}

#[test]
fn missing_requests_are_skipped() {
    let make = |seed, rng: &mut Rng| {
        let mut run = steps(seed, 8);
        let end = run.len() as u64;
        let gone: Vec<u64> = (0..40).map(|_| rng.u64(end / 8..end)).collect();
        run.retain(|event| !matches!(event, Event::Allocate { block, .. } | Event::Free { block } if gone.contains(block)));
        [steps(seed, 3), run]
    };
    for_each_job(make, is_tight);
}

#[test]
fn varying_lengths_follow_the_longest() {
    let make = |seed, rng: &mut Rng| {
        [3, 12].map(|count| {
            Job::new(seed)
                .trained(lengths_with_the_longest(count, rng))
                .events
        })
    };
    for_each_job(make, |guided, plain, share| guided <= plain && share > 0.9);
}

#[test]
fn a_first_step_that_is_longer_than_the_recorded_first_still_follows() {
    let make = |seed, _: &mut Rng| {
        let recorded = vec![FULL / 2, FULL, FULL / 3];
        let run = vec![FULL - 8, FULL / 4, FULL / 2, FULL, FULL / 3, FULL - 16];
        [recorded, run].map(|lengths| Job::new(seed).trained(lengths).events)
    };
    for_each_job(make, |guided, plain, share| guided <= plain && share > 0.9);
}

/// Recorded from PyTorch on the CPU. Its many small blocks vary too, and the first step was the shortest.
#[test]
fn a_real_model_follows_at_lengths_that_were_not_recorded() {
    let [recorded, run] = ["96_208_232", "160_168_232_72_128"].map(|lengths| {
        let path = format!(
            "{}/tests/data/gpt2_lengths_{lengths}.rec",
            env!("CARGO_MANIFEST_DIR")
        );
        Recording::open(path).unwrap().events().collect::<Vec<_>>()
    });
    let stats = play(&run, Some(&guide_of(&recorded)));
    assert!(
        overhead(&stats) <= TIGHT && followed(&stats) > 0.99,
        "{stats:?}"
    );
}

#[test]
fn a_recording_may_stop_in_the_middle_of_a_step() {
    let make = |seed, rng: &mut Rng| {
        let mut recorded = steps(seed, 4);
        recorded.truncate(rng.usize(recorded.len() * 3 / 4..recorded.len()));
        [recorded, steps(seed, 8)]
    };
    for_each_job(make, is_tight);
}

#[test]
fn most_of_a_second_step_is_enough() {
    for eighths in [7, 8] {
        let make = |seed, _: &mut Rng| {
            let mut recorded = steps(seed, 2);
            recorded.truncate(recorded.len() * eighths / 8);
            [recorded, steps(seed, 8)]
        };
        for_each_job(make, is_tight);
    }
}

#[test]
fn another_model_or_batch_size_costs_little() {
    for_each_job(
        |seed, _| [steps(seed + 100, 3), steps(seed, 4)],
        costs_little,
    );
    for length in [FULL / 2, FULL * 3 / 2] {
        let make = |seed, _: &mut Rng| [steps(seed, 3), Job::new(seed).trained([length; 4]).events];
        for_each_job(make, costs_little);
    }
}

fn two_jobs(seed: u64, count: usize, rng: &mut Rng) -> Vec<Event> {
    let other = Job::on_stream(seed + 100, 1).trained(vec![FULL; count]);
    interleave([&steps(seed, count), &other.events], rng)
}

#[test]
fn each_stream_follows_its_own_plan_in_any_interleaving() {
    let make = |seed, rng: &mut Rng| [3, 6].map(|count| two_jobs(seed, count, rng));
    for_each_job(make, |guided, plain, share| guided < plain && share > 0.99);
}

#[test]
fn two_busy_threads_on_one_stream_cost_little() {
    let on_one_stream = |mut event| {
        if let Event::Allocate { stream, .. } = &mut event {
            *stream = 0;
        }
        event
    };
    let make = |seed, rng: &mut Rng| {
        [3, 6].map(|count| {
            two_jobs(seed, count, rng)
                .into_iter()
                .map(on_one_stream)
                .collect()
        })
    };
    for_each_job(make, costs_little);
}

#[test]
fn a_run_that_failed_guides_one_that_fits() {
    let run = steps(0, 3);
    let limit = (play(&run, None).peak_live_bytes as f64 * TIGHT) as u64;
    let limited = || Pool::builder().virtual_memory(false).limit(limit);
    let fits = |events: &[Event]| play(events, None).peak_reserved_bytes <= limit;
    let ends: Vec<usize> = (1..=run.len()).collect();
    let failure = ends.partition_point(|&end| fits(&run[..end]));
    let Event::Allocate { stream, bytes, .. } = run[failure] else {
        panic!("only an allocation can fail");
    };
    let recorded = [&run[..failure], &[Event::Refuse { stream, bytes }]].concat();
    let stats = play_on(limited(), &run[..=failure], Some(&guide_of(&recorded)));
    assert!(followed(&stats) > 0.9);
}

#[test]
fn a_warm_pool_allocates_nothing_on_the_host_and_finds_its_region_again_after_a_trim() {
    let guide = guide_of(&steps(1, 3));
    for has_pages in [false, true] {
        let mock = MockDevice::builder()
            .capacity(1 << 40)
            .backed(false)
            .build();
        let builder = guide.attach(Pool::builder().virtual_memory(has_pages));
        let pool = builder.build(mock.context()).unwrap();
        let stream = mock.context().create_stream().unwrap();
        let run = steps(1, 12);
        let mut blocks = vec![None; run.len()];
        let mut play = |events: &[Event]| {
            for event in events {
                match *event {
                    Event::Allocate { block, bytes, .. } => {
                        blocks[block as usize] = Some(pool.alloc(&stream, bytes).unwrap());
                    }
                    Event::Free { block } => pool.free(blocks[block as usize].unwrap()).unwrap(),
                    _ => {}
                }
            }
        };
        let [warm, trimmed] = [5, 9].map(|count| steps(1, count).len());
        play(&run[..warm]);
        let counted = allocation_counter::measure(|| play(&run[warm..trimmed]));
        assert_eq!(counted.count_total, 0);
        let unfollowed = || pool.stats().guided_requests - pool.stats().followed_requests;
        let before_trim = unfollowed();
        assert!(pool.trim().unwrap() > guide.planned_bytes() / 4);
        play(&run[trimmed..]);
        assert_eq!(unfollowed(), before_trim);
    }
}
