//! Explains why the elements of a value are not known.

use super::Inference;
use crate::fact::Int;
use crate::ir::{Node, ValueId};
use crate::limits::MAX_ELEMENTS;
use crate::ops::Reads;

/// How many nodes back the cause is looked for.
const MAX_TRAIL: usize = 32;

impl Inference<'_> {
    /// For an error about a shape that needs the elements of `needed`.
    pub(super) fn why_unknown(&self, needed: ValueId) -> String {
        let name = &self.program[needed].name;
        match self.cause(needed) {
            Some(cause) => format!("it depends on the values of `{name}`, which come from {cause}"),
            None => format!("it depends on the values of `{name}`, which are not known"),
        }
    }

    fn cause(&self, mut id: ValueId) -> Option<String> {
        let main = &self.program.main;
        let is_unknown =
            |&id: &ValueId| self.facts[id].data.is_none() && self.facts[id].count() > 0;
        for _ in 0..MAX_TRAIL {
            let Some(node) = main.producer(id) else {
                return Some(self.source(id));
            };
            match node.operands().find(is_unknown) {
                Some(operand) => id = operand,
                None if self.is_too_large(id) => return Some(self.source(id)),
                None if node.op()?.reads == Reads::Randomness => {
                    return Some(format!("the random node {}", node.label()));
                }
                None => {
                    return Some(format!(
                        "node {}, whose values npumem does not compute",
                        node.label()
                    ));
                }
            }
        }
        None
    }

    /// The small input from which one of this node's small operands comes.
    pub(super) fn deciding_input(&self, node: &Node) -> Option<String> {
        let main = &self.program.main;
        let unknown_operand = |node: &Node| {
            let is_open = |&id: &ValueId| {
                self.facts.get(id).is_some_and(|fact| fact.data.is_none()) && !self.is_too_large(id)
            };
            node.operands().filter(is_open).last()
        };
        let trail = std::iter::successors(unknown_operand(node), |&id| {
            unknown_operand(main.producer(id)?)
        });
        let source = trail
            .take(MAX_TRAIL)
            .last()
            .filter(|id| main.inputs.contains(id))?;
        Some(self.program[source].name.to_string())
    }

    fn is_too_large(&self, id: ValueId) -> bool {
        self.facts[id].count() > MAX_ELEMENTS as Int
    }

    fn source(&self, id: ValueId) -> String {
        let name = &self.program[id].name;
        match (
            self.program.main.inputs.contains(&id),
            self.is_too_large(id),
        ) {
            (true, true) => format!("the data in the input `{name}`"),
            (true, false) => {
                format!("the data in the input `{name}`, whose value can be given")
            }
            (false, true) => format!("`{name}`, a tensor of more than {MAX_ELEMENTS} elements"),
            (false, false) => format!(
                "`{name}`, which changes at run time or is stored where npumem does not read it, as in an external file"
            ),
        }
    }
}
