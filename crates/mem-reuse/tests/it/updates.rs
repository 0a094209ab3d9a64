//! Races on `updates`, against a comparison of every two kernels.

use std::ops::Range;

use fastrand::Rng;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_reuse::{GraphViolation, Placement, PlanError, Rules, Search, Streams, plan, verify_graph};

/// The whole weight, its halves, and a slice across them.
const SLICES: [Range<u64>; 4] = [0..8, 0..4, 4..8, 2..6];

struct Access {
    slice: usize,
    updates: bool,
    stream: u32,
    after: Option<usize>,
}

fn graph_of(accesses: &[Access]) -> Graph {
    let mut graph = GraphBuilder::new();
    let weight = graph.tensor(TensorSpec::sized("w", 8).role(Role::Weight));
    let views = SLICES.map(|slice| {
        let view = TensorSpec::sized(format!("{slice:?}"), slice.end - slice.start);
        graph.tensor(view.view_of(weight, slice.start))
    });
    for (at, access) in accesses.iter().enumerate() {
        let view = views[access.slice];
        let kernel = KernelSpec::new(format!("k{at}"))
            .stream(access.stream)
            .after(access.after.map(|earlier| format!("k{earlier}")));
        graph.kernel(
            kernel
                .inputs([view])
                .updates(access.updates.then_some(view)),
        );
    }
    graph.build().unwrap()
}

fn precedes(accesses: &[Access], streams: Streams, earlier: usize, later: usize) -> bool {
    let is_edge = |from: usize| {
        accesses[later].after == Some(from)
            || streams == Streams::Single
            || streams == Streams::AsGiven && accesses[from].stream == accesses[later].stream
    };
    (earlier..later).any(|from| {
        is_edge(from) && (from == earlier || precedes(accesses, streams, earlier, from))
    })
}

fn has_race(accesses: &[Access], streams: Streams) -> bool {
    let mut pairs =
        (0..accesses.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    pairs.any(|(earlier, later)| {
        let [a, b] = [earlier, later].map(|at| &SLICES[accesses[at].slice]);
        let conflict = (accesses[earlier].updates || accesses[later].updates)
            && a.start < b.end
            && b.start < a.end;
        conflict && !precedes(accesses, streams, earlier, later)
    })
}

#[test]
fn exactly_the_graphs_with_a_race_are_refused() {
    let mut outcomes = [0; 2];
    for seed in 0..crate::seeds(3000) {
        let mut rng = Rng::with_seed(seed);
        let accesses = Vec::from_iter((0..rng.usize(2..7)).map(|at| Access {
            slice: rng.usize(..SLICES.len()),
            updates: rng.u8(..3) == 0,
            stream: rng.u32(..3),
            after: (at > 0 && rng.bool()).then(|| rng.usize(..at)),
        }));
        let streams = *rng.choice(Streams::ALL).unwrap();
        let rules = Rules::new().with_streams(streams).with_reorder(rng.bool());
        let graph = graph_of(&accesses);
        let expected = has_race(&accesses, streams);
        let verified = verify_graph(&graph, &Placement::new(&graph, rules, 0));
        assert_eq!(verified.is_err(), expected, "seed {seed}");
        match plan(&graph, rules, &Search::new().effort(0.01)) {
            Ok(_) => assert!(!expected, "seed {seed}"),
            Err(PlanError::UnsafeWrite(GraphViolation::UpdateRace { .. })) => {
                assert!(expected, "seed {seed}")
            }
            Err(error) => panic!("seed {seed}: {error}"),
        }
        outcomes[usize::from(expected)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}
