//! The operators: for each, a rule for its outputs' shapes and what it may share with its inputs.
//!
//! To add one, put an entry in its family's table. A rule sees only complete input shapes, may return more
//! outputs than the node has, and must not panic on any operand or attribute.

mod attention;
mod context;
mod contrib;
mod elementwise;
mod generate;
mod indexing;
mod layout;
mod linear;
mod machine_learning;
mod network;
mod op;
mod reduce;
mod sequence;
mod signal;
mod slicing;
mod vision;
mod window;

use std::sync::LazyLock;

use hashbrown::HashMap;

pub(crate) use attention::SCORES_OUTPUT;
pub(crate) use context::{Context, Fault, axis_in, ensure};

pub(crate) use op::{InPlace, Op, Outputs, Reads, View};
use op::{like_input, op};

use crate::ir::{Node, OpId};

/// Each family with its domain. If, Loop, Scan and SequenceMap are in `control`.
static FAMILIES: &[(&str, &[Op])] = &[
    ("", attention::OPS),
    ("", elementwise::OPS),
    ("", generate::OPS),
    ("", indexing::OPS),
    ("", layout::OPS),
    ("", linear::OPS),
    ("", network::OPS),
    ("", reduce::OPS),
    ("", sequence::OPS),
    ("", signal::OPS),
    ("", slicing::OPS),
    ("", vision::OPS),
    ("", window::OPS),
    ("ai.onnx.ml", machine_learning::OPS),
    ("ai.onnx.preview", attention::PREVIEW_OPS),
    ("ai.onnx.preview.training", network::TRAINING_OPS),
    ("com.microsoft", attention::MICROSOFT_OPS),
    ("com.microsoft", contrib::OPS),
];

fn entries() -> impl Iterator<Item = ((&'static str, &'static str), OpId)> {
    (0..).zip(FAMILIES).flat_map(|(family, &(domain, ops))| {
        (0..).zip(ops).flat_map(move |(entry, op)| {
            let names = op.names.split_whitespace();
            names.map(move |name| ((domain, name), (family, entry)))
        })
    })
}

pub(crate) fn find(domain: &str, op_type: &str) -> Option<OpId> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), OpId>> = LazyLock::new(|| entries().collect());
    BY_NAME.get(&(domain, op_type)).copied()
}

impl Node {
    /// `None` for an operator without a rule.
    pub(crate) fn op(&self) -> Option<&'static Op> {
        let (family, entry) = self.op_id?;
        Some(&FAMILIES[usize::from(family)].1[usize::from(entry)])
    }
}

#[cfg(test)]
mod tests;
