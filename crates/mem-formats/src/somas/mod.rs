//! MindSpore's `*_somas_tensor_offset_*.ir`: a graph, and the offsets that SOMAS gave it.

mod syntax;
mod unions;

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};
use mem_reuse::{Placement, Profile, Rules};

use crate::Error;
use syntax::{Node, Ref, Syntax, fault};
use unions::Alias;

/// Operators that only rename their input's bytes. In a union, any other is taken to modify them.
const NOP_OPS: [&str; 7] = [
    "Reshape",
    "ExpandDims",
    "Squeeze",
    "Flatten",
    "FlattenGrad",
    "Reformat",
    "Split",
];

/// A SOMAS dump.
///
/// Tensors keep their names (`%12T`) and aligned sizes; one of size 0 is external. Parameters are weights.
#[derive(Clone, Debug)]
pub struct SomasDump {
    graph: Graph,
    placement: Placement,
}

impl SomasDump {
    /// Reads a dump.
    ///
    /// # Errors
    /// For a malformed row, with its line, or a graph that contradicts itself.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut syntax = Syntax::parse(text)?;
        let aliases = unions::resolve(&mut syntax);
        // A workspace that outlives its kernel is an output that nobody reads.
        for Node {
            workspaces,
            outputs,
            ..
        } in &mut syntax.nodes
        {
            outputs.extend(workspaces.extract_if(.., |id| syntax.rows[id].lifelong.is_some()));
        }
        let mut builder = GraphBuilder::new();
        builder.allow_unordered_updates();
        let ids = add_tensors(&syntax, &aliases, &mut builder);
        add_kernels(&syntax, &aliases, &ids, &mut builder)?;
        for list in syntax
            .contiguous
            .iter()
            .filter(|list| list.len() > 1 && list.iter().all(|id| syntax.rows[id].aligned > 0))
        {
            builder.contiguous(list.iter().filter_map(|id| ids.get(id).copied()));
        }
        let graph = builder.build()?;

        let mut placement = Placement::new(
            &graph,
            Rules::new().with_profile(Profile::Aligned),
            syntax.total,
        );
        for (id, &tensor) in ids.iter().filter(|(id, _)| syntax.rows[*id].aligned > 0) {
            placement.set_tensor(tensor, syntax.rows[id].offset);
        }
        for (node, (kernel, _)) in syntax.nodes.iter().zip(graph.kernels()) {
            node.workspaces.iter().enumerate().for_each(|(index, id)| {
                placement.set_workspace(kernel, index, syntax.rows[id].offset)
            });
        }
        Ok(Self { graph, placement })
    }

    /// The graph. Its sizes are padded already, so plan it under [`Profile::Aligned`].
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// SOMAS's own offsets and peak, unverified.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Gives up the graph and SOMAS's placement.
    pub fn into_parts(self) -> (Graph, Placement) {
        (self.graph, self.placement)
    }
}

fn tensor_name(id: Ref) -> String {
    match id {
        Ref::Parameter(number) => format!("%{number}P"),
        Ref::Tensor(number) => format!("%{number}T"),
        Ref::Control(number) => format!("%{number}CT"),
    }
}

/// Whether it is such a name as `%12T`.
pub(crate) fn is_tensor_name(name: &str) -> bool {
    let number = name
        .strip_prefix('%')
        .and_then(|rest| rest.strip_suffix('T'));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

fn add_tensors(
    syntax: &Syntax<'_>,
    aliases: &BTreeMap<Ref, Alias>,
    builder: &mut GraphBuilder,
) -> BTreeMap<Ref, TensorId> {
    let used: HashSet<_> = syntax
        .nodes
        .iter()
        .flat_map(|node| node.inputs.iter().chain(&node.outputs))
        .map(|&id| tensor_name(id))
        .collect();
    let mut ids = BTreeMap::new();
    let mut taken = HashSet::new();
    for (&id, row) in &syntax.rows {
        let name = tensor_name(id);
        let spec = match id {
            Ref::Parameter(_)
                if !row.name.is_empty() && !row.name.starts_with('%') && taken.insert(row.name) =>
            {
                TensorSpec::sized(row.name, row.original).role(Role::Weight)
            }
            Ref::Parameter(_) => TensorSpec::sized(name, row.original).role(Role::Weight),
            _ if !used.contains(&name) => continue,
            _ if row.aligned == 0 => TensorSpec::sized(name, row.original).role(Role::External),
            _ => TensorSpec::sized(name, row.aligned),
        };
        let mut spec = match aliases.get(&id) {
            Some(&Alias::Reads(base)) => spec.view_of(tensor_name(base), 0),
            Some(&Alias::Replaces(old)) => spec.overwrites(tensor_name(old)),
            None => spec,
        };
        if let Some(lifelong) = row.lifelong {
            spec = spec.lifelong(lifelong);
        }
        ids.insert(id, builder.tensor(spec));
    }
    ids
}

fn add_kernels(
    syntax: &Syntax<'_>,
    aliases: &BTreeMap<Ref, Alias>,
    ids: &BTreeMap<Ref, TensorId>,
    builder: &mut GraphBuilder,
) -> Result<(), Error> {
    let mut taken = HashSet::new();
    let unique = |(at, node): (usize, &Node<'_>)| {
        if taken.insert(node.name.to_owned()) {
            node.name.to_owned()
        } else {
            format!("{}${at}", node.name)
        }
    };
    let names: Vec<String> = syntax.nodes.iter().enumerate().map(unique).collect();
    let mut senders = BTreeMap::new();
    let mut stream_ends: HashMap<u32, (usize, usize)> = HashMap::new();
    for (at, node) in syntax.nodes.iter().enumerate() {
        senders.extend(node.control_outputs.iter().map(|&id| (id, at)));
        stream_ends.entry(node.stream).or_insert((at, at)).1 = at;
    }
    let mut after = vec![Vec::new(); names.len()];
    for group in &syntax.stream_groups {
        let ends: Vec<_> = group
            .iter()
            .filter_map(|stream| stream_ends.get(stream))
            .collect();
        ends.windows(2)
            .for_each(|pair| after[pair[1].0].push(pair[0].1));
    }
    let lists: std::collections::BTreeSet<&[Ref]> =
        syntax.contiguous.iter().map(Vec::as_slice).collect();
    for ((node, name), mut after) in syntax.nodes.iter().zip(&names).zip(after) {
        for id in &node.control_inputs {
            after.push(
                *senders.get(id).ok_or_else(|| {
                    fault(node.line, format!("no node sends {}", tensor_name(*id)))
                })?,
            );
        }
        let (module, last) = node.name.rsplit_once('/').unwrap_or(("", node.name));
        let op = last.rsplit_once("-op").map_or(last, |(op, _)| op);
        let is_adjacent = |list: &[Ref]| {
            list.len() < 2
                || (lists.contains(list) && list.iter().all(|id| syntax.rows[id].aligned > 0))
        };
        let spec = KernelSpec::new(name)
            .op(op)
            .module(module)
            .stream(node.stream)
            .after(after.iter().map(|&at| &names[at]));
        builder.kernel(
            spec.inputs(node.inputs.iter().map(|id| ids[id]))
                .outputs(node.outputs.iter().map(|id| ids[id]))
                .updates(
                    node.inputs
                        .iter()
                        .filter(|&&id| is_updated(syntax, aliases, node, op, id))
                        .map(|id| ids[id]),
                )
                .workspaces(node.workspaces.iter().map(|id| syntax.rows[id].aligned))
                .collective(
                    node.is_collective && is_adjacent(&node.inputs) && is_adjacent(&node.outputs),
                ),
        );
    }
    Ok(())
}

/// The dump does not say which parameter an external output stands for, so any of its size counts.
fn is_updated(
    syntax: &Syntax<'_>,
    aliases: &BTreeMap<Ref, Alias>,
    node: &Node<'_>,
    op: &str,
    input: Ref,
) -> bool {
    let modifies = |output: &Ref| match (input, &syntax.rows[output]) {
        (Ref::Parameter(_), row) => {
            row.aligned == 0 && row.original == syntax.rows[&input].original
        }
        _ => aliases.get(output) == Some(&Alias::Reads(input)),
    };
    !NOP_OPS.contains(&op) && node.outputs.iter().any(modifies)
}
