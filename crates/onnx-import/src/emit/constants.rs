//! Finds what does not depend on the inputs' values, and what folding it would cost in weights.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::aliases;
use crate::fact::Extent;
use crate::infer::Facts;
use crate::ir::{Block, Node, Program, ValueId};
use crate::ops::Reads;
use crate::{Folding, Options};

/// Results up to this size are always folded. They would otherwise tie unrelated groups together.
const SMALL_BYTES: u64 = 4096;

/// Large constants that are computed from one another, whose folding adds to the weights.
pub(crate) struct Group {
    /// The largest computed member that a kernel reads.
    pub(crate) largest: ValueId,
    pub(crate) weight_growth: u64,
    /// The members that nodes compute.
    pub(crate) computed: Vec<ValueId>,
}

pub(crate) struct Constants {
    is_constant: Vec<bool>,
    /// By value: the constant whose bytes it has, through views; otherwise itself.
    origins: Vec<ValueId>,
    pub(crate) groups: Vec<Group>,
}

impl Constants {
    pub(crate) fn find(program: &Program, facts: &Facts, options: &Options) -> Self {
        let is_constant = vec![false; program.values.len()];
        let mut search = Search {
            facts,
            options,
            found: Constants {
                is_constant,
                origins: program.values.iter().map(|value| value.origin).collect(),
                groups: Vec::new(),
            },
            leaders: program.values.iter().map(|value| value.origin).collect(),
            stored: Vec::new(),
            computed: Vec::new(),
            read_by_kernels: HashSet::new(),
        };
        search.block(&program.main);
        let groups = search.groups();
        Constants {
            groups,
            ..search.found
        }
    }

    pub(crate) fn contains(&self, id: ValueId) -> bool {
        self.is_constant[id.index()]
    }

    pub(crate) fn origin(&self, id: ValueId) -> ValueId {
        self.origins[id.index()]
    }
}

struct Search<'a> {
    facts: &'a Facts,
    options: &'a Options,
    found: Constants,
    /// A union-find forest over the large constants.
    leaders: Vec<ValueId>,
    stored: Vec<ValueId>,
    computed: Vec<ValueId>,
    read_by_kernels: HashSet<ValueId>,
}

impl Search<'_> {
    fn is_large(&self, id: ValueId) -> bool {
        self.found.contains(id) && self.facts[id].bytes() > SMALL_BYTES
    }

    fn is_foldable(&self, node: &Node) -> bool {
        let is_exact = node
            .results()
            .all(|result| self.facts[result].extent == Extent::Exact);
        let is_determined = match node.op().map(|op| op.reads) {
            Some(Reads::Values) => node.operands().all(|operand| self.found.contains(operand)),
            Some(Reads::Shapes) => true,
            Some(Reads::Randomness) | None => false,
        };
        self.options.folding != Folding::Off && is_exact && is_determined && node.bodies.is_empty()
    }

    fn block(&mut self, block: &Block) {
        for &(id, _) in &block.initializers {
            self.store(id);
        }
        for node in &block.nodes {
            if node.is("Constant") {
                node.results().for_each(|result| self.store(result));
            } else if self.is_foldable(node) {
                self.fold(node);
            } else {
                let large: Vec<ValueId> = node
                    .operands()
                    .filter(|&operand| self.is_large(operand))
                    .collect();
                self.read_by_kernels.extend(large);
                let facts = self.facts;
                for body in node.bodies.iter().filter(|body| facts.is_idle(body)) {
                    self.read_by_kernels.extend(&body.captures);
                }
                node.bodies
                    .iter()
                    .filter(|body| facts.is_reached(body))
                    .for_each(|body| self.block(body));
            }
        }
    }

    fn store(&mut self, id: ValueId) {
        self.found.is_constant[id.index()] = true;
        if self.is_large(id) && self.found.origin(id) == id {
            self.stored.push(id);
        }
    }

    fn fold(&mut self, node: &Node) {
        for result in node.results() {
            self.found.is_constant[result.index()] = true;
        }
        if let Some((view, base)) = aliases::view(self.facts, node).filter(|_| self.options.views) {
            self.found.origins[view.index()] = self.found.origin(base);
        }
        let results: Vec<ValueId> = node
            .results()
            .filter(|&result| self.is_large(result))
            .collect();
        let Some(&first) = results.first() else {
            return;
        };
        for member in node.operands().chain(node.results()) {
            if self.is_large(member) {
                let leader = self.leader(member);
                self.leaders[leader.index()] = self.leader(first);
            }
        }
        self.computed.extend(results);
    }

    fn leader(&mut self, mut id: ValueId) -> ValueId {
        while self.leaders[id.index()] != id {
            let grandparent = self.leaders[self.leaders[id.index()].index()];
            self.leaders[id.index()] = grandparent;
            id = grandparent;
        }
        id
    }

    fn groups(&mut self) -> Vec<Group> {
        let mut members: BTreeMap<ValueId, (Vec<ValueId>, Vec<ValueId>)> = BTreeMap::new();
        for id in std::mem::take(&mut self.stored) {
            members.entry(self.leader(id)).or_default().0.push(id);
        }
        for id in std::mem::take(&mut self.computed) {
            members.entry(self.leader(id)).or_default().1.push(id);
        }
        members
            .into_values()
            .filter_map(|(stored, computed)| self.group(&stored, computed))
            .collect()
    }

    /// Unfolded, the weights are what is stored. Folded, they are what kernels read.
    fn group(&self, stored: &[ValueId], computed: Vec<ValueId>) -> Option<Group> {
        let is_read = |id: &&ValueId| self.read_by_kernels.contains(*id);
        let bytes = |id: &ValueId| self.facts[*id].bytes();
        let kept: HashSet<ValueId> = stored
            .iter()
            .chain(&computed)
            .filter(is_read)
            .map(|&id| self.found.origin(id))
            .collect();
        let folded = kept.iter().map(bytes).fold(0, u64::saturating_add);
        let weight_growth =
            folded.saturating_sub(stored.iter().map(bytes).fold(0, u64::saturating_add));
        let largest = *computed.iter().filter(is_read).max_by_key(|id| bytes(id))?;
        (weight_growth > 0).then_some(Group {
            largest,
            weight_growth,
            computed,
        })
    }
}
