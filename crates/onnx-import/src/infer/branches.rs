//! If: which branches can run, and what then holds of its results.

use super::Inference;
use super::Outcome;
use super::bodies::body;
use crate::Error;
use crate::fact::{Extent, Fact, Kind};
use crate::ir::{Block, Node};
use crate::ops::Fault;

impl Inference<'_> {
    /// A known condition leaves the other branch out: it is often ill-shaped.
    pub(crate) fn branch(&mut self, node: &Node) -> Outcome {
        let then_branch = body(node, "then_branch")?;
        let else_branch = body(node, "else_branch")?;
        if let Some(condition) = self.context(node).input(0)?.certain() {
            let (taken, other) = if condition.is_true() {
                (then_branch, else_branch)
            } else {
                (else_branch, then_branch)
            };
            if node
                .operands()
                .any(|id| self.bindings.from_values.contains(&id))
            {
                self.facts.idle.insert(other.id);
            }
            self.facts.clashes.remove(&taken.id);
            return Ok(self.run(taken, Vec::new())?);
        }
        match (self.try_branch(then_branch)?, self.try_branch(else_branch)?) {
            (Some(first), Some(second)) => {
                let either = |(a, b): (&Fact, &Fact)| a.join(b).unwrap_or_else(|| larger(a, b));
                Ok(first.iter().zip(&second).map(either).collect())
            }
            (Some(only), None) | (None, Some(only)) => Ok(only),
            (None, None) => {
                let [first, second] =
                    [then_branch, else_branch].map(|branch| &self.facts.clashes[&branch.id]);
                Err(Fault::Clash(format!(
                    "neither branch can run. In `then_branch`, {first}. In `else_branch`, {second}"
                ))
                .into())
            }
        }
    }

    /// `None` if its shapes clash on every run, so that a run that succeeds takes the other branch.
    fn try_branch(&mut self, branch: &Block) -> Result<Option<Vec<Fact>>, Error> {
        self.facts.clashes.remove(&branch.id);
        match self.run(branch, Vec::new()) {
            Err(Error::Clash {
                node,
                problem,
                inputs,
            }) if self.clash_is_certain => {
                let clash =
                    format!("shapes clash at node {node}: {problem} (its inputs: {inputs})");
                self.facts.clashes.insert(branch.id, clash);
                self.facts.idle.insert(branch.id);
                Ok(None)
            }
            outputs => outputs.map(Some),
        }
    }

    /// The branches that can run, just after [`branch`](Self::branch) has succeeded.
    pub(super) fn running_branches<'a>(&self, node: &'a Node) -> Vec<&'a Block> {
        let condition = self.context(node).optional(0).and_then(Fact::certain);
        [("then_branch", true), ("else_branch", false)]
            .into_iter()
            .filter(|&(_, when)| condition.is_none_or(|condition| condition.is_true() == when))
            .filter_map(|(name, _)| body(node, name).ok())
            .filter(|branch| self.facts.clash_in(branch).is_none())
            .collect()
    }
}

/// For results that are each longer along some axis. The other one lives on as a [case](crate::infer::cases).
fn larger(first: &Fact, second: &Fact) -> Fact {
    let are_tensors = first.kind == Kind::Tensor && second.kind == Kind::Tensor;
    if !are_tensors || (first.dtype, first.rank()) != (second.dtype, second.rank()) {
        return Fact::unbounded(first.dtype);
    }
    let larger = if first.count() < second.count() {
        second
    } else {
        first
    };
    larger.like().with_extent(Extent::Bounded)
}
