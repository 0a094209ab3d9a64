//! Which tensors can share bytes, by geometry alone. Whether that is safe is the planner's question.

use hashbrown::{HashMap, HashSet};
use kernel_graph::Role;

use crate::Options;
use crate::fact::{Extent, Fact, Int, Kind};
use crate::infer::Facts;
use crate::ir::{Node, ValueId};
use crate::ops::{InPlace, View};

#[derive(Default)]
pub(crate) struct Aliases {
    pub(crate) view_of: Option<ValueId>,
    pub(crate) may_overwrite: Vec<ValueId>,
    pub(crate) may_view: Option<(ValueId, u64)>,
    pub(crate) may_lie_in: Option<(ValueId, u64)>,
}

fn is_exact(facts: &Facts, node: &Node) -> bool {
    node.operands()
        .chain(node.results())
        .all(|id| facts[id].extent == Extent::Exact)
}

/// The node's result and its first operand, if they have the same bytes.
pub(crate) fn view(facts: &Facts, node: &Node) -> Option<(ValueId, ValueId)> {
    let result = node.output(0)?;
    let base = node.input(0)?;
    let keeps_bytes = || match node.op()?.view {
        View::Never => None,
        View::Always => Some(true),
        View::If(condition) => Some(is_exact(facts, node) && condition(&facts.context(node))),
    };
    (node.results().count() == 1 && same_size(&facts[result], &facts[base]) && keeps_bytes()?)
        .then_some((result, base))
}

fn same_size(first: &Fact, second: &Fact) -> bool {
    first.count() == second.count() && first.dtype.bits() == second.dtype.bits()
}

/// Where a piece that starts at this element lies, if it takes whole bytes of its own.
fn byte_offset(piece: &Fact, whole: &Fact, start: Int) -> Option<u64> {
    let bits = Int::from(piece.dtype.bits());
    let is_aligned = start * bits % 8 == 0 && piece.count() * bits % 8 == 0;
    (is_aligned && piece.count() > 0 && piece.dtype == whole.dtype)
        .then_some((start * bits / 8) as u64)
}

/// The aliases of a block's kernel results. `roles` has every value that the kernels touch.
pub(crate) fn find<'n>(
    nodes: impl Iterator<Item = &'n Node>,
    facts: &Facts,
    roles: &HashMap<ValueId, Role>,
    options: &Options,
) -> HashMap<ValueId, Aliases> {
    let mut search = Search {
        facts,
        roles,
        found: HashMap::new(),
        roots: HashMap::new(),
        sources: HashMap::new(),
        returned: HashSet::new(),
    };
    for node in nodes {
        if options.views && search.view(node) {
            continue;
        }
        if options.in_place {
            search.in_place(node);
            search.caches(node);
        }
        if options.slice_views && is_exact(facts, node) {
            search.slices(node);
        }
        if options.concat_parts && is_exact(facts, node) {
            search.parts(node);
        }
    }
    search.found
}

struct Search<'a> {
    facts: &'a Facts,
    roles: &'a HashMap<ValueId, Role>,
    found: HashMap<ValueId, Aliases>,
    /// For a view, the tensor at the end of its chain.
    roots: HashMap<ValueId, ValueId>,
    /// For a copy that the planner may make a view, the tensor that it could then lie in.
    sources: HashMap<ValueId, ValueId>,
    /// The roots that an output is a view of.
    returned: HashSet<ValueId>,
}

impl Search<'_> {
    fn root(&self, id: ValueId) -> ValueId {
        self.roots.get(&id).copied().unwrap_or(id)
    }

    fn source(&self, id: ValueId) -> ValueId {
        let root = self.root(id);
        self.sources.get(&root).copied().unwrap_or(root)
    }

    fn is_planned(&self, id: ValueId) -> bool {
        self.roles[&self.root(id)].is_planned()
    }

    fn view(&mut self, node: &Node) -> bool {
        let Some((result, base)) = view(self.facts, node) else {
            return false;
        };
        let root = self.root(base);
        // The caller owns each output, so none may be an input, a weight or another output.
        let is_allowed = match self.roles[&result] {
            Role::Intermediate => true,
            Role::Output => self.roles[&root] == Role::Intermediate && self.returned.insert(root),
            _ => false,
        };
        if is_allowed {
            self.roots.insert(result, root);
            self.found.entry(result).or_default().view_of = Some(base);
        }
        is_allowed
    }

    fn in_place(&mut self, node: &Node) {
        let Some(op) = node.op() else { return };
        let Some(result) = node.output(0) else {
            return;
        };
        if op.in_place == InPlace::Never || node.results().count() > 1 || !self.is_planned(result) {
            return;
        }
        let is_variadic = op.in_place == InPlace::Pairwise && node.inputs.len() > 2;
        let first = node.input(0).map(|first| self.source(first));
        let is_first = |other| Some(self.source(other)) == first;
        if is_variadic && node.operands().skip(1).any(is_first) {
            return;
        }
        let only_first = is_variadic || op.in_place == InPlace::FirstInput;
        let mut candidates = Vec::new();
        for (position, operand) in node.inputs.iter().enumerate() {
            let Some(operand) = operand.filter(|_| position == 0 || !only_first) else {
                continue;
            };
            if !candidates.contains(&operand)
                && self.can_overwrite(node, op.in_place, operand, result)
            {
                candidates.push(operand);
            }
        }
        if !candidates.is_empty() {
            self.found.entry(result).or_default().may_overwrite = candidates;
        }
    }

    /// A cache that keeps its shape was allocated at its greatest length, and is filled where it lies.
    fn caches(&mut self, node: &Node) {
        for &(past, present) in node.op().map_or(&[][..], |op| op.caches) {
            if let (Some(past), Some(present)) = (node.input(past), node.output(present))
                && self.facts[past].extent == Extent::Exact
                && self.facts[past].same_layout(&self.facts[present])
                && self.is_planned(present)
                && self.can_overwrite(node, InPlace::FirstInput, past, present)
            {
                self.found.entry(present).or_default().may_overwrite = vec![past];
            }
        }
    }

    fn can_overwrite(&self, node: &Node, mode: InPlace, old: ValueId, new: ValueId) -> bool {
        let fact = &self.facts[old];
        if fact.kind != Kind::Tensor || !same_size(fact, &self.facts[new]) || !self.is_planned(old)
        {
            return false;
        }
        match mode {
            // Such an operator may read its other operands in any order.
            InPlace::FirstInput => {
                node.operands()
                    .filter(|&other| self.root(other) == self.root(old))
                    .count()
                    == 1
            }
            // A bounded operand may be smaller at run time, and then be broadcast.
            _ => {
                fact.extent == Extent::Exact
                    || node
                        .operands()
                        .all(|other| other == old || self.facts[other].count() == 1)
            }
        }
    }

    fn slices(&mut self, node: &Node) {
        let starts = node
            .op()
            .and_then(|op| op.slices?(&self.facts.context(node)));
        let Some(starts) = starts else { return };
        let Some(whole) = node.input(0) else {
            return;
        };
        for (piece, start) in node.outputs.iter().zip(starts) {
            let Some(piece) = piece.filter(|piece| self.roles[piece] == Role::Intermediate) else {
                continue;
            };
            if let Some(offset) = byte_offset(&self.facts[piece], &self.facts[whole], start) {
                self.found.entry(piece).or_default().may_view = Some((whole, offset));
                self.sources.insert(piece, self.source(whole));
            }
        }
    }

    fn parts(&mut self, node: &Node) {
        let starts = node
            .op()
            .and_then(|op| op.parts?(&self.facts.context(node)));
        let Some(starts) = starts else { return };
        let Some(whole) = node.output(0).filter(|&whole| self.is_planned(whole)) else {
            return;
        };
        for (part, start) in node.operands().zip(starts) {
            let is_free = [part, self.root(part)]
                .iter()
                .all(|id| self.roles[id] == Role::Intermediate);
            if let Some(offset) =
                byte_offset(&self.facts[part], &self.facts[whole], start).filter(|_| is_free)
            {
                self.found
                    .entry(part)
                    .or_default()
                    .may_lie_in
                    .get_or_insert((whole, offset));
                if same_size(&self.facts[part], &self.facts[whole]) {
                    self.sources.insert(whole, self.source(part));
                }
            }
        }
    }
}
