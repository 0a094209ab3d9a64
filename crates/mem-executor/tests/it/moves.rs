//! Schedules that move tensors to the host and back.

use device_abstraction::mock::{Call, Fault, FindingKind};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Move, Role, Schedule, Step, TensorSpec};
use mem_executor::{Executor, Launch, LaunchResult};
use mem_reuse::{Placement, Rules, Streams};
use tensor_copy_store::Replica;

use crate::{Bench, assert_refused, placed, tensor};

const BYTES: u64 = 1000;
const WHOLE: &str = "<w f >a -a g h <a u >w -w";

/// `a` lies idle while `b` is alive, and `u` adds one to the weight.
fn graph() -> Graph {
    let mut graph = GraphBuilder::new();
    let w = graph.tensor(tensor("w", BYTES, Role::Weight));
    let [a, b] = ["a", "b"].map(|name| graph.tensor(TensorSpec::sized(name, BYTES)));
    let half = graph.tensor(TensorSpec::sized("half", BYTES / 2).view_of(a, BYTES / 2));
    let c = graph.tensor(TensorSpec::sized("c", 1));
    let y = graph.tensor(tensor("y", 1, Role::Output));
    graph.kernel(KernelSpec::new("f").inputs([w]).outputs([a]));
    graph.kernel(KernelSpec::new("g").outputs([b]));
    graph.kernel(KernelSpec::new("h").inputs([b]).outputs([c]));
    graph.kernel(
        KernelSpec::new("u")
            .inputs([w, half, c])
            .updates([w])
            .outputs([y]),
    );
    graph.build().unwrap()
}

/// Steps such as `k`, and `>t`, `-t` and `<t` for a store, a free and a load.
fn unrolled(steps: &str) -> Graph {
    let graph = graph();
    let tensor = |name| graph.tensor_named(name).unwrap();
    let step = |word| match str::split_at(word, 1) {
        (">", name) => Step::Move(Move::Store, tensor(name)),
        ("-", name) => Step::Move(Move::Free, tensor(name)),
        ("<", name) => Step::Move(Move::Load, tensor(name)),
        _ => Step::Run(graph.kernel_named(word).unwrap()),
    };
    let schedule = Schedule {
        steps: steps.split(' ').map(step).collect(),
        on_host: vec![tensor("w")],
    };
    graph.unroll(&schedule).unwrap()
}

fn launch(bench: &Bench, launch: &mut Launch<'_>) -> LaunchResult {
    assert!(launch.kernel().moves().is_none());
    bench.add_one(launch)?;
    if !launch.kernel().updates().is_empty() {
        let weight = launch.inputs()[0];
        bench.mock.launch(launch.stream(), "add", move |memory| {
            let mut first = [0];
            memory.read(weight.address, &mut first)?;
            Ok(memory.fill(weight.address, weight.size, first[0] + 1)?)
        })?;
    }
    Ok(())
}

#[test]
fn copies_run_on_streams_of_their_own_and_keep_every_value() {
    let graph = unrolled(WHOLE);
    let [w, y] = ["w", "y"].map(|name| graph.tensor_named(name).unwrap());
    for seed in 0..24 {
        let bench = Bench::new(seed);
        let rules =
            Rules::new().with_streams([Streams::AsGiven, Streams::Single][seed as usize % 2]);
        let builder = Executor::builder().simulate_host(seed % 3 == 0);
        let mut executor = bench.lay(builder, &graph, rules);
        assert_eq!(executor.streams().len(), 3);
        executor.write(w, &[10; BYTES as usize]).unwrap();
        let host_waits = bench.mock.call_count(Some(Call::Synchronize));
        for _ in 0..3 {
            executor.step(|it| launch(&bench, it)).unwrap();
        }
        assert_eq!(bench.mock.call_count(Some(Call::Synchronize)), host_waits);
        // The last step sees 12 in `w`, 13 in `a` and 2 in `c`.
        assert_eq!(executor.read(y).unwrap(), [28]);
        assert_eq!(executor.read(w).unwrap(), [13; BYTES as usize]);
        drop(executor);
        bench.mock.check().unwrap();
    }
}

#[test]
fn without_the_wait_for_a_store_the_verifier_refuses_and_the_mock_sees_a_race() {
    let whole = unrolled(WHOLE);
    let safe = placed(&whole, Rules::new());
    let [a, b] = ["a", "b"].map(|name| safe.tensor(whole.tensor_named(name).unwrap()).unwrap());
    assert!(a.abs_diff(b) < BYTES, "`b` takes bytes of `a`");
    let graph = unrolled(&WHOLE.replace(" -a", ""));
    let mut racy = Placement::new(&graph, safe.rules(), safe.peak_bytes());
    for (id, _) in graph.tensors() {
        safe.tensor(id)
            .inspect(|&offset| racy.set_tensor(id, offset));
    }
    for seed in 0..8 {
        let bench = Bench::new(seed);
        assert_refused(Executor::new(&bench.arena, graph.clone(), &racy), "store a");
        let builder = Executor::builder().verify(false);
        let mut executor = builder.build(&bench.arena, graph.clone(), &racy).unwrap();
        executor.step(|it| launch(&bench, it)).unwrap();
        executor.synchronize().unwrap();
        assert_eq!(bench.mock.findings()[0].kind, FindingKind::Race);
    }
}

#[test]
fn a_weight_on_the_host_has_copies_and_is_shared_like_any_other() {
    let graph = unrolled(WHOLE);
    let w = graph.tensor_named("w").unwrap();
    let bench = Bench::new(0);
    let mut first = bench.executor(&graph);
    let master = Replica::on_host("master", vec![5; BYTES as usize]);
    let replica = first.replica(w).unwrap();
    first.copy_store().insert(&replica, &master).unwrap();
    let sharing = Executor::builder().share_weights(&first);
    let mut second = bench.lay(sharing.clone(), &graph, Rules::new());
    first.step(|it| launch(&bench, it)).unwrap();
    second.step(|it| launch(&bench, it)).unwrap();
    assert_eq!(master.to_vec().unwrap(), [7; BYTES as usize]);
    let plain = self::graph();
    let mixed = sharing.build(&bench.arena, plain.clone(), &placed(&plain, Rules::new()));
    assert_refused(mixed, "is on the host in only one");
}

#[test]
fn a_loaded_tensor_has_the_size_that_it_left_with() {
    let graph = unrolled(WHOLE);
    let [a, half] = ["a", "half"].map(|name| graph.tensor_named(name).unwrap());
    let bench = Bench::new(0);
    let mut executor = bench.executor(&graph);
    executor.set_size(a, 600).unwrap();
    executor.set_size(half, 100).unwrap();
    let mut seen = Vec::new();
    let step = executor.step(|it| {
        seen.extend(it.inputs().get(1).map(|input| input.size));
        launch(&bench, it)
    });
    step.unwrap();
    assert_eq!(seen, [100]);
}

#[test]
fn after_a_copy_fails_the_next_step_runs() {
    let graph = unrolled(WHOLE);
    for skip in 0..4 {
        let bench = Bench::new(skip);
        let mut executor = bench.executor(&graph);
        bench.mock.inject(Some(Call::Copy), skip, Fault::Driver);
        assert_refused(executor.step(|it| launch(&bench, it)), "cannot launch");
        executor.step(|it| launch(&bench, it)).unwrap();
        let weight = executor.read(graph.tensor_named("w").unwrap()).unwrap();
        assert_eq!(weight, [1; BYTES as usize]);
    }
}

#[test]
fn a_body_captures_a_loaded_tensor_by_its_given_name() {
    let mut body = GraphBuilder::new();
    let captured = body.tensor(tensor("w", 8, Role::External));
    body.kernel(KernelSpec::new("inner").inputs([captured]));
    let mut graph = GraphBuilder::new();
    let w = graph.tensor(tensor("w", 8, Role::Weight));
    let outer = graph.kernel(
        KernelSpec::new("if")
            .inputs([w])
            .body("then", body.build().unwrap()),
    );
    let schedule = Schedule {
        steps: vec![Step::Move(Move::Load, w), Step::Run(outer)],
        on_host: vec![w],
    };
    let graph = graph.build().unwrap().unroll(&schedule).unwrap();
    let bench = Bench::new(0);
    let step = bench.executor(&graph).step(|launch| {
        let loaded = launch.inputs()[0];
        Ok(launch.body(0)?.run(|inner| {
            assert_eq!(inner.inputs(), [loaded]);
            Ok(())
        })?)
    });
    step.unwrap();
}
