//! The example's network.

use npumem::Executor;
use npumem::recorder::{Recorder, Settings};
use npumem::reuse::{Rules, Streams};

use crate::mlp::{Setup, Trainer, launch_on};

fn trained(rules: Rules, seed: u64) -> Vec<u8> {
    let recorder = Recorder::with_settings(Settings::new().with_capacity(4096));
    let mut trainer = Trainer::new(rules, seed, Executor::builder().recorder(&recorder)).unwrap();
    (0..5).for_each(|_| assert!(trainer.step().unwrap().is_finite()));
    trainer.finish().unwrap()
}

#[test]
fn the_loss_falls() {
    let mut trainer = Trainer::new(Rules::new(), 0, Executor::builder()).unwrap();
    assert_eq!(trainer.executor.streams().len(), 2);
    let losses: Vec<f32> = (0..200).map(|_| trainer.step().unwrap()).collect();
    let [first, last] = [&losses[..10], &losses[190..]].map(|losses| losses.iter().sum::<f32>());
    assert!(last < first / 10.0, "{first} to {last}");
    trainer.finish().unwrap();
}

#[test]
fn weights_are_bit_identical_without_reuse_and_under_100_interleavings() {
    let expected = trained(
        Rules::new().with_reuse(false).with_streams(Streams::Single),
        0,
    );
    for seed in 0..100 {
        assert_eq!(trained(Rules::new(), seed), expected, "seed {seed}");
    }
    for rules in [
        Rules::new().with_reuse(false),
        Rules::new().with_reorder(true).with_donate_inputs(true),
    ] {
        assert_eq!(trained(rules, 1), expected, "{rules:?}");
    }
}

#[test]
fn weights_are_bit_identical_with_recomputation() {
    let train = |capacity, seed| {
        let setup = Setup {
            tanh_layers: 8,
            capacity,
        };
        let mut trainer = Trainer::with(setup, Rules::new(), seed, Executor::builder()).unwrap();
        let mut repeats = 0;
        for _ in 0..5 {
            let loss = trainer.step_with(|mock, launch| {
                if let Some(first) = launch.repeat_of() {
                    assert!(launch.kernel().name().starts_with(first.name()));
                    repeats += 1;
                }
                launch_on(mock, launch)
            });
            assert!(loss.unwrap().is_finite());
        }
        (trainer.finish().unwrap(), repeats > 0)
    };
    let (expected, has_repeats) = train(None, 0);
    assert!(!has_repeats);
    for seed in 0..20 {
        assert_eq!(
            train(Some(7 << 10), seed),
            (expected.clone(), true),
            "seed {seed}"
        );
    }
}
