//! Replays the accesses within each buffer that is written more than once: does every read see its value?

use std::collections::BTreeMap;
use std::ops::Range;

use kernel_graph::{Graph, KernelId, Role, TensorId};
use smallvec::{SmallVec, smallvec};

use super::GraphViolation;
use super::aliases::{Aliases, Origin};
use super::ordering::{Claim, Ordering};
use crate::graph::Rules;

/// A stretch of bytes since it was last written.
#[derive(Clone)]
struct Stretch {
    end: u64,
    /// The tensor that was written there, and then each whole that it is a part of.
    holds: SmallVec<[TensorId; 4]>,
    /// The position of each kernel that has used it, and under which name.
    uses: Vec<(u32, TensorId)>,
}

struct Replay<'a> {
    graph: &'a Graph,
    aliases: &'a Aliases,
    /// For each tensor, the one that was written: itself, unless it is a view.
    written_as: Vec<Option<TensorId>>,
    stretches: BTreeMap<(u32, u64), Stretch>,
    /// The tensor being written, and the name under which the old value is used.
    claims: Vec<Claim<(TensorId, TensorId)>>,
}

pub(super) fn check(
    graph: &Graph,
    rules: Rules,
    aliases: &Aliases,
    ordering: &Ordering<'_>,
) -> Result<(), GraphViolation> {
    let mut is_rewritten = vec![false; aliases.origins.len()];
    for (at, origin) in aliases.origins.iter().enumerate() {
        is_rewritten[aliases.buffer_of[at] as usize] |=
            aliases.is_part[at] || matches!(origin, Origin::WrittenOver(_));
    }
    let matters = |id: &TensorId| is_rewritten[aliases.buffer_of[id.index()] as usize];
    let is_written =
        |id: &TensorId| matters(id) && !matches!(aliases.origins[id.index()], Origin::ViewOf(_));
    let written_as = vec![None; is_rewritten.len()];
    let mut replay = Replay {
        graph,
        aliases,
        written_as,
        stretches: BTreeMap::new(),
        claims: Vec::new(),
    };

    for (id, _) in graph
        .tensors()
        .filter(|(id, tensor)| is_written(id) && tensor.producer().is_none())
    {
        replay.write(id, aliases.bytes(graph, id), None)?;
    }
    for (position, &id) in (0..).zip(ordering.order) {
        let kernel = &graph[id];
        for &input in kernel.inputs().iter().filter(|input| matters(input)) {
            if let Some(new) = replay.read(input, Some(position)) {
                return Err(race(graph, new, input, id));
            }
        }
        for &output in kernel.outputs().iter().filter(|output| is_written(output)) {
            replay.produce(id, output, position)?;
        }
    }
    for (id, tensor) in graph.tensors().filter(|(id, _)| matters(id)) {
        let remedy = match tensor.role() {
            Role::Input if !rules.donate_inputs() => "donate the inputs, or make it external",
            Role::Summary if rules.keep_summaries() => {
                "stop keeping summaries, or do not write in place"
            }
            Role::Output => "make the new tensor the output, or do not write in place",
            _ => continue,
        };
        if let Some(new) = replay.read(id, None) {
            let (writer, new, old) = (
                writer_name(graph, new),
                graph[new].name().into(),
                tensor.name().into(),
            );
            return Err(GraphViolation::KeptValueLost {
                writer,
                new,
                old,
                remedy,
            });
        }
    }
    match ordering.refute(replay.claims) {
        Some(Claim {
            earlier,
            about: (new, old),
            ..
        }) => Err(race(graph, new, old, ordering.kernel_at(earlier))),
        None => Ok(()),
    }
}

fn writer_name(graph: &Graph, tensor: TensorId) -> String {
    graph[tensor]
        .producer()
        .map_or("(the caller)", |kernel| graph[kernel].name())
        .into()
}

fn race(graph: &Graph, new: TensorId, old: TensorId, user: KernelId) -> GraphViolation {
    let is_its_own = graph[new].producer() == Some(user);
    let (writer, new, old) = (
        writer_name(graph, new),
        graph[new].name().into(),
        graph[old].name().into(),
    );
    if is_its_own {
        GraphViolation::OwnOperandLost { writer, new, old }
    } else {
        GraphViolation::Race {
            writer,
            new,
            old,
            user: graph[user].name().into(),
        }
    }
}

impl Replay<'_> {
    fn written_as(&mut self, tensor: TensorId) -> TensorId {
        let (mut chain, mut at) = (Vec::new(), tensor);
        while let (None, Origin::ViewOf(base)) = (
            self.written_as[at.index()],
            self.aliases.origins[at.index()],
        ) {
            chain.push(at);
            at = base;
        }
        let written = self.written_as[at.index()].unwrap_or(at);
        chain
            .into_iter()
            .for_each(|view| self.written_as[view.index()] = Some(written));
        written
    }

    /// Cuts stretches at both ends of `bytes`, and returns the keys of those within.
    fn isolate(&mut self, tensor: TensorId, bytes: &Range<u64>) -> Range<(u32, u64)> {
        let buffer = self.aliases.buffer_of[tensor.index()];
        for cut in [bytes.start, bytes.end] {
            if let Some((_, stretch)) = self
                .stretches
                .range_mut((buffer, 0)..(buffer, cut))
                .next_back()
                && stretch.end > cut
            {
                let rest = stretch.clone();
                stretch.end = cut;
                self.stretches.insert((buffer, cut), rest);
            }
        }
        (buffer, bytes.start)..(buffer, bytes.end)
    }

    /// Returns the tensor that has taken its place, if one has.
    fn read(&mut self, tensor: TensorId, position: Option<u32>) -> Option<TensorId> {
        let (expected, keys) = (
            self.written_as(tensor),
            self.isolate(tensor, &self.aliases.bytes(self.graph, tensor)),
        );
        self.stretches.range_mut(keys).find_map(|(_, stretch)| {
            stretch
                .uses
                .extend(position.map(|position| (position, tensor)));
            (!stretch.holds.contains(&expected)).then(|| stretch.holds[0])
        })
    }

    /// Writes an output, except where its parts already lie.
    fn produce(
        &mut self,
        kernel: KernelId,
        output: TensorId,
        position: u32,
    ) -> Result<(), GraphViolation> {
        let (graph, aliases) = (self.graph, self.aliases);
        let is_its_part = |part: &&TensorId| {
            aliases.is_part[part.index()]
                && graph[**part]
                    .may_lie_in()
                    .is_some_and(|(whole, _)| whole == output)
        };
        let mut parts: Vec<Range<u64>> = graph[kernel]
            .inputs()
            .iter()
            .filter(is_its_part)
            .map(|&part| aliases.bytes(graph, part))
            .collect();
        parts.sort_by_key(|part| part.start);
        let Range {
            start: mut from,
            end,
        } = aliases.bytes(graph, output);
        for part in parts {
            self.write(output, from..part.start, Some(position))?;
            let keys = self.isolate(output, &part);
            self.stretches
                .range_mut(keys)
                .for_each(|(_, stretch)| stretch.holds.push(output));
            from = from.max(part.end);
        }
        self.write(output, from..end, Some(position))
    }

    fn write(
        &mut self,
        tensor: TensorId,
        bytes: Range<u64>,
        position: Option<u32>,
    ) -> Result<(), GraphViolation> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (graph, aliases, keys) = (self.graph, self.aliases, self.isolate(tensor, &bytes));
        // The kernel itself may read what it writes over: anything if the graph demands the write, and
        // otherwise only the very bytes that it is permitted to.
        let may_read_meanwhile =
            |used: TensorId| match (aliases.origins[tensor.index()], graph[tensor].overwrites()) {
                _ if graph[used].producer() == graph[tensor].producer() => false,
                (_, Some(_)) => true,
                (Origin::WrittenOver(old), None) => {
                    aliases.bytes(graph, used) == aliases.bytes(graph, old)
                }
                _ => false,
            };
        let replaced: Vec<Stretch> = self
            .stretches
            .extract_if(keys.clone(), |_, _| true)
            .map(|(_, stretch)| stretch)
            .collect();
        for stretch in replaced {
            let Some(later) = position else {
                let [earlier, later] = [stretch.holds[0], tensor].map(|id| graph[id].name().into());
                return Err(GraphViolation::Clash {
                    earlier,
                    later,
                    byte_range: bytes,
                    reason: "both are alive from the start".into(),
                });
            };
            let uses = stretch
                .uses
                .into_iter()
                .filter(|&(earlier, used)| earlier != later || !may_read_meanwhile(used));
            self.claims.extend(uses.map(|(earlier, used)| Claim {
                earlier,
                later,
                about: (tensor, used),
            }));
        }
        let uses = position
            .map(|position| (position, tensor))
            .into_iter()
            .collect();
        self.stretches.insert(
            keys.start,
            Stretch {
                end: bytes.end,
                holds: smallvec![tensor],
                uses,
            },
        );
        Ok(())
    }
}
