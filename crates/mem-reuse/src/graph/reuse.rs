//! Whose bytes each buffer takes over, and why that is legal.

use std::collections::BTreeMap;
use std::ops::Range;

use kernel_graph::{Graph, KernelId};

use super::precedence::Precedence;
use super::{Plan, PlannedBuffer, Streams};

/// Why the earlier buffer is finished with before the later one is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReuseKind {
    /// All its users come earlier on the writer's stream.
    InStream,
    /// The writer's inputs depend on all its users.
    ByDependence,
    /// Events, together with the order on streams and the data, put all its users first.
    BetweenStreams,
}

/// Bytes that a buffer takes over from the one that held them last.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reuse {
    /// The earlier buffer's index in [`Plan::buffers`].
    pub from: usize,
    /// The offsets.
    pub byte_range: Range<u64>,
    /// Why it is legal.
    pub kind: ReuseKind,
}

/// For each buffer, the last holder of each stretch of its bytes that had one.
pub(super) fn inheritances(buffers: &[PlannedBuffer]) -> Vec<Vec<(usize, Range<u64>)>> {
    let mut by_birth: Vec<usize> = (0..buffers.len()).collect();
    by_birth.sort_by_key(|&index| (buffers[index].steps.start, !buffers[index].users.is_empty()));
    let mut holders: BTreeMap<u64, (u64, usize)> = BTreeMap::new();
    let mut inherited = vec![Vec::new(); buffers.len()];
    for index in by_birth {
        let Range { start, end } = buffers[index].bytes;
        while let Some((&from, &(to, holder))) = holders
            .range(..end)
            .next_back()
            .filter(|(_, (to, _))| *to > start)
        {
            holders.remove(&from);
            holders.extend((from < start).then_some((from, (start, holder))));
            holders.extend((end < to).then_some((end, (to, holder))));
            inherited[index].push((holder, from.max(start)..to.min(end)));
        }
        inherited[index].reverse();
        holders.insert(start, (end, index));
    }
    inherited
}

pub(super) fn explain(graph: &Graph, plan: &Plan) -> Vec<Vec<Reuse>> {
    let data = Precedence::by_data(graph, plan.placement.order().to_vec());
    let kind = |users: &[KernelId], writer: KernelId| {
        let in_stream = match plan.placement.rules().streams() {
            Streams::AsGiven => users
                .iter()
                .all(|&user| graph[user].stream() == graph[writer].stream()),
            Streams::Single => true,
            Streams::AnyOrder => false,
        };
        if in_stream {
            ReuseKind::InStream
        } else if users
            .iter()
            .all(|&user| data.reaches(data.time(user), data.time(writer)))
        {
            ReuseKind::ByDependence
        } else {
            ReuseKind::BetweenStreams
        }
    };
    let explained = |(buffer, inherited): (&PlannedBuffer, Vec<(usize, Range<u64>)>)| {
        let reuse = |(from, byte_range): (usize, _)| {
            Some(Reuse {
                from,
                byte_range,
                kind: kind(&plan.buffers[from].users, *buffer.users.first()?),
            })
        };
        inherited.into_iter().filter_map(reuse).collect()
    };
    plan.buffers
        .iter()
        .zip(inheritances(&plan.buffers))
        .map(explained)
        .collect()
}
