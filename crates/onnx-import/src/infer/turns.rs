//! Values that may rise and fall between the [cases](super::cases), which then say nothing of the largest.

use std::cmp::Ordering;

use super::Inference;
use crate::fact::{Fact, Number};
use crate::ir::{Node, ValueId};

impl Inference<'_> {
    /// Whether the node's values must count as unknown. Call it for each node with a bounded operand.
    pub(super) fn may_turn_between_cases(&mut self, node: &Node) -> bool {
        let is_any = |names: &str| names.split(' ').any(|name| node.is(name));
        let varying = Vec::from_iter(node.operands().filter(|&id| self.values_vary(id)));
        let has_rounded = node.operands().any(|id| self.cases.rounded.contains(&id));
        if has_rounded || !varying.is_empty() && is_any("Div Floor Ceil Round") {
            self.cases.rounded.extend(node.results());
        }
        let is_one_index = |id| varying.contains(&id) && self.facts[id].count() == 1;
        match varying.len() {
            0 => false,
            _ if is_any("Mod BitwiseAnd BitwiseOr BitwiseXor") => true,
            _ if is_any("Equal Greater GreaterOrEqual Less LessOrEqual") => {
                self.has_untried_threshold(node)
            }
            _ if node.is("Gather") => node.input(1).is_some_and(is_one_index),
            // A remainder that is written out, as `n - n / 8 * 8`.
            2 => node.is("Sub") && has_rounded,
            _ => false,
        }
    }

    fn values_vary(&self, id: ValueId) -> bool {
        self.cases
            .of(id)
            .any(|(_, other)| other.data != self.facts[id].data)
    }

    /// Whether a comparison's operands cross anywhere but at 0 or 1, which are among the cases.
    fn has_untried_threshold(&self, node: &Node) -> bool {
        let (Some(left), Some(right)) = (node.input(0), node.input(1)) else {
            return false;
        };
        let order = |(a, b): (Number, Number)| -> Option<Ordering> { a.partial_cmp(&b) };
        let is_tried = |(a, b): (Number, Number)| a.float().abs().max(b.float().abs()) <= 1.0;
        let at_bounds = pairs(&self.facts[left], &self.facts[right]);
        self.cases.reaching(node).into_iter().any(|case| {
            let [left, right] = [left, right].map(|id| {
                let own = self.cases.of(id).find(|(own, _)| *own == case);
                own.map_or(&self.facts[id], |(_, fact)| fact)
            });
            let mut both = pairs(left, right).into_iter().zip(&at_bounds);
            both.any(|(here, &bound)| order(here) != order(bound) && !is_tried(here))
        })
    }
}

/// The elements side by side, with the shorter operand's repeated.
fn pairs(left: &Fact, right: &Fact) -> Vec<(Number, Number)> {
    let [left, right] = [left, right].map(|fact| fact.data.as_deref().unwrap_or_default());
    let both = left.iter().cycle().zip(right.iter().cycle());
    let both = both.take(left.len().max(right.len()));
    both.map(|(&a, &b)| (a, b)).collect()
}
