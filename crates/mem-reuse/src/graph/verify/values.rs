//! Replays the accesses within each buffer that is written more than once: does every read see its value?

use std::ops::Range;

use hashbrown::HashMap;
use kernel_graph::{Graph, KernelId, Lifelong, Role, Tensor, TensorId};

use super::GraphViolation;
use super::aliases::{Aliases, Origin};
use super::history::{History, Visit};
use super::ordering::{Claim, Ordering};
use crate::graph::Rules;

struct Replay<'a> {
    graph: &'a Graph,
    aliases: &'a Aliases,
    ordering: &'a Ordering<'a>,
    /// For each tensor, the one that was written: itself, unless it is a view.
    written_as: Vec<Option<TensorId>>,
    /// The parts that lie in each whole.
    parts: HashMap<TensorId, Vec<TensorId>>,
    history: History,
    /// Whether anything in each buffer has been written over or updated. Until then, every read is right.
    is_disturbed: Vec<bool>,
    claims: Vec<Claim<Hazard>>,
}

/// What goes wrong unless two kernels are ordered.
#[derive(Clone, Copy)]
enum Hazard {
    /// `new` is written over the value that the earlier kernel uses as `old`.
    Write { new: TensorId, old: TensorId },
    /// A change to `updated` shows in `copy`, which only shares its bytes by permission.
    Update {
        updater: KernelId,
        updated: TensorId,
        copy: TensorId,
    },
}

pub(super) fn check(
    graph: &Graph,
    rules: Rules,
    aliases: &Aliases,
    ordering: &Ordering<'_>,
) -> Result<(), GraphViolation> {
    check_fresh_starts(graph, aliases)?;
    let buffer_of = |id: TensorId| aliases.buffer_of[id.index()] as usize;
    let mut is_rewritten = vec![false; aliases.origins.len()];
    let mut holds_copies = is_rewritten.clone();
    let mut parts: HashMap<TensorId, Vec<TensorId>> = HashMap::new();
    for (id, tensor) in graph.tensors() {
        let origin = aliases.origins[id.index()];
        let is_part = aliases.is_part[id.index()];
        let is_by_permission = origin != Origin::Fresh && tensor.base().is_none();
        is_rewritten[buffer_of(id)] |= is_part || matches!(origin, Origin::WrittenOver(_));
        holds_copies[buffer_of(id)] |= is_part || is_by_permission;
        if let Some((whole, _)) = tensor.may_lie_in().filter(|_| is_part) {
            parts.entry(whole).or_default().push(id);
        }
    }
    for &updated in graph.kernels().flat_map(|(_, kernel)| kernel.updates()) {
        is_rewritten[buffer_of(updated)] |= holds_copies[buffer_of(updated)];
    }
    let matters = |id: &TensorId| is_rewritten[buffer_of(*id)];
    let is_view = |id: TensorId| matches!(aliases.origins[id.index()], Origin::ViewOf(_));
    let mut replay = Replay {
        graph,
        aliases,
        ordering,
        written_as: vec![None; is_rewritten.len()],
        parts,
        history: History::default(),
        is_disturbed: vec![false; is_rewritten.len()],
        claims: Vec::new(),
    };

    for (id, tensor) in graph.tensors() {
        if matters(&id) && !is_view(id) && tensor.producer().is_none() {
            replay.write(id, aliases.bytes(graph, id), None)?;
        }
    }
    for (position, &id) in (0..).zip(ordering.order) {
        let kernel = &graph[id];
        for &input in kernel.inputs().iter().filter(|input| matters(input)) {
            if let Some(new) = replay.read(input, Some(position))? {
                return Err(race(graph, new, input, id));
            }
        }
        for &output in kernel.outputs().iter().filter(|output| matters(output)) {
            if !is_view(output) {
                replay.produce(id, output, position)?;
            } else if graph[output].base().is_none()
                && let Some(new) = replay.read(output, Some(position))?
            {
                // The kernel would have made a copy, which must be right when it ends.
                return Err(race(graph, new, output, id));
            }
        }
        for &updated in kernel.updates() {
            if holds_copies[buffer_of(updated)] {
                replay.update(updated, position);
            }
        }
    }
    for (id, tensor) in graph.tensors().filter(|(id, _)| matters(id)) {
        if let Some(remedy) = remedy_if_kept(tensor, rules)
            && let Some(new) = replay.read(id, None)?
        {
            return Err(GraphViolation::KeptValueLost {
                writer: writer_name(graph, new),
                new: graph[new].name().into(),
                old: tensor.name().into(),
                remedy,
            });
        }
    }
    let Some(refuted) = ordering.refute(replay.claims) else {
        return Ok(());
    };
    Err(match refuted.about {
        Hazard::Write { new, old } => race(graph, new, old, ordering.kernel_at(refuted.earlier)),
        Hazard::Update {
            updater,
            updated,
            copy,
        } => shared_update(graph, updater, updated, copy),
    })
}

/// What to do about losing this tensor's value, if the value must last to the end of the step.
fn remedy_if_kept(tensor: &Tensor, rules: Rules) -> Option<&'static str> {
    let lasts = matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always));
    match tensor.role() {
        Role::Output => Some("make the new tensor the output, or do not write in place"),
        // Their memory outlasts the step anyway, and writing over them is how they change.
        Role::Weight | Role::External => None,
        _ if lasts => Some("do not write in place over an output or a `lifelong` tensor"),
        Role::Input if !rules.donate_inputs() => Some("donate the inputs, or make it external"),
        Role::Summary if rules.keep_summaries() => {
            Some("stop keeping summaries, or do not write in place")
        }
        _ => None,
    }
}

/// A tensor that is alive from the start may count on what its bytes held then, such as zeros.
fn check_fresh_starts(graph: &Graph, aliases: &Aliases) -> Result<(), GraphViolation> {
    for (id, tensor) in graph.tensors() {
        let (root, _) = graph.root(id);
        if let Some(Lifelong::FromStart | Lifelong::Always) = tensor.lifelong()
            && let Origin::WrittenOver(old) = aliases.origins[root.index()]
        {
            return Err(GraphViolation::Clash {
                earlier: graph[old].name().into(),
                later: graph[root].name().into(),
                byte_range: aliases.bytes(graph, root),
                reason: format!("`{}` is alive from the start", tensor.name()),
            });
        }
    }
    Ok(())
}

fn shared_update(
    graph: &Graph,
    updater: KernelId,
    updated: TensorId,
    copy: TensorId,
) -> GraphViolation {
    GraphViolation::SharedUpdate {
        updater: graph[updater].name().into(),
        updated: graph[updated].name().into(),
        other: graph[copy].name().into(),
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
    let writer = writer_name(graph, new);
    let new = graph[new].name().into();
    let old = graph[old].name().into();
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
        let mut chain = Vec::new();
        let mut at = tensor;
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

    fn buffer_of(&self, tensor: TensorId) -> u32 {
        self.aliases.buffer_of[tensor.index()]
    }

    /// Returns the tensor that has taken its place, if one has.
    fn read(
        &mut self,
        tensor: TensorId,
        position: Option<u32>,
    ) -> Result<Option<TensorId>, GraphViolation> {
        if let Some(position) = position {
            let buffer = self.buffer_of(tensor);
            let bytes = self.aliases.bytes(self.graph, tensor);
            for stretch in self.history.outermost(buffer, &bytes) {
                stretch.uses.push((position, tensor));
            }
        }
        self.find(tensor, tensor)
    }

    /// Looks for `tensor`'s value on behalf of `reader`, which is itself or the whole that it is a part of.
    fn find(
        &mut self,
        tensor: TensorId,
        reader: TensorId,
    ) -> Result<Option<TensorId>, GraphViolation> {
        let buffer = self.buffer_of(tensor);
        if !self.is_disturbed[buffer as usize] {
            return Ok(None);
        }
        let bytes = self.aliases.bytes(self.graph, tensor);
        let expected = self.written_as(tensor);
        let mut intruder = None;
        let mut updates = Vec::new();
        self.history.visit(buffer, &bytes, |stretch| {
            updates.extend(&stretch.updates);
            if stretch.tensor == expected {
                return Visit::SkipParts;
            }
            if !stretch.has_parts() {
                intruder.get_or_insert(stretch.tensor);
            }
            Visit::Parts
        });
        if intruder.is_none() {
            for (position, updated) in updates {
                self.see_update(reader, position, updated)?;
            }
        }
        Ok(intruder)
    }

    /// An update shows in every name of the same value, and in a copy only if that is made afterwards.
    fn see_update(
        &mut self,
        tensor: TensorId,
        earlier: u32,
        updated: TensorId,
    ) -> Result<(), GraphViolation> {
        let graph = self.graph;
        let (root, _) = graph.root(tensor);
        if graph.root(updated).0 == root {
            return Ok(());
        }
        let updater = self.ordering.kernel_at(earlier);
        let made_at = graph[root].producer().map(|id| self.ordering.position(id));
        let Some(later) = made_at.filter(|&later| earlier < later) else {
            return Err(shared_update(graph, updater, updated, tensor));
        };
        let about = Hazard::Update {
            updater,
            updated,
            copy: tensor,
        };
        self.claims.push(Claim {
            earlier,
            later,
            about,
        });
        Ok(())
    }

    /// A kernel modifies its input. Every use of a copy on the same bytes must be over by then.
    fn update(&mut self, updated: TensorId, later: u32) {
        let graph = self.graph;
        let updater = self.ordering.kernel_at(later);
        let buffer = self.buffer_of(updated);
        let bytes = self.aliases.bytes(graph, updated);
        for (earlier, copy) in self.history.uses(buffer, &bytes) {
            if graph.root(copy).0 != graph.root(updated).0 {
                let about = Hazard::Update {
                    updater,
                    updated,
                    copy,
                };
                self.claims.push(Claim {
                    earlier,
                    later,
                    about,
                });
            }
        }
        for stretch in self.history.outermost(buffer, &bytes) {
            stretch.updates.push((later, updated));
        }
        self.is_disturbed[buffer as usize] = true;
    }

    /// Writes an output, except where its parts already lie.
    fn produce(
        &mut self,
        kernel: KernelId,
        output: TensorId,
        position: u32,
    ) -> Result<(), GraphViolation> {
        let graph = self.graph;
        let whole = self.aliases.bytes(graph, output);
        let Some(mut parts) = self.parts.remove(&output) else {
            return self.write(output, whole, Some(position));
        };
        parts.sort_by_key(|&part| self.aliases.bytes(graph, part).start);
        let mut from = whole.start;
        for part in parts {
            // Another output of this kernel may have been written over it.
            if let Some(new) = self.find(part, output)? {
                return Err(race(graph, new, part, kernel));
            }
            let bytes = self.aliases.bytes(graph, part);
            self.write(output, from..bytes.start, Some(position))?;
            from = from.max(bytes.end);
        }
        self.write(output, from..whole.end, Some(position))?;
        self.history
            .enclose(self.buffer_of(output), whole, output, position);
        Ok(())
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
        let graph = self.graph;
        let buffer = self.buffer_of(tensor);
        let replaced = self
            .history
            .outermost(buffer, &bytes)
            .next()
            .map(|stretch| stretch.tensor);
        self.is_disturbed[buffer as usize] |= replaced.is_some();
        if let (Some(old), None) = (replaced, position) {
            return Err(GraphViolation::Clash {
                earlier: graph[old].name().into(),
                later: graph[tensor].name().into(),
                byte_range: bytes,
                reason: "both are alive from the start".into(),
            });
        }
        if let Some(later) = position {
            for (earlier, old) in self.history.uses(buffer, &bytes) {
                if earlier != later || !self.may_read_while_writing(old, tensor) {
                    let about = Hazard::Write { new: tensor, old };
                    self.claims.push(Claim {
                        earlier,
                        later,
                        about,
                    });
                }
            }
        }
        self.history.replace(buffer, bytes, tensor, position);
        Ok(())
    }

    /// A kernel may read what it writes over: anything if the graph demands the write, and otherwise only
    /// the very bytes that it is permitted to.
    fn may_read_while_writing(&self, used: TensorId, written: TensorId) -> bool {
        let graph = self.graph;
        match self.aliases.origins[written.index()] {
            _ if graph[used].producer() == graph[written].producer() => false,
            _ if graph[written].overwrites().is_some() => true,
            Origin::WrittenOver(old) => {
                self.aliases.bytes(graph, used) == self.aliases.bytes(graph, old)
            }
            _ => false,
        }
    }
}
