//! Streams, events and the cost of a step.

use device_abstraction::mock::Call;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_executor::Executor;
use mem_reuse::{Rules, Streams};

use crate::{Bench, graph_of, tensor};

/// Returns the value that each tensor has under [`Bench::add_one`] too.
fn random_graph(rng: &mut fastrand::Rng, streams: u32, with_dynamic: bool) -> (Graph, Vec<u8>) {
    let mut graph = GraphBuilder::new();
    let mut tensors = Vec::new();
    let mut values = Vec::<u8>::new();
    for index in 0..40 {
        let inputs: Vec<usize> = (0..rng.usize(..=index.min(3)))
            .map(|_| rng.usize(..index))
            .collect();
        let role = match rng.u8(..5) {
            0 => Role::Output,
            1 if with_dynamic => Role::Dynamic,
            _ => Role::Intermediate,
        };
        tensors.push(
            graph.tensor(TensorSpec::sized(format!("t{index}"), rng.u64(1..3000)).role(role)),
        );
        values.push(
            inputs
                .iter()
                .fold(1, |sum, &input| sum.wrapping_add(values[input])),
        );
        let kernel = KernelSpec::new(format!("k{index}"))
            .stream(rng.u32(..streams))
            .workspaces([rng.u64(..999)]);
        graph.kernel(
            kernel
                .inputs(inputs.iter().map(|&input| tensors[input]))
                .outputs([tensors[index]]),
        );
    }
    (graph.build().unwrap(), values)
}

#[test]
fn random_graphs_compute_the_right_values_on_any_number_of_streams() {
    for seed in 0..90 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bench = Bench::new(seed);
        let (graph, values) = random_graph(&mut rng, [2, 5, 1000][seed as usize % 3], true);
        let mode = Streams::ALL[seed as usize / 3 % 3];
        let most = rng.usize(1..7);
        let rules = Rules::new().with_streams(mode).with_reorder(rng.bool());
        let mut executor = bench.lay(Executor::builder().max_streams(most), &graph, rules);
        assert!(executor.streams().len() <= if mode == Streams::Single { 1 } else { most });
        (0..3).for_each(|_| bench.step(&mut executor));
        for (id, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.role() == Role::Output)
        {
            assert_eq!(
                executor.read(id).unwrap(),
                vec![values[id.index()]; tensor.bytes() as usize],
                "seed {seed}"
            );
        }
        drop((executor, bench.arena));
        assert_eq!(
            (bench.mock.findings(), bench.mock.leaks()),
            (vec![], vec![]),
            "seed {seed}"
        );
    }
}

#[test]
fn a_wait_that_another_implies_is_not_queued_and_the_host_never_waits() {
    let (graph, _) = graph_of(
        ["a", "b", "c", "d"].map(|name| tensor(name, 8, Role::Output)),
        &[
            (0, &[], "a"),
            (0, &["a"], "b"),
            (7, &["a", "b"], "c"),
            (7, &["a", "c"], "d"),
        ],
    );
    let bench = Bench::new(0);
    let mut executor = bench.executor(&graph);
    bench.step(&mut executor);
    // One each for the start of the step, for `b`, and for the end.
    assert_eq!(
        [Call::WaitEvent, Call::Synchronize].map(|call| bench.mock.call_count(Some(call))),
        [3, 0]
    );
    let record = executor.recorder().snapshot();
    assert_eq!(
        record
            .launches
            .iter()
            .filter_map(|launch| launch.stream)
            .collect::<Vec<_>>(),
        [0, 0, 1, 1]
    );
}

#[test]
fn a_fully_planned_graph_allocates_nothing_after_its_first_step() {
    for streams in [1, 4] {
        let bench = Bench::new(0);
        let (graph, _) = random_graph(&mut fastrand::Rng::with_seed(1), streams, false);
        let mut executor = bench.executor(&graph);
        executor.step(|_| Ok(())).unwrap();
        let made = || {
            [
                Call::Alloc,
                Call::AllocHost,
                Call::CreateEvent,
                Call::CreateStream,
            ]
            .map(|call| bench.mock.call_count(Some(call)))
        };
        let before = (made(), bench.arena.stats());
        let counted = allocation_counter::measure(|| {
            (0..500).for_each(|_| executor.step(|_| Ok(())).unwrap())
        });
        assert_eq!(
            (counted.count_total, (made(), bench.arena.stats())),
            (0, before)
        );
        assert!(executor.recorder().snapshot().dropped > 0);
    }
}
