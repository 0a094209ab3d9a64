//! The kernel order against every legal order.

use fastrand::Rng;
use kernel_graph::{Graph, GraphBuilder, KernelId, KernelSpec, Role, TensorSpec};
use mem_reuse::{Profile, Rules, Search, Streams, plan};

use crate::random_graph::{Features, random_graph};

fn rules() -> Rules {
    Rules::new()
        .with_profile(Profile::Exact)
        .with_streams(Streams::Single)
        .with_reorder(true)
}

/// The least max load over all ways to finish `done`.
fn least_load(graph: &Graph, done: &mut Vec<KernelId>) -> u64 {
    let ready = graph.kernels().filter(|(id, kernel)| {
        !done.contains(id) && kernel.waits().iter().all(|wait| done.contains(wait))
    });
    let ready: Vec<KernelId> = ready.map(|(id, _)| id).collect();
    let via = |next: KernelId| {
        let is_alive = |tensor: &kernel_graph::Tensor| {
            let is_made = tensor
                .producer()
                .is_none_or(|producer| producer == next || done.contains(&producer));
            let is_needed = tensor.role() != Role::Intermediate
                || tensor.producer() == Some(next)
                || tensor.readers().iter().any(|r| !done.contains(r));
            tensor.role() != Role::Weight && is_made && is_needed
        };
        let load = graph
            .tensors()
            .filter(|(_, t)| is_alive(t))
            .map(|(_, t)| t.bytes())
            .chain(graph[next].workspaces().iter().copied())
            .sum::<u64>();
        done.push(next);
        let rest = least_load(graph, done);
        done.pop();
        load.max(rest)
    };
    ready.into_iter().map(via).min().unwrap_or(0)
}

#[test]
fn small_graphs_get_the_best_order() {
    let mut improved = 0;
    for seed in 0..250 {
        let graph = random_graph(
            &mut Rng::with_seed(seed),
            8,
            Features {
                streams: 1,
                demands: false,
                permissions: false,
            },
        );
        let plan = plan(&graph, rules(), &Search::new()).unwrap();
        assert_eq!(
            plan.peak_bytes(),
            least_load(&graph, &mut Vec::new()),
            "seed {seed}"
        );
        improved += usize::from(plan.peak_bytes() < plan.given_order_peak_bytes().unwrap());
    }
    assert!(improved > 50, "only {improved} orders changed");
}

/// `big` is made early and read late, so its maker would best wait, unless `change` ties it down.
fn order_with(change: impl Fn(&str, KernelSpec) -> KernelSpec, overwrite: bool) -> Vec<String> {
    let mut graph = GraphBuilder::new();
    graph.tensor(TensorSpec::sized("w", 8).role(Role::Weight));
    graph.tensor(TensorSpec::sized("big", 100));
    graph.tensor(if overwrite {
        TensorSpec::sized("small", 8).overwrites("w")
    } else {
        TensorSpec::sized("small", 8)
    });
    graph.kernel(change(
        "early",
        KernelSpec::new("early").inputs(["w"]).outputs(["big"]),
    ));
    graph.kernel(change(
        "heavy",
        KernelSpec::new("heavy")
            .inputs(["w"])
            .outputs(["small"])
            .workspaces([1000]),
    ));
    graph.kernel(KernelSpec::new("last").inputs(["big", "small"]));
    let graph = graph.build().unwrap();
    plan(&graph, rules(), &Search::new())
        .unwrap()
        .placement()
        .order()
        .iter()
        .map(|&id| graph[id].name().to_owned())
        .collect()
}

#[test]
fn events_collectives_and_modifications_keep_their_order() {
    let kept = ["early", "heavy", "last"];
    assert_eq!(
        order_with(|_, spec| spec, false),
        ["heavy", "early", "last"]
    );
    assert_eq!(order_with(|_, spec| spec, true), kept);
    assert_eq!(order_with(|_, spec| spec.collective(true), false), kept);
    assert_eq!(
        order_with(
            |name, spec| spec.after((name == "heavy").then_some("early")),
            false
        ),
        kept
    );
    assert_eq!(
        order_with(
            |name, spec| spec.updates((name == "heavy").then_some("w")),
            false
        ),
        kept
    );
    assert_eq!(
        order_with(
            |name, spec| spec.updates((name == "early").then_some("w")),
            false
        ),
        kept
    );
}
