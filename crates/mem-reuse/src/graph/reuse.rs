//! Whose bytes each buffer takes over, and why that is legal.

use std::ops::Range;

use kernel_graph::{Graph, KernelId};

use super::planned::inheritances;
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

impl Plan {
    /// For each buffer, whose bytes it takes over and why it may. Its list is empty if all its bytes are new.
    pub fn reuse(&self, graph: &Graph) -> Vec<Vec<Reuse>> {
        let data = Precedence::by_data(graph, self.placement.order().to_vec());
        let kind = |users: &[KernelId], writer: KernelId| {
            let in_stream = match self.placement.rules().streams() {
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
                    kind: kind(&self.buffers[from].users, *buffer.users.first()?),
                })
            };
            inherited.into_iter().filter_map(reuse).collect()
        };
        self.buffers
            .iter()
            .zip(inheritances(&self.buffers))
            .map(explained)
            .collect()
    }
}
