//! Plain lifetimes.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use mem_reuse::{Buffer, Cancel, Fit, Gap, Load, PackError, Search, pack};

use crate::naive;

fn plain(rows: &[(i64, i64, u64)]) -> Vec<Buffer> {
    rows.iter()
        .enumerate()
        .map(|(id, &(lower, upper, size))| Buffer::new(id.to_string(), lower..upper, size))
        .collect()
}

/// Cuts a rectangle into pinwheels, which no straight cut separates, so a perfect packing exists.
fn tiling(rng: &mut Rng, count: usize, height: u64) -> Vec<(i64, i64, u64)> {
    let mut tiles = vec![(0, 1 << 20, height)];
    while tiles.len() < count {
        let largest = (0..tiles.len())
            .max_by_key(|&at| (tiles[at].1 - tiles[at].0) as u64 * tiles[at].2)
            .unwrap();
        let (lower, upper, size) = tiles.swap_remove(largest);
        let third = (upper - lower) / 3;
        let part = size / 3;
        let left = lower + rng.i64(third / 2..=third);
        let right = upper - rng.i64(third / 2..=third);
        let low = rng.u64(part / 2..=part);
        let high = size - rng.u64(part / 2..=part);
        tiles.extend([
            (lower, right, low),
            (right, upper, high),
            (left, upper, size - high),
            (lower, left, size - low),
            (left, right, high - low),
        ]);
    }
    rng.shuffle(&mut tiles);
    tiles
}

#[test]
fn small_inputs_are_solved_and_proved_as_brute_force_says() {
    let mut above_max_load = 0;
    for seed in 0..1600 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(0..=6);
        let buffers = naive::random_buffers(&mut rng, count, 5, 4, seed % 32);
        let packing = pack(&buffers, &Search::new()).unwrap();
        let optimum = naive::optimum(&buffers);
        assert!(naive::is_valid(&buffers, packing.offsets()), "seed {seed}");
        assert_eq!(
            (packing.peak_bytes(), packing.lower_bound_bytes()),
            (optimum, optimum),
            "seed {seed}: {buffers:?}"
        );
        assert_eq!(
            packing.max_load().bytes(),
            naive::max_load(&buffers),
            "seed {seed}"
        );
        assert_eq!(packing.max_load(), &Load::max_of(&buffers), "seed {seed}");
        assert_eq!(
            pack(&buffers, &Search::new().capacity(optimum))
                .unwrap()
                .fit(optimum),
            Fit::Fits,
            "seed {seed}"
        );
        if let Some(less) = optimum.checked_sub(1) {
            assert_eq!(
                pack(&buffers, &Search::new().capacity(less))
                    .unwrap()
                    .fit(less),
                Fit::DoesNotFit,
                "seed {seed}"
            );
        }
        above_max_load += usize::from(optimum > packing.max_load().bytes());
    }
    assert!(
        above_max_load > 100,
        "only {above_max_load} cases needed a proof"
    );
}

/// A pruning rule that cut too much would prove a bound above a packing that is known to exist.
#[test]
fn no_bound_exceeds_a_planted_packing() {
    let mut missed = Vec::new();
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let times = rng.usize(6..16);
        let height = rng.u64(8..24);
        let mut floor = vec![0; times];
        let mut buffers = Vec::new();
        while let Some(lower) = (0..times)
            .filter(|&time| floor[time] < height)
            .min_by_key(|&time| floor[time])
        {
            let offset = floor[lower];
            let upper = lower
                + rng.usize(
                    1..=floor[lower..]
                        .iter()
                        .take_while(|&&level| level == offset)
                        .count()
                        .min(6),
                );
            let size = rng.u64(1..=5.min(height - offset));
            floor[lower..upper].fill(offset + size);
            let mut buffer = Buffer::new("", lower as i64..upper as i64, size);
            if seed % 2 == 1 {
                buffer = buffer.with_alignment(
                    (1..=rng.u64(1..=4))
                        .rfind(|&alignment| offset.is_multiple_of(alignment))
                        .unwrap(),
                );
            }
            if seed % 3 == 1 && rng.u8(..6) == 0 {
                buffer = buffer.with_fixed_offset(offset);
            }
            buffers.extend((rng.u8(..12) > 0).then_some(buffer));
        }
        let packing = pack(&buffers, &Search::new().capacity(height)).unwrap();
        assert!(packing.lower_bound_bytes() <= height, "seed {seed}");
        if packing.fit(height) != Fit::Fits {
            missed.push(seed);
        }
    }
    // A search of fixed effort may miss one. The bound above shows that it then does not say "does not fit".
    assert!(
        missed.len() <= 1,
        "these seeds' packings were not found: {missed:?}"
    );
}

#[test]
fn an_optimum_above_the_max_load_is_proved_without_any_constraint() {
    let mut found = 0;
    for seed in 0..40_000 {
        // Every instant is full, which is where a max load is hardest to reach.
        let mut rng = Rng::with_seed(seed);
        let mut rows = Vec::new();
        let mut loads = [0; 6];
        for time in 0..6 {
            while loads[time] < 5 {
                let upper = rng.usize(time + 1..=6.min(time + 4));
                let size = rng.u64(1..=3).max(rng.u64(1..=3)).min(5 - loads[time]);
                loads[time..upper].iter_mut().for_each(|load| *load += size);
                rows.push((time as i64, upper as i64, size));
            }
        }
        let buffers = plain(&rows);
        let packing = pack(&buffers, &Search::new().threads(NonZeroUsize::MIN)).unwrap();
        assert!(packing.is_optimal(), "seed {seed}");
        if packing.peak_bytes() > 5 {
            assert_eq!(
                packing.peak_bytes(),
                naive::optimum(&buffers),
                "seed {seed}"
            );
            found += 1;
        }
        if found == 10 {
            return;
        }
    }
    panic!("only {found} cases had an optimum above the max load");
}

#[test]
fn larger_inputs_with_every_constraint_get_valid_plans() {
    for seed in 0..32 {
        let buffers = naive::random_buffers(&mut Rng::with_seed(seed), 200, 60, 50, seed);
        let packing = pack(&buffers, &Search::new().effort(0.02)).unwrap();
        assert!(naive::is_valid(&buffers, packing.offsets()), "seed {seed}");
        assert!(
            packing.lower_bound_bytes() <= packing.peak_bytes(),
            "seed {seed}"
        );
    }
}

#[test]
fn pinwheels_are_packed_perfectly() {
    for seed in 0..4 {
        let packing = pack(
            &plain(&tiling(&mut Rng::with_seed(seed), 200, 1 << 20)),
            &Search::new(),
        )
        .unwrap();
        assert_eq!(packing.peak_bytes(), 1 << 20, "seed {seed}");
    }
}

#[test]
fn a_long_timeline_is_repaired_to_near_its_bound() {
    let mut rng = Rng::with_seed(1);
    let row = |_| {
        let lower = rng.i64(0..200_000);
        (lower, lower + rng.i64(1..300), rng.u64(1..1 << 20))
    };
    let packing = pack(
        &plain(&(0..40_000).map(row).collect::<Vec<_>>()),
        &Search::new(),
    )
    .unwrap();
    assert!(
        packing.peak_bytes() <= packing.lower_bound_bytes() + packing.lower_bound_bytes() / 100
    );
}

#[test]
fn the_plan_does_not_depend_on_the_threads() {
    let buffers = naive::random_buffers(&mut Rng::with_seed(7), 400, 80, 100_000, 2 | 4);
    let on = |threads| {
        pack(
            &buffers,
            &Search::new()
                .effort(0.1)
                .threads(NonZeroUsize::new(threads).unwrap()),
        )
        .unwrap()
    };
    let alone = on(1);
    assert!(!alone.is_optimal(), "the search must use its whole effort");
    assert_eq!(alone, on(2));
    assert_eq!(alone, on(7));
}

#[test]
fn hints_are_a_warm_start() {
    let buffers = plain(&tiling(&mut Rng::with_seed(3), 100, 1 << 20));
    let solved = pack(&buffers, &Search::new()).unwrap();
    let no_search = Search::new().effort(0.0);
    assert!(pack(&buffers, &no_search).unwrap().peak_bytes() > solved.peak_bytes());
    let hinted: Vec<Buffer> = buffers
        .iter()
        .zip(solved.offsets())
        .map(|(buffer, &at)| buffer.clone().with_hint(at))
        .collect();
    assert_eq!(
        pack(&hinted, &no_search).unwrap().offsets(),
        solved.offsets()
    );
}

#[test]
fn a_stopped_search_still_returns_a_valid_plan_and_claims_no_proof() {
    let buffers = plain(&tiling(&mut Rng::with_seed(3), 100, 1 << 20));
    let cancelled = Cancel::new();
    cancelled.cancel();
    for search in [
        Search::new().cancel_on(cancelled.clone()),
        Search::new().time_limit(Duration::ZERO),
    ] {
        assert_eq!(
            pack(&buffers, &search.capacity(1 << 20))
                .unwrap()
                .fit(1 << 20),
            Fit::NotFound
        );
    }
    let constrained = naive::random_buffers(&mut Rng::with_seed(1), 200, 60, 50, 31);
    assert!(naive::is_valid(
        &constrained,
        pack(&constrained, &Search::new().cancel_on(cancelled))
            .unwrap()
            .offsets()
    ));
}

#[test]
fn a_plan_made_with_no_time_at_all_is_valid_and_no_worse_than_an_allocator() {
    let no_time = Search::new().time_limit(Duration::ZERO);
    for seed in 0..300 {
        let buffers = naive::random_buffers(&mut Rng::with_seed(seed), 30, 20, 50, seed % 32);
        let packing =
            pack(&buffers, &no_time).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(naive::is_valid(&buffers, packing.offsets()), "seed {seed}");
    }
    let mut rng = Rng::with_seed(1);
    let rows: Vec<_> = (0..5000)
        .map(|at| (at, at + rng.i64(1..200), rng.u64(1..1 << 20)))
        .collect();
    let packing = pack(&plain(&rows), &no_time).unwrap();
    assert!(
        packing.peak_bytes() < packing.lower_bound_bytes() * 5 / 4,
        "{}",
        packing.peak_bytes()
    );
}

#[test]
fn progress_only_improves_and_can_cancel() {
    let buffers = naive::random_buffers(&mut Rng::with_seed(7), 400, 80, 100_000, 2 | 4);
    let peaks = Arc::new(Mutex::new(Vec::new()));
    let cancel = Cancel::new();
    let seen = peaks.clone();
    let token = cancel.clone();
    let search = Search::new()
        .cancel_on(cancel)
        .on_progress(move |progress| {
            let mut seen = seen.lock().unwrap();
            seen.push(progress.peak_bytes);
            if seen.len() == 20 {
                token.cancel();
            }
        });
    let packing = pack(&buffers, &search).unwrap();
    let peaks = peaks.lock().unwrap();
    assert!(peaks.is_sorted_by(|a, b| a >= b));
    assert_eq!((peaks.len(), peaks[19]), (20, packing.peak_bytes()));
}

#[test]
fn the_gap_below_the_lowest_live_block_is_used() {
    let packing = pack(
        &plain(&[(0, 2, 4096), (1, 3, 3072), (2, 4, 2048), (2, 4, 1024)]),
        &Search::new(),
    )
    .unwrap();
    assert_eq!((packing.peak_bytes(), packing.is_optimal()), (7168, true));
}

#[test]
fn a_capacity_that_largest_first_misses_is_met() {
    let buffers = plain(&[(0, 2, 3072), (1, 3, 2048), (2, 4, 2048), (3, 5, 3072)]);
    assert_eq!(
        pack(&buffers, &Search::new().capacity(5120))
            .unwrap()
            .fit(5120),
        Fit::Fits
    );
    let tight = pack(&buffers, &Search::new().capacity(4096)).unwrap();
    assert_eq!(
        (
            tight.fit(4096),
            tight.lower_bound_bytes(),
            tight.peak_bytes()
        ),
        (Fit::DoesNotFit, 5120, 5120)
    );
}

#[test]
fn sizes_never_wrap() {
    let attempt = |rows: &[_]| pack(&plain(rows), &Search::new());
    assert!(matches!(
        attempt(&[(0, 1, u64::MAX)]),
        Err(PackError::Malformed { .. })
    ));
    assert!(matches!(
        attempt(&[(0, 1, 1 << 63), (0, 1, 1 << 63)]),
        Err(PackError::Overflow { index: 1, .. })
    ));
    assert_eq!(
        attempt(&[(i64::MIN, i64::MAX, 1 << 34)])
            .unwrap()
            .peak_bytes(),
        1 << 34
    );
    for seed in 0..200 {
        let scale = |buffer: &Buffer| {
            let huge = Buffer::new("", buffer.lifetime(), (buffer.size() << 59) + seed % 2)
                .with_alignment(buffer.alignment() << (seed % 3 * 28));
            match buffer.fixed_offset() {
                Some(offset) => huge.with_fixed_offset(offset << 59),
                None => huge,
            }
        };
        let buffers: Vec<Buffer> = naive::random_buffers(&mut Rng::with_seed(seed), 8, 5, 4, 2 | 8)
            .iter()
            .map(scale)
            .collect();
        assert!(
            !matches!(
                pack(&buffers, &Search::new().effort(0.1)),
                Err(PackError::Unverified(_))
            ),
            "seed {seed}"
        );
    }
}

#[test]
fn contradictory_input_names_its_buffers() {
    let message = |buffers: &[Buffer]| pack(buffers, &Search::new()).unwrap_err().to_string();
    let fixed = |name, offset| Buffer::new(name, 0..4, 8).with_fixed_offset(offset);
    assert!(
        message(&[fixed("a", 0), fixed("b", 4)])
            .contains("`a` and `b` both hold bytes 4..8 at time 0")
    );
    assert!(
        message(&[fixed("a", 4).with_alignment(8)]).contains("not a multiple of its alignment 8")
    );
    assert!(message(&[fixed("a", 0).with_gap(Gap::empty(3..5))]).contains("`a` has the gap 3-5"));
    assert!(message(&[fixed("a", 0).with_gap(Gap::partial(1..2, 4..9))]).contains("outside its 8"));
}
