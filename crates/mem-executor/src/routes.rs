//! Mapping a graph's streams onto the few of a device, and the events between them.
//!
//! A *lane* is the index of a device stream in `Executor::streams`; a graph may name many more streams.
//! Kernels are queued in the plan's order, so putting two streams on one lane only adds ordering.

use std::collections::HashMap;

use kernel_graph::{Graph, KernelId};
use mem_reuse::Streams;

/// Streams from here up are not the graph's: each holds one kernel that may run on any lane.
const SCATTERED: u64 = 1 << 32;

/// Where one kernel is queued, what it waits for first, and what is recorded after it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub(crate) lane: usize,
    pub(crate) waits: Vec<usize>,
    pub(crate) signal: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Routes {
    /// By position in the order.
    pub(crate) routes: Vec<Route>,
    pub(crate) lanes: usize,
    pub(crate) events: usize,
}

/// `positions` gives each kernel's place in `order`, where it follows all that it waits for.
pub(crate) fn route(
    graph: &Graph,
    order: &[KernelId],
    positions: &[usize],
    mode: Streams,
    most: usize,
) -> Routes {
    let earlier = |position: usize| {
        graph[order[position]]
            .waits()
            .iter()
            .map(|wait| positions[wait.index()])
    };
    let lane_of = assign(&streams(graph, order, mode), most, earlier);
    let lanes = lane_of.iter().max().map_or(1, |last| last + 1);

    // A clock holds, for each lane, one more than the last position there that is known to come first.
    let mut lane_clocks = vec![vec![0; lanes]; lanes];
    let mut clocks = Vec::<Vec<usize>>::new();
    let mut awaited = Vec::new();
    let mut last_waiter = vec![None; order.len()];
    for (position, &lane) in lane_of.iter().enumerate() {
        let clock = &mut lane_clocks[lane];
        let mut needed = earlier(position).collect::<Vec<_>>();
        needed.sort_unstable_by(|a, b| b.cmp(a));
        needed.retain(|&other| {
            let is_new = clock[lane_of[other]] <= other;
            if is_new {
                clock
                    .iter_mut()
                    .zip(&clocks[other])
                    .for_each(|(own, &theirs)| *own = theirs.max(*own));
                last_waiter[other] = Some(position);
            }
            is_new
        });
        clock[lane] = position + 1;
        clocks.push(clock.clone());
        awaited.push(needed);
    }

    // A wait means the recording before it, so an event is free again once its last wait is queued.
    let mut routes = Vec::<Route>::new();
    let mut spare = Vec::new();
    let mut events = 0;
    for (position, awaited) in awaited.into_iter().enumerate() {
        let waits = awaited
            .iter()
            .filter_map(|&other| routes[other].signal)
            .collect();
        let done = awaited
            .iter()
            .filter(|&&other| last_waiter[other] == Some(position));
        spare.extend(done.filter_map(|&other| routes[other].signal));
        let signal = last_waiter[position].map(|_| spare.pop().unwrap_or(events));
        events += usize::from(signal == Some(events));
        routes.push(Route {
            lane: lane_of[position],
            waits,
            signal,
        });
    }
    Routes {
        routes,
        lanes,
        events,
    }
}

/// For each position, a number that it shares with the kernels that it must stay in order with.
fn streams(graph: &Graph, order: &[KernelId], mode: Streams) -> Vec<u64> {
    // Only their streams order `updates`, and collectives must be issued alike on every rank.
    let may_scatter = mode == Streams::AnyOrder
        && graph
            .kernels()
            .all(|(_, kernel)| kernel.updates().is_empty());
    let stream = |(position, &id): (u64, &KernelId)| match mode {
        _ if graph[id].is_copy() => graph[id].stream().into(),
        Streams::Single => 0,
        _ if may_scatter && !graph[id].is_collective() => SCATTERED + position,
        _ => graph[id].stream().into(),
    };
    (0..).zip(order).map(stream).collect()
}

fn assign<I: Iterator<Item = usize>>(
    streams: &[u64],
    most: usize,
    earlier: impl Fn(usize) -> I,
) -> Vec<usize> {
    let ends: HashMap<u64, usize> = streams.iter().copied().zip(0..).collect();
    if ends.len() <= most && ends.keys().all(|&stream| stream < SCATTERED) {
        let mut sorted: Vec<u64> = ends.into_keys().collect();
        sorted.sort_unstable();
        return streams
            .iter()
            .map(|stream| sorted.partition_point(|other| other < stream))
            .collect();
    }
    // A new stream continues a finished one that it waits for anyway, or else takes the lane idle longest.
    let mut chosen = HashMap::new();
    let mut lanes = Vec::<usize>::new();
    let mut tails: Vec<Option<usize>> = vec![None; most];
    for (position, stream) in streams.iter().enumerate() {
        let lane = *chosen.entry(stream).or_insert_with(|| {
            let is_open_end = |&other: &usize| {
                tails[lanes[other]] == Some(other) && ends[&streams[other]] == other
            };
            let continued = earlier(position)
                .filter(is_open_end)
                .max()
                .map(|other| lanes[other]);
            continued
                .or((0..most).min_by_key(|&lane| tails[lane]))
                .unwrap_or(0)
        });
        tails[lane] = Some(position);
        lanes.push(lane);
    }
    lanes
}
