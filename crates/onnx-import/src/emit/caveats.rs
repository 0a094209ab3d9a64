//! What a graph does not show, and its user has to be told.

use crate::fact::product;
use crate::infer::Facts;
use crate::ir::Node;
use crate::ops::SCORES_OUTPUT;

/// A node that does all of attention in one kernel, so that its scores are in no tensor of the graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FusedAttention {
    node: String,
    score_bytes: u64,
}

impl FusedAttention {
    /// The kernel's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// Batch × heads × queries × keys, in the type of its result. A flash kernel never holds them all; any other
    /// needs this much scratch while it runs.
    pub fn score_bytes(&self) -> u64 {
        self.score_bytes
    }
}

pub(crate) fn fused_attention(running: &[&Node], facts: &Facts) -> Vec<FusedAttention> {
    let of_node = |node: &&Node| {
        let scores = node
            .op()?
            .scores
            .filter(|_| node.output(SCORES_OUTPUT).is_none())?;
        let count = product(&scores(&facts.context(node)).ok()?);
        let width = facts[node.results().next()?].dtype.bits().div_ceil(8);
        Some(FusedAttention {
            node: node.name.to_string(),
            score_bytes: count
                .saturating_mul(width.into())
                .try_into()
                .unwrap_or(u64::MAX),
        })
    };
    running.iter().filter_map(of_node).collect()
}

pub(crate) fn warnings(running: &[&Node], facts: &Facts) -> Vec<String> {
    let mut warnings = Vec::new();
    for node in running {
        if let Some(remark) = node.op().and_then(|op| op.remark?(&facts.context(node))) {
            warnings.push(format!("node {}: {remark}", node.label()));
        }
        for branch in node.bodies.iter().filter(|body| facts.is_idle(body)) {
            if let Some(clash) = facts.clash_in(branch) {
                warnings.push(format!(
                    "node {}: its `{}` cannot run with these dimensions, so only the other branch is planned. There, {clash}",
                    node.label(), branch.name
                ));
            }
        }
    }
    warnings
}
