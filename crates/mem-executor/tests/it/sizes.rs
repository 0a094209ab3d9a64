//! Sizes that change at run time, and the pool behind them.

use std::error::Error;

use kernel_graph::Role::{Dynamic, External, Input, Intermediate, Output};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, TensorId};
use mem_adapter::Pool;
use mem_executor::{Executor, ExecutorError};
use mem_reuse::{Placement, Profile, Rules};

use crate::{Bench, assert_refused, graph_of, tensor};

fn dynamic() -> (Graph, [TensorId; 2]) {
    graph_of(
        [tensor("d", 4, Dynamic), tensor("y", 1, Output)],
        &[(0, &[], "d"), (1, &["d"], "y")],
    )
}

/// A step in which each of these tensors is given its size by its producer.
fn step_sized(
    bench: &Bench,
    executor: &mut Executor,
    sizes: &[(TensorId, u64)],
) -> Result<(), ExecutorError> {
    executor.step(|launch| {
        for &(tensor, bytes) in sizes {
            if launch.kernel().outputs().contains(&tensor) {
                launch.set_size(tensor, bytes)?;
            }
        }
        bench.add_one(launch)
    })
}

#[test]
fn no_size_from_an_earlier_launch_makes_a_step_run_out_of_memory() {
    let bench = Bench::new(0);
    let (graph, [d, y]) = dynamic();
    let mut executor = bench.executor(&graph);
    let error = step_sized(&bench, &mut executor, &[(d, 1 << 30)]).unwrap_err();
    assert!(error.out_of_memory().unwrap().requested >= 1 << 30 && error.source().is_some());
    assert!(
        executor
            .step(|_| Err("other".into()))
            .unwrap_err()
            .out_of_memory()
            .is_none()
    );

    let early = executor.step(|launch| Ok(launch.set_size(d, 1 << 30)?));
    assert!(early.unwrap_err().out_of_memory().is_some());
    step_sized(&bench, &mut executor, &[(d, 40 << 20)]).unwrap();
    executor.synchronize().unwrap();
    bench.arena.alloc_static(40 << 20, "a neighbour").unwrap();
    step_sized(&bench, &mut executor, &[(d, 1024)]).unwrap();

    let carry_on = executor.step(|launch| {
        if launch.kernel().outputs() == [d] {
            assert!(launch.set_size(d, 1 << 30).is_err());
            assert_eq!(launch.outputs()[0].size, 4);
        }
        bench.add_one(launch)
    });
    carry_on.unwrap();
    assert_eq!(executor.read(y).unwrap(), [2]);
    bench.mock.check().unwrap();
}

#[test]
fn the_default_pool_is_trimmed_when_idle_and_a_given_one_is_not() {
    let bench = Bench::new(0);
    let (graph, [d, _]) = dynamic();
    let mut executors = [(); 2].map(|()| bench.executor(&graph));
    for index in [0, 1, 0] {
        step_sized(&bench, &mut executors[index], &[(d, 40 << 20)]).unwrap();
        assert!(executors[index].pool().unwrap().stats().reserved_bytes >= 40 << 20);
        executors[index].synchronize().unwrap();
    }
    let mut partner = bench.lay(
        Executor::builder().overlay(&executors[0]),
        &graph,
        Rules::new(),
    );
    step_sized(&bench, &mut partner, &[(d, 40 << 20)]).unwrap();
    drop(partner);
    assert_eq!(bench.arena.stats().static_bytes, 0);

    let pool = Pool::builder().build_in(&bench.arena).unwrap();
    let mut executor = bench.lay(Executor::builder().pool(&pool), &graph, Rules::new());
    step_sized(&bench, &mut executor, &[(d, 40 << 20)]).unwrap();
    drop(executor);
    assert!(pool.stats().reserved_bytes >= 40 << 20);
    bench.mock.check().unwrap();
}

#[test]
fn an_alias_follows_its_base_in_its_own_launch_or_is_refused() {
    let view = tensor("v", 16, Intermediate).view_of("d", 0);
    let in_place = tensor("v", 16, Intermediate).overwrites("d");
    for (role, alias) in [
        (Dynamic, view.clone()),
        (Dynamic, in_place),
        (Intermediate, view),
    ] {
        let (graph, [d, v, _]) = graph_of(
            [tensor("d", 16, role), alias, tensor("y", 1, Output)],
            &[(0, &[], "d"), (0, &["d"], "v"), (0, &["v"], "y")],
        );
        let bench = Bench::new(0);
        let mut executor = bench.executor(&graph);
        for bytes in [if role == Dynamic { 64 } else { 16 }, 8, 12] {
            step_sized(&bench, &mut executor, &[(d, bytes), (v, bytes)]).unwrap();
            assert_eq!(
                executor
                    .recorder()
                    .snapshot()
                    .launches
                    .pop()
                    .unwrap()
                    .inputs[0]
                    .size,
                bytes
            );
        }
        let problem = if role == Dynamic {
            "`v` has room for 8 bytes, but needs 16"
        } else {
            "`v` reaches past"
        };
        assert_refused(step_sized(&bench, &mut executor, &[(d, 8)]), problem);
        bench.step(&mut executor);
        executor.synchronize().unwrap();
        bench.mock.check().unwrap();
    }
}

#[test]
fn a_view_of_a_short_external_is_sized_in_its_launch() {
    let (graph, [x, v, _]) = graph_of(
        [
            tensor("x", 16, External),
            tensor("v", 16, Intermediate).view_of("x", 0),
            tensor("y", 1, Output),
        ],
        &[(0, &["x"], "v"), (0, &["v"], "y")],
    );
    let bench = Bench::new(0);
    let mut executor = bench.executor(&graph);
    executor.set_size(x, 8).unwrap();
    executor
        .bind(x, bench.mock.context().alloc(8).unwrap())
        .unwrap();
    step_sized(&bench, &mut executor, &[(v, 8)]).unwrap();
    assert_refused(
        executor.step(|_| Ok(())),
        "`v` has room for 8 bytes, but needs 16",
    );
}

#[test]
fn a_view_declared_longer_than_its_dynamic_base_is_refused_in_its_launch() {
    let tensors = [
        tensor("d", 0, Dynamic),
        tensor("v", 16, Intermediate).view_of("d", 0),
    ];
    let (graph, _) = graph_of(tensors, &[(0, &[], "d"), (0, &["d"], "v")]);
    assert_refused(
        Bench::new(0).executor(&graph).step(|_| Ok(())),
        "`v` has room for 0 bytes, but needs 16",
    );
}

#[test]
fn a_size_that_the_plans_offsets_depend_on_cannot_change() {
    let (graph, [p, q, whole, slice]) = graph_of(
        [
            tensor("p", 512, Intermediate).may_lie_in("whole", 0),
            tensor("q", 512, Intermediate).may_lie_in("whole", 512),
            tensor("whole", 1024, Intermediate),
            tensor("slice", 512, Output).may_view("whole", 512),
        ],
        &[
            (0, &[], "p"),
            (0, &[], "q"),
            (0, &["p", "q"], "whole"),
            (0, &["whole"], "slice"),
        ],
    );
    let bench = Bench::new(0);
    let rules = Rules::new().with_profile(Profile::Aligned);
    let lay = |offsets: [u64; 4]| {
        let mut placement = Placement::new(&graph, rules, 2560);
        [p, q, whole, slice]
            .into_iter()
            .zip(offsets)
            .for_each(|(id, at)| placement.set_tensor(id, at));
        Executor::new(&bench.arena, graph.clone(), &placement).unwrap()
    };
    let mut joined = lay([0, 512, 0, 2048]);
    let mut sliced = lay([1024, 1536, 0, 512]);
    for tensor in [p, q, whole] {
        assert_refused(joined.set_size(tensor, 8), "with_concat_parts(false)");
        assert_refused(
            step_sized(&bench, &mut joined, &[(tensor, 8)]),
            "with_concat_parts(false)",
        );
    }
    for tensor in [whole, slice] {
        assert_refused(sliced.set_size(tensor, 8), "with_slice_views(false)");
    }
    joined.set_size(p, 512).unwrap();
    let mut apart = bench.lay(
        Executor::builder(),
        &graph,
        rules.with_concat_parts(false).with_slice_views(false),
    );
    step_sized(
        &bench,
        &mut apart,
        &[(p, 8), (q, 8), (whole, 16), (slice, 8)],
    )
    .unwrap();
    assert_eq!(apart.read(slice).unwrap(), [4; 8]);

    let mut graph = GraphBuilder::new();
    let [a, b, sum] = [
        tensor("a", 8, Input),
        tensor("b", 8, Input),
        tensor("sum", 8, Output),
    ]
    .map(|t| graph.tensor(t));
    graph.kernel(
        KernelSpec::new("all_reduce")
            .collective(true)
            .inputs([a, b])
            .outputs([sum]),
    );
    let mut executor = bench.executor(&graph.build().unwrap());
    assert_refused(executor.set_size(a, 4), "lie back to back");
    executor.set_size(sum, 4).unwrap();
}

#[test]
fn resizing_planned_tensors_allocates_nothing_once_warm() {
    let (graph, [x, y]) = graph_of(
        [tensor("x", 64, Input), tensor("y", 64, Output)],
        &[(0, &["x"], "y")],
    );
    let mut executor = Bench::new(0).executor(&graph);
    let mut step = |bytes| {
        executor.set_size(x, bytes).unwrap();
        executor
            .step(|launch| Ok(launch.set_size(y, bytes)?))
            .unwrap();
    };
    step(32);
    assert_eq!(
        allocation_counter::measure(|| (1..=64).for_each(&mut step)).count_total,
        0
    );
}
