//! Resolves the names in a decoded model and inlines its functions.

use hashbrown::{HashMap, HashSet};

use super::external::{self, Location};
use super::{decode, modules, proto, sort};
use crate::ir::{Block, Node, Program, Stored, Value, ValueId};
use crate::limits::{MAX_NESTING, MAX_NODES, NEWEST_OPSET};
use crate::{Error, ops};

/// The [`Block::id`] of the main graph, which is lowered first.
const MAIN_BLOCK: usize = 0;

pub(crate) fn lower(model: &proto::Model, graph: &proto::Graph) -> Result<Program, Error> {
    if let Some(opset) = opset_of(&model.opsets, "").filter(|&opset| opset > NEWEST_OPSET) {
        tracing::warn!(
            "the model uses opset {opset}; it is read by the rules of opset {NEWEST_OPSET}"
        );
    }
    let functions = model
        .functions
        .iter()
        .map(|f| ((standard(&f.domain), &*f.name, &*f.overload), f));
    let mut lowering = Lowering {
        functions: functions.collect(),
        model_opsets: &model.opsets,
        values: Vec::new(),
        taken: HashSet::new(),
        blocks: 0,
        nodes: 0,
        shared: external::shared(graph),
        first_at: HashMap::new(),
        hoisted: Vec::new(),
    };
    let frame = Frame {
        opsets: &model.opsets,
        arguments: Vec::new(),
        prefix: String::new(),
    };
    let mut main = lowering.block("", graph, None, &frame, 0)?;
    main.initializers.append(&mut lowering.hoisted);
    Ok(Program {
        values: lowering.values,
        main,
        blocks: lowering.blocks,
    })
}

/// The standard domain has two spellings.
fn standard(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn opset_of(opsets: &[proto::Opset], domain: &str) -> Option<i64> {
    opsets
        .iter()
        .find(|opset| standard(&opset.domain) == domain)
        .map(|opset| opset.version)
}

struct Lowering<'a> {
    functions: HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    model_opsets: &'a [proto::Opset],
    values: Vec<Value>,
    /// The value names of the open blocks: a body's kernel graph holds captured names beside its own.
    taken: HashSet<Box<str>>,
    blocks: usize,
    nodes: usize,
    /// The external bytes that several initializers name, and the first initializer on each.
    shared: HashSet<Location<'a>>,
    first_at: HashMap<Location<'a>, ValueId>,
    /// Such initializers of bodies. They move to the main graph, where one can be a view of another.
    hoisted: Vec<(ValueId, Stored)>,
}

/// The function call that is being inlined, or the model itself.
struct Frame<'a> {
    opsets: &'a [proto::Opset],
    arguments: Vec<(&'a str, &'a proto::Attribute)>,
    /// Put before the names of its nodes and values.
    prefix: String,
}

impl<'a> Frame<'a> {
    /// The node's attributes, with references replaced by the caller's.
    fn attributes(&self, node: &'a proto::Node) -> Vec<(&'a str, &'a proto::Attribute)> {
        let resolve = |attribute: &'a proto::Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            reference => {
                let argument = self.arguments.iter().find(|(name, _)| *name == reference)?;
                Some((&*attribute.name, argument.1))
            }
        };
        node.attributes.iter().filter_map(resolve).collect()
    }
}

struct Scope<'a, 'p> {
    block: usize,
    /// `None` for a parameter that the caller left out.
    names: HashMap<&'a str, Option<ValueId>>,
    parent: Option<&'p Scope<'a, 'p>>,
}

impl Scope<'_, '_> {
    fn find(&self, name: &str) -> Option<Option<ValueId>> {
        self.names
            .get(name)
            .copied()
            .or_else(|| self.parent?.find(name))
    }
}

impl<'a> Lowering<'a> {
    fn define(
        &mut self,
        scope: &mut Scope<'a, '_>,
        frame: &Frame<'a>,
        name: &'a str,
    ) -> Result<ValueId, Error> {
        let id = ValueId(self.values.len() as u32);
        if scope.names.insert(name, Some(id)).is_some() {
            return Err(Error::invalid(format!(
                "the tensor `{name}` is defined twice"
            )));
        }
        let name = unique(&mut self.taken, [&*frame.prefix, name].concat(), id.index());
        self.values.push(Value {
            name,
            block: scope.block,
            declared: None,
            is_default: false,
            origin: id,
        });
        Ok(id)
    }

    fn block(
        &mut self,
        name: &str,
        graph: &'a proto::Graph,
        parent: Option<&Scope<'a, '_>>,
        frame: &Frame<'a>,
        depth: usize,
    ) -> Result<Block, Error> {
        let id = self.blocks;
        let first_value = self.values.len();
        self.blocks += 1;
        let mut scope = Scope {
            block: id,
            names: HashMap::new(),
            parent,
        };

        let mut initializers = Vec::new();
        for tensor in &graph.initializers {
            let value = self.define(&mut scope, frame, &tensor.name)?;
            let mut owner = &mut initializers;
            if let Some(location) = Location::of(tensor).filter(|at| self.shared.contains(at)) {
                self.values[value.index()].origin = *self.first_at.entry(location).or_insert(value);
                if id != MAIN_BLOCK {
                    self.values[value.index()].block = MAIN_BLOCK;
                    owner = &mut self.hoisted;
                }
            }
            owner.push((value, decode::tensor(tensor)));
        }
        for tensor in &graph.sparse_initializers {
            let name = tensor.values.as_ref().map_or("", |values| &values.name);
            initializers.push((
                self.define(&mut scope, frame, name)?,
                decode::sparse_tensor(tensor),
            ));
        }
        // Old exporters list every initializer as an input too.
        for input in graph.inputs.iter().filter(|_| parent.is_none()) {
            if let Some(Some(value)) = scope.names.get(&*input.name) {
                self.values[value.index()].is_default = true;
            }
        }
        let inputs: Vec<_> = graph
            .inputs
            .iter()
            .filter(|input| !scope.names.contains_key(&*input.name))
            .collect();
        let inputs = inputs
            .into_iter()
            .map(|input| self.define(&mut scope, frame, &input.name));
        let inputs = inputs.collect::<Result<_, _>>()?;

        let mut nodes = Vec::with_capacity(graph.nodes.len());
        self.node_list(
            &graph.nodes,
            HashSet::new(),
            &mut scope,
            frame,
            depth,
            &mut nodes,
        )?;
        let output = |output: &proto::ValueInfo| {
            let missing =
                || Error::invalid(format!("nothing produces the output `{}`", output.name));
            scope.find(&output.name).flatten().ok_or_else(missing)
        };
        let outputs: Vec<ValueId> = graph.outputs.iter().map(output).collect::<Result<_, _>>()?;

        for info in graph
            .value_infos
            .iter()
            .chain(&graph.outputs)
            .chain(&graph.inputs)
        {
            if let (Some(Some(value)), Some(value_type)) =
                (scope.names.get(&*info.name), &info.value_type)
            {
                self.values[value.index()].declared =
                    Some(decode::declared(&info.name, value_type).into());
            }
        }
        let mut node_names = HashSet::with_capacity(nodes.len());
        for node in &mut nodes {
            node.name = unique(
                &mut node_names,
                std::mem::take(&mut node.name).into(),
                node.id,
            );
        }
        let reads = nodes
            .iter()
            .flat_map(Node::reads)
            .chain(outputs.iter().copied());
        let mut captures: Vec<ValueId> = reads
            .filter(|read| self.values[read.index()].block != id)
            .collect();
        captures.sort_unstable();
        captures.dedup();
        if parent.is_some() {
            for value in self.values[first_value..]
                .iter()
                .filter(|value| value.block == id)
            {
                self.taken.remove(&value.name);
            }
        }
        let nodes = sort::running_order(nodes)?;
        Ok(Block {
            id,
            name: name.into(),
            inputs,
            initializers,
            nodes,
            outputs,
            captures,
        })
    }

    fn node_list(
        &mut self,
        nodes: &'a [proto::Node],
        mut bound: HashSet<&str>,
        scope: &mut Scope<'a, '_>,
        frame: &Frame<'a>,
        depth: usize,
        into: &mut Vec<Node>,
    ) -> Result<(), Error> {
        if depth > MAX_NESTING {
            return Err(Error::too_deep());
        }
        // Outputs come first, as some tools save nodes out of order. A function's results are `bound` already.
        for name in nodes
            .iter()
            .flat_map(|node| &node.outputs)
            .filter(|name| !name.is_empty())
        {
            if !bound.remove(&**name) {
                self.define(scope, frame, name)?;
            }
        }
        nodes
            .iter()
            .try_for_each(|node| self.node(node, scope, frame, depth, into))
    }

    fn node(
        &mut self,
        source: &'a proto::Node,
        scope: &Scope<'a, '_>,
        frame: &Frame<'a>,
        depth: usize,
        into: &mut Vec<Node>,
    ) -> Result<(), Error> {
        let domain = standard(&source.domain);
        let opset = opset_of(frame.opsets, domain).or(opset_of(self.model_opsets, domain));
        let mut node = self.blank(&frame.prefix, &source.name, domain, &source.op_type)?;
        node.opset = match opset {
            None if domain.is_empty() => {
                return Err(Error::invalid("it names no opset for the standard domain"));
            }
            opset => opset.unwrap_or(1),
        };
        node.module = modules::module_path(&frame.prefix, source).into();
        let find = |name: &String| match &**name {
            "" => Ok(None),
            _ => scope.find(name).ok_or_else(|| {
                Error::invalid(format!(
                    "node {} reads `{name}`, which nothing produces",
                    node.label()
                ))
            }),
        };
        let inputs = source.inputs.iter().map(find).collect::<Result<_, _>>()?;
        let outputs = source.outputs.iter().map(find).collect::<Result<_, _>>()?;
        node.inputs = inputs;
        node.outputs = outputs;

        let arguments = frame.attributes(source);
        if let Some(&function) = self
            .functions
            .get(&(domain, &*source.op_type, &*source.overload))
        {
            return self.inline(function, &node, arguments, scope.block, depth, into);
        }
        let mut attributes = Vec::new();
        let mut bodies = Vec::new();
        for (name, attribute) in arguments {
            match &attribute.graph {
                Some(graph) => {
                    bodies.push(self.block(name, graph, Some(scope), frame, depth + 1)?)
                }
                None => attributes.push((name.into(), decode::attribute(attribute))),
            }
        }
        into.push(Node {
            attributes: attributes.into(),
            bodies: bodies.into(),
            ..node
        });
        Ok(())
    }

    fn blank(
        &mut self,
        prefix: &str,
        name: &str,
        domain: &str,
        op_type: &str,
    ) -> Result<Node, Error> {
        let id = self.nodes;
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(Error::Limit {
                what: "nodes once its functions are inlined",
                limit: MAX_NODES,
            });
        }
        let name = if name.is_empty() {
            format!("{prefix}{op_type}_{id}")
        } else {
            [prefix, name].concat()
        };
        Ok(Node {
            id,
            name: name.into(),
            op_type: op_type.into(),
            domain: domain.into(),
            module: "".into(),
            opset: NEWEST_OPSET,
            op_id: ops::find(domain, op_type),
            inputs: Default::default(),
            outputs: Default::default(),
            attributes: Default::default(),
            bodies: Default::default(),
        })
    }

    fn inline(
        &mut self,
        function: &'a proto::Function,
        call: &Node,
        mut arguments: Vec<(&'a str, &'a proto::Attribute)>,
        block: usize,
        depth: usize,
        into: &mut Vec<Node>,
    ) -> Result<(), Error> {
        if call.inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len()
        {
            return Err(Error::invalid(format!(
                "node {} has more operands than its function",
                call.label()
            )));
        }
        arguments.extend(
            function
                .defaults
                .iter()
                .map(|default| (&*default.name, default)),
        );
        let frame = Frame {
            opsets: &function.opsets,
            arguments,
            prefix: format!("{}/", call.name),
        };
        let parameters = function
            .inputs
            .iter()
            .enumerate()
            .map(|(at, name)| (&**name, call.input(at)));
        let mut scope = Scope {
            block,
            names: parameters.collect(),
            parent: None,
        };

        // A result takes the caller's name, unless it is a parameter or an earlier result: then it is copied.
        let mut copies = Vec::new();
        let mut bound = HashSet::new();
        for (name, result) in function.outputs.iter().zip(&call.outputs) {
            let Some(result) = *result else { continue };
            let is_produced = function
                .nodes
                .iter()
                .any(|node| node.outputs.contains(name));
            if is_produced && !scope.names.contains_key(&**name) {
                scope.names.insert(name, Some(result));
                bound.insert(&**name);
            } else {
                copies.push((name, result));
            }
        }
        self.node_list(&function.nodes, bound, &mut scope, &frame, depth + 1, into)?;
        for (name, result) in copies {
            let missing = || {
                Error::invalid(format!(
                    "the function of node {} never sets `{name}`",
                    call.label()
                ))
            };
            let mut copy = self.blank(&frame.prefix, "", "", "Identity")?;
            copy.inputs
                .push(Some(scope.find(name).flatten().ok_or_else(missing)?));
            copy.outputs.push(Some(result));
            into.push(copy);
        }
        Ok(())
    }
}

/// `name`, with `#number` added while it is taken.
fn unique(taken: &mut HashSet<Box<str>>, mut name: String, number: usize) -> Box<str> {
    while !taken.insert(name.as_str().into()) {
        name = format!("{name}#{number}");
    }
    name.into()
}
