//! The scratch that fused attention may need beside a plan.

use onnx_import::{FusedAttention, Imported};

/// A model's fused attention nodes. They run one at a time, so the largest decides what their scores take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scores {
    nodes: Vec<FusedAttention>,
}

impl Scores {
    /// Those of this import.
    pub(crate) fn of(imported: &Imported) -> Self {
        let mut nodes = imported.fused_attention().to_vec();
        nodes.sort_by_key(|node| std::cmp::Reverse(node.score_bytes()));
        Self { nodes }
    }

    /// The nodes, largest first.
    pub(crate) fn nodes(&self) -> &[FusedAttention] {
        &self.nodes
    }

    /// What is needed beside the plan, unless the kernels are flash ones.
    pub(crate) fn bytes(&self) -> u64 {
        self.nodes.first().map_or(0, FusedAttention::score_bytes)
    }
}
