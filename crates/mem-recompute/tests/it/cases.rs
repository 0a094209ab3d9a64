//! Worked cases: the rules, the limits and the answers.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kernel_graph::{DType, Graph, GraphBuilder, KernelSpec, Role, Schedule, TensorSpec};
use mem_recompute::{
    Costs, FloorCause, Random, Recomputation, RecomputeError, curve, recompute, verify_schedule,
};
use mem_reuse::{Cancel, Fit, Profile, Rules, Search};

const LAYERS: usize = 12;

pub(crate) fn exact() -> Rules {
    Rules::new().with_profile(Profile::Exact)
}

/// Forward kernels `f`, a `boundary`, and backward kernels `b` that read views of the activations.
pub(crate) fn chain(forward: impl Fn(KernelSpec) -> KernelSpec) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut saved = vec![graph.tensor(TensorSpec::sized("x", 100).role(Role::Input))];
    for at in 0..LAYERS {
        saved.push(graph.tensor(TensorSpec::sized(format!("a{at}"), 100)));
        let kernel = KernelSpec::new(format!("f{at}")).seconds(1.0);
        graph.kernel(forward(kernel.inputs([saved[at]]).outputs([saved[at + 1]])));
    }
    let forward = (0..LAYERS).map(|at| format!("f{at}"));
    let boundary = graph.kernel(KernelSpec::new("boundary").after(forward).seconds(0.0));
    let mut gradient = graph.tensor(TensorSpec::sized("tangent", 0).role(Role::Input));
    for at in (0..LAYERS).rev() {
        let view = graph.tensor(TensorSpec::sized(format!("s{at}"), 100).view_of(saved[at + 1], 0));
        let role = if at == 0 {
            Role::Output
        } else {
            Role::Intermediate
        };
        let next = graph.tensor(TensorSpec::sized(format!("g{at}"), 100).role(role));
        let viewer = KernelSpec::new(format!("v{at}")).inputs([saved[at + 1]]);
        graph.kernel(viewer.outputs([view]).after([boundary]));
        let kernel = KernelSpec::new(format!("b{at}")).inputs([gradient, view]);
        graph.kernel(kernel.outputs([next]).seconds(2.0));
        gradient = next;
    }
    graph.build().unwrap()
}

fn within(graph: &Graph, bytes: u64, random: Random) -> Recomputation {
    let search = Search::new().capacity(bytes).effort(0.1);
    recompute(graph, exact(), random, &search).unwrap()
}

fn ids(graph: &Graph, names: &str) -> Schedule {
    let id = |name| graph.kernel_named(name).unwrap();
    names.split(' ').map(id).collect()
}

#[test]
fn a_graph_that_fits_is_left_alone() {
    let graph = chain(|kernel| kernel);
    let found = within(&graph, 1500, Random::Once);
    assert_eq!((found.fit(), found.graph()), (Fit::Fits, &graph));
    assert_eq!(found.extra_percent(), 0.0);
}

#[test]
fn no_run_of_a_backward_kernel_crosses_the_boundary() {
    let graph = chain(|kernel| kernel);
    let found = within(&graph, 700, Random::Once);
    assert_eq!(found.fit(), Fit::Fits);
    let names: Vec<_> = found.schedule().runs().map(|id| graph[id].name()).collect();
    let parts: Vec<_> = names.split(|&name| name == "boundary").collect();
    assert_eq!(parts.len(), 2);
    assert_eq!(parts[0].len(), LAYERS);
    assert!(parts[0].iter().all(|name| name.starts_with('f')));
    assert!(found.repeats().all(|id| graph[id].name().starts_with('f')));
    assert!(found.repeats().count() >= 7);
}

#[test]
fn a_kernel_marked_once_never_runs_again() {
    let schedule = within(&chain(|kernel| kernel), 700, Random::Once)
        .schedule()
        .clone();
    let marked_body = || {
        let mut body = GraphBuilder::new();
        body.kernel(KernelSpec::new("count").once(true));
        body.build().unwrap()
    };
    for graph in [
        chain(|kernel| kernel.once(true)),
        chain(|kernel| kernel.body("body", marked_body())),
    ] {
        assert_eq!(within(&graph, 700, Random::Replayed).fit(), Fit::DoesNotFit);
        let violation = verify_schedule(&graph, &schedule, Random::Replayed).unwrap_err();
        assert!(
            violation.to_string().contains("marked `once`"),
            "{violation}"
        );
    }
}

#[test]
fn random_kernels_set_a_floor_unless_they_are_replayed() {
    let graph = chain(|kernel| kernel.random(true));
    let once = within(&graph, 700, Random::Once);
    assert_eq!(
        (once.fit(), once.extra_percent_bound()),
        (Fit::DoesNotFit, None)
    );
    assert!(matches!(once.floor().cause, FloorCause::Unrepeatable(_)));
    assert_eq!(once.floor().bytes, 1400);
    assert_eq!(within(&graph, 700, Random::Replayed).fit(), Fit::Fits);
}

#[test]
fn below_one_kernels_operands_it_does_not_fit() {
    let graph = chain(|kernel| kernel);
    let found = within(&graph, 399, Random::Once);
    assert_eq!((found.fit(), found.floor().bytes), (Fit::DoesNotFit, 400));
    assert!(
        matches!(found.floor().cause, FloorCause::Operands(id) if graph[id].name().starts_with('b'))
    );
    let refused = recompute(&graph, exact(), Random::Once, &Search::new());
    assert_eq!(refused.unwrap_err(), RecomputeError::NoCapacity);
}

#[test]
fn threads_change_nothing_and_progress_is_reported() {
    let graph = chain(|kernel| kernel);
    let reports = Arc::new(AtomicUsize::new(0));
    let [one, four] = [1, 4].map(|threads| {
        let reports = reports.clone();
        let search = Search::new()
            .capacity(600)
            .effort(0.1)
            .threads(NonZeroUsize::new(threads).unwrap())
            .on_progress(move |_| _ = reports.fetch_add(1, Ordering::Relaxed));
        recompute(&graph, exact(), Random::Once, &search).unwrap()
    });
    assert_eq!((one.schedule(), one.plan()), (four.schedule(), four.plan()));
    assert!(reports.load(Ordering::Relaxed) >= 4);
}

#[test]
fn a_cancel_or_a_time_limit_ends_an_endless_search_with_a_legal_answer() {
    let graph = chain(|kernel| kernel);
    let token = Cancel::new();
    token.cancel();
    let endless = Search::new().capacity(500).effort(1e12);
    let limit = Duration::from_millis(50);
    for search in [endless.clone().cancel_on(token), endless.time_limit(limit)] {
        let found = recompute(&graph, exact(), Random::Once, &search).unwrap();
        assert_ne!(found.fit(), Fit::DoesNotFit);
        verify_schedule(&graph, found.schedule(), Random::Once).unwrap();
    }
}

#[test]
fn the_curve_falls_from_the_plain_peak_and_stays_above_its_bound() {
    let points = curve(
        &chain(|kernel| kernel),
        exact(),
        Random::Once,
        &Search::new(),
    )
    .unwrap();
    assert_eq!(
        (points[0].total_bytes, points[0].extra_percent),
        (1400, 0.0)
    );
    assert!(points.len() >= 6, "{points:?}");
    assert!(
        points
            .is_sorted_by(|a, b| a.total_bytes > b.total_bytes && a.extra_percent < b.extra_percent)
    );
    assert!(
        points
            .iter()
            .all(|p| p.extra_percent_bound <= p.extra_percent)
    );
}

#[test]
fn the_verifier_names_each_kind_of_fault() {
    let mut graph = GraphBuilder::new();
    let w = graph.tensor(TensorSpec::sized("w", 8).role(Role::Weight));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| graph.tensor(TensorSpec::sized(name, 8)));
    let new = graph.tensor(TensorSpec::sized("new", 8).overwrites(w));
    graph.kernel(KernelSpec::new("read").inputs([w]).outputs([a]));
    graph.kernel(KernelSpec::new("noise").outputs([b]).random(true));
    graph.kernel(KernelSpec::new("coins").outputs([c]).random(true));
    graph.kernel(
        KernelSpec::new("sum")
            .inputs([b])
            .outputs([d])
            .collective(true),
    );
    graph.kernel(KernelSpec::new("apply").inputs([w]).outputs([new]));
    graph.kernel(KernelSpec::new("print").after(["apply"]));
    let graph = graph.build().unwrap();
    let verdict = |names| verify_schedule(&graph, &ids(&graph, names), Random::Once);
    verdict("noise read coins read sum apply print").unwrap();
    for (schedule, complaint) in [
        ("read noise coins sum apply", "never runs `print`"),
        ("read sum", "`sum` before `noise`"),
        ("read coins", "`coins` before `noise`"),
        ("read print", "`print` before `apply`"),
        ("noise coins coins", "random kernel `coins` again"),
        ("noise sum sum", "it is a collective"),
        ("read apply apply", "it writes in place"),
        ("read apply print print", "it has no output"),
        ("read apply read", "`read` finds other bytes in `w`"),
    ] {
        let message = verdict(schedule).unwrap_err().to_string();
        assert!(message.contains(complaint), "{schedule}: {message}");
    }
}

#[test]
fn missing_times_are_estimated_from_arithmetic_or_bytes() {
    let mut graph = GraphBuilder::new();
    let square = |name| TensorSpec::shaped(name, DType::Float16, [4096, 4096]);
    let x = graph.tensor(square("x").role(Role::Input));
    let [y, z, given] = ["y", "z", "given"].map(|name| graph.tensor(square(name)));
    let product = graph.kernel(
        KernelSpec::new("k0")
            .op("MatMul")
            .inputs([x, x])
            .outputs([y]),
    );
    let relu = graph.kernel(KernelSpec::new("k1").op("Relu").inputs([y]).outputs([z]));
    let timed = graph.kernel(KernelSpec::new("k2").outputs([given]).seconds(0.5));
    let costs = Costs::of(&graph.build().unwrap());
    assert_eq!(
        costs.seconds(product),
        2.0 * 4096.0 * 4096.0 * 4096.0 / 300e12
    );
    assert_eq!(costs.seconds(relu), 4.0 * 4096.0 * 4096.0 / 1.6e12);
    assert_eq!((costs.seconds(timed), costs.estimated_kernels()), (0.5, 2));
}
