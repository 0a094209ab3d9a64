//! What `plan` and `fit` say of fused attention.

use serde::Serialize;

use crate::model::Scores;
use crate::note::{Note, Setting};
use crate::units::{count, size};

/// How many nodes are named in the text.
const NAMED: usize = 3;

/// A fused attention node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AttentionNode {
    /// Its name.
    pub node: String,
    /// What its scores take, unless its kernel is a flash one.
    pub score_bytes: u64,
}

/// The scratch that fused attention may need beside a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Attention {
    /// The nodes, largest first.
    pub fused_attention: Vec<AttentionNode>,
    /// The scores of the largest.
    pub attention_score_bytes: u64,
}

impl Attention {
    pub(crate) fn new(scores: &Scores) -> Self {
        let nodes = scores.nodes().iter().map(|node| AttentionNode {
            node: node.node().into(),
            score_bytes: node.score_bytes(),
        });
        Self {
            fused_attention: nodes.collect(),
            attention_score_bytes: scores.bytes(),
        }
    }

    /// The doubt about a plan that leaves no room for the scores.
    pub(crate) fn gap(consequence: &str) -> Note {
        let text = format!(
            "That holds only with flash attention. With a kernel that holds the attention scores, {consequence}. If yours holds none, say so."
        );
        Note::with(text, [Setting::on("flash_attention")])
    }

    /// `None` if the model has no fused attention.
    pub(crate) fn caveat(&self) -> Option<String> {
        let nodes = &self.fused_attention;
        let names: Vec<&str> = nodes
            .iter()
            .take(NAMED)
            .map(|node| node.node.as_str())
            .collect();
        let more = match nodes.len() - names.len() {
            0 => String::new(),
            more => format!(" and {} more", count(more)),
        };
        (!nodes.is_empty()).then(|| format!(
            "Not counted: the scores inside the fused attention of `{}`{more}. Unless the kernel is a flash one, they take up to {} while one such node runs.",
            names.join("`, `"), size(self.attention_score_bytes)
        ))
    }
}
