//! What a bounded value may be other than its bound.
//!
//! A shape computed from a bound is a bound itself only if it grows with it. So each bounded value carries a
//! few other cases, such as half the length or the smaller branch, and each rule is applied to those too.

use hashbrown::{HashMap, HashSet};

use crate::fact::{Extent, Fact, Int, Kind};
use crate::ir::{Node, ValueId};
use crate::limits::MAX_CASES;

/// One way in which a run may differ from the bounds. A value that does not list it is as its bound says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Case {
    /// One axis is shorter. `None` is the axis that the data decides in each output of an operator.
    Shorter {
        source: ValueId,
        axis: Option<usize>,
        length: Int,
    },
    /// Every axis with this bound is shorter, as equal bounds often stand for one count.
    AllShorter { bound: Int, length: Int },
    /// One If takes this branch.
    Branch { node: usize, at: usize },
    /// Every If does, as they often share a condition.
    AllBranches { at: usize },
}

impl Case {
    pub(crate) fn is_branch(self) -> bool {
        matches!(self, Case::Branch { .. } | Case::AllBranches { .. })
    }
}

pub(crate) type Variants = Vec<(Case, Fact)>;

#[derive(Default)]
pub(crate) struct Cases {
    by_value: HashMap<ValueId, Variants>,
    /// Those that made shapes clash, and so cannot happen in the current block.
    pub(crate) impossible: HashSet<Case>,
    /// The values that come from a bound by way of rounding.
    pub(crate) rounded: HashSet<ValueId>,
}

impl Cases {
    pub(crate) fn of(&self, id: ValueId) -> impl Iterator<Item = &(Case, Fact)> {
        self.by_value
            .get(&id)
            .into_iter()
            .flatten()
            .filter(|(case, _)| !self.impossible.contains(case))
    }

    /// Those in which any operand differs from its bound.
    pub(crate) fn reaching(&self, node: &Node) -> Vec<Case> {
        let mut seen = HashSet::new();
        let all = node
            .operands()
            .flat_map(|id| self.of(id))
            .map(|&(case, _)| case);
        all.filter(|&case| seen.insert(case)).collect()
    }

    /// Keeps the first variant of each case, if it differs from the bound.
    pub(crate) fn set(&mut self, id: ValueId, bound: &Fact, mut variants: Variants) {
        let mut seen = HashSet::new();
        variants.retain(|(case, fact)| {
            !(fact.same_layout(bound) && fact.data == bound.data) && seen.insert(*case)
        });
        if variants.len() > MAX_CASES {
            // The cases that go past the bound are those that can show it to be none.
            variants.sort_by_key(|(_, fact)| !exceeds(fact, bound));
            variants.truncate(MAX_CASES);
        }
        if variants.is_empty() {
            self.by_value.remove(&id);
        } else {
            self.by_value.insert(id, variants);
        }
    }

    /// The variants of an If's output, given that output of each branch that can run.
    pub(crate) fn of_branches(&self, node: &Node, results: &[(ValueId, &Fact)]) -> Variants {
        let mut variants = Variants::new();
        if results
            .iter()
            .any(|(_, fact)| !fact.same_layout(results[0].1))
        {
            for (at, (_, fact)) in results.iter().enumerate() {
                let fact = (*fact).clone().with_extent(Extent::Bounded);
                variants.push((Case::Branch { node: node.id, at }, fact.clone()));
                variants.push((Case::AllBranches { at }, fact));
            }
        }
        for &(id, bound) in results {
            for (case, fact) in self.of(id) {
                if variants.iter().all(|(earlier, _)| earlier != case) {
                    variants.push((*case, fact.clone()));
                } else if !fact.fits(bound) {
                    variants.push((
                        Case::Branch {
                            node: node.id,
                            at: 2 + variants.len(),
                        },
                        fact.clone(),
                    ));
                }
            }
        }
        variants
    }
}

fn exceeds(fact: &Fact, bound: &Fact) -> bool {
    let [values, bounds] = [fact, bound].map(|it| it.data.as_deref().unwrap_or_default());
    !fact.fits(bound)
        || values
            .iter()
            .zip(bounds)
            .any(|(value, bound)| value > bound)
}

/// A new bound at a few shorter lengths: along the axis that the data decides, or else along each in turn.
pub(crate) fn shorter(source: ValueId, bound: &Fact, open_axis: Option<usize>) -> Variants {
    let mut variants = Variants::new();
    let axes = (0..bound.rank()).filter(|&axis| open_axis.is_none_or(|open| open == axis));
    for axis in axes.filter(|_| bound.kind == Kind::Tensor) {
        let full = bound.shape[axis];
        // A length of 1 is nearly always a fixed one, unless the operator says otherwise.
        let may_vary = full > 1 || open_axis.is_some();
        for length in [full - 1, full / 2, 1, 0]
            .into_iter()
            .filter(|length| may_vary && (0..full).contains(length))
        {
            let mut fact = bound.like().with_extent(Extent::Bounded);
            fact.shape[axis] = length;
            let axis = open_axis.is_none().then_some(axis);
            variants.push((
                Case::Shorter {
                    source,
                    axis,
                    length,
                },
                fact.clone(),
            ));
            variants.push((
                Case::AllShorter {
                    bound: full,
                    length,
                },
                fact,
            ));
        }
    }
    variants
}

/// The variants, cut down to a bound that the caller vouches for.
pub(crate) fn within(bound: &Fact, variants: Variants) -> Variants {
    let cut =
        |fact: &Fact| bound.resized(fact.shape.iter().zip(&bound.shape).map(|(&a, &b)| a.min(b)));
    let comparable = variants
        .iter()
        .filter(|(_, fact)| fact.rank() == bound.rank());
    comparable
        .map(|(case, fact)| (*case, cut(fact).with_extent(Extent::Bounded)))
        .collect()
}

/// The largest variant, if `bound` has no room for it.
pub(crate) fn beyond<'a>(bound: &Fact, variants: &'a Variants) -> Option<&'a Fact> {
    let room = if bound.check().is_ok() {
        bound.count()
    } else {
        -1
    };
    variants
        .iter()
        .map(|(_, fact)| fact)
        .max_by_key(|fact| fact.count())
        .filter(|fact| fact.count() > room)
}
