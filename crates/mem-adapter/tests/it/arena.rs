use device_abstraction::DeviceAddress;
use device_abstraction::mock::{Call, Fault, MockDevice};
use mem_adapter::{Arena, Block, Cause, Error, Pool};

use crate::{GIB, MIB};

fn arena(size: u64) -> (MockDevice, Arena) {
    let mock = MockDevice::builder().poison(0xFF).build();
    let arena = Arena::builder().size(size).build(mock.context()).unwrap();
    (mock, arena)
}

fn cause<T: std::fmt::Debug>(result: Result<T, Error>) -> Cause {
    result.unwrap_err().out_of_memory().unwrap().cause
}

/// `None` for out of memory. Any other error fails the test.
fn unless_full<T>(result: Result<T, Error>) -> Option<T> {
    result
        .inspect_err(|error| assert!(error.out_of_memory().is_some(), "{error}"))
        .ok()
}

#[test]
fn the_default_size_follows_mindspore() {
    for (free, size) in [(32768, 30710), (30000, 28114), (62432, 58520)] {
        let mock = MockDevice::new(64 * GIB);
        mock.set_held_by_others(64 * GIB - free * MIB);
        let stats = Arena::builder().build(mock.context()).unwrap().stats();
        assert_eq!((stats.size, stats.base.get() % 512), (size * MIB, 0));
        assert_eq!(mock.call_count(Some(Call::Alloc)), 1);
    }
    for capacity in [0, 11 * MIB] {
        assert!(matches!(
            Arena::builder().build(MockDevice::new(capacity).context()),
            Err(Error::DeviceTooFull { .. })
        ));
    }
}

#[test]
fn a_limit_lets_a_busy_card_be_shared() {
    let mock = MockDevice::new(64 * GIB);
    mock.set_held_by_others(34 * GIB);
    let build = |limit| Arena::builder().limit(limit).build(mock.context());
    for too_much in [30 * GIB, 100 * GIB, u64::MAX] {
        assert!(matches!(build(too_much), Err(Error::DeviceTooFull { .. })));
    }
    assert!(matches!(build(0), Err(Error::LimitTooSmall { .. })));
    let arena = build(8 * GIB).unwrap();
    assert_eq!(
        (mock.allocated_bytes(), arena.stats().size),
        (8 * GIB, 8 * GIB - 512)
    );
}

#[test]
fn the_ends_touch_but_never_cross() {
    let (_mock, arena) = arena(4096);
    let low = arena.alloc_dynamic(3072, "low").unwrap();
    let before = arena.stats();
    for size in [2048, 1025, 1 << 63, u64::MAX - 100, u64::MAX] {
        assert_eq!(
            [
                cause(arena.alloc_static(size, "")),
                cause(arena.alloc_dynamic(size, ""))
            ],
            [Cause::LiveData; 2]
        );
    }
    assert_eq!((before.free_bytes, arena.stats()), (1024, before.clone()));
    assert_eq!(
        arena.alloc_static(1024, "high").unwrap().address(),
        low.address().offset(3072)
    );
    assert!(arena.alloc_static(0, "").is_err());
}

#[test]
fn a_reset_makes_blocks_stale_and_keeps_the_mark_unless_recycling() {
    for recycle in [false, true] {
        let arena = Arena::builder()
            .size(4096)
            .recycle(recycle)
            .build(MockDevice::new(MIB).context())
            .unwrap();
        let weight = arena.alloc_static(1, "").unwrap();
        let old = arena.alloc_dynamic(3072, "").unwrap();
        arena.reset_dynamic();
        let new = arena.alloc_dynamic(0, "").unwrap();
        assert_eq!(
            (
                new.address(),
                [weight, old, new].map(|block| arena.is_live(block))
            ),
            (old.address(), [true, false, true])
        );
        assert_eq!(arena.buffer(old).unwrap_err(), Error::Stale(old.address()));
        assert_eq!(
            (
                arena.details().dynamic_blocks.len(),
                arena.stats().dynamic_peak
            ),
            (1, 3072)
        );
        match arena.alloc_static(2048, "") {
            Ok(_) => assert!(recycle),
            refused => assert_eq!((recycle, cause(refused)), (false, Cause::DynamicMark)),
        }
    }
}

#[test]
fn release_returns_the_memory_and_initialising_starts_afresh() {
    let (mock, arena) = arena(MIB);
    let stream = mock.context().create_stream().unwrap();
    let block = arena.alloc_static(100, "w").unwrap();
    stream.fill(&arena.buffer(block).unwrap(), 1).unwrap();
    let pool = Pool::builder().build_in(&arena).unwrap();
    assert!(matches!(arena.release(), Err(Error::HasPools)));
    drop(pool);
    arena.release().unwrap();
    assert_eq!((mock.allocated_bytes(), mock.check()), (0, Ok(())));
    assert_eq!(
        (arena.release(), arena.alloc_static(1, "")),
        (Err(Error::Released), Err(Error::Released))
    );
    arena.initialize().and(arena.initialize()).unwrap();
    assert_eq!(
        (
            arena.is_live(block),
            arena.stats().actual_peak,
            mock.allocated_bytes()
        ),
        (false, 0, MIB + 512)
    );
    assert_eq!(
        self::arena(MIB).1.buffer(block).unwrap_err(),
        Error::Foreign(block.address())
    );
}

#[test]
fn there_is_one_zeroed_overflow_block() {
    let (mock, arena) = arena(MIB);
    arena.alloc_dynamic(512, "").unwrap();
    mock.inject(Some(Call::Fill), 0, Fault::Driver);
    assert!(arena.overflow_block().is_err());
    let block = arena.overflow_block().unwrap();
    assert_eq!(
        (arena.overflow_block(), arena.stats().static_bytes),
        (Ok(block), 512)
    );
    assert_eq!(arena.buffer(block).unwrap().to_vec().unwrap(), [0; 512]);
}

#[test]
fn the_text_has_the_labels_of_mindspore() {
    let (_mock, arena) = arena(100 * MIB);
    let weight = arena
        .alloc_static(10 * MIB, "fc\tweight")
        .unwrap()
        .address();
    arena.alloc_dynamic(30 * MIB, "train").unwrap();
    arena.reset_dynamic();
    let base = arena.alloc_dynamic(5 * MIB - 1, "eval").unwrap().address();
    arena.update_used_peak(MIB);
    arena.update_actual_peak(45 * MIB);
    let expected = format!(
        "Device HBM memory size: 65536M
MindSpore Used memory size: 100M
MindSpore memory base address: {base}
Total Static Memory size: 10M
Total Dynamic memory size: 30M
Used peak memory usage (without fragments): 40M
Actual peak memory usage (with fragments): 45M
Dynamic memory size of this graph: 5M"
    );
    assert_eq!(arena.stats().to_string(), expected);
    let details = arena.details().to_string();
    assert!(
        details.contains(&format!("\n{weight}\t10485760\tfc weight\nDynamic")),
        "{details}"
    );
    assert!(
        details.ends_with(&format!("\n{base}\t5242880\teval\n")),
        "{details}"
    );
}

#[test]
fn a_dry_run_reports_need_beyond_capacity() {
    let mock = MockDevice::new(32 * GIB);
    let arena = Arena::builder()
        .dry_run(true)
        .build(mock.context())
        .unwrap();
    let block = arena.alloc_static(40 * GIB, "weights").unwrap();
    arena.alloc_dynamic(50 * GIB, "graph").unwrap();
    let pool = Pool::builder().build_in(&arena).unwrap();
    pool.alloc(&mock.context().create_stream().unwrap(), 10 * GIB)
        .unwrap();
    let stats = arena.stats();
    assert_eq!(
        (
            stats.needed_bytes,
            stats.used_peak,
            stats.free_bytes,
            mock.allocated_bytes()
        ),
        (100 * GIB, 100 * GIB, 0, 0)
    );
    assert!(
        stats
            .to_string()
            .ends_with("Needed beyond the arena: 71690M")
    );
    assert!(arena.buffer(block).is_err() && arena.alloc_static(u64::MAX, "").is_err());
}

#[test]
fn a_default_arena_on_a_busy_card_blames_other_processes() {
    let mock = MockDevice::new(64 * GIB);
    mock.set_held_by_others(50 * GIB);
    let arena = Arena::builder().build(mock.context()).unwrap();
    let pool = Pool::builder().build_in(&arena).unwrap();
    let stream = mock.context().create_stream().unwrap();
    for (size, expected) in [
        (20 * GIB, Cause::OtherProcesses),
        (63 * GIB, Cause::LiveData),
    ] {
        assert_eq!(
            [
                cause(arena.alloc_static(size, "")),
                cause(pool.alloc(&stream, size))
            ],
            [expected; 2]
        );
    }
}

#[test]
fn threads_fill_the_arena_exactly() {
    let (_mock, arena) = arena(MIB);
    let take = |from_top: bool| {
        let next = || {
            unless_full(if from_top {
                arena.alloc_static(500, "")
            } else {
                arena.alloc_dynamic(500, "")
            })
        };
        std::iter::from_fn(next)
            .map(|block| block.address().get())
            .collect::<Vec<_>>()
    };
    let mut all = std::thread::scope(|scope| {
        [true, false, true, false]
            .map(|from_top| scope.spawn(move || take(from_top)))
            .map(|thread| thread.join().unwrap())
            .concat()
    });
    all.sort_unstable();
    assert!(
        all.into_iter().eq((0..MIB)
            .step_by(512)
            .map(|offset| arena.stats().base.get() + offset))
    );
}

#[test]
fn a_pool_grows_around_static_blocks_and_gives_its_room_back() {
    let (mock, arena) = arena(16 * MIB);
    let pool = Pool::builder().build_in(&arena).unwrap();
    let stream = mock.context().create_stream().unwrap();
    pool.free(pool.alloc(&stream, 2 * MIB).unwrap()).unwrap();
    let weight = arena.alloc_static(MIB, "weight").unwrap();
    let block = pool.alloc(&stream, 3 * MIB).unwrap();
    assert_eq!(block.address().offset(3 * MIB), weight.address());
    let refusal = pool.alloc(&stream, 13 * MIB).unwrap_err();
    let diagnosis = refusal.out_of_memory().unwrap();
    assert_eq!(
        (diagnosis.limit, &*diagnosis.largest_owners[1].tag),
        (15 * MIB, "arena: weight")
    );
    pool.free(block).unwrap();
    assert_eq!(
        (
            pool.trim(),
            arena.stats().static_bytes,
            arena.stats().used_peak
        ),
        (Ok(5 * MIB), MIB, 4 * MIB)
    );
    assert_eq!(
        arena
            .details()
            .static_blocks
            .iter()
            .map(|block| &block.tag)
            .collect::<Vec<_>>(),
        ["weight"]
    );
}

#[test]
fn only_the_newest_dynamic_block_grows() {
    let arena = Arena::builder()
        .size(4096)
        .build(MockDevice::new(1 << 30).context())
        .unwrap();
    let block = arena.alloc_dynamic(100, "region").unwrap();
    let grown = arena.grow_dynamic(block, 1000, "region").unwrap();
    assert_eq!(
        (grown.address(), grown.size(), arena.stats().dynamic_bytes),
        (block.address(), 1000, 1024)
    );
    assert!(
        arena
            .grow_dynamic(grown, 5000, "region")
            .unwrap_err()
            .out_of_memory()
            .is_some()
    );
    arena.alloc_dynamic(1, "above").unwrap();
    assert_eq!(
        arena.grow_dynamic(grown, 1024, "region").unwrap().size(),
        1024
    );
    assert!(arena.grow_dynamic(grown, 1025, "region").is_err());
}

#[test]
fn room_that_a_pool_gives_back_above_a_static_block_is_used_again() {
    for way in ["trim", "drop", "drop with a live block"] {
        let (mock, arena) = arena(GIB);
        let stream = mock.context().create_stream().unwrap();
        let [first, second] = [(); 2].map(|()| Pool::builder().build_in(&arena).unwrap());
        let block = first.alloc(&stream, 800 * MIB).unwrap();
        stream.fill(&first.buffer(block).unwrap(), 1).unwrap();
        arena.alloc_static(512, "pin").unwrap();
        if way != "drop with a live block" {
            first.free(block).unwrap();
        }
        let _kept = (way == "trim")
            .then_some(first)
            .inspect(|pool| assert_eq!(pool.trim(), Ok(800 * MIB)));
        assert_eq!(
            (arena.stats().static_bytes, arena.stats().hole_bytes),
            (512, 800 * MIB)
        );
        assert_eq!(cause(arena.alloc_dynamic(800 * MIB, "")), Cause::Holes);

        let again = second.alloc(&stream, 800 * MIB).unwrap();
        assert_eq!(again.address(), block.address());
        second.free(again).and(second.trim()).unwrap();
        assert_eq!(
            arena
                .buffer(arena.overflow_block().unwrap())
                .unwrap()
                .to_vec()
                .unwrap(),
            [0; 512]
        );
        assert_eq!(
            arena.alloc_static(800 * MIB - 512, "").unwrap().address(),
            block.address()
        );
        assert_eq!(mock.check(), Ok(()));
    }
}

#[test]
fn an_idle_pool_is_named_as_the_cause_and_the_holder() {
    let (mock, arena) = arena(GIB);
    let stream = mock.context().create_stream().unwrap();
    let [idle, pool] = [(); 2].map(|()| Pool::builder().build_in(&arena).unwrap());
    idle.free(idle.alloc(&stream, 600 * MIB).unwrap()).unwrap();
    let refusals = [
        (
            pool.alloc(&stream, 600 * MIB).unwrap_err(),
            "other pools in the arena",
        ),
        (arena.alloc_static(600 * MIB, "").unwrap_err(), "pool"),
        (arena.alloc_dynamic(600 * MIB, "").unwrap_err(), "pool"),
    ];
    for (refusal, holder) in refusals {
        let diagnosis = refusal.out_of_memory().unwrap();
        assert_eq!((diagnosis.cause, diagnosis.live), (Cause::OtherPools, 0));
        assert!(
            refusal
                .to_string()
                .ends_with(&format!("600.0 MiB in 1 block: {holder}")),
            "{refusal}"
        );
    }
    idle.trim().and(pool.alloc(&stream, 600 * MIB)).unwrap();
}

/// The model is one flag for each unit of the arena.
#[test]
fn pools_and_static_blocks_never_overlap_and_a_pool_is_refused_only_without_room() {
    const UNITS: usize = 200;
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mock, arena) = arena(UNITS as u64 * 512);
        let stream = mock.context().create_stream().unwrap();
        let pools = [(); 3].map(|()| Pool::builder().build_in(&arena).unwrap());
        let mut used = [false; UNITS];
        let mut live = Vec::new();
        let mut static_bytes = 0;
        let first_unit =
            |address: DeviceAddress| (address.get() - arena.stats().base.get()) as usize / 512;
        for _ in 0..400 {
            let index = rng.usize(..3);
            let units = rng.usize(1..30);
            let bytes = units as u64 * 512;
            let address = match rng.u8(..40) {
                0 => unless_full(arena.alloc_static(512, ""))
                    .inspect(|_| static_bytes += 512)
                    .map(|b| (b.address(), 1)),
                1..6 => pools[index].trim().map(|_| None).unwrap(),
                6..22 if !live.is_empty() => {
                    let (index, block): (usize, Block) = live.swap_remove(rng.usize(..live.len()));
                    used[first_unit(block.address())..][..block.size() as usize / 512].fill(false);
                    pools[index].free(block).map(|()| None).unwrap()
                }
                _ => {
                    let block = pools[index].alloc(&stream, bytes).or_else(|_| {
                        (1..3).try_for_each(|other| pools[(index + other) % 3].trim().map(drop))?;
                        pools[index].alloc(&stream, bytes)
                    });
                    assert_eq!(
                        block.is_ok(),
                        used.windows(units).any(|run| !run.contains(&true)),
                        "{seed}"
                    );
                    unless_full(block)
                        .inspect(|block| live.push((index, *block)))
                        .map(|b| (b.address(), units))
                }
            };
            if let Some((address, units)) = address {
                let run = &mut used[first_unit(address)..][..units];
                assert!(!run.contains(&true), "{seed}");
                run.fill(true);
            }
            let lent: u64 = pools.iter().map(|pool| pool.stats().reserved_bytes).sum();
            assert_eq!(arena.stats().static_bytes, static_bytes + lent);
        }
        drop(pools);
        assert_eq!(arena.stats().static_bytes, static_bytes);
    }
}
