//! Random graphs: plans are safe when executed, bounds are exact, and the verifier misses no race.

use fastrand::Rng;
use kernel_graph::{Graph, GraphBuilder, KernelId, KernelSpec, Role, TensorSpec};
use mem_reuse::{
    Placement, Plan, PlanError, Profile, RefCounts, Rules, Search, Streams, plan, verify_graph,
};

use crate::machine::{execute, execute_every_overlap};
use crate::random_graph::{Features, random_graph, random_rules};

fn quick() -> Search {
    Search::new()
        .effort(0.01)
        .threads(std::num::NonZeroUsize::MIN)
}

fn is_the_graphs_fault(error: &PlanError) -> bool {
    match error {
        PlanError::InBody { error, .. } => is_the_graphs_fault(error),
        _ => matches!(
            error,
            PlanError::UnsafeWrite(_) | PlanError::Contiguity { .. }
        ),
    }
}

fn planned(seed: u64, rng: &mut Rng) -> Option<(Graph, Plan)> {
    let kernels = rng.usize(1..24);
    let demands = rng.bool();
    let graph = random_graph(
        rng,
        kernels,
        Features {
            demands,
            ..Features::ALL
        },
    );
    let rules = random_rules(rng);
    match plan(&graph, rules, &quick()) {
        Ok(plan) => Some((graph, plan)),
        Err(error) if demands && is_the_graphs_fault(&error) => None,
        Err(error) => panic!("seed {seed}: {error}"),
    }
}

#[test]
fn every_read_sees_its_producers_bytes_under_random_interleavings() {
    let mut used = [0; 5];
    for seed in 0..crate::seeds(2500) {
        let mut rng = Rng::with_seed(seed);
        let Some((graph, plan)) = planned(seed, &mut rng) else {
            continue;
        };
        for _ in 0..6 {
            execute(&graph, plan.placement(), &mut rng)
                .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        }
        if graph.kernels().len() <= 10 {
            execute_every_overlap(&graph, plan.placement())
                .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        }
        assert!(plan.lower_bound_bytes() <= plan.peak_bytes(), "seed {seed}");
        assert!(
            plan.peak_bytes() <= plan.given_order_peak_bytes().unwrap_or(u64::MAX),
            "seed {seed}"
        );
        let at = |tensor| plan.placement().tensor(tensor);
        for (id, tensor) in graph
            .tensors()
            .filter(|(id, tensor)| tensor.bytes() > 0 && at(*id).is_some())
        {
            let lies_in = |place: Option<(_, u64)>| {
                place.is_some_and(|(base, offset)| at(base).map(|base| base + offset) == at(id))
            };
            let is_in_place = tensor.may_overwrite().iter().any(|&old| at(old) == at(id));
            let in_collective = tensor
                .producer()
                .is_some_and(|kernel| graph[kernel].is_collective());
            let features = [
                is_in_place,
                lies_in(tensor.may_view()),
                lies_in(tensor.may_lie_in()),
                tensor.overwrites().is_some(),
                in_collective,
            ];
            used.iter_mut()
                .zip(features)
                .for_each(|(count, is_used)| *count += usize::from(is_used));
        }
    }
    assert!(
        used.iter().all(|&count| count > 50),
        "some feature was hardly planned: {used:?}"
    );
}

#[test]
fn a_hasty_bound_is_below_every_better_plan() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let Some((graph, better)) = planned(seed, &mut rng) else {
            continue;
        };
        let rules = better.placement().rules();
        // A longer search also tries other orders, for which the bound makes no claim.
        if rules.reorder() {
            continue;
        }
        let hasty = plan(&graph, rules, &quick().effort(0.0)).unwrap();
        assert!(
            hasty.lower_bound_bytes() <= better.peak_bytes(),
            "seed {seed}"
        );
    }
}

#[test]
fn no_switch_gives_a_plan_below_the_bound() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let graph = random_graph(
            &mut rng,
            12,
            Features {
                demands: false,
                ..Features::ALL
            },
        );
        let rules = random_rules(&mut rng).with_reorder(false);
        let bound = plan(&graph, rules, &quick()).unwrap().lower_bound_bytes();
        for fewer in [
            rules.with_in_place(false),
            rules.with_concat_parts(false),
            rules.with_slice_views(false),
        ] {
            assert!(
                bound <= plan(&graph, fewer, &quick()).unwrap().peak_bytes(),
                "seed {seed}: {fewer:?}"
            );
        }
    }
}

/// Reuse by position in the file, as if there were one stream, is how MindSpore's old planner raced.
#[test]
fn the_machine_and_the_verifier_catch_reuse_by_file_position() {
    let mut graph = GraphBuilder::new();
    let [a, b] = ["A", "B"].map(|name| graph.tensor(TensorSpec::sized(name, 512)));
    graph.kernel(KernelSpec::new("k0").outputs([a]));
    graph.kernel(KernelSpec::new("k1").stream(1).inputs([a]));
    graph.kernel(KernelSpec::new("k2").outputs([b]));
    let graph = graph.build().unwrap();
    let rules = Rules::new().with_profile(Profile::Aligned);
    let mut old = Placement::new(&graph, rules, 512);
    old.set_tensor(a, 0);
    old.set_tensor(b, 0);
    let faults: Vec<String> = (0..20)
        .filter_map(|seed| execute(&graph, &old, &mut Rng::with_seed(seed)).err())
        .collect();
    assert!(
        faults.contains(&"k1 saw other bytes in A".to_owned()),
        "{faults:?}"
    );
    let violation = verify_graph(&graph, &old).unwrap_err().to_string();
    assert!(
        violation.contains("`k1`, which uses the first, is not ordered before `k2`"),
        "{violation}"
    );
    assert_eq!(plan(&graph, rules, &quick()).unwrap().peak_bytes(), 1024);
}

/// For each kernel, the set of those that finish before it starts.
fn ancestors(graph: &Graph, streams: Streams) -> Vec<u128> {
    let mut sets: Vec<u128> = Vec::new();
    for (id, kernel) in graph.kernels() {
        let is_direct = |(other, earlier): &(KernelId, &kernel_graph::Kernel)| {
            kernel.waits().contains(other)
                || (*other < id
                    && streams == Streams::AsGiven
                    && earlier.stream() == kernel.stream())
        };
        sets.push(
            graph
                .kernels()
                .filter(is_direct)
                .fold(0, |set, (other, _)| {
                    set | sets[other.index()] | 1 << other.index()
                }),
        );
    }
    sets
}

fn heaviest_clique(
    weights: &[u64],
    conflict: &dyn Fn(usize, usize) -> bool,
    candidates: &[usize],
) -> u64 {
    let Some((&first, rest)) = candidates.split_first() else {
        return 0;
    };
    let neighbours: Vec<usize> = rest
        .iter()
        .copied()
        .filter(|&other| conflict(first, other))
        .collect();
    let with = weights[first] + heaviest_clique(weights, conflict, &neighbours);
    if neighbours.len() == rest.len() {
        with
    } else {
        with.max(heaviest_clique(weights, conflict, rest))
    }
}

#[test]
fn the_bound_is_the_heaviest_set_of_buffers_that_all_conflict() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let graph = random_graph(
            &mut rng,
            14,
            Features {
                streams: 5,
                demands: false,
                permissions: false,
            },
        );
        let streams = if seed % 2 == 0 {
            Streams::AsGiven
        } else {
            Streams::AnyOrder
        };
        let before = ancestors(&graph, streams);
        // Size, the set of kernels before its writer, and the set of kernels that touch it.
        let mut buffers: Vec<(u64, u128, u128)> = Vec::new();
        for (_, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.role().is_planned())
        {
            let touches = tensor
                .readers()
                .iter()
                .chain(&tensor.producer())
                .fold(0, |set, kernel| set | 1 << kernel.index());
            let touches = if tensor.role() == Role::Intermediate {
                touches
            } else {
                u128::MAX
            };
            buffers.push((
                tensor.bytes(),
                tensor.producer().map_or(0, |kernel| before[kernel.index()]),
                touches,
            ));
        }
        for (id, kernel) in graph.kernels() {
            buffers.extend(
                kernel
                    .workspaces()
                    .iter()
                    .map(|&bytes| (bytes, before[id.index()], 1 << id.index())),
            );
        }
        let conflict = |a: usize, b: usize| {
            buffers[a].2 & !buffers[b].1 != 0 && buffers[b].2 & !buffers[a].1 != 0
        };
        let weights: Vec<u64> = buffers.iter().map(|buffer| buffer.0).collect();
        let expected =
            heaviest_clique(&weights, &conflict, &(0..weights.len()).collect::<Vec<_>>());
        let rules = Rules::new()
            .with_profile(Profile::Exact)
            .with_streams(streams);
        assert_eq!(
            plan(&graph, rules, &Search::new().effort(0.0))
                .unwrap()
                .lower_bound_bytes(),
            expected,
            "seed {seed}"
        );
    }
}

/// Thousands of chains are more than the clocks track, and more than the verifier takes one by one.
#[test]
fn a_very_wide_graph_is_planned_safely_and_a_race_in_it_is_found() {
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(TensorSpec::sized("x", 512).role(Role::Input));
    let mut twigs = Vec::new();
    for layer in 0..4000 {
        let [trunk, twig] = ["trunk", "twig"]
            .map(|name| graph.tensor(TensorSpec::sized(format!("{name}{layer}"), 512)));
        let next = graph.tensor(TensorSpec::sized(format!("next{layer}"), 512));
        graph.kernel(
            KernelSpec::new(format!("a{layer}"))
                .inputs([last])
                .outputs([trunk]),
        );
        graph.kernel(
            KernelSpec::new(format!("b{layer}"))
                .inputs([last])
                .outputs([twig]),
        );
        graph.kernel(
            KernelSpec::new(format!("c{layer}"))
                .inputs([trunk])
                .outputs([next]),
        );
        twigs.push(twig);
        last = next;
    }
    let graph = graph.build().unwrap();
    let plan = plan(
        &graph,
        Rules::new()
            .with_profile(Profile::Aligned)
            .with_streams(Streams::AnyOrder),
        &quick(),
    )
    .unwrap();
    // Nothing waits for a twig, so it and its input stay; the trunk tensors share.
    assert!(
        plan.peak_bytes() <= 512 * (2 * 4000 + 4),
        "{}",
        plan.peak_bytes()
    );
    let mut broken = plan.placement().clone();
    broken.set_tensor(twigs[3999], broken.tensor(twigs[1000]).unwrap());
    assert!(
        verify_graph(&graph, &broken)
            .unwrap_err()
            .to_string()
            .contains("not ordered before")
    );
}

#[test]
fn the_counter_frees_each_tensor_once_and_after_its_last_use() {
    for seed in 0..200 {
        let graph = random_graph(&mut Rng::with_seed(seed), 20, Features::ALL);
        let counts = RefCounts::new(&graph, Rules::new());
        let mut counter = counts.counter();
        let last_use = |root| {
            let uses = |kernel: &&KernelId| {
                graph[**kernel]
                    .inputs()
                    .iter()
                    .chain(graph[**kernel].outputs())
                    .any(|&t| graph.root(t).0 == root)
            };
            graph.order().iter().rfind(uses).copied()
        };
        let roots = graph
            .tensors()
            .filter(|(id, tensor)| tensor.base().is_none() && counts.get(*id).is_some());
        let expected: Vec<_> = roots.map(|(id, _)| (id, last_use(id).unwrap())).collect();
        for _ in 0..2 {
            let mut freed = Vec::new();
            graph
                .order()
                .iter()
                .for_each(|&kernel| counter.finish(kernel, |tensor| freed.push((tensor, kernel))));
            freed.sort();
            assert_eq!(freed, expected, "seed {seed}");
            counter.reset();
        }
    }
}
