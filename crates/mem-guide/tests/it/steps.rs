//! Counting the steps of a recording that has no owners.

use fastrand::Rng;
use mem_guide::{Recording, Steps};

use crate::jobs::{FULL, Job};

fn count(job: Job) -> Option<usize> {
    Steps::find(&Recording::from_events(job.events).unwrap()).map(|steps| steps.count)
}

#[test]
fn the_count_is_the_true_one_with_or_without_a_leak_and_varying_lengths() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        for steps in [4, 5, 12] {
            let mut job = Job::new(seed);
            for _ in 0..steps {
                job.train(if seed % 2 == 0 {
                    FULL
                } else {
                    rng.u64(100..FULL)
                });
                if seed % 4 < 2 {
                    job.alloc(100 << 20);
                }
            }
            assert_eq!(count(job), Some(steps), "seed {seed}");
        }
    }
}

#[test]
fn the_layers_of_one_step_are_no_steps() {
    for seed in 0..20 {
        assert_eq!(count(Job::new(seed).trained([FULL])), None, "seed {seed}");
    }
}
