//! The last stage: from a program and its facts to a kernel graph.

mod aliases;
pub(crate) mod caveats;
pub(crate) mod constants;
pub(crate) mod folding;
pub(crate) mod kv_cache;
mod schedule;

use hashbrown::{HashMap, HashSet};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Lifelong, Role, TensorSpec};

use crate::fact::Fact;
use crate::infer::Facts;
use crate::ir::{Block, Node, Program, ValueId};
use crate::ops::Reads;
use crate::{Error, Folding, Options};
use aliases::Aliases;
use constants::Constants;
use schedule::{Schedule, schedule};

/// All that is known of a model under one set of options.
#[derive(Clone, Copy)]
pub(crate) struct Analysis<'a> {
    pub(crate) program: &'a Program,
    pub(crate) facts: &'a Facts,
    pub(crate) constants: &'a Constants,
    pub(crate) options: &'a Options,
}

impl Analysis<'_> {
    /// The graph in which these of the constants' groups are folded.
    pub(crate) fn graph(self, is_folded: &[bool]) -> Result<Graph, Error> {
        let groups = self
            .constants
            .groups
            .iter()
            .zip(is_folded)
            .filter(|&(_, &is_folded)| !is_folded);
        let unfolded = groups
            .flat_map(|(group, _)| group.computed.iter().copied())
            .collect();
        let (main, is_needed) = schedule(self.program, self.facts, self.constants, &unfolded);
        self.block(&main, &is_needed, Role::Output)
    }

    fn name(&self, id: ValueId) -> &str {
        &self.program[id].name
    }

    fn block(
        self,
        schedule: &Schedule<'_>,
        is_needed: &[bool],
        output_role: Role,
    ) -> Result<Graph, Error> {
        let block = schedule.block;
        let outputs: HashSet<ValueId> = block.outputs.iter().copied().collect();
        let values = self.roles(schedule, &outputs, is_needed, output_role);
        let roles: HashMap<ValueId, Role> = values.iter().copied().collect();
        let nodes = schedule.steps.iter().map(|step| step.node);
        let aliases = aliases::find(nodes, self.facts, &roles, self.options);

        let mut graph = GraphBuilder::new();
        let mut ids = HashMap::with_capacity(values.len());
        let mut weights_by_origin = HashMap::new();
        for (id, role) in values {
            let fact = &self.facts[id];
            let mut tensor = TensorSpec::shaped(self.name(id), fact.dtype, fact.dims()).role(role);
            if role == Role::Input && outputs.contains(&id) {
                tensor = tensor.lifelong(Lifelong::ToEnd);
            }
            if role == Role::Weight {
                // Weights that are views of one another are stored once.
                let first = *weights_by_origin
                    .entry(self.constants.origin(id))
                    .or_insert(id);
                if first != id {
                    tensor = tensor.role(Role::Intermediate).view_of(self.name(first), 0);
                }
            }
            if let Some(aliases) = aliases.get(&id) {
                tensor = self.with_aliases(tensor, aliases);
            }
            ids.insert(id, graph.tensor(tensor));
        }

        for step in &schedule.steps {
            let node = step.node;
            for body in node.bodies.iter().filter(|body| self.facts.is_idle(body)) {
                let bytes = self.stored_bytes(body);
                if bytes > 0 {
                    let name = format!("{}/{}/weights", node.name, body.name);
                    graph.tensor(TensorSpec::sized(name, bytes).role(Role::Weight));
                }
            }
            let mut kernel = KernelSpec::new(&*node.name)
                .op(&*node.op_type)
                .module(&*node.module)
                .random(self.may_be_random(node))
                .inputs(step.reads.iter().map(|read| ids[read]))
                .outputs(node.results().map(|result| ids[&result]));
            // A branch writes straight into the If's outputs; a loop's body has to keep its own.
            let output_role = if node.is("If") {
                Role::External
            } else {
                Role::Output
            };
            for body in &step.bodies {
                kernel = kernel.body(&*body.block.name, self.block(body, is_needed, output_role)?);
            }
            graph.kernel(kernel);
        }
        Ok(graph.build()?)
    }

    /// Nothing is known of an operator without a rule, unless its bodies tell. A Dropout that passes its input
    /// on draws nothing.
    fn may_be_random(self, node: &Node) -> bool {
        let draws = node
            .op()
            .map_or(node.bodies.is_empty(), |op| op.reads == Reads::Randomness);
        draws && aliases::view(self.facts, node).is_none()
    }

    fn stored_bytes(self, block: &Block) -> u64 {
        let bytes = |stored: &Fact| {
            let mut fact = stored.like();
            if let Some(dtype) = self.options.float_dtype {
                fact.retype_float(dtype);
            }
            fact.bytes()
        };
        block
            .stored()
            .into_iter()
            .map(bytes)
            .fold(0, u64::saturating_add)
    }

    /// Every value of the block, in file order.
    fn roles(
        self,
        schedule: &Schedule<'_>,
        outputs: &HashSet<ValueId>,
        is_needed: &[bool],
        output_role: Role,
    ) -> Vec<(ValueId, Role)> {
        let block = schedule.block;
        let produced: HashSet<ValueId> = schedule
            .steps
            .iter()
            .flat_map(|step| step.node.results())
            .collect();
        let role = |id: ValueId| match produced.contains(&id) {
            true if outputs.contains(&id) => output_role,
            true => Role::Intermediate,
            false if is_needed[id.index()] || self.options.folding == Folding::Off => Role::Weight,
            false => Role::Folded,
        };
        let own = block
            .initializers
            .iter()
            .map(|&(id, _)| id)
            .chain(block.nodes.iter().flat_map(Node::results));
        let inputs = block.inputs.iter().map(|&id| (id, Role::Input));
        let captures = schedule.captures.iter().map(|&id| (id, Role::External));
        inputs
            .chain(captures)
            .chain(own.map(|id| (id, role(id))))
            .collect()
    }

    fn with_aliases(self, mut tensor: TensorSpec, aliases: &Aliases) -> TensorSpec {
        if let Some(base) = aliases.view_of {
            tensor = tensor.view_of(self.name(base), 0);
        }
        if let Some((base, offset)) = aliases.may_view {
            tensor = tensor.may_view(self.name(base), offset);
        }
        if let Some((whole, offset)) = aliases.may_lie_in {
            tensor = tensor.may_lie_in(self.name(whole), offset);
        }
        tensor.may_overwrite(aliases.may_overwrite.iter().map(|&old| self.name(old)))
    }
}
