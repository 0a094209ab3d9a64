//! What `plan` and `fit` say of fused attention.

use mem_sim::model::Scores;
use serde_json::{Value, json};

use crate::units::{count, size};

/// How many nodes are named in the text.
const NAMED: usize = 3;

/// `None` if the model has no fused attention.
pub(super) fn caveat(scores: &Scores) -> Option<String> {
    let nodes = scores.nodes();
    let names: Vec<&str> = nodes.iter().take(NAMED).map(|node| node.node()).collect();
    let more = match nodes.len() - names.len() {
        0 => String::new(),
        more => format!(" and {} more", count(more)),
    };
    (!nodes.is_empty()).then(|| format!(
        "Not counted: the scores inside the fused attention of `{}`{more}. Unless the kernel is a flash one, they take up to {} while one such node runs.",
        names.join("`, `"), size(scores.bytes())
    ))
}

pub(super) fn keys(scores: &Scores) -> [(String, Value); 2] {
    let nodes = scores
        .nodes()
        .iter()
        .map(|node| json!({ "node": node.node(), "score_bytes": node.score_bytes() }));
    [
        ("fused_attention".into(), nodes.collect()),
        ("attention_score_bytes".into(), scores.bytes().into()),
    ]
}
