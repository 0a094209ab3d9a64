//! Weights that have copies.

use std::panic::{AssertUnwindSafe, catch_unwind};

use device_abstraction::mock::{Call, Fault};
use kernel_graph::Role::{Intermediate, Output, Weight};
use kernel_graph::{Graph, TensorId};
use mem_executor::Executor;
use mem_reuse::Rules;
use tensor_copy_store::{CopyStore, Replica};

use crate::{Bench, assert_refused, graph_of, tensor};

fn optimiser() -> (Graph, TensorId) {
    let tensors = [
        tensor("w", 2, Weight),
        tensor("new", 2, Intermediate).overwrites("w"),
    ];
    let (graph, [w, _]) = graph_of(tensors, &[(0, &["w"], "new")]);
    (graph, w)
}

/// An optimiser whose weight is a copy of a master that holds 5.
fn with_master(bench: &Bench) -> (Executor, TensorId, Replica) {
    let (graph, w) = optimiser();
    let master = Replica::on_host("master", vec![5; 2]);
    let mut executor = bench.executor(&graph);
    let on_card = executor.replica(w).unwrap();
    executor.copy_store().insert(&on_card, &master).unwrap();
    (executor, w, master)
}

#[test]
fn a_weight_starts_from_its_master_and_keeps_its_identity_in_a_layout() {
    let store = CopyStore::with_converter(|conversion| {
        conversion.target.fill(conversion.source[0]);
        Ok(())
    });
    let bench = Bench::new(0);
    let (graph, w) = optimiser();
    let mut executor = bench.lay(Executor::builder().copy_store(&store), &graph, Rules::new());
    let master = Replica::on_host("master", vec![5])
        .in_layout("NCHW")
        .unwrap();
    store
        .insert(
            &executor.replica(w).unwrap().in_layout("NC1HWC0").unwrap(),
            &master,
        )
        .unwrap();
    (0..3).for_each(|_| bench.step(&mut executor));
    assert_eq!(
        (executor.read(w).unwrap(), master.to_vec().unwrap()),
        (vec![8; 2], vec![8])
    );
}

#[test]
fn tied_weights_are_refreshed_at_the_writers_place_in_the_order() {
    let (graph, [w, v, _, _, before, after]) = graph_of(
        [
            tensor("w", 1, Weight),
            tensor("v", 1, Weight),
            tensor("new", 1, Intermediate).overwrites("w"),
            tensor("other", 1, Output),
            tensor("before", 1, Output),
            tensor("after", 1, Output),
        ],
        &[
            (0, &[], "other"),
            (2, &["v"], "before"),
            (1, &["w"], "new"),
            (3, &["v"], "after"),
        ],
    );
    for seed in 0..40 {
        let bench = Bench::new(seed);
        let mut executor = bench.executor(&graph);
        let [original, copy] = [w, v].map(|weight| executor.replica(weight).unwrap());
        executor.copy_store().insert(&copy, &original).unwrap();
        executor.write(w, &[10]).unwrap();
        (0..2).for_each(|_| bench.step(&mut executor));
        assert_eq!(
            [before, after, v].map(|tensor| executor.read(tensor).unwrap()[0]),
            [12, 13, 12]
        );
        bench.mock.check().unwrap();
    }
}

#[test]
fn an_update_that_was_queued_before_a_failure_leaves_the_copies_stale() {
    for panics in [false, true] {
        let bench = Bench::new(0);
        let (mut executor, w, master) = with_master(&bench);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            executor.step(|launch| {
                bench.add_one(launch)?;
                if panics {
                    panic!("in the framework")
                } else {
                    Err("in the second half".into())
                }
            })
        }));
        assert!(!matches!(outcome, Ok(Ok(()))) && master.is_stale());
        assert_eq!(executor.copy_store().refresh(&master).unwrap(), 1);
        assert_eq!(
            [executor.read(w).unwrap(), master.to_vec().unwrap()],
            [[6; 2]; 2]
        );
    }
}

#[test]
fn a_write_from_outside_a_step_reaches_the_copies_or_leaves_them_stale() {
    let bench = Bench::new(0);
    let (mut executor, w, master) = with_master(&bench);
    executor.set_size(w, 1).unwrap();
    assert_refused(executor.mark_written(w), "`w` is part of a stale replica");
    executor.set_size(w, 2).unwrap();
    executor
        .stream()
        .fill(&executor.addresses().buffer(w).unwrap(), 9)
        .unwrap();
    executor.mark_written(w).unwrap();
    assert_eq!(master.to_vec().unwrap(), [9; 2]);
    bench.mock.inject(Some(Call::Copy), 0, Fault::Driver);
    assert!(executor.write(w, &[1; 2]).is_err() && master.is_stale());
}
