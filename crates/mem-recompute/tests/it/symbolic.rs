//! Runs plans on symbolic bytes, and compares every read with a run in which nothing shares memory.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use fastrand::Rng;
use hashbrown::HashMap;
use kernel_graph::{Graph, KernelId, Move, Role, Step, TensorId};
use mem_recompute::{Link, Means, Random, recompute};
use mem_reuse::{Fit, Placement, Profile, Rules, Search, Streams, plan};

use crate::generate;

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn plain_name(name: &str) -> &str {
    name.split('#').next().unwrap()
}

struct Machine<'a> {
    graph: &'a Graph,
    placement: Option<&'a Placement>,
    memory: HashMap<u64, u64>,
}

impl<'a> Machine<'a> {
    fn new(graph: &'a Graph, placement: Option<&'a Placement>) -> Self {
        let memory = HashMap::new();
        let mut machine = Self {
            graph,
            placement,
            memory,
        };
        for (id, tensor) in graph.tensors() {
            if matches!(tensor.role(), Role::Input | Role::Weight | Role::Host) {
                machine.write(id, (0..).map(|byte| hash((tensor.name(), byte))));
            }
        }
        machine
    }

    fn bytes(&self, tensor: TensorId) -> Range<u64> {
        let (root, offset) = self.graph.root(tensor);
        let apart = ((root.index() as u64 + 1) << 32) + offset;
        let start = self
            .placement
            .and_then(|p| p.tensor(tensor))
            .unwrap_or(apart);
        start..start + self.graph[tensor].bytes()
    }

    fn read(&self, tensor: TensorId) -> Vec<u64> {
        self.bytes(tensor).map(|at| self.memory[&at]).collect()
    }

    fn write(&mut self, tensor: TensorId, values: impl IntoIterator<Item = u64>) {
        self.memory.extend(self.bytes(tensor).zip(values));
    }

    /// Where the host keeps a tensor's copy.
    fn host_bytes(&self, tensor: TensorId) -> Range<u64> {
        let start = (tensor.index() as u64 + 1) << 32;
        start..start + self.graph[tensor].bytes()
    }

    fn shift(&mut self, id: KernelId) {
        match self.graph[id].moves() {
            Some((Move::Store, copy)) => {
                let values = self.read(self.graph.root(self.graph[id].inputs()[0]).0);
                self.memory.extend(self.host_bytes(copy).zip(values));
            }
            Some((Move::Load, copy)) => {
                let values: Vec<_> = self.host_bytes(copy).map(|at| self.memory[&at]).collect();
                self.write(self.graph[id].outputs()[0], values);
            }
            _ => {}
        }
    }

    /// Returns what the kernel read. `original` knows which outputs are copies.
    fn run(&mut self, id: KernelId, original: &Graph) -> u64 {
        let kernel = &self.graph[id];
        let model = &original[original.kernel_named(plain_name(kernel.name())).unwrap()];
        let inputs: Vec<_> = kernel.inputs().iter().map(|&t| self.read(t)).collect();
        let seen = hash((model.name(), &inputs));
        for (index, &bytes) in kernel.workspaces().iter().enumerate() {
            if let Some(start) = self.placement.and_then(|p| p.workspace(id, index)) {
                self.memory.extend((start..start + bytes).map(|at| (at, 0)));
            }
        }
        for &updated in kernel.updates() {
            self.write(updated, (0..).map(|byte| hash((seen, byte))));
        }
        for (&output, &like) in kernel.outputs().iter().zip(model.outputs()) {
            let fresh = (0..).map(|byte| hash((seen, like, byte)));
            let whole = original[model.inputs()[0]].may_lie_in();
            if original[like].may_view().is_some() {
                self.write(output, inputs[0].clone());
            } else if whole.is_some_and(|(whole, _)| whole == like) {
                self.write(output, [&[seen][..], &inputs[0], &[seen]].concat());
            } else if original[like].view_of().is_none() {
                self.write(output, fresh);
            }
        }
        seen
    }
}

/// Some order in which the device could run the kernels.
fn interleaving(graph: &Graph, streams: Streams, rng: &mut Rng) -> Vec<KernelId> {
    let mut left = graph.order().to_vec();
    let mut order = Vec::new();
    while !left.is_empty() {
        let holds_up = |earlier: KernelId, later: KernelId| {
            let copies = graph[earlier].is_copy() || graph[later].is_copy();
            graph[later].waits().contains(&earlier)
                || (streams == Streams::Single && !copies)
                || (streams != Streams::AnyOrder
                    && graph[earlier].stream() == graph[later].stream())
        };
        let ready =
            (0..left.len()).filter(|&at| left[..at].iter().all(|&k| !holds_up(k, left[at])));
        let at = rng.choice(ready.collect::<Vec<_>>()).unwrap();
        order.push(left.remove(at));
    }
    order
}

#[test]
fn every_run_reads_what_it_would_without_recomputation() {
    let [with_repeats, ..] = run_random_plans(|_| None);
    assert!(with_repeats > 100, "only {with_repeats} repeat anything");
}

#[test]
fn every_run_reads_what_it_would_without_offloading() {
    let counts = run_random_plans(|rng| {
        let host_bytes = (rng.u32(..4) == 0).then(|| rng.u64(..60));
        Some(Link::new(rng.u64(2..40)).with_host_bytes(host_bytes))
    });
    assert!(counts.iter().all(|&count| count > 40), "{counts:?}");
}

/// Returns how many plans had repeats, stores, and weights on the host.
fn run_random_plans(link: fn(&mut Rng) -> Option<Link>) -> [usize; 3] {
    let mut counts = [0; 3];
    for seed in 0..700 {
        let mut rng = Rng::with_seed(seed);
        let graph = generate::graph(seed, rng.usize(6..36), true);
        let rules = Rules::new()
            .with_profile(
                rng.choice([Profile::Exact, Profile::Exact, Profile::Ascend])
                    .unwrap(),
            )
            .with_streams(*rng.choice(Streams::ALL).unwrap())
            .with_donate_inputs(rng.bool());
        // The generator also makes races and lists that contradict each other.
        let Ok(plain) = plan(&graph, rules, &Search::new().effort(0.0)) else {
            continue;
        };
        let capacity = plain.weight_bytes() + plain.peak_bytes() * rng.u64(65..98) / 100;
        let random = if rng.bool() {
            Random::Once
        } else {
            Random::Replayed
        };
        let mut means = Means::from(random);
        means.link = link(&mut rng);
        let search = Search::new().capacity(capacity).effort(0.004);
        let found = recompute(&graph, rules, means.clone(), &search);
        let found = found.unwrap_or_else(|error| panic!("seed {seed}: {error:?}"));
        let needed = found.plan().peak_bytes() + found.plan().weight_bytes();
        assert_eq!(found.fit() == Fit::Fits, needed <= capacity, "seed {seed}");
        assert!(found.floor().total_bytes <= needed, "seed {seed}");
        if found.fit() == Fit::Fits {
            let bound = found.extra_percent_bound().unwrap();
            assert!(bound <= found.extra_percent(), "seed {seed}");
        }
        if let Some(link) = means.link {
            let limit = link.host_bytes.unwrap_or(u64::MAX);
            assert!(found.figures().host_bytes <= limit, "seed {seed}");
            let alone = recompute(&graph, rules, random, &search).unwrap();
            if alone.fit() == Fit::Fits {
                assert_eq!(found.fit(), Fit::Fits, "seed {seed}");
                assert!(
                    found.extra_percent() <= alone.extra_percent(),
                    "seed {seed}"
                );
            }
        }
        if *found.graph() == graph {
            continue;
        }
        counts[0] += usize::from(found.repeats().next().is_some());
        counts[1] += usize::from(found.figures().stored_bytes > 0);
        counts[2] += usize::from(!found.schedule().on_host.is_empty());

        let mut reference = Machine::new(&graph, None);
        let order = graph.order().iter();
        let expected: HashMap<_, _> = order.map(|&id| (id, reference.run(id, &graph))).collect();
        let mut machine = Machine::new(found.graph(), Some(found.plan().placement()));
        for run in interleaving(found.graph(), rules.streams(), &mut rng) {
            match found.schedule().steps[run.index()] {
                Step::Run(id) => assert_eq!(machine.run(run, &graph), expected[&id], "seed {seed}"),
                Step::Move(..) => machine.shift(run),
            }
        }
        let lasts = |role| matches!(role, Role::Output | Role::Weight);
        for (id, _) in graph.tensors().filter(|(_, t)| lasts(t.role())) {
            assert_eq!(machine.read(id), reference.read(id), "seed {seed}");
        }
    }
    counts
}
