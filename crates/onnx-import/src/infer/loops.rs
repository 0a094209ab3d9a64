//! Loop. Most bodies keep their shapes, and one look at them is enough. Others are followed iteration by
//! iteration where the count is known, and need the caller's bounds where it is not.

use kernel_graph::DType;

use super::Inference;
use super::Outcome;
use super::bodies::body;
use crate::Error;
use crate::fact::{Extent, Fact, Int, Number};
use crate::ir::{Block, Node};
use crate::limits::MAX_ITERATIONS;
use crate::ops::ensure;

/// Exporters write a `while` loop with a trip count of at least this.
const ENDLESS: Int = i32::MAX as Int;

struct Loop<'a> {
    node: &'a Node,
    body: &'a Block,
    /// The most iterations, if the trip count says.
    limit: Option<Int>,
    /// Whether every run has that trip count.
    limit_is_certain: bool,
    /// Whether it enters the first iteration; `None` if the data decides.
    enters: Option<bool>,
    initial: Vec<Fact>,
}

/// What one iteration returns.
struct Iteration {
    continues: Option<bool>,
    carried: Vec<Fact>,
    scanned: Vec<Fact>,
}

fn truth(condition: &Fact) -> Option<bool> {
    condition.certain().map(Number::is_true)
}

pub(crate) fn infer(inference: &mut Inference<'_>, node: &Node) -> Outcome {
    let context = inference.context(node);
    let count = context.optional(0);
    let looped = Loop {
        node,
        body: body(node, "body")?,
        limit: count
            .filter(|_| {
                node.input(0)
                    .is_some_and(|count| inference.is_largest_value(count))
            })
            .and_then(|count| count.element(0))
            .map(|count| count.int().max(0))
            .filter(|&count| count < ENDLESS),
        limit_is_certain: count.is_none_or(|count| count.certain().is_some()),
        enters: context.optional(1).map_or(Some(true), truth),
        initial: (2..node.inputs.len())
            .map(|position| context.any(position).cloned())
            .collect::<Result<_, _>>()?,
    };
    ensure!(
        looped.body.outputs.len() > looped.initial.len(),
        "its body returns fewer values than it carries"
    );

    let state: Vec<Fact> = looped.initial.iter().map(Fact::without_data).collect();
    let any = looped.iterate(inference, None, state.clone());
    let steady = any.as_ref().ok().filter(|any| {
        state
            .iter()
            .zip(&any.carried)
            .all(|(before, after)| before.same_layout(after) && after.extent <= before.extent)
    });
    if let Some(any) = steady
        && (any.scanned.is_empty() || looped.limit.is_some() && any.continues == Some(true))
    {
        return Ok(looped.results(state, any));
    }
    let never_runs =
        looped.enters == Some(false) || looped.limit == Some(0) && looped.limit_is_certain;
    if never_runs && let Ok(any) = &any {
        let stacks = any.scanned.iter().map(|item| stacked(item, 0, true));
        return Ok(looped.initial.iter().cloned().chain(stacks).collect());
    }
    match (looped.follow(inference, steady.is_none())?, steady) {
        (Some(results), _) => Ok(results),
        (None, Some(any)) => Ok(looped.results(state, any)),
        (None, None) => Ok(looped.bound(inference, state)?),
    }
}

impl Loop<'_> {
    /// Infers the iteration with this number, or any iteration.
    fn iterate(
        &self,
        inference: &mut Inference<'_>,
        number: Option<Int>,
        state: Vec<Fact>,
    ) -> Result<Iteration, Error> {
        let number = number.map_or(Fact::new(DType::Int64, []), |number| {
            Fact::scalar(DType::Int64, number)
        });
        let inputs = [number, Fact::scalar(DType::Bool, 1)]
            .into_iter()
            .chain(state)
            .collect();
        let mut carried = inference.run(self.body, inputs)?;
        let scanned = carried.split_off(1 + self.initial.len());
        let condition = carried.remove(0);
        // Without a condition input, the body's is ignored.
        let continues = if self.node.input(1).is_some() {
            truth(&condition)
        } else {
            Some(true)
        };
        Ok(Iteration {
            continues,
            carried,
            scanned,
        })
    }

    /// The outputs, when `any` describes every iteration.
    fn results(&self, carried: Vec<Fact>, any: &Iteration) -> Vec<Fact> {
        let is_exact =
            self.limit_is_certain && self.enters == Some(true) && any.continues == Some(true);
        let stack = |item: &Fact| {
            self.limit.map_or(Fact::unbounded(item.dtype), |count| {
                stacked(item, count, is_exact)
            })
        };
        carried
            .into_iter()
            .chain(any.scanned.iter().map(stack))
            .collect()
    }

    /// Runs the iterations one by one; `None` if they are too many, or their end is unknown.
    ///
    /// With `may_guard`, it goes past exits that the data decides, and covers them all.
    fn follow(
        &self,
        inference: &mut Inference<'_>,
        may_guard: bool,
    ) -> Result<Option<Vec<Fact>>, Error> {
        let is_short = self.limit.is_some_and(|limit| limit <= MAX_ITERATIONS);
        if !is_short && self.node.input(1).is_none() {
            return Ok(None);
        }
        let mut state = self.initial.clone();
        let mut continues = self.enters;
        let mut count = 0;
        let mut early_exits = None;
        let mut items = None;
        while continues != Some(false) && Some(count) != self.limit {
            if continues.is_none() || !self.limit_is_certain {
                if !(is_short && may_guard) {
                    return Ok(None);
                }
                early_exits = Some(join_all(early_exits, state.clone()));
            }
            if count == MAX_ITERATIONS {
                return Ok(None);
            }
            let iteration = self.iterate(inference, Some(count), state)?;
            items = Some(join_all(items, iteration.scanned));
            state = iteration.carried;
            continues = iteration.continues;
            count += 1;
        }
        let is_exact = early_exits.is_none();
        let scanned = self.body.outputs.len() - 1 - self.initial.len();
        let Some(items) = items.or((scanned == 0).then(Vec::new)) else {
            return Ok(None);
        };
        let stacks = items.iter().map(|item| stacked(item, count, is_exact));
        Ok(Some(
            join_all(early_exits, state)
                .into_iter()
                .chain(stacks)
                .collect(),
        ))
    }

    /// Infers the body at the bounds that the caller gave for the values that change shape.
    fn bound(
        &self,
        inference: &mut Inference<'_>,
        mut state: Vec<Fact>,
    ) -> Result<Vec<Fact>, Error> {
        let mut is_given = vec![false; state.len()];
        for (position, carried) in state.iter_mut().enumerate() {
            carried.extent = Extent::Bounded;
            if let Some(id) = self.node.output(position)
                && let Some(given) = inference.given(id)
            {
                inference.within_given(id, carried.clone())?;
                *carried = given;
                is_given[position] = true;
            }
        }
        let any = self.iterate(inference, None, state.clone())?;
        for ((carried, after), is_given) in state.iter_mut().zip(&any.carried).zip(is_given) {
            if !is_given && !after.fits(carried) {
                *carried = Fact::unbounded(after.dtype);
            }
        }
        Ok(self.results(state, &any))
    }
}

fn stacked(item: &Fact, count: Int, is_exact: bool) -> Fact {
    let stack = item
        .resized([count].into_iter().chain(item.shape.iter().copied()))
        .with_extent(item.extent);
    if is_exact {
        stack
    } else {
        stack.with_extent(Extent::Bounded)
    }
}

fn join_all(earlier: Option<Vec<Fact>>, latest: Vec<Fact>) -> Vec<Fact> {
    let Some(earlier) = earlier else {
        return latest;
    };
    earlier
        .iter()
        .zip(&latest)
        .map(|(a, b)| a.join(b).unwrap_or(Fact::unbounded(a.dtype)))
        .collect()
}
