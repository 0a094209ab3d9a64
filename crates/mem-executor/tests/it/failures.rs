//! Refused plans and failed launches.

use std::panic::{AssertUnwindSafe, catch_unwind};

use device_abstraction::mock::{Call, Fault};
use kernel_graph::Role::{Dynamic, Input, Intermediate, Output, Weight};
use kernel_graph::{Graph, TensorId};
use mem_adapter::Arena;
use mem_executor::{Executor, ExecutorError};
use mem_recorder::{Mode, Record, Recorder, Settings};
use mem_reuse::{Profile, Rules};

use crate::{Bench, assert_refused, graph_of, placed, tensor};

fn diamond() -> (Graph, [TensorId; 4]) {
    graph_of(
        [
            tensor("x", 8, Input),
            tensor("a", 8, Intermediate),
            tensor("b", 8, Dynamic),
            tensor("y", 8, Output),
        ],
        &[(1, &["x"], "a"), (2, &["x"], "b"), (0, &["a", "b"], "y")],
    )
}

#[test]
fn a_failed_launch_exports_the_record_and_leaves_the_executor_usable() {
    for way in ["error", "panic", "on the device"] {
        let bench = Bench::new(0);
        let root = tempfile::tempdir().unwrap();
        let (graph, [.., y]) = diamond();
        let settings = Settings::new()
            .with_mode(Mode::OnFailure)
            .with_path(root.path());
        let builder = Executor::builder().recorder(&Recorder::with_settings(settings.clone()));
        let mut executor = bench.lay(builder, &graph, Rules::new());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            executor.step(|launch| match (launch.kernel().name(), way) {
                ("make y", "error") => Err("no such operator".into()),
                ("make y", "panic") => panic!("in the framework"),
                ("make y", _) => Ok(bench
                    .mock
                    .launch(launch.stream(), "y", |_| Err("trap".into()))
                    .map(drop)?),
                _ => bench.add_one(launch),
            })?;
            executor.synchronize()
        }));
        match (way, outcome) {
            (
                "error",
                Ok(Err(ExecutorError::Launch {
                    kernel,
                    step: 0,
                    record: Some(path),
                    ..
                })),
            ) => {
                assert!(kernel == "make y" && path.exists());
            }
            ("panic", Err(_)) | ("on the device", Ok(Err(ExecutorError::Device(_)))) => {}
            other => panic!("{other:?}"),
        }
        let file = std::fs::read_dir(settings.folder())
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        let record = Record::parse(&std::fs::read(file.path()).unwrap()).unwrap();
        assert_eq!(
            record.who(executor.addresses().tensor(y).address).touching[0]
                .launch
                .name,
            "make y"
        );

        bench.step(&mut executor);
        assert_eq!(executor.read(y).unwrap(), [3; 8]);
        bench.mock.check().unwrap();
    }
}

#[test]
fn a_fault_in_any_driver_call_of_a_step_leaves_the_next_step_right() {
    let (graph, [.., y]) = diamond();
    for skip in 0.. {
        let bench = Bench::new(skip);
        let mut executor = bench.executor(&graph);
        bench.mock.inject(None, skip, Fault::Driver);
        let failed = executor.step(|launch| bench.add_one(launch)).is_err();
        if bench.mock.failed_calls().is_empty() {
            assert!(!failed && skip > 10);
            break;
        }
        assert!(failed, "call {skip}");
        bench.step(&mut executor);
        assert_eq!(executor.read(y).unwrap(), [3; 8]);
        bench.mock.check().unwrap();
    }
}

#[test]
fn a_bad_plan_is_refused_and_takes_no_memory() {
    let bench = Bench::new(0);
    let (graph, [x, a, ..]) = diamond();
    let build = |verify, change: &dyn Fn(&mut mem_reuse::Placement)| {
        let mut placement = placed(&graph, Rules::new());
        change(&mut placement);
        Executor::builder()
            .verify(verify)
            .build(&bench.arena, graph.clone(), &placement)
    };
    assert_refused(
        build(true, &|plan| plan.set_tensor(a, plan.tensor(x).unwrap())),
        "the plan is unsafe",
    );
    assert_refused(
        build(false, &|plan| plan.set_tensor(a, u64::MAX)),
        "`a` ends beyond the peak",
    );
    assert_refused(
        build(false, &|plan| plan.set_order(graph.order()[1..].into())),
        "comes before a kernel",
    );
    assert_refused(
        build(false, &|plan| plan.set_order(graph.order()[..2].into())),
        "`make y` never runs",
    );

    let (graph, _) = graph_of(
        [tensor("w", 40 << 20, Weight), tensor("y", 40 << 20, Output)],
        &[(0, &["w"], "y")],
    );
    let refused = Executor::new(&bench.arena, graph.clone(), &placed(&graph, Rules::new()));
    assert!(matches!(
        refused,
        Err(ExecutorError::DoesNotFit {
            free: 0x400_0000,
            ..
        })
    ));
    assert_eq!(bench.arena.stats().needed_bytes, 0);
}

#[test]
fn the_ascend_shim_runs_a_step_but_refuses_exact_sizes() {
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let root = tempfile::tempdir_in(cache).unwrap();
    cann_standin::install(cann_standin::Form::Recent, cache, root.path()).unwrap();
    let context = device_abstraction::ascend::Cann::load_from(root.path().join("lib64"))
        .unwrap()
        .open(0)
        .unwrap();
    let arena = Arena::builder().size(1 << 20).build(&context).unwrap();
    let (graph, [x, .., y]) = diamond();
    let exact = placed(&graph, Rules::new().with_profile(Profile::Exact));
    assert_refused(
        Executor::new(&arena, graph.clone(), &exact),
        "the profile `exact` cannot run on",
    );

    let mut executor = Executor::new(&arena, graph.clone(), &placed(&graph, Rules::new())).unwrap();
    executor.write(x, b"a tensor").unwrap();
    executor
        .step(|launch| {
            let kernel = launch.kernel();
            let table = launch.addresses();
            Ok(launch.stream().copy(
                &table.buffer(kernel.inputs()[0])?,
                &table.buffer(kernel.outputs()[0])?,
            )?)
        })
        .unwrap();
    assert_eq!(executor.read(y).unwrap(), b"a tensor");
}

#[test]
fn a_kernel_failure_that_only_the_drop_saw_still_fails_the_mocks_check() {
    let bench = Bench::new(0);
    let mut executor = bench.executor(&diamond().0);
    bench.mock.stall(executor.stream(), true).unwrap();
    let fail = |launch: &mut mem_executor::Launch<'_>| {
        bench
            .mock
            .launch(launch.stream(), "bad", |_| Err("assertion".into()))?;
        Ok(())
    };
    executor.step(fail).unwrap();
    drop(executor);
    assert!(
        bench
            .mock
            .check()
            .unwrap_err()
            .to_string()
            .contains("assertion")
    );
}

#[test]
fn an_executor_whose_last_wait_fails_leaks_what_its_kernels_use() {
    let bench = Bench::new(0);
    let (graph, [x, ..]) = graph_of(
        [
            tensor("x", 8, kernel_graph::Role::External),
            tensor("a", 8, Dynamic),
            tensor("y", 8, Output),
        ],
        &[(0, &["x"], "a"), (0, &["a"], "y")],
    );
    let mut executor = bench.executor(&graph);
    let stream = executor.stream().clone();
    executor
        .bind(x, bench.mock.context().alloc(8).unwrap())
        .unwrap();
    bench.mock.stall(&stream, true).unwrap();
    bench.step(&mut executor);
    let Bench { mock, arena } = bench;
    (0..2).for_each(|skip| mock.inject(Some(Call::Synchronize), skip, Fault::Driver));
    drop((executor, arena));
    assert!(mock.context().take_drop_error().is_some());
    assert_eq!(mock.call_count(Some(Call::Free)), 0);
    assert_eq!(mock.check(), Ok(()));
}
