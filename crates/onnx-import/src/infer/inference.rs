//! The walk over one block, and the state that it shares with the walks over bodies.

use super::Facts;
use super::cases::{self, Cases, Variants};
use super::dims::Bindings;
use crate::Error;
use crate::fact::{Extent, Fact, Kind};
use crate::ir::{Block, Node, Program, ValueId};
use crate::limits::{MAX_HELD_ELEMENTS, MAX_RANK, MAX_STEPS};
use crate::ops::{Context, Fault};
use crate::options::values;
use hashbrown::HashMap;

/// A fact with room for both.
pub(super) fn covering(first: &Fact, second: &Fact) -> Fact {
    let larger = if first.bytes() < second.bytes() {
        second
    } else {
        first
    };
    first
        .join(second)
        .unwrap_or_else(|| larger.without_data().with_extent(Extent::Bounded))
}

/// Why a node has no shapes: its own fault, or an error inside one of its bodies.
#[derive(derive_more::From)]
pub(crate) enum Stop {
    Fault(Fault),
    Error(Error),
}

pub(super) type Outcome = Result<Vec<Fact>, Stop>;
pub(super) type BodyRule = fn(&mut Inference<'_>, &Node) -> Outcome;

pub(crate) struct Inference<'a> {
    pub(super) program: &'a Program,
    /// The rules of the operators with bodies, which run those by this inference.
    pub(super) body_rule: fn(&Node) -> Option<BodyRule>,
    pub(super) bindings: &'a Bindings,
    pub(super) facts: Facts,
    pub(super) cases: Cases,
    /// How often the caller's shape or a worst case has stood in for a node's result.
    pub(super) bounds_taken: usize,
    /// What values in loops were in the iterations before the latest.
    pub(super) earlier: HashMap<ValueId, Fact>,
    pub(super) steps: usize,
    pub(super) held: usize,
    /// Whether the node that failed last had exact inputs, so that it fails on smaller data too.
    pub(super) clash_is_certain: bool,
}

impl Inference<'_> {
    pub(crate) fn context<'a>(&'a self, node: &'a Node) -> Context<'a> {
        self.facts.context(node)
    }

    /// The shape that the caller gave for a value.
    pub(crate) fn given(&self, id: ValueId) -> Option<Fact> {
        self.bindings
            .shapes
            .get(&id)
            .map(|fact| fact.clone().with_extent(Extent::Bounded))
    }

    /// Whether no other case gives this scalar a larger value.
    pub(crate) fn is_largest_value(&self, id: ValueId) -> bool {
        self.cases
            .of(id)
            .all(|(_, other)| other.element(0) <= self.facts[id].element(0))
    }

    /// Infers one run of a block, and returns its outputs.
    pub(crate) fn run(&mut self, block: &Block, inputs: Vec<Fact>) -> Result<Vec<Fact>, Error> {
        // What cannot happen in a body may be the very reason why it does not run.
        let impossible = self.cases.impossible.clone();
        let outputs = self.block(block, inputs);
        self.cases.impossible = impossible;
        outputs
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Error> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err(Error::Limit {
                what: "nodes to infer, counting each iteration",
                limit: MAX_STEPS,
            });
        }
        Ok(())
    }

    pub(super) fn block(&mut self, block: &Block, inputs: Vec<Fact>) -> Result<Vec<Fact>, Error> {
        self.spend(1 + block.nodes.len())?;
        if inputs.len() != block.inputs.len() {
            let name = &block.name;
            let has = block.inputs.len();
            let gets = inputs.len();
            return Err(Error::invalid(format!(
                "a `{name}` graph has {has} inputs, but is passed {gets}"
            )));
        }
        for (&id, fact) in block.inputs.iter().zip(inputs) {
            // An optional input of the model is bounded only in that it may be absent.
            if block.id == self.program.main.id {
                self.set(id, fact, Variants::new());
            } else {
                self.set_afresh(id, fact);
            }
        }
        for (id, stored) in &block.initializers {
            let fact = match stored {
                Ok(fact) => {
                    let stored = self.within_given(*id, fact.clone())?;
                    self.given(*id)
                        .filter(|_| self.program[*id].is_default)
                        .unwrap_or(stored)
                }
                Err(reason) => self
                    .given(*id)
                    .ok_or_else(|| self.needs_shape(*id, None, reason, None))?,
            };
            self.set_afresh(*id, self.with_given_value(*id, fact)?);
        }
        for node in &block.nodes {
            if let Err(error) = self.node(node) {
                if !node.is("If") {
                    self.clash_is_certain = node.bodies.is_empty() && self.has_exact_operands(node);
                }
                return Err(error);
            }
        }
        self.facts.reached[block.id] = true;
        Ok(block
            .outputs
            .iter()
            .map(|&id| self.facts[id].clone())
            .collect())
    }

    pub(super) fn input(&self, id: ValueId) -> Result<Fact, Error> {
        let declared = self.program[id].declared.as_deref();
        let fact = match (
            declared.and_then(|declared| self.bindings.resolve_input(id, declared)),
            self.bindings.shapes.get(&id),
        ) {
            (Some(fact), _) => self.within_given(id, fact)?,
            (None, Some(given)) => self.check_input(id, given)?,
            (None, None) => {
                let reason = declared.and_then(|declared| declared.dtype.err());
                return Err(self.needs_shape(
                    id,
                    None,
                    reason.unwrap_or("the file does not give it"),
                    None,
                ));
            }
        };
        let binding = || format!("values for the input `{}`", self.program[id].name);
        fact.check().map_err(|problem| Error::BadDim {
            binding: binding(),
            problem,
        })?;
        let fact = self.with_given_value(id, fact)?;
        let is_optional = declared.is_some_and(|declared| declared.optional)
            && !self.bindings.values.contains_key(&id);
        Ok(if is_optional {
            fact.with_extent(Extent::Bounded)
        } else {
            fact
        })
    }

    pub(super) fn with_given_value(&self, id: ValueId, fact: Fact) -> Result<Fact, Error> {
        match self.bindings.values.get(&id) {
            Some(elements) => values::assign(&self.program[id].name, fact.like(), elements),
            None => Ok(fact),
        }
    }

    pub(super) fn has_exact_operands(&self, node: &Node) -> bool {
        node.operands()
            .all(|operand| self.facts[operand].extent == Extent::Exact)
    }

    /// An input's given shape, with the dimensions that the file or a binding fixes put in.
    pub(super) fn check_input(&self, id: ValueId, given: &Fact) -> Result<Fact, Error> {
        let Some(declared) = self.program[id].declared.as_deref() else {
            return Ok(given.clone());
        };
        let (Ok(dtype), Some(dims)) = (declared.dtype, &declared.dims) else {
            return Ok(given.clone());
        };
        let dim = |(axis, dim)| {
            self.bindings
                .dim(dim)
                .or(given.shape.get(axis).copied())
                .unwrap_or(1)
        };
        self.within_given(id, Fact::new(dtype, dims.iter().enumerate().map(dim)))
    }

    /// `fact`, unless the caller gave a bound that it breaks.
    pub(crate) fn within_given(&self, id: ValueId, fact: Fact) -> Result<Fact, Error> {
        match self.bindings.shapes.get(&id) {
            Some(bound) if !fact.fits(bound) => Err(self.exceeded(id, &fact, bound)),
            _ => Ok(fact),
        }
    }

    pub(super) fn node(&mut self, node: &Node) -> Result<(), Error> {
        let outcome = match ((self.body_rule)(node), node.op()) {
            (Some(rule), _) => self.with_bodies(node, rule),
            (None, Some(op)) => (op.rule)(&self.context(node)).map_err(Stop::Fault),
            (None, None) => {
                Err(Fault::Unknown("the operator is not one that npumem knows".to_owned()).into())
            }
        };
        let bounded_input = !self.has_exact_operands(node);
        let extent = if bounded_input {
            Extent::Bounded
        } else {
            Extent::Exact
        };
        let mut variants = self.variants(node, outcome.is_ok())?;
        let mut outputs = match outcome {
            Ok(outputs) => outputs.into_iter(),
            Err(Stop::Error(error)) => return Err(error),
            Err(Stop::Fault(Fault::Clash(_)))
                if variants.iter().flatten().any(|(case, _)| case.is_branch()) =>
            {
                return self.without_rule(
                    node,
                    "it depends on the branch that an If takes",
                    extent,
                );
            }
            Err(Stop::Fault(Fault::Clash(problem))) => return Err(self.clash(node, problem)),
            Err(Stop::Fault(Fault::Unknown(reason))) => {
                return self.without_rule(node, &reason, extent);
            }
            Err(Stop::Fault(Fault::NeedsValue(position))) => {
                let is_given = node
                    .results()
                    .all(|id| self.bindings.shapes.contains_key(&id));
                let operand = node.input(position).filter(|_| !is_given);
                let reason = operand.map(|id| self.why_unknown(id)).unwrap_or_default();
                return self.without_rule(node, &reason, extent);
            }
        };
        let turns = bounded_input && self.may_turn_between_cases(node);
        for (position, id) in node.outputs.iter().enumerate() {
            match (*id, outputs.next()) {
                (Some(id), Some(fact)) => {
                    let mut variants = variants
                        .get_mut(position)
                        .map(std::mem::take)
                        .unwrap_or_default();
                    let is_loop = !node.bodies.is_empty() && !node.is("If");
                    let is_new_bound = if node.bodies.is_empty() {
                        !bounded_input
                    } else {
                        is_loop
                    };
                    let mut fact = fact;
                    if is_new_bound && fact.extent == Extent::Bounded {
                        variants = cases::shorter(id, &fact, None);
                        fact = fact.without_data();
                    }
                    if turns {
                        fact = fact.without_data();
                    }
                    self.settle(node, id, fact.with_extent(extent), variants)?;
                }
                (Some(_), None) => {
                    return Err(self.clash(node, format!("it has no output {position}")));
                }
                (None, _) => {}
            }
        }
        Ok(())
    }

    /// Takes the outputs from the caller or, for an operator without a rule, from the file.
    ///
    /// Where there is a rule and the data decides, a declared shape may be that of the exporter's example.
    pub(super) fn without_rule(
        &mut self,
        node: &Node,
        reason: &str,
        extent: Extent,
    ) -> Result<(), Error> {
        let is_foreign = node.op().is_none() && (self.body_rule)(node).is_none();
        for id in node.results() {
            let declared = self.program[id].declared.as_deref().filter(|_| is_foreign);
            let declared = declared.and_then(|declared| self.bindings.resolve_result(declared));
            let fact = self
                .given(id)
                .or(declared.filter(|fact| fact.check().is_ok()));
            let fact = fact.ok_or_else(|| self.needs_shape(id, Some(node), reason, None))?;
            self.bounds_taken += usize::from(fact.extent != Extent::Exact);
            self.set_afresh(id, fact.with_extent(extent));
        }
        Ok(())
    }

    /// Sets a value of which it is not known how it varies, if it is bounded.
    pub(super) fn set_afresh(&mut self, id: ValueId, fact: Fact) {
        match fact.extent {
            Extent::Exact => self.set(id, fact, Variants::new()),
            _ => self.set(id, fact.without_data(), cases::shorter(id, &fact, None)),
        }
    }

    pub(super) fn set(&mut self, id: ValueId, mut fact: Fact, mut variants: Variants) {
        let length = fact.data.as_ref().map_or(0, |data| data.len());
        if length > 2 * MAX_RANK && self.facts.by_value[id.index()].is_none() {
            self.held += length * (1 + variants.len());
            if self.held > MAX_HELD_ELEMENTS {
                fact.data = None;
            }
        }
        for (_, variant) in variants.iter_mut().filter(|_| fact.data.is_none()) {
            variant.data = None;
        }
        self.cases.set(id, &fact, variants);
        if let Some(previous) = self.facts.by_value[id.index()].replace(fact) {
            self.earlier
                .entry(id)
                .and_modify(|all| *all = covering(all, &previous))
                .or_insert(previous);
        }
    }

    pub(super) fn needs_shape(
        &self,
        id: ValueId,
        node: Option<&Node>,
        reason: &str,
        worst_case: Option<String>,
    ) -> Error {
        let tensor = self.program[id].name.to_string();
        Error::NeedsShape {
            tensor,
            node: node.map(Node::label),
            reason: reason.to_owned(),
            worst_case,
            deciding_input: node.and_then(|node| self.deciding_input(node)),
        }
    }

    pub(super) fn exceeded(&self, id: ValueId, actual: &Fact, bound: &Fact) -> Error {
        let tensor = self.program[id].name.to_string();
        Error::BoundExceeded {
            tensor,
            actual: actual.to_string(),
            bound: bound.to_string(),
        }
    }

    pub(super) fn clash(&self, node: &Node, problem: String) -> Error {
        const SHOWN: usize = 8;
        let describe = |id: ValueId| {
            let kind = if matches!(self.facts[id].kind, Kind::Sequence(_)) {
                "sequence of "
            } else {
                ""
            };
            format!("`{}` {kind}{}", self.program[id].name, self.facts[id])
        };
        let mut inputs: Vec<String> = node.operands().take(SHOWN).map(describe).collect();
        match node.operands().count() {
            0 => inputs.push("none".to_owned()),
            count if count > SHOWN => inputs.push(format!("and {} more", count - SHOWN)),
            _ => {}
        }
        Error::Clash {
            node: node.label(),
            problem,
            inputs: inputs.join(", "),
        }
    }
}
