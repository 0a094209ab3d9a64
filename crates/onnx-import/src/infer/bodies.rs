//! Finding a node's body.

use crate::ir::{Block, Node};
use crate::ops::{Fault, ensure};

pub(crate) fn body<'a>(node: &'a Node, name: &str) -> Result<&'a Block, Fault> {
    let body = node.bodies.iter().find(|body| *body.name == *name);
    let body = body.ok_or_else(|| Fault::Clash(format!("the graph `{name}` is missing")))?;
    // A Loop's body also returns its condition.
    let expected = node.outputs.len() + usize::from(node.is("Loop"));
    ensure!(
        body.outputs.len() >= expected,
        "the graph `{name}` has {} outputs of {expected}",
        body.outputs.len()
    );
    Ok(body)
}
