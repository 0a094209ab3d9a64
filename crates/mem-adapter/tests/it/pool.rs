//! The pool's rules, among them failures that users have reported of other allocators.

use std::path::Path;

use device_abstraction::Stream;
use device_abstraction::ascend::Cann;
use device_abstraction::mock::{Call, FindingKind, MockDevice};
use mem_adapter::{Cause, Error, Meter, Pool, Request};

use crate::{GIB, MIB, Rig, on_both_kinds};

#[test]
fn a_small_block_does_not_keep_a_large_one_out() {
    on_both_kinds(
        100 * MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             ..
         }| {
            pool.free(pool.alloc(stream, 80 * MIB).unwrap()).unwrap();
            pool.alloc(stream, 2 * MIB)
                .and(pool.alloc(stream, 80 * MIB))
                .unwrap();
            assert_eq!(pool.stats().peak_reserved_bytes, 82 * MIB);
        },
    );
}

#[test]
fn it_waits_for_a_pending_free_unless_told_not_to() {
    on_both_kinds(
        20 * MIB,
        |Rig {
             pool,
             streams: [own, other, _],
             mock,
         }| {
            let [_, second] = [(); 2].map(|()| pool.alloc(own, 8 * MIB).unwrap());
            mock.stall(other, true).unwrap();
            other.fill(&pool.buffer(second).unwrap(), 1).unwrap();
            pool.record_use(second, other)
                .and(pool.free(second))
                .unwrap();
            assert_eq!(pool.free(second), Err(Error::Stale(second.address())));
            assert_eq!(pool.pending_frees(), [second.address()]);

            let refusal = pool
                .alloc(own, Request::new(8 * MIB).no_wait())
                .unwrap_err();
            let diagnosis = refusal.out_of_memory().unwrap();
            assert_eq!(
                (diagnosis.cause, diagnosis.pending, pool.stats().waits),
                (Cause::PendingFrees, 8 * MIB, 0)
            );
            own.fill(&pool.buffer(pool.alloc(own, 8 * MIB).unwrap()).unwrap(), 2)
                .unwrap();
            assert_eq!(pool.stats().waits, 1);
            assert_eq!(pool.pending_frees(), []);
        },
    );
}

#[test]
fn a_stalled_stream_holds_back_only_its_own_frees() {
    for on_own_streams in [false, true] {
        on_both_kinds(
            16 * MIB,
            |Rig {
                 pool,
                 streams: [own, stalled, finished],
                 mock,
             }| {
                mock.stall(stalled, true).unwrap();
                let blocks = [stalled, finished].map(|user| {
                    let block = pool
                        .alloc(if on_own_streams { user } else { own }, 8 * MIB)
                        .unwrap();
                    user.fill(&pool.buffer(block).unwrap(), 1).unwrap();
                    pool.record_use(block, user).map(|()| block).unwrap()
                });
                blocks
                    .into_iter()
                    .try_for_each(|block| pool.free(block))
                    .unwrap();
                mock.run_queued();
                assert_eq!(
                    pool.alloc(own, 8 * MIB).unwrap().address(),
                    blocks[1].address()
                );
                assert_eq!(mock.call_count(Some(Call::Synchronize)), 0);
            },
        );
    }
}

#[test]
fn reuse_under_another_streams_read_is_prevented_or_flagged() {
    for declared in [true, false] {
        let Rig {
            pool,
            streams: [own, reader, _],
            mock,
        } = Rig::new(MockDevice::new(GIB), 64 * MIB);
        let block = pool.alloc(&own, MIB).unwrap();
        mock.stall(&reader, true).unwrap();
        mock.launch(&reader, "read", move |memory| {
            Ok(memory.declare_read(block.address(), MIB)?)
        })
        .unwrap();
        if declared {
            pool.record_use(block, &reader).unwrap();
        }
        pool.free(block).unwrap();
        own.fill(&pool.buffer(pool.alloc(&own, MIB).unwrap()).unwrap(), 0)
            .unwrap();
        assert_eq!(mock.check().is_ok(), declared);
        assert!(
            mock.findings()
                .iter()
                .all(|finding| finding.kind == FindingKind::Race)
        );
    }
}

#[test]
fn idle_memory_passes_between_streams_with_no_driver_allocation() {
    on_both_kinds(
        64 * MIB,
        |Rig {
             pool,
             streams: [first, second, _],
             mock,
         }| {
            let block = pool.alloc(first, 48 * MIB).unwrap();
            first.fill(&pool.buffer(block).unwrap(), 1).unwrap();
            pool.free(block).unwrap();
            first.synchronize().unwrap();
            let calls = || {
                [
                    Call::Alloc,
                    Call::AllocPage,
                    Call::Map,
                    Call::Unmap,
                    Call::Synchronize,
                ]
                .map(|call| mock.call_count(Some(call)))
            };
            let before = (calls(), pool.stats().driver_calls);
            second
                .fill(
                    &pool.buffer(pool.alloc(second, 48 * MIB).unwrap()).unwrap(),
                    2,
                )
                .unwrap();
            assert_eq!((calls(), pool.stats().driver_calls), before);
        },
    );
}

#[test]
fn other_processes_are_named_as_the_cause() {
    let rig = Rig::new(MockDevice::new(64 * MIB), 64 * MIB);
    rig.mock.set_held_by_others(50 * MIB);
    rig.pool
        .alloc(&rig.streams[0], Request::new(10 * MIB).tag("kv cache"))
        .unwrap();
    assert_eq!(
        rig.pool.alloc(&rig.streams[0], 8 * MIB).unwrap_err().to_string(),
        "out of memory for 8.0 MiB (8388608 bytes): other processes or allocators hold the memory; stop them or use another device
  limit 64.0 MiB, live 10.0 MiB, pending 0 B, largest hole 0 B
  device 64.0 MiB, free 4.0 MiB, held by others 50.0 MiB
  10.0 MiB in 1 block: kv cache"
    );
    rig.mock.set_held_by_others(0);
    rig.pool.alloc(&rig.streams[0], 8 * MIB).unwrap();
    rig.finish();
}

#[test]
fn holes_stop_an_arena_but_not_pages() {
    on_both_kinds(
        32 * MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             ..
         }| {
            let blocks = [(); 8].map(|()| pool.alloc(stream, 4 * MIB).unwrap());
            for (value, block) in (0..).zip(blocks) {
                stream.fill(&pool.buffer(block).unwrap(), value).unwrap();
            }
            blocks
                .into_iter()
                .step_by(2)
                .try_for_each(|block| pool.free(block))
                .unwrap();
            match pool.alloc(stream, 16 * MIB) {
                Ok(block) => stream
                    .fill(&pool.buffer(block).unwrap(), 0xFF)
                    .map(|()| assert!(pool.uses_virtual_memory()))
                    .unwrap(),
                Err(refusal) => {
                    let diagnosis = refusal.out_of_memory().unwrap();
                    assert_eq!(
                        (
                            pool.uses_virtual_memory(),
                            diagnosis.cause,
                            diagnosis.largest_hole
                        ),
                        (false, Cause::Holes, 4 * MIB)
                    );
                }
            }
            stream.synchronize().unwrap();
            assert!(pool.buffer(blocks[3]).unwrap().to_vec().unwrap() == vec![3; 4 << 20]);
        },
    );
}

#[test]
fn trimming_waits_for_work_and_leaves_nothing() {
    on_both_kinds(
        64 * MIB,
        |Rig {
             pool,
             streams: [own, other, _],
             mock,
         }| {
            let idle = mock.allocated_bytes();
            for _ in 0..100 {
                let block = pool.alloc(own, 8 * MIB).unwrap();
                for (offset, stream) in [(0, own), (MIB, other)] {
                    stream
                        .fill(&pool.buffer(block).unwrap().slice(offset, MIB).unwrap(), 1)
                        .unwrap();
                }
                pool.record_use(block, other).and(pool.free(block)).unwrap();
                assert_eq!(
                    (
                        pool.trim(),
                        pool.stats().reserved_bytes,
                        mock.allocated_bytes()
                    ),
                    (Ok(8 * MIB), 0, idle)
                );
            }
        },
    );
}

#[test]
fn a_refusal_moves_no_counter() {
    on_both_kinds(
        MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             ..
         }| {
            let before = pool.stats();
            for size in [2 * MIB, MIB + 1, 1 << 63, u64::MAX] {
                assert_eq!(
                    pool.alloc(stream, size)
                        .unwrap_err()
                        .out_of_memory()
                        .unwrap()
                        .cause,
                    Cause::LiveData
                );
                assert!(pool.alloc_group(stream, [size, size]).is_err());
            }
            assert_eq!(pool.stats(), before);
            pool.alloc(stream, 512).unwrap();
        },
    );
}

#[test]
fn a_request_reserves_little_more_than_its_size() {
    on_both_kinds(
        600 * MIB,
        |Rig {
             pool,
             streams: [own, other, _],
             ..
         }| {
            for _ in 0..3 {
                let block = pool.alloc(own, 513 * MIB).unwrap();
                pool.record_use(block, other).and(pool.free(block)).unwrap();
            }
            assert!(pool.stats().peak_reserved_bytes <= 514 * MIB);
        },
    );
}

#[test]
fn handles_do_not_wrap_and_die_with_their_block() {
    on_both_kinds(
        64 * MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             mock,
         }| {
            let mut blocks: Vec<_> = (0..70_000)
                .map(|_| pool.alloc(stream, 512).unwrap())
                .collect();
            blocks.sort_by_key(|block| block.address());
            assert!(
                blocks
                    .windows(2)
                    .all(|pair| pair[0].address().offset(512) <= pair[1].address())
            );
            let old = blocks[66_000];
            pool.free(old).unwrap();
            let new = pool.alloc(stream, 512).unwrap();
            assert_eq!(
                (new.address(), pool.free(old)),
                (old.address(), Err(Error::Stale(old.address())))
            );
            assert!(pool.buffer(old).is_err() && pool.record_use(old, stream).is_err());
            let other = Pool::builder().limit(MIB).build(mock.context()).unwrap();
            assert_eq!(
                other.alloc(stream, 512).and(other.free(new)),
                Err(Error::Foreign(new.address()))
            );
            assert!(
                pool.alloc(&MockDevice::new(MIB).context().create_stream().unwrap(), 1)
                    .is_err()
            );
        },
    );
}

#[test]
fn a_joint_peak_is_not_a_sum_of_peaks() {
    let meter = Meter::default();
    for mock in [MockDevice::new(GIB), MockDevice::new(GIB)] {
        let pool = Pool::builder().meter(&meter).build(mock.context()).unwrap();
        for request in [Request::new(4096), Request::new(4096).persistent()] {
            pool.free(
                pool.alloc(&mock.context().create_stream().unwrap(), request)
                    .unwrap(),
            )
            .unwrap();
        }
        assert_eq!(pool.stats().peak_live_bytes, 4096);
    }
    assert_eq!((meter.live_bytes(), meter.peak_live_bytes()), (0, 4096));
}

#[test]
fn a_group_is_contiguous_and_is_freed_piece_by_piece() {
    on_both_kinds(
        8 * MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             ..
         }| {
            assert_eq!(pool.alloc_group(stream, [0; 0]), Ok(vec![]));
            let group = pool.alloc_group(stream, [1000, 0, MIB, 3 * MIB]).unwrap();
            let offsets: Vec<_> = group
                .iter()
                .map(|block| block.address().get() - group[0].address().get())
                .collect();
            assert_eq!(offsets, [0, 1024, 1536, 1536 + MIB]);
            pool.free(group[2]).unwrap();
            assert_eq!(
                pool.alloc(stream, MIB).unwrap().address(),
                group[2].address()
            );
        },
    );
}

#[test]
fn persistent_blocks_stay_out_of_common_holes_until_memory_is_short() {
    on_both_kinds(
        20 * MIB,
        |Rig {
             pool,
             streams: [stream, ..],
             ..
         }| {
            let activations = pool.alloc(stream, 16 * MIB).unwrap();
            pool.free(activations).unwrap();
            pool.alloc(stream, Request::new(4 * MIB).persistent())
                .unwrap();
            let again = pool.alloc(stream, 16 * MIB).unwrap();
            assert_eq!(again.address(), activations.address());
            pool.free(again).unwrap();
            pool.alloc(stream, Request::new(16 * MIB).persistent())
                .unwrap();
        },
    );
}

#[test]
fn growth_extends_the_last_hole_and_driver_calls_are_counted_truly() {
    on_both_kinds(
        GIB,
        |Rig {
             pool,
             streams: [stream, ..],
             mock,
         }| {
            for size in 1..=20 {
                pool.free(pool.alloc(stream, size * 3 * MIB).unwrap())
                    .unwrap();
            }
            assert_eq!(
                (pool.stats().peak_reserved_bytes, pool.trim()),
                (60 * MIB, Ok(60 * MIB))
            );
            let others = mock.call_count(Some(Call::CreateStream))
                + mock.call_count(Some(Call::Synchronize));
            assert_eq!(pool.stats().driver_calls, mock.call_count(None) - others);
        },
    );
}

#[test]
fn only_streams_with_live_blocks_count_towards_the_limit() {
    let mock = MockDevice::builder().virtual_memory(false).build();
    let pool = Pool::builder()
        .limit(8 * MIB)
        .build(mock.context())
        .unwrap();
    let on_new_stream = || pool.alloc(&mock.context().create_stream().unwrap(), 512);
    let blocks: Vec<_> = (0..1024).map(|_| on_new_stream().unwrap()).collect();
    assert!(
        on_new_stream()
            .unwrap_err()
            .to_string()
            .contains("at most 1024 streams at once")
    );
    pool.free(blocks[7]).unwrap();
    assert_eq!(on_new_stream().unwrap().address(), blocks[7].address());
    assert_eq!(pool.free(blocks[7]), Err(Error::Stale(blocks[7].address())));
}

#[test]
fn short_lived_streams_are_let_go() {
    for trims in [false, true] {
        on_both_kinds(
            8 * MIB,
            |Rig {
                 pool,
                 streams: [own, ..],
                 mock,
             }| {
                let kept = pool.alloc(own, 512).unwrap();
                // With trims, enough for every slot of the table to be used again.
                for _ in 0..if trims { 5000 } else { 1100 } {
                    let stream = mock.context().create_stream().unwrap();
                    pool.free(pool.alloc(&stream, 512).unwrap()).unwrap();
                    if trims {
                        pool.trim().unwrap();
                    }
                }
                pool.free(kept).and(pool.trim()).unwrap();
                assert_eq!(
                    mock.leaks()
                        .iter()
                        .filter(|leak| leak.message.starts_with("stream"))
                        .count(),
                    3
                );
            },
        );
    }
}

#[test]
fn caches_are_retired_under_threads_that_use_them() {
    on_both_kinds(
        16 * MIB,
        |Rig {
             pool,
             streams,
             mock,
         }| {
            let work = |own: &Stream| {
                for _ in 0..300 {
                    for stream in [own, &mock.context().create_stream().unwrap()] {
                        let block = pool.alloc(stream, 512).unwrap();
                        stream.fill(&pool.buffer(block).unwrap(), 1).unwrap();
                        pool.free(block).and(pool.trim()).unwrap();
                    }
                }
            };
            std::thread::scope(|scope| {
                streams
                    .iter()
                    .for_each(|stream| drop(scope.spawn(|| work(stream))))
            });
            assert_eq!(pool.stats().reserved_bytes, 0);
        },
    );
}

#[test]
fn a_limit_that_is_not_whole_pages_is_named_as_the_cause() {
    let rig = Rig::new(MockDevice::new(GIB), 3 * MIB);
    let refusal = |bytes| rig.pool.alloc(&rig.streams[0], bytes).unwrap_err();
    let causes = [3 * MIB, 3 * MIB + 1].map(|bytes| refusal(bytes).out_of_memory().unwrap().cause);
    assert_eq!(causes, [Cause::PageRounding, Cause::LiveData]);
    assert!(
        refusal(3 * MIB)
            .to_string()
            .contains("pages of 2.0 MiB; raise it to at least 4194304 bytes")
    );
}

#[test]
fn it_runs_through_the_ascend_shim() {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    for form in [cann_standin::Form::Recent, cann_standin::Form::Old] {
        let root = tempfile::tempdir_in(cache).unwrap();
        cann_standin::install(form, cache, root.path()).unwrap();
        let context = Cann::load_from(root.path().join("lib64"))
            .unwrap()
            .open(0)
            .unwrap();
        let pool = Pool::builder().limit(8 * MIB).build(&context).unwrap();
        assert_eq!(
            pool.uses_virtual_memory(),
            form == cann_standin::Form::Recent
        );
        for value in 1..4 {
            let stream = context.create_stream().unwrap();
            let block = pool.alloc(&stream, 5 * MIB).unwrap();
            stream
                .fill(&pool.buffer(block).unwrap(), value)
                .and(stream.synchronize())
                .unwrap();
            assert!(pool.buffer(block).unwrap().to_vec().unwrap() == vec![value; 5 << 20]);
            pool.free(block).unwrap();
        }
        drop(pool);
        assert_eq!(
            (
                context.memory_info().unwrap().free,
                context.take_drop_error()
            ),
            (GIB, None)
        );
    }
}

#[test]
fn dropping_a_pool_does_not_hide_a_failed_kernel() {
    let Rig {
        pool,
        streams: [stream, ..],
        mock,
    } = Rig::new(MockDevice::new(GIB), 8 * MIB);
    pool.alloc(&stream, 512).unwrap();
    mock.launch(&stream, "bad", |_| Err("trap".into())).unwrap();
    drop(pool);
    assert_eq!(
        mock.check().unwrap_err().to_string(),
        "kernel bad failed: trap"
    );
}

#[test]
fn a_builder_with_an_observer_may_cross_catch_unwind() {
    let builder = Pool::builder().limit(GIB).observer(|_| {});
    let builder = std::panic::catch_unwind(|| builder.clone()).unwrap();
    let pool = builder.build(MockDevice::new(2 * GIB).context()).unwrap();
    assert_eq!(pool.stats().limit, GIB);
}
