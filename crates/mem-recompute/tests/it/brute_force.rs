//! The least extra time of small graphs, by a shortest path over what has run and what is alive.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashSet;
use kernel_graph::{Graph, Kernel, KernelId, Role, TensorId};
use mem_recompute::{Costs, Link, Means, Random, recompute, schedule};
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

/// The link moves a byte in a whole number of these.
const TICKS_PER_SECOND: u16 = 8;
const MOST_TENSORS: usize = 14;

/// Where everything is. Times count from now.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct State {
    has_run: u32,
    device: u32,
    host: u32,
    out: u16,
    back: u16,
    /// When the copy of each tensor that is under way ends.
    stored: [u16; MOST_TENSORS],
    arrival: [u16; MOST_TENSORS],
}

impl State {
    fn after(mut self, ticks: u16) -> Self {
        let links = [&mut self.out, &mut self.back];
        for time in (self.stored.iter_mut().chain(&mut self.arrival)).chain(links) {
            *time = time.saturating_sub(ticks);
        }
        self
    }
}

/// Tries every order of runs, stores, frees and loads. No kernel here writes in place.
fn least_extra_ticks(graph: &Graph, capacity: u64, speed: u16) -> Option<u16> {
    let with_role = |role| set(graph.tensors().filter(|t| t.1.role() == role).map(|t| t.0));
    let [weight, input, outputs] = [Role::Weight, Role::Input, Role::Output].map(with_role);
    let fits = |device: u32, scratch: u64| {
        let held = (graph.tensors()).filter(|(id, _)| device >> id.index() & 1 == 1);
        held.map(|(_, tensor)| tensor.bytes()).sum::<u64>() + scratch <= capacity
    };
    // With room on the host, nothing else can make it impossible, and finding that out would take long.
    let operands = |k: &Kernel| set(k.inputs().iter().chain(k.outputs()).copied());
    let is_too_large =
        |(_, k): (_, &Kernel)| !fits(operands(k) | input, k.workspaces().iter().sum());
    if graph.kernels().any(is_too_large) || !fits(outputs | input, 0) {
        return None;
    }
    let read = graph.kernels().flat_map(|(_, kernel)| kernel.inputs());
    let useful = outputs | set(read.copied());
    let start = |device, host| State {
        device,
        host,
        ..State::default()
    };
    let starts = [start(input | weight, 0), start(input, weight)];
    let mut queue: BinaryHeap<_> = starts.map(|state| (Reverse(0), state)).into();
    let mut seen = HashSet::new();
    while let Some((Reverse(ticks), state)) = queue.pop() {
        if state.has_run.count_ones() as usize == graph.kernels().len()
            && state.device & outputs == outputs
            && state.out.max(state.back) == 0
        {
            return Some(ticks);
        }
        if !seen.insert(state) {
            continue;
        }
        let mut reach = |next: State, extra: u16| {
            if !seen.contains(&next) {
                queue.push((Reverse(ticks + extra), next));
            }
        };
        let rest = state.out.max(state.back);
        reach(state.after(rest), rest);
        for (id, tensor) in graph.tensors() {
            let (at, bit) = (id.index(), set([id]));
            let copy = tensor.bytes() as u16 * TICKS_PER_SECOND / speed;
            let mut next = state;
            if bit == input || (bit == weight && state.host & weight == 0) {
                continue;
            } else if state.device & bit != 0 {
                let wait = state.stored[at].max(state.arrival[at]);
                next.device &= !bit;
                reach(next.after(wait), wait);
                if state.host & bit == 0 {
                    next = state;
                    next.host |= bit;
                    next.out += copy;
                    next.stored[at] = next.out;
                    reach(next, 0);
                }
            } else if state.host & bit != 0 && fits(state.device | bit, 0) {
                next.device |= bit;
                next.back += copy;
                next.arrival[at] = next.back;
                reach(next, 0);
            }
        }
        let has_run = |id: KernelId| state.has_run >> id.index() & 1 == 1;
        let next_random = (graph.kernels()).find(|(id, k)| k.is_random() && !has_run(*id));
        for (id, kernel) in graph.kernels() {
            let reads = set(kernel.inputs().iter().copied());
            let makes = set(kernel.outputs().iter().copied());
            let is_in_flight =
                |t: &TensorId| state.stored[t.index()].max(state.arrival[t.index()]) > 0;
            if state.device & reads == reads
                && !kernel.outputs().iter().any(is_in_flight)
                && fits(state.device | makes, kernel.workspaces().iter().sum())
                && (!kernel.is_random() || next_random.is_some_and(|(next, _)| next == id))
            {
                let arrivals = kernel.inputs().iter().map(|t| state.arrival[t.index()]);
                let wait = arrivals.max().unwrap_or(0);
                let takes = kernel.seconds().unwrap() as u16 * TICKS_PER_SECOND;
                let mut next = state.after(wait + takes);
                next.has_run |= 1 << id.index();
                next.device |= makes & useful;
                next.host &= !makes;
                reach(next, wait + u16::from(has_run(id)) * takes);
            }
        }
    }
    None
}

#[test]
fn with_a_link_bounds_hold_and_the_search_nearly_always_finds_the_optimum() {
    let rules = Rules::new().with_profile(Profile::Exact);
    let mut possible = 0;
    let mut optimal = 0;
    let mut with_stores = 0;
    for seed in 0..400 {
        let graph = generate::graph(seed, 5, false);
        let plain = plan(&graph, rules, &Search::new()).unwrap();
        let capacity = (plain.peak_bytes() + plain.weight_bytes()) * (75 + seed % 22) / 100;
        let speed = [2, 4, 8][seed as usize % 3];
        let mut means = Means::default();
        let link = means.link.insert(Link::new(speed.into()));
        link.latency_seconds = 0.0;
        let found = schedule(&graph, means, &Search::new().capacity(capacity)).unwrap();
        let Some(least) = least_extra_ticks(&graph, capacity, speed) else {
            assert_ne!(found.fit, Fit::Fits, "seed {seed}");
            continue;
        };
        let least = Costs::of(&graph).percent(f64::from(least) / f64::from(TICKS_PER_SECOND));
        assert_eq!(found.fit, Fit::Fits, "seed {seed}");
        assert!(found.extra_percent_bound <= least, "seed {seed}");
        assert!(found.figures.extra_percent > least - 1e-9, "seed {seed}");
        possible += 1;
        optimal += usize::from(found.figures.extra_percent < least + 1e-9);
        with_stores += usize::from(found.figures.stored_bytes > 0);
    }
    println!("{optimal} of {possible} are optimal, and {with_stores} store something");
    assert!(with_stores > 30 && optimal * 100 >= possible * 97);
}
