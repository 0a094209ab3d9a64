//! An entry of a family's table.

use super::context::{Context, Fault};
use crate::fact::{Fact, Int};

pub(crate) type Outputs = Result<Vec<Fact>, Fault>;
pub(super) type Rule = fn(&Context<'_>) -> Outputs;
/// For each piece, the element at which it starts in the whole; `None` unless all are contiguous.
pub(super) type Offsets = fn(&Context<'_>) -> Option<Vec<Int>>;

/// Batch, heads, queries and keys.
pub(super) type Scores = fn(&Context<'_>) -> Result<[Int; 4], Fault>;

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
    pub(super) names: &'static str,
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

pub(super) const fn op(names: &'static str, rule: Rule) -> Op {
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
    pub(super) const fn reads(self, reads: Reads) -> Op {
        Op { reads, ..self }
    }

    pub(super) const fn over_any_input(self) -> Op {
        Op {
            in_place: InPlace::AnyInput,
            ..self
        }
    }

    pub(super) const fn over_first_input(self) -> Op {
        Op {
            in_place: InPlace::FirstInput,
            ..self
        }
    }

    pub(super) const fn pairwise(self) -> Op {
        Op {
            in_place: InPlace::Pairwise,
            ..self
        }
    }

    pub(super) const fn caches(self, caches: &'static [(usize, usize)]) -> Op {
        Op { caches, ..self }
    }

    pub(super) const fn scores(self, scores: Scores) -> Op {
        Op {
            scores: Some(scores),
            ..self
        }
    }

    pub(super) const fn remark(self, remark: fn(&Context<'_>) -> Option<String>) -> Op {
        Op {
            remark: Some(remark),
            ..self
        }
    }

    pub(super) const fn view(self) -> Op {
        Op {
            view: View::Always,
            ..self
        }
    }

    pub(super) const fn view_if(self, condition: fn(&Context<'_>) -> bool) -> Op {
        Op {
            view: View::If(condition),
            ..self
        }
    }

    pub(super) const fn slices(self, offsets: Offsets) -> Op {
        Op {
            slices: Some(offsets),
            ..self
        }
    }

    pub(super) const fn parts(self, offsets: Offsets) -> Op {
        Op {
            parts: Some(offsets),
            ..self
        }
    }
}

/// The rule of the many operators whose output is like their first input.
pub(super) fn like_input(node: &Context<'_>) -> Outputs {
    Ok(vec![node.input(0)?.like()])
}
