//! A model after reading: names resolved, functions inlined, nodes in running order.

use std::ops::Index;

use kernel_graph::DType;
use smallvec::SmallVec;

use crate::fact::Fact;

/// A stored tensor, or why it has no size.
pub(crate) type Stored = Result<Fact, String>;

/// An operator's rule, by its family and its entry there. [`Node::op`] looks it up.
pub(crate) type OpId = (u8, u8);

/// A value's position in [`Program::values`], which holds those of the bodies too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub(crate) u32);

impl ValueId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) values: Vec<Value>,
    pub(crate) main: Block,
    /// One more than the greatest [`Block::id`].
    pub(crate) blocks: usize,
}

impl Program {
    pub(crate) fn ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }
}

impl Index<ValueId> for Program {
    type Output = Value;
    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.index()]
    }
}

#[derive(Debug)]
pub(crate) struct Value {
    pub(crate) name: Box<str>,
    /// The [`Block::id`] of the graph that defines it.
    pub(crate) block: usize,
    pub(crate) declared: Option<Box<Declared>>,
    /// Whether it is an initializer that is also an input of the model, so that a run may replace it.
    pub(crate) is_default: bool,
    /// The first initializer on the same external bytes; otherwise itself.
    pub(crate) origin: ValueId,
}

/// A type as the file states it.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    /// Or why the value has no size.
    pub(crate) dtype: Result<DType, &'static str>,
    /// `None` if even the rank is left open.
    pub(crate) dims: Option<Vec<Dim>>,
    pub(crate) optional: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Dim {
    Fixed(i64),
    Symbol(Box<str>),
    /// A 0, which some exporters write for a length that is open. It may be bound under this name.
    Zero(Box<str>),
}

/// The main graph or a body.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) id: usize,
    /// The attribute that holds it.
    pub(crate) name: Box<str>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) initializers: Vec<(ValueId, Stored)>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<ValueId>,
    /// What it, or a body within it, reads from the graphs around it.
    pub(crate) captures: Vec<ValueId>,
}

impl Block {
    /// Its stored tensors and those of its bodies: initializers and the results of Constant.
    pub(crate) fn stored(&self) -> Vec<&Fact> {
        let mut stored: Vec<&Fact> = self
            .initializers
            .iter()
            .flat_map(|(_, fact)| fact)
            .collect();
        for node in &self.nodes {
            for (_, attribute) in node.attributes.iter().filter(|_| node.is("Constant")) {
                if let Attribute::Tensor(tensor) = attribute {
                    stored.extend(&**tensor);
                }
            }
            stored.extend(node.bodies.iter().flat_map(Block::stored));
        }
        stored
    }

    /// The node that makes a value, here or in a body.
    pub(crate) fn producer(&self, id: ValueId) -> Option<&Node> {
        self.nodes
            .iter()
            .find_map(|node| match node.results().any(|result| result == id) {
                true => Some(node),
                false => node.bodies.iter().find_map(|body| body.producer(id)),
            })
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: usize,
    /// Never empty, and unique in its block.
    pub(crate) name: Box<str>,
    pub(crate) op_type: Box<str>,
    pub(crate) domain: Box<str>,
    pub(crate) module: Box<str>,
    pub(crate) opset: i64,
    /// `None` for an operator without a rule.
    pub(crate) op_id: Option<OpId>,
    /// `None` where an optional operand is left out.
    pub(crate) inputs: SmallVec<[Option<ValueId>; 3]>,
    pub(crate) outputs: SmallVec<[Option<ValueId>; 2]>,
    pub(crate) attributes: Box<[(Box<str>, Attribute)]>,
    pub(crate) bodies: Box<[Block]>,
}

impl Node {
    pub(crate) fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().copied()
    }

    pub(crate) fn results(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }

    /// Its operands, and what its bodies capture.
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.operands().chain(
            self.bodies
                .iter()
                .flat_map(|body| body.captures.iter().copied()),
        )
    }

    pub(crate) fn input(&self, position: usize) -> Option<ValueId> {
        *self.inputs.get(position)?
    }

    pub(crate) fn output(&self, position: usize) -> Option<ValueId> {
        *self.outputs.get(position)?
    }

    /// Whether it is the standard operator of this name.
    pub(crate) fn is(&self, op_type: &str) -> bool {
        self.domain.is_empty() && *self.op_type == *op_type
    }

    /// How errors name it.
    pub(crate) fn label(&self) -> String {
        let separator = if self.domain.is_empty() { "" } else { "." };
        format!(
            "`{}` ({}{separator}{})",
            self.name, self.domain, self.op_type
        )
    }
}

/// A single number is a list of one.
#[derive(Debug)]
pub(crate) enum Attribute {
    Ints(Box<[i64]>),
    Floats(Box<[f32]>),
    Text(Box<str>),
    Tensor(Box<Stored>),
    /// A list of strings, or something else that no rule looks into.
    Other {
        length: usize,
    },
}
