//! Decides which nodes become kernels, and in what order.

use hashbrown::{HashMap, HashSet};

use super::constants::Constants;
use crate::infer::Facts;
use crate::ir::{Block, Node, Program, ValueId};

/// The kernels of one block.
pub(crate) struct Schedule<'a> {
    pub(crate) block: &'a Block,
    pub(crate) steps: Vec<Step<'a>>,
    /// What they read from the graphs around.
    pub(crate) captures: Vec<ValueId>,
}

pub(crate) struct Step<'a> {
    pub(crate) node: &'a Node,
    /// The operands, then what the bodies capture.
    pub(crate) reads: Vec<ValueId>,
    pub(crate) bodies: Vec<Schedule<'a>>,
}

/// The main block's schedule and, by value, whether it is needed at run time.
///
/// The constants in `unfolded` are computed by kernels where they are needed.
pub(crate) fn schedule<'a>(
    program: &'a Program,
    facts: &Facts,
    constants: &Constants,
    unfolded: &HashSet<ValueId>,
) -> (Schedule<'a>, Vec<bool>) {
    let is_needed = vec![false; program.values.len()];
    let mut scheduler = Scheduler {
        program,
        facts,
        constants,
        unfolded,
        is_needed,
    };
    (scheduler.block(&program.main), scheduler.is_needed)
}

struct Scheduler<'a, 'b> {
    program: &'a Program,
    facts: &'b Facts,
    constants: &'b Constants,
    unfolded: &'b HashSet<ValueId>,
    is_needed: Vec<bool>,
}

impl<'a> Scheduler<'a, '_> {
    fn is_constant(&self, node: &Node) -> bool {
        node.results().any(|result| self.constants.contains(result))
    }

    fn block(&mut self, block: &'a Block) -> Schedule<'a> {
        let outputs: HashSet<ValueId> = block.outputs.iter().copied().collect();
        for output in &block.outputs {
            self.is_needed[output.index()] = true;
        }
        let mut steps = Vec::new();
        for node in block.nodes.iter().rev() {
            // An output has to be written on every run, even if it is always the same.
            let is_wanted = |id: ValueId| {
                outputs.contains(&id) || self.is_needed[id.index()] && self.unfolded.contains(&id)
            };
            if !self.is_constant(node) || node.results().any(is_wanted) {
                steps.push(self.step(node));
            }
        }
        steps.reverse();

        let reads = steps
            .iter()
            .flat_map(|step| &step.reads)
            .chain(&block.outputs);
        let mut captures: Vec<ValueId> = reads
            .copied()
            .filter(|&id| self.program[id].block != block.id)
            .collect();
        captures.sort_unstable();
        captures.dedup();
        Schedule {
            block,
            steps: self.constants_last(steps),
            captures,
        }
    }

    fn step(&mut self, node: &'a Node) -> Step<'a> {
        let mut captures = Vec::new();
        let mut bodies = Vec::new();
        for body in &node.bodies {
            if self.facts.is_reached(body) {
                let body = self.block(body);
                captures.extend(&body.captures);
                bodies.push(body);
            } else if !node.is("If") {
                // A body that was not followed may still run.
                captures.extend(&body.captures);
            } else if self.facts.is_idle(body) {
                // A runtime loads the weights of both branches.
                for &capture in body
                    .captures
                    .iter()
                    .filter(|&&id| self.constants.contains(id))
                {
                    self.is_needed[capture.index()] = true;
                }
            }
        }
        captures.sort_unstable();
        captures.dedup();
        captures.retain(|capture| !node.inputs.contains(&Some(*capture)));
        let reads: Vec<ValueId> = node.operands().chain(captures).collect();
        for read in &reads {
            self.is_needed[read.index()] = true;
        }
        Step {
            node,
            reads,
            bodies,
        }
    }

    /// Moves each kernel that computes a constant down to its first reader. Quantisers put every weight's
    /// DequantizeLinear at the top of the file, where all the results would be alive together.
    fn constants_last(&self, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
        let (movable, fixed): (Vec<usize>, Vec<usize>) =
            (0..steps.len()).partition(|&at| self.is_constant(steps[at].node));
        let results = movable
            .iter()
            .flat_map(|&at| steps[at].node.results().map(move |id| (id, at)));
        let producers: HashMap<ValueId, usize> = results.collect();

        let mut pending: Vec<Option<Step<'a>>> = steps.into_iter().map(Some).collect();
        let mut ordered = Vec::with_capacity(pending.len());
        let mut stack: Vec<usize> = fixed.into_iter().chain(movable).rev().collect();
        while let Some(&at) = stack.last() {
            let reads = pending[at].iter().flat_map(|step| step.reads.iter().rev());
            let depth = stack.len();
            stack.extend(
                reads
                    .filter_map(|read| producers.get(read))
                    .filter(|&&producer| pending[producer].is_some()),
            );
            if stack.len() == depth {
                stack.pop();
                ordered.extend(pending[at].take());
            }
        }
        ordered
    }
}
