//! The pool when memory, events, streams or addresses are short.

use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Duration;

use device_abstraction::ascend::Cann;
use device_abstraction::mock::{Call, Fault, MockDevice};
use device_abstraction::{Context, Stream};
use mem_adapter::{Arena, Block, Error, Pool, Request};

use crate::{GIB, MIB, Rig, check_books, on_both_kinds};

fn unbacked(capacity: u64) -> MockDevice {
    MockDevice::builder()
        .capacity(capacity)
        .backed(false)
        .build()
}

/// Each step replaces a tensor that ends at a quarter of the limit, and keeps one persistent block.
fn grow_beside_persistent_blocks(pool: &Pool, stream: &Stream, kept: u64, frees_first: bool) {
    let limit = pool.stats().limit;
    let mut tensor: Option<Block> = None;
    for step in 1..=4000 {
        let alloc = |request| {
            pool.alloc(stream, request)
                .unwrap_or_else(|error| panic!("step {step}, keeping {kept}: {error}"))
        };
        if let Some(old) = tensor.take_if(|_| frees_first) {
            pool.free(old).unwrap();
        }
        if let Some(old) = tensor.replace(alloc(Request::new(step * limit / 16_000))) {
            pool.free(old).unwrap();
        }
        alloc(Request::new(kept).persistent());
    }
    check_books(pool);
}

#[test]
fn persistent_blocks_do_not_wall_in_a_growing_tensor() {
    for (limit, kept) in [(GIB, 512), (GIB, 4096), (256 * MIB, 512), (8 * GIB, 20_000)] {
        for frees_first in [false, true] {
            let mock = unbacked(64 * GIB);
            let context = mock.context();
            let stream = context.create_stream().unwrap();
            let arena = Arena::builder().size(2 * limit).build(context).unwrap();
            let builder = || Pool::builder().limit(limit);
            for pool in [
                builder().virtual_memory(false).build(context),
                builder().build(context),
                builder().build_in(&arena),
            ] {
                grow_beside_persistent_blocks(&pool.unwrap(), &stream, kept, frees_first);
            }
        }
    }
}

/// The kernel ends only once the other stream has been served, so a pool that waits under a lock fails it.
#[test]
fn a_request_that_waits_holds_up_no_other_stream() {
    for is_pending_free in [false, true] {
        on_both_kinds(
            16 * MIB,
            |Rig {
                 pool,
                 streams: [own, slow, other],
                 mock,
             }| {
                let small = pool.alloc(other, 2 * MIB).unwrap();
                let large = pool
                    .alloc(if is_pending_free { own } else { slow }, 12 * MIB)
                    .unwrap();
                let (start, started) = channel();
                let (serve, served) = channel();
                mock.stall(slow, true).unwrap();
                mock.launch(slow, "slow", move |_| {
                    start.send(())?;
                    Ok(served.recv_timeout(Duration::from_secs(20))?)
                })
                .unwrap();
                pool.record_use(large, slow).and(pool.free(large)).unwrap();
                std::thread::scope(|scope| {
                    let waiter = scope.spawn(|| pool.alloc(own, 12 * MIB));
                    started.recv().unwrap();
                    pool.free(small).unwrap();
                    pool.alloc(other, Request::new(MIB).no_wait()).unwrap();
                    check_books(pool);
                    serve.send(()).unwrap();
                    waiter.join().unwrap().unwrap();
                });
            },
        );
    }
}

#[test]
fn many_small_streams_share_a_page() {
    let rig = Rig::new(MockDevice::new(GIB), 64 * MIB);
    for _ in 0..128 {
        let stream = rig.mock.context().create_stream().unwrap();
        rig.pool.alloc(&stream, 512).unwrap();
    }
    assert_eq!(rig.pool.stats().reserved_bytes, 2 * MIB);
    rig.pool.alloc(&rig.streams[0], 62 * MIB).unwrap();
    rig.finish();
}

fn on_the_stand_in(test: impl FnOnce(&Context)) {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let root = tempfile::tempdir_in(cache).unwrap();
    cann_standin::install(cann_standin::Form::Recent, cache, root.path()).unwrap();
    let context = Cann::load_from(root.path().join("lib64"))
        .unwrap()
        .open(0)
        .unwrap();
    test(&context);
    assert_eq!(context.take_drop_error(), None);
}

#[test]
fn thousands_of_pending_frees_fit_in_the_events_of_a_card() {
    on_the_stand_in(|context| {
        let pool = Pool::builder().limit(2 * MIB).build(context).unwrap();
        let own = context.create_stream().unwrap();
        let users: Vec<_> = (0..32).map(|_| context.create_stream().unwrap()).collect();
        let blocks: Vec<_> = (0..4096).map(|_| pool.alloc(&own, 512).unwrap()).collect();
        for (block, user) in blocks.into_iter().zip(users.iter().cycle()) {
            user.fill(&pool.buffer(block).unwrap(), 1).unwrap();
            pool.record_use(block, user).and(pool.free(block)).unwrap();
        }
        assert_eq!(pool.stats().pending_bytes, 2 * MIB);
        let left: Vec<_> = (0..1023)
            .map_while(|_| context.create_event().ok())
            .collect();
        assert_eq!(left.len(), 1023 - 256);
        drop(left);

        let all = pool.buffer(pool.alloc(&own, 2 * MIB).unwrap()).unwrap();
        own.fill(&all, 2).and(own.synchronize()).unwrap();
        context.synchronize().unwrap();
        assert!(all.to_vec().unwrap() == vec![2; 2 << 20]);
    });
}

#[test]
fn frees_that_share_an_event_are_not_reused_early_and_need_no_wait() {
    on_both_kinds(
        2 * MIB,
        |Rig {
             pool,
             streams: [own, user, _],
             mock,
         }| {
            mock.stall(user, true).unwrap();
            let blocks: Vec<_> = (0..512).map(|_| pool.alloc(own, 4096).unwrap()).collect();
            for block in blocks {
                user.fill(&pool.buffer(block).unwrap(), 1).unwrap();
                pool.record_use(block, user).and(pool.free(block)).unwrap();
            }
            assert!(pool.alloc(own, Request::new(1).no_wait()).is_err());
            mock.stall(user, false).unwrap();
            mock.run_queued();
            let all = pool.alloc(own, Request::new(2 * MIB).no_wait()).unwrap();
            own.fill(&pool.buffer(all).unwrap(), 2).unwrap();
        },
    );
}

#[test]
fn short_lived_streams_do_not_use_up_those_of_a_card() {
    on_the_stand_in(|context| {
        let pool = Pool::builder().limit(8 * MIB).build(context).unwrap();
        for _ in 0..1100 {
            let stream = context.create_stream().unwrap();
            pool.free(pool.alloc(&stream, 512).unwrap()).unwrap();
        }
    });
}

#[test]
fn the_reservation_is_capped_and_then_halved() {
    let mock = unbacked(64 * GIB);
    Pool::builder().build(mock.context()).unwrap();
    assert_eq!(mock.call_count(Some(Call::Reserve)), 1);

    // Of 128 GiB, 64 and the limit's own 60, only the last is granted.
    (0..2).for_each(|skip| mock.inject(Some(Call::Reserve), skip, Fault::OutOfMemory));
    let pool = Pool::builder()
        .limit(60 * GIB)
        .build(mock.context())
        .unwrap();
    assert_eq!(mock.call_count(Some(Call::Reserve)), 4);
    pool.alloc(&mock.context().create_stream().unwrap(), 60 * GIB)
        .unwrap();

    let narrow = MockDevice::builder().max_reservation(GIB).build();
    assert!(matches!(
        Pool::builder().build(narrow.context()),
        Err(Error::Device(_))
    ));
}

#[test]
fn a_page_size_that_is_set_is_the_size_of_every_mapping() {
    let mock = unbacked(64 * GIB);
    let stream = mock.context().create_stream().unwrap();
    let with_pages = |bytes| Pool::builder().page_size(bytes).build(mock.context());
    for (page, pages) in [(2 * MIB, 51), (20 * MIB, 6)] {
        let before = mock.call_count(Some(Call::Map));
        let pool = with_pages(page).unwrap();
        pool.alloc(&stream, 101 * MIB).unwrap();
        assert_eq!(pool.stats().reserved_bytes, pages * page);
        assert_eq!(mock.call_count(Some(Call::Map)) - before, pages);
    }
    for bytes in [0, 3 * MIB] {
        assert!(
            with_pages(bytes)
                .unwrap_err()
                .to_string()
                .contains("a multiple of 2097152")
        );
    }
}

#[test]
fn runs_give_way_to_single_pages_when_another_process_takes_the_room() {
    let rig = Rig::new(unbacked(64 * GIB), 60 * GIB);
    let alloc = |bytes| rig.pool.alloc(&rig.streams[0], bytes);
    alloc(GIB).unwrap();
    rig.mock.set_held_by_others(63 * GIB - 6 * MIB);
    (0..3).for_each(|_| _ = alloc(2 * MIB).unwrap());
    assert!(alloc(2 * MIB).unwrap_err().out_of_memory().is_some());
    rig.finish();
}

/// The pages are so small that the limit has room for long runs, which are then broken up as memory runs short.
#[test]
fn blocks_keep_their_bytes_while_runs_are_mapped_and_given_up() {
    const LIMIT: u64 = 8 * MIB;
    for seed in 0..3 {
        let rig = Rig::new(
            MockDevice::builder().seed(seed).page_size(512).build(),
            LIMIT,
        );
        let Rig {
            pool,
            streams,
            mock,
        } = &rig;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut live: Vec<(Block, u8)> = Vec::new();
        for step in 0..400 {
            let size = rng.u64(1..=(step + 1) * 1024);
            while pool.stats().allocated_bytes + size > LIMIT / 100 * 97 {
                let (block, value) = live.swap_remove(rng.usize(..live.len()));
                mock.context().synchronize().unwrap();
                assert!(
                    pool.buffer(block).unwrap().to_vec().unwrap()
                        == vec![value; block.size() as usize]
                );
                pool.free(block).unwrap();
            }
            let stream = &streams[rng.usize(..2)];
            let block = pool
                .alloc(stream, size)
                .unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error}"));
            stream
                .fill(&pool.buffer(block).unwrap(), step as u8)
                .unwrap();
            live.push((block, step as u8));
        }
        assert!(mock.call_count(Some(Call::FreePage)) > 0);
        assert_eq!(pool.stats().reserved_bytes, mock.allocated_bytes());
        rig.finish();
    }
}

#[test]
fn a_pool_whose_last_wait_fails_leaks_what_the_device_may_use() {
    for virtual_memory in [true, false] {
        let mock = MockDevice::builder().virtual_memory(virtual_memory).build();
        let Rig {
            pool,
            streams,
            mock,
        } = Rig::new(mock, 8 * MIB);
        let block = pool.alloc(&streams[0], 512).unwrap();
        mock.stall(&streams[0], true).unwrap();
        mock.launch(&streams[0], "late", move |memory| {
            Ok(memory.write(block.address(), &[1])?)
        })
        .unwrap();
        (0..2).for_each(|skip| mock.inject(Some(Call::Synchronize), skip, Fault::Driver));
        drop(pool);
        assert!(mock.context().take_drop_error().is_some());
        assert_eq!(mock.check(), Ok(()));
    }
}
