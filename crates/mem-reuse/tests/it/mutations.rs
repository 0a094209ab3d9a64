//! Plans that are changed at random are refused exactly when the machine loses something.

use fastrand::Rng;
use kernel_graph::{Graph, TensorId};
use mem_reuse::{
    BodyArea, GraphViolation, Placement, PlanError, Rules, Search, Streams, plan, verify_graph,
};

use crate::machine::execute_every_overlap;
use crate::random_graph::{Features, describe, random_graph, random_rules};

/// Moves a tensor, and with it all that the graph ties to it.
fn move_root(graph: &Graph, placement: &mut Placement, tensor: TensorId, offset: u64) {
    let (root, within) = graph.root(tensor);
    let Some(start) = offset
        .checked_sub(within)
        .filter(|_| placement.tensor(root).is_some())
    else {
        return;
    };
    for (id, _) in graph.tensors().filter(|&(id, _)| graph.root(id).0 == root) {
        placement.set_tensor(id, start + graph.root(id).1);
    }
}

/// Takes a permission, whether or not that is safe.
fn take_permission(graph: &Graph, placement: &mut Placement, rng: &mut Rng) {
    let mut permissions = Vec::new();
    for (id, tensor) in graph.tensors() {
        let in_place = tensor.may_overwrite().iter().map(|&old| (old, 0));
        let places = in_place.chain(tensor.may_view()).chain(tensor.may_lie_in());
        permissions.extend(places.map(|place| (id, place)));
    }
    if let Some((id, (other, within))) = rng.choice(permissions)
        && let Some(offset) = placement.tensor(other)
    {
        move_root(graph, placement, id, offset + within);
    }
}

fn mutate(graph: &Graph, placement: &mut Placement, rng: &mut Rng) {
    let offset = 512 * rng.u64(..=placement.peak_bytes() / 512);
    let (tensor, _) = rng.choice(graph.tensors()).unwrap();
    let (id, kernel) = rng.choice(graph.kernels()).unwrap();
    let rules = placement.rules();
    match rng.u8(..12) {
        0 if kernel.bodies().is_empty() && !kernel.workspaces().is_empty() => {
            placement.set_workspace(id, 0, offset)
        }
        0 if !kernel.bodies().is_empty() => {
            let bodies = placement.body_area(id).unwrap().bodies().to_vec();
            placement.set_body_area(id, BodyArea::new(offset, bodies));
        }
        1 if graph
            .kernels()
            .all(|(_, kernel)| kernel.bodies().is_empty()) =>
        {
            let stricter = [
                rules.with_streams(Streams::AnyOrder),
                rules.with_donate_inputs(false).with_keep_summaries(true),
                rules.with_in_place(false),
                rules.with_concat_parts(false).with_slice_views(false),
            ];
            placement.set_rules(rng.choice(stricter).unwrap());
        }
        2..=4 => move_root(graph, placement, tensor, offset),
        _ => take_permission(graph, placement, rng),
    }
}

/// Every tensor on bytes of its own, as far as the graph allows. Nothing is checked.
fn apart(graph: &Graph, rules: Rules) -> Placement {
    const ROOM: u64 = 10_240;
    let workspaces: usize = graph
        .kernels()
        .map(|(_, kernel)| kernel.workspaces().len())
        .sum();
    let mut placement = Placement::new(
        graph,
        rules,
        ROOM * (graph.tensors().len() + workspaces + 1) as u64,
    );
    for (id, _) in graph.tensors() {
        let (root, within) = graph.root(id);
        if graph[root].role().is_planned() {
            placement.set_tensor(id, 512 + ROOM * root.index() as u64 + within);
        }
    }
    let mut offsets = (graph.tensors().len() as u64..).map(|slot| 512 + ROOM * slot);
    for (id, kernel) in graph.kernels() {
        for (index, offset) in (0..kernel.workspaces().len()).zip(&mut offsets) {
            placement.set_workspace(id, index, offset);
        }
    }
    placement
}

/// Shows the smallest faults, which are the easiest to follow.
fn assert_none(mut faults: Vec<String>) {
    faults.sort_by_key(String::len);
    faults.dedup_by(|a, b| a[..10] == b[..10]);
    let count = faults.len();
    faults.truncate(5);
    assert!(
        faults.is_empty(),
        "{count} faults:\n{}",
        faults.join("\n\n")
    );
}

#[test]
fn a_mutated_plan_is_refused_exactly_when_execution_loses_something() {
    let mut faults = Vec::new();
    let mut verdicts = std::collections::BTreeMap::<String, usize>::new();
    for seed in 0..crate::seeds(2500) {
        let mut rng = Rng::with_seed(seed);
        let kernels = rng.usize(1..9);
        let graph = random_graph(&mut rng, kernels, Features::ALL);
        // Without reuse, a permission that is taken later meets nothing else.
        let rules = random_rules(&mut rng);
        let rules = rules.with_reuse(rules.reuse() && rng.bool());
        let plan = match plan(&graph, rules, &Search::new().effort(0.0)) {
            Ok(plan) => plan,
            Err(error @ PlanError::Unverified(_)) => panic!("seed {seed}: {error}"),
            Err(_) => continue,
        };
        for _ in 0..6 {
            let mut placement = plan.placement().clone();
            for _ in 0..rng.u8(1..4) {
                mutate(&graph, &mut placement, &mut rng);
            }
            let verdict = verify_graph(&graph, &placement);
            // Alignment, adjacency and the peak are a matter of form, which needs no execution.
            if !matches!(verdict, Err(GraphViolation::Misplaced { .. })) {
                let run = execute_every_overlap(&graph, &placement);
                if verdict.is_ok() != run.is_ok() {
                    faults.push(format!(
                        "seed {seed}: {verdict:?}, but {run:?}\n{}",
                        describe(&graph, &placement)
                    ));
                }
            }
            let kind = format!("{verdict:?}");
            *verdicts
                .entry(kind.split(' ').next().unwrap().into())
                .or_default() += 1;
        }
    }
    assert_none(faults);
    assert!(
        verdicts.len() >= 7 && verdicts.values().all(|&count| count > 20),
        "{verdicts:?}"
    );
}

#[test]
fn a_graph_is_refused_for_its_forced_writes_only_if_they_lose_a_value_wherever_tensors_lie() {
    let mut refused = 0;
    let mut faults = Vec::new();
    for seed in 0..crate::seeds(2500) {
        let mut rng = Rng::with_seed(seed);
        let graph = random_graph(&mut rng, 5, Features::ALL);
        let rules = random_rules(&mut rng);
        match plan(&graph, rules, &Search::new().effort(0.0)) {
            Err(PlanError::UnsafeWrite(violation)) => {
                let run = execute_every_overlap(&graph, &apart(&graph, rules));
                if run.is_ok() {
                    faults.push(format!(
                        "seed {seed}: {violation}\n{}",
                        describe(&graph, &apart(&graph, rules))
                    ));
                }
                refused += 1;
            }
            Err(error @ PlanError::Unverified(_)) => panic!("seed {seed}: {error}"),
            _ => {}
        }
    }
    assert_none(faults);
    assert!(refused > 200, "only {refused} were refused");
}
