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

use crate::fact::{Fact, Int};

pub(crate) type Outputs = Result<Vec<Fact>, Fault>;
type Rule = fn(&Context<'_>) -> Outputs;
/// For each piece, the element at which it starts in the whole; `None` unless all are contiguous.
type Offsets = fn(&Context<'_>) -> Option<Vec<Int>>;

/// Batch, heads, queries and keys.
type Scores = fn(&Context<'_>) -> Result<[Int; 4], Fault>;

/// Which inputs the first output may be written over, given equal counts and widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InPlace {
    Never,
    FirstInput,
    AnyInput,
    /// Runtimes combine two operands at a time in the result, so of more than two only the first is safe.
    Pairwise,
}

/// Whether the only output has the first input's bytes, given that it has as many.
#[derive(Clone, Copy, Debug)]
pub(crate) enum View {
    Never,
    Always,
    /// Where the shapes are exact and this holds. Equal upper bounds would prove nothing.
    If(fn(&Context<'_>) -> bool),
}

/// What the outputs are a function of, which decides whether the node can be folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reads {
    Values,
    Shapes,
    Randomness,
}

#[derive(Debug)]
pub(crate) struct Op {
    /// The operators that it stands for, separated by spaces.
    names: &'static str,
    pub(crate) rule: Rule,
    pub(crate) reads: Reads,
    pub(crate) in_place: InPlace,
    pub(crate) view: View,
    /// Where the outputs lie in the first input.
    pub(crate) slices: Option<Offsets>,
    /// Where the inputs lie in the output.
    pub(crate) parts: Option<Offsets>,
    /// The positions of each past input and its present output, if it keeps a key-value cache.
    pub(crate) caches: &'static [(usize, usize)],
    /// For fused attention: the shape of the scores, which a kernel holds whole unless it is a flash one.
    pub(crate) scores: Option<Scores>,
    /// Says how the rule departs from the standard for this node, if it does.
    pub(crate) remark: Option<fn(&Context<'_>) -> Option<String>>,
}

const fn op(names: &'static str, rule: Rule) -> Op {
    Op {
        names,
        rule,
        reads: Reads::Values,
        in_place: InPlace::Never,
        view: View::Never,
        slices: None,
        parts: None,
        caches: &[],
        scores: None,
        remark: None,
    }
}

impl Op {
    const fn reads(self, reads: Reads) -> Op {
        Op { reads, ..self }
    }

    const fn over_any_input(self) -> Op {
        Op {
            in_place: InPlace::AnyInput,
            ..self
        }
    }

    const fn over_first_input(self) -> Op {
        Op {
            in_place: InPlace::FirstInput,
            ..self
        }
    }

    const fn pairwise(self) -> Op {
        Op {
            in_place: InPlace::Pairwise,
            ..self
        }
    }

    const fn caches(self, caches: &'static [(usize, usize)]) -> Op {
        Op { caches, ..self }
    }

    const fn scores(self, scores: Scores) -> Op {
        Op {
            scores: Some(scores),
            ..self
        }
    }

    const fn remark(self, remark: fn(&Context<'_>) -> Option<String>) -> Op {
        Op {
            remark: Some(remark),
            ..self
        }
    }

    const fn view(self) -> Op {
        Op {
            view: View::Always,
            ..self
        }
    }

    const fn view_if(self, condition: fn(&Context<'_>) -> bool) -> Op {
        Op {
            view: View::If(condition),
            ..self
        }
    }

    const fn slices(self, offsets: Offsets) -> Op {
        Op {
            slices: Some(offsets),
            ..self
        }
    }

    const fn parts(self, offsets: Offsets) -> Op {
        Op {
            parts: Some(offsets),
            ..self
        }
    }
}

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

fn entries() -> impl Iterator<Item = ((&'static str, &'static str), &'static Op)> {
    let ops = FAMILIES
        .iter()
        .flat_map(|&(domain, ops)| ops.iter().map(move |op| (domain, op)));
    ops.flat_map(|(domain, op)| {
        op.names
            .split_whitespace()
            .map(move |name| ((domain, name), op))
    })
}

pub(crate) fn find(domain: &str, op_type: &str) -> Option<&'static Op> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Op>> = LazyLock::new(|| entries().collect());
    BY_NAME.get(&(domain, op_type)).copied()
}

/// The rule of the many operators whose output is like their first input.
fn like_input(node: &Context<'_>) -> Outputs {
    Ok(vec![node.input(0)?.like()])
}

#[cfg(test)]
mod tests;
