//! The verifier of plain lifetimes against a quadratic one, on plans broken on purpose.

use fastrand::Rng;
use mem_reuse::{Buffer, Search, Violation, pack, verify};

use crate::naive;

#[test]
fn it_agrees_with_the_quadratic_check_and_names_the_earliest_clash() {
    let mut valid = 0;
    let mut clashes = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let buffers = naive::random_buffers(&mut rng, 14, 12, 9, seed % 32);
        let mut offsets = pack(&buffers, &Search::new().effort(0.0))
            .unwrap()
            .offsets()
            .to_vec();
        for _ in 0..rng.u8(1..3) {
            offsets[rng.usize(..14)] = rng.u64(0..30);
        }
        let verdict = verify(&buffers, &offsets);
        assert_eq!(
            verdict.is_ok(),
            naive::is_valid(&buffers, &offsets),
            "seed {seed}"
        );
        valid += usize::from(verdict.is_ok());
        if let Err(Violation::Clash(clash)) = verdict {
            let pairs = (0..14).flat_map(|a| (0..a).map(move |b| (a, b)));
            let earliest = pairs
                .filter_map(|(a, b)| {
                    naive::first_clash(&buffers[a], offsets[a], &buffers[b], offsets[b])
                })
                .min();
            assert_eq!(Some(clash.time), earliest, "seed {seed}");
            let [a, b] = clash
                .buffers
                .map(|at| (naive::held_at(&buffers[at], clash.time), offsets[at]));
            assert_eq!(
                clash.byte_range,
                (a.0.start + a.1).max(b.0.start + b.1)..(a.0.end + a.1).min(b.0.end + b.1),
                "seed {seed}"
            );
            clashes += 1;
        }
    }
    assert!(
        valid > 200 && clashes > 200,
        "{valid} valid, {clashes} clashes"
    );
}

#[test]
fn an_offset_near_the_end_of_the_address_space_does_not_wrap() {
    let buffers = [Buffer::new("a", 0..1, 8)];
    assert!(matches!(
        verify(&buffers, &[u64::MAX - 3]),
        Err(Violation::Malformed { .. })
    ));
    assert!(matches!(
        verify(&buffers, &[]),
        Err(Violation::Count { .. })
    ));
}
