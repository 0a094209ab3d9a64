//! Applies each rule to the [`cases`] of its inputs, and decides which results are bounds.

use super::Inference;
use super::cases::{self, Variants};
use super::{BodyRule, Outcome};
use crate::Error;
use crate::fact::{Extent, Fact};
use crate::ir::{Node, ValueId};
use crate::ops::Fault;

impl Inference<'_> {
    pub(super) fn with_bodies(&mut self, node: &Node, rule: BodyRule) -> Outcome {
        let is_loop = !node.is("If");
        node.operands()
            .filter(|_| is_loop)
            .try_for_each(|id| self.check_each_axis(id))?;
        let taken_before = self.bounds_taken;
        let outputs = rule(self, node)?;
        let returned = node.bodies.iter().flat_map(|body| &body.outputs);
        returned
            .filter(|_| is_loop)
            .try_for_each(|&id| self.check_each_axis(id))?;
        if self.bounds_taken > taken_before {
            self.facts.over_bounds.extend(node.results());
        }
        Ok(outputs)
    }

    /// Cases do not pass into or out of a loop, so there a bound has to hold along every axis.
    fn check_each_axis(&self, id: ValueId) -> Result<(), Error> {
        let Some(bound) = self.facts.get(id) else {
            return Ok(());
        };
        let is_longer = |other: &&Fact| other.rank() == bound.rank() && !other.fits(bound);
        let Some(other) = self.cases.of(id).map(|(_, other)| other).find(is_longer) else {
            return Ok(());
        };
        let reason =
            format!("it may be {bound} or {other}, and a loop needs a bound for each axis");
        Err(self.needs_shape(id, self.program.main.producer(id), &reason, None))
    }

    /// By output: what it is in the cases in which the node's inputs differ from their bounds.
    pub(super) fn variants(
        &mut self,
        node: &Node,
        bounds_agree: bool,
    ) -> Result<Vec<Variants>, Error> {
        if node.is("If") && bounds_agree {
            let branches = self.running_branches(node);
            let of_output = |position: usize| {
                let ids = branches.iter().map(|branch| branch.outputs[position]);
                self.cases.of_branches(
                    node,
                    &ids.map(|id| (id, &self.facts[id])).collect::<Vec<_>>(),
                )
            };
            return Ok((0..node.outputs.len()).map(of_output).collect());
        }
        let reaching = self.cases.reaching(node);
        let Some(op) = node.op().filter(|_| !reaching.is_empty()) else {
            return Ok(Vec::new());
        };
        self.spend(reaching.len())?;
        let mut variants = vec![Variants::new(); node.outputs.len()];
        for case in reaching {
            let mut bounds = Vec::new();
            for id in node.operands() {
                if let Some((_, other)) = self.cases.of(id).find(|(own, _)| *own == case) {
                    bounds.push((id, self.facts.by_value[id.index()].replace(other.clone())));
                }
            }
            let outcome = (op.rule)(&self.context(node));
            for (id, bound) in bounds.into_iter().rev() {
                self.facts.by_value[id.index()] = bound;
            }
            match outcome {
                Ok(outputs) if outputs.iter().all(|output| output.check().is_ok()) => {
                    for (variants, output) in variants.iter_mut().zip(outputs) {
                        variants.push((
                            case,
                            Fact {
                                extent: Extent::Bounded,
                                ..output
                            },
                        ));
                    }
                }
                Ok(_) | Err(Fault::Clash(_)) => {
                    self.cases.impossible.insert(case);
                }
                Err(Fault::NeedsValue(_) | Fault::Unknown(_)) => {}
            }
        }
        Ok(variants)
    }

    /// Weighs what a rule found against its other cases, and against what the caller gave.
    pub(super) fn settle(
        &mut self,
        node: &Node,
        id: ValueId,
        found: Fact,
        variants: Variants,
    ) -> Result<(), Error> {
        let validity = found.check();
        let given = self.given(id);
        let beyond = cases::beyond(&found, &variants);
        let is_replaced = |given: &Fact| {
            self.bindings.replaceable.contains(&id)
                && found.fits(given)
                && found.shape != given.shape
        };
        let bound = match (found.extent, given, beyond) {
            (Extent::Exact, Some(given), _) if is_replaced(&given) => given,
            (Extent::Exact, ..) | (Extent::Bounded, None, None) => {
                validity.map_err(|problem| self.clash(node, problem))?;
                let fact = self.within_given(id, found)?;
                self.set(id, fact, variants);
                return Ok(());
            }
            (Extent::Bounded, None, Some(other)) => {
                let reason = format!(
                    "it does not grow with the bounds before it, as it is {found} at those and {other} within them"
                );
                return Err(self.needs_shape(id, Some(node), &reason, None));
            }
            (Extent::Open, None, None) if validity.is_ok() && self.bindings.worst_case => {
                found.like().with_extent(Extent::Bounded)
            }
            (Extent::Open, None, _) => {
                let worst_case = (validity.is_ok() && beyond.is_none()).then(|| found.to_string());
                return Err(self.needs_shape(id, Some(node), "it depends on the data", worst_case));
            }
            (_, Some(given), _)
                if validity.is_ok()
                    && (given.dtype, given.rank()) != (found.dtype, found.rank()) =>
            {
                return Err(self.exceeded(id, &found, &given));
            }
            (_, Some(given), _) => given,
        };
        let is_explained = found.extent == Extent::Bounded && !variants.is_empty();
        let mut variants = match self.given(id) {
            Some(given) => cases::within(&given, variants),
            None => variants,
        };
        if !is_explained {
            // The outputs of one node share the count that the data decides.
            let source = node
                .results()
                .next()
                .filter(|_| found.open_axis.is_some())
                .unwrap_or(id);
            variants.extend(cases::shorter(source, &bound, found.open_axis));
        }
        self.bounds_taken += 1;
        self.set(id, bound, variants);
        Ok(())
    }
}
