//! Worked cases with a link to the host.

use kernel_graph::{Graph, GraphBuilder, KernelSpec, Move, Role, Schedule, Step, TensorSpec};
use mem_recompute::{
    FloorCause, Link, Means, Random, RecomputeError, curve, measure_schedule, recompute, schedule,
    verify_schedule,
};
use mem_reuse::{Fit, Search};

use crate::cases::{chain, exact};
use crate::generate;

fn over(bytes_per_second: u64, host_bytes: Option<u64>) -> Means {
    let mut means = Means::default();
    let link = Link::new(bytes_per_second).with_host_bytes(host_bytes);
    means.link.insert(link).latency_seconds = 0.0;
    means
}

fn within(bytes: u64) -> Search {
    Search::new().capacity(bytes)
}

/// Steps such as `k`, and `>t`, `-t` and `<t` for a store, a free and a load.
fn steps(graph: &Graph, text: &str, on_host: &[&str]) -> Schedule {
    let tensor = |name: &str| graph.tensor_named(name).unwrap();
    let step = |word: &str| match word.split_at(1) {
        (">", name) => Step::Move(Move::Store, tensor(name)),
        ("-", name) => Step::Move(Move::Free, tensor(name)),
        ("<", name) => Step::Move(Move::Load, tensor(name)),
        _ => Step::Run(graph.kernel_named(word).unwrap()),
    };
    Schedule {
        steps: text.split(' ').map(step).collect(),
        on_host: on_host.iter().copied().map(tensor).collect(),
    }
}

/// Four kernels of one second. The last updates the weight.
fn small_step() -> Graph {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::sized("x", 1).role(Role::Input));
    let w = graph.tensor(TensorSpec::sized("w", 20).role(Role::Weight));
    let [a, b] = ["a", "b"].map(|name| graph.tensor(TensorSpec::sized(name, 30)));
    let y = graph.tensor(TensorSpec::sized("y", 5).role(Role::Output));
    let kernel = |name| KernelSpec::new(name).seconds(1.0);
    graph.kernel(kernel("f").inputs([x]).outputs([a]));
    graph.kernel(kernel("g").inputs([x]).outputs([b]));
    graph.kernel(kernel("h").inputs([a]).outputs([y]));
    graph.kernel(kernel("u").inputs([w, y]).updates([w]));
    graph.build().unwrap()
}

#[test]
fn the_figures_of_a_schedule_are_those_worked_by_hand() {
    let graph = small_step();
    // `a` leaves from 1 to 4 and is back at 8, and `w` at 10. That leaves again from 11 to 13.
    let schedule = steps(&graph, "f >a -a g <a <w h u >w -w", &["w"]);
    let figures = measure_schedule(&graph, &schedule, Random::Once, over(10, None).link).unwrap();
    assert_eq!(
        (figures.extra_percent, figures.wait_percent),
        (225.0, 225.0)
    );
    assert_eq!((figures.stored_bytes, figures.loaded_bytes), (50, 50));
    assert_eq!((figures.host_peak_bytes, figures.live_bytes), (50, 56));
}

#[test]
fn the_verifier_names_each_wrong_move() {
    let graph = small_step();
    for (text, on_host, complaint) in [
        (
            "f >a -a g h u",
            &[][..],
            "`h` uses `a`, which is not on the device",
        ),
        ("f -a g <a h u", &[], "cannot free `a`, as the host lacks"),
        (
            "f >a g <a h u",
            &[],
            "cannot load `a`, as it is on the device",
        ),
        (
            "f >a -a >a g h u",
            &[],
            "cannot store `a`, as it is not on the device",
        ),
        ("f >a f -a g h u", &[], "cannot free `a`, as the host lacks"),
        (">a f g h u", &[], "has not been made"),
        (">x f g h u", &[], "it is an input"),
        (">w f g h u", &[], "does not start it on the host"),
        ("f g h u >y -y", &[], "last value of `y` on the device"),
        ("f g h u", &["w"], "`u` uses `w`"),
        ("f g h <w u", &["w"], "last value of `w` on the host"),
        ("f g h <w >w u -w", &["w"], "cannot free `w`"),
        ("f g h u", &["w", "w"], "listed twice"),
        ("f g h u", &["a"], "no weight"),
    ] {
        let fault = verify_schedule(&graph, &steps(&graph, text, on_host), Random::Once);
        let message = fault.unwrap_err().to_string();
        assert!(message.contains(complaint), "{text}: {message}");
    }
}

#[test]
fn a_fast_link_hides_every_copy_and_a_slow_one_is_left_alone() {
    let graph = chain(|kernel| kernel);
    let plan = |means| recompute(&graph, exact(), means, &within(700).effort(0.1)).unwrap();
    let fast = plan(over(100, None));
    assert_eq!((fast.fit(), fast.extra_percent()), (Fit::Fits, 0.0));
    assert_eq!(fast.figures().stored_bytes, 700);
    let slow = plan(over(1, None));
    assert!(!slow.schedule().uses_host());
    assert_eq!(slow.extra_percent(), plan(Means::default()).extra_percent());
    let refused = recompute(&graph, exact(), over(0, None), &within(700));
    assert_eq!(refused.unwrap_err(), RecomputeError::NoLink);
}

#[test]
fn a_small_host_sets_the_floor_when_nothing_may_run_again() {
    let graph = chain(|kernel| kernel.once(true));
    let found = schedule(&graph, over(100, Some(300)), &within(1000)).unwrap();
    assert_eq!((found.fit, found.needed_bytes), (Fit::DoesNotFit, 1100));
    assert!(matches!(found.floor.cause, FloorCause::Host(_)));
    assert_eq!(found.floor.total_bytes, 1100);
}

#[test]
fn weights_that_do_not_fit_live_on_the_host() {
    let graph = small_step();
    let found = recompute(&graph, exact(), over(10, None), &within(36)).unwrap();
    assert_eq!((found.fit(), found.plan().weight_bytes()), (Fit::Fits, 0));
    let weight = graph.tensor_named("w").unwrap();
    assert_eq!(found.graph()[weight].role(), Role::Host);
}

#[test]
fn chosen_tensors_are_neither_remade_nor_moved_and_the_order_can_be_kept() {
    for seed in 0..60 {
        let graph = generate::graph(seed, 30, false);
        let mut means = over(3, None);
        means.keeps_order = true;
        let tensors = graph.tensors().map(|(id, _)| id);
        means.never_moved = tensors.clone().filter(|id| id.index() % 2 == 0).collect();
        means.never_remade = tensors.filter(|id| id.index() % 3 == 0).collect();
        let found = schedule(&graph, means.clone(), &within(0).effort(0.1)).unwrap();
        let mut first_runs = Vec::new();
        for &step in &found.schedule.steps {
            match step {
                Step::Move(_, tensor) => assert!(!means.never_moved.contains(&tensor)),
                Step::Run(id) if first_runs.contains(&id) => {
                    let mut outputs = graph[id].outputs().iter();
                    assert!(outputs.all(|output| !means.never_remade.contains(output)));
                }
                Step::Run(id) => first_runs.push(id),
            }
        }
        assert_eq!(first_runs, graph.order());
    }
}

#[test]
fn every_budget_from_the_least_that_is_named_fits() {
    for seed in 0..60 {
        let graph = generate::graph(seed, 30, true);
        let means = over(5, [None, Some(0), Some(25)][seed as usize % 3]);
        let ask = |bytes| schedule(&graph, means.clone(), &within(bytes).effort(0.1));
        // The generator also makes races and lists that contradict each other.
        let Ok(smallest) = ask(0) else { continue };
        let least = smallest.needed_bytes;
        assert!(smallest.floor.total_bytes <= least, "seed {seed}");
        for more in [0, 1, 7] {
            let found = ask(least + more).unwrap();
            assert_eq!(found.fit, Fit::Fits, "seed {seed}");
            let alone = schedule(&graph, Random::Once, &within(least + more).effort(0.1)).unwrap();
            let is_no_worse = found.figures.extra_percent <= alone.figures.extra_percent;
            assert!(is_no_worse || alone.fit != Fit::Fits, "seed {seed}");
        }
    }
}

#[test]
fn the_curve_with_a_link_is_flat_while_the_link_keeps_up() {
    let graph = chain(|kernel| kernel);
    let points = curve(&graph, exact(), over(50, None), &Search::new()).unwrap();
    assert!(
        points[0].extra_percent == 0.0 && points[0].total_bytes <= 1000,
        "{points:?}"
    );
    assert!(
        points.len() >= 4
            && points
                .iter()
                .all(|p| p.extra_percent_bound <= p.extra_percent)
    );
}
