//! What inference found, for every value and block.

use std::collections::BTreeMap;
use std::ops::Index;

use hashbrown::HashSet;
use kernel_graph::DType;

use crate::fact::{Extent, Fact};
use crate::ir::{Block, Node, Program, ValueId};
use crate::ops::Context;

/// The result: for a value in a loop, what holds over all iterations.
pub(crate) struct Facts {
    pub(super) by_value: Vec<Option<Fact>>,
    /// By block: whether it can run. Every value of such a block has a fact.
    pub(super) reached: Vec<bool>,
    /// The results of nodes in whose bodies a bound was taken.
    pub(super) over_bounds: HashSet<ValueId>,
    /// The branches that these bindings rule out, though other values would run them.
    pub(super) idle: HashSet<usize>,
    /// By block: why the shapes of a branch clash.
    pub(super) clashes: BTreeMap<usize, String>,
}

impl Facts {
    pub(super) fn new(program: &Program) -> Self {
        Facts {
            by_value: vec![None; program.values.len()],
            reached: vec![false; program.blocks],
            over_bounds: HashSet::new(),
            idle: HashSet::new(),
            clashes: BTreeMap::new(),
        }
    }

    pub(crate) fn context<'a>(&'a self, node: &'a Node) -> Context<'a> {
        Context {
            node,
            facts: &self.by_value,
        }
    }

    pub(crate) fn is_reached(&self, block: &Block) -> bool {
        self.reached[block.id]
    }

    /// Whether it is a branch that does not run here, but whose weights a runtime still loads.
    pub(crate) fn is_idle(&self, block: &Block) -> bool {
        self.idle.contains(&block.id) && !self.is_reached(block)
    }

    /// Why a branch cannot run, if that is for its shapes.
    pub(crate) fn clash_in(&self, block: &Block) -> Option<&str> {
        self.clashes.get(&block.id).map(String::as_str)
    }

    /// The nodes of a block and of the bodies within it that can run.
    pub(crate) fn running_nodes<'a>(&self, block: &'a Block) -> Vec<&'a Node> {
        let mut nodes = Vec::new();
        for node in &block.nodes {
            nodes.push(node);
            for body in node.bodies.iter().filter(|body| self.is_reached(body)) {
                nodes.extend(self.running_nodes(body));
            }
        }
        nodes
    }

    /// `None` in a block that is not reached.
    pub(crate) fn get(&self, id: ValueId) -> Option<&Fact> {
        self.by_value[id.index()].as_ref()
    }

    pub(crate) fn rests_on_bound(&self, id: ValueId) -> bool {
        self[id].extent != Extent::Exact || self.over_bounds.contains(&id)
    }

    pub(crate) fn retype_floats(&mut self, dtype: DType) {
        for fact in self.by_value.iter_mut().flatten() {
            fact.retype_float(dtype);
        }
    }
}

impl Index<ValueId> for Facts {
    type Output = Fact;
    fn index(&self, id: ValueId) -> &Fact {
        self.by_value[id.index()]
            .as_ref()
            .expect("every value of a reached block is inferred")
    }
}
