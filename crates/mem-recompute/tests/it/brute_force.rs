//! The least extra time of small graphs, by a shortest path over what has run and what is alive.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashSet;
use kernel_graph::{Graph, Role, TensorId};
use mem_recompute::{Random, recompute};
use mem_reuse::{Fit, Profile, Rules, Search, plan};

use crate::generate;

fn set(tensors: impl IntoIterator<Item = TensorId>) -> u32 {
    tensors.into_iter().fold(0, |set, id| set | 1 << id.index())
}

fn least_extra_seconds(graph: &Graph, budget: u64) -> Option<u64> {
    let with_role = |role| set(graph.tensors().filter(|t| t.1.role() == role).map(|t| t.0));
    let given = with_role(Role::Weight) | with_role(Role::Input);
    let outputs = with_role(Role::Output);
    let bytes = |alive: u32| -> u64 {
        let held = graph
            .tensors()
            .filter(|(id, _)| alive >> id.index() & 1 == 1);
        held.filter(|(_, t)| t.role() != Role::Weight)
            .map(|(_, t)| t.bytes())
            .sum()
    };
    let mut seen = HashSet::new();
    let mut queue = BinaryHeap::from([Reverse((0, 0u32, given))]);
    while let Some(Reverse((seconds, has_run, alive))) = queue.pop() {
        if has_run.count_ones() as usize == graph.kernels().len() && alive & outputs == outputs {
            return Some(seconds);
        }
        if !seen.insert((has_run, alive)) {
            continue;
        }
        let dropped = graph.tensors().map(|(id, _)| alive & !set([id]) | given);
        queue.extend(
            dropped
                .filter(|&less| less != alive)
                .map(|less| Reverse((seconds, has_run, less))),
        );
        let next_random = graph
            .kernels()
            .find(|(id, k)| k.is_random() && has_run >> id.index() & 1 == 0);
        for (id, kernel) in graph.kernels() {
            let reads = set(kernel.inputs().iter().copied());
            let after = alive | set(kernel.outputs().iter().copied());
            if alive & reads == reads
                && bytes(after) + kernel.workspaces().iter().sum::<u64>() <= budget
                && (!kernel.is_random() || next_random.is_some_and(|(next, _)| next == id))
            {
                let extra = u64::from(has_run >> id.index() & 1) * kernel.seconds().unwrap() as u64;
                queue.push(Reverse((seconds + extra, has_run | 1 << id.index(), after)));
            }
        }
    }
    None
}

#[test]
fn bounds_hold_and_the_search_nearly_always_finds_the_optimum() {
    let rules = Rules::new().with_profile(Profile::Exact);
    let mut possible = 0;
    let mut optimal = 0;
    for seed in 0..400 {
        let graph = generate::graph(seed, 9, false);
        let plain = plan(&graph, rules, &Search::new()).unwrap();
        let budget = plain.peak_bytes() * (80 + seed % 18) / 100;
        let search = Search::new()
            .capacity(budget + plain.weight_bytes())
            .effort(0.4);
        let found = recompute(&graph, rules, Random::Once, &search).unwrap();
        let Some(least) = least_extra_seconds(&graph, budget) else {
            assert_ne!(found.fit(), Fit::Fits, "seed {seed}");
            continue;
        };
        let least = found.costs().percent(least as f64);
        assert_ne!(found.fit(), Fit::DoesNotFit, "seed {seed}");
        assert!(found.extra_percent_bound().unwrap() <= least, "seed {seed}");
        possible += 1;
        if found.fit() == Fit::Fits {
            assert!(found.extra_percent() >= least, "seed {seed}");
            optimal += usize::from(found.extra_percent() == least);
        }
    }
    println!("{optimal} of {possible} are optimal");
    assert!(possible > 100 && optimal * 100 >= possible * 97);
}
