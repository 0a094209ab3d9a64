//! Graph JSON.

use std::io::{self, Write};

use kernel_graph::{
    DType, Graph, GraphBuilder, Kernel, KernelSpec, Lifelong, Role, Tensor, TensorId, TensorSpec,
};

use crate::error::quoted;
use crate::json::{self, VERSION, WholeNumber, lookup, record};
use crate::{Error, somas};

const ROLES: [(&str, Role); 8] = [
    ("intermediate", Role::Intermediate),
    ("input", Role::Input),
    ("output", Role::Output),
    ("summary", Role::Summary),
    ("weight", Role::Weight),
    ("external", Role::External),
    ("dynamic", Role::Dynamic),
    ("folded", Role::Folded),
];
const LIFELONG: [(&str, Lifelong); 3] = [
    ("from_start", Lifelong::FromStart),
    ("to_end", Lifelong::ToEnd),
    ("always", Lifelong::Always),
];

record! {
    /// The file has a version; a body has a name.
    GraphRecord is "a graph" {
        version: Option<WholeNumber> = default,
        name: Option<String> = default,
        tensors: Vec<TensorRecord>,
        kernels: Vec<KernelRecord>,
        contiguous: Vec<Vec<String>> = default,
    }
}

record! {
    TensorRecord is "a tensor" {
        name: String,
        dtype: Option<String> = default,
        shape: Option<Vec<WholeNumber>> = default,
        bytes: Option<WholeNumber> = default,
        role: Option<String> = default,
        lifelong: Option<String> = default,
        view_of: Option<String> = default,
        view_offset: WholeNumber = default,
        overwrites: Option<String> = default,
        may_overwrite: Vec<String> = default,
        may_view: Option<String> = default,
        may_view_offset: WholeNumber = default,
        may_lie_in: Option<String> = default,
        may_lie_in_offset: WholeNumber = default,
    }
}

record! {
    KernelRecord is "a kernel" {
        name: String,
        op: String = default,
        module: String = default,
        stream: WholeNumber = default,
        after: Vec<String> = default,
        collective: bool = default,
        seconds: Option<f64> = default,
        random: bool = default,
        once: bool = default,
        inputs: Vec<String> = default,
        outputs: Vec<String> = default,
        updates: Vec<String> = default,
        workspaces: Vec<WholeNumber> = default,
        bodies: Vec<GraphRecord> = default,
    }
}

/// Reads graph JSON.
///
/// # Errors
/// For malformed JSON, an unknown key or value, or a graph that contradicts itself.
pub fn parse_graph(text: &str) -> Result<Graph, Error> {
    json::parse_versioned::<GraphRecord>(text)?.into_graph()
}

/// Writes graph JSON that [`parse_graph`] reads back as an equal graph.
///
/// # Errors
/// If `out` fails.
pub fn write_graph(out: impl Write, graph: &Graph) -> io::Result<()> {
    json::write(
        out,
        &GraphRecord {
            version: Some(WholeNumber(VERSION)),
            ..GraphRecord::of(graph)
        },
    )
}

fn names(graph: &Graph, tensors: &[TensorId]) -> Vec<String> {
    tensors
        .iter()
        .map(|&id| graph[id].name().to_owned())
        .collect()
}

fn name_in<T: PartialEq>(table: &[(&str, T)], value: T) -> Option<String> {
    table
        .iter()
        .find(|(_, known)| *known == value)
        .map(|(name, _)| (*name).to_owned())
}

impl GraphRecord {
    fn of(graph: &Graph) -> Self {
        Self {
            version: None,
            name: None,
            tensors: graph
                .tensors()
                .map(|(_, tensor)| TensorRecord::of(graph, tensor))
                .collect(),
            kernels: graph
                .kernels()
                .map(|(_, kernel)| KernelRecord::of(graph, kernel))
                .collect(),
            contiguous: graph.contiguous().map(|list| names(graph, list)).collect(),
        }
    }

    /// An imported SOMAS dump shows in its tensors' names.
    fn is_from_somas(&self) -> bool {
        let is_weight = |tensor: &&TensorRecord| tensor.role.as_deref() == Some("weight");
        let mut others = self.tensors.iter().filter(|it| !is_weight(it)).peekable();
        others.peek().is_some() && others.all(|tensor| somas::is_tensor_name(&tensor.name))
    }

    fn into_graph(self) -> Result<Graph, Error> {
        let mut graph = GraphBuilder::new();
        if self.is_from_somas() {
            graph.allow_unordered_updates();
        }
        for (at, tensor) in self.tensors.into_iter().enumerate() {
            let spec = tensor.to_spec();
            graph.tensor(spec.map_err(|problem| {
                Error::at(format!("tensors[{at}], {}", quoted(&tensor.name)), problem)
            })?);
        }
        for kernel in self.kernels {
            graph.kernel(kernel.into_spec()?);
        }
        self.contiguous
            .into_iter()
            .for_each(|list| graph.contiguous(list));
        Ok(graph.build()?)
    }
}

impl TensorRecord {
    fn of(graph: &Graph, tensor: &Tensor) -> Self {
        let name = |id: TensorId| graph[id].name().to_owned();
        let places = [tensor.view_of(), tensor.may_view(), tensor.may_lie_in()];
        let [view_of, may_view, may_lie_in] = places.map(|place| place.map(|(base, _)| name(base)));
        let [view_offset, may_view_offset, may_lie_in_offset] =
            places.map(|place| WholeNumber(place.map_or(0, |(_, offset)| offset)));
        Self {
            name: tensor.name().into(),
            dtype: tensor.dtype().map(|dtype| dtype.name().into()),
            shape: tensor
                .shape()
                .map(|shape| shape.iter().copied().map(WholeNumber).collect()),
            bytes: tensor
                .shape()
                .is_none()
                .then(|| WholeNumber(tensor.bytes())),
            role: name_in(&ROLES[1..], tensor.role()),
            lifelong: tensor
                .lifelong()
                .and_then(|lifelong| name_in(&LIFELONG, lifelong)),
            view_of,
            view_offset,
            overwrites: tensor.overwrites().map(name),
            may_overwrite: names(graph, tensor.may_overwrite()),
            may_view,
            may_view_offset,
            may_lie_in,
            may_lie_in_offset,
        }
    }

    fn to_spec(&self) -> Result<TensorSpec, String> {
        let role = self
            .role
            .as_deref()
            .map_or(Ok(Role::Intermediate), |role| {
                lookup(role, ROLES.into_iter())
            })?;
        let dtypes = DType::ALL.iter().map(|&dtype| (dtype.name(), dtype));
        let dtype = self
            .dtype
            .as_deref()
            .map(|dtype| lookup(dtype, dtypes))
            .transpose()?;
        let mut spec = match (dtype, &self.shape, self.bytes) {
            (Some(dtype), Some(shape), bytes) => {
                let shape: Vec<u64> = shape.iter().map(|dim| dim.0).collect();
                if let Some(WholeNumber(bytes)) =
                    bytes.filter(|bytes| dtype.bytes_for(&shape) != Some(bytes.0))
                {
                    return Err(format!(
                        "its `bytes`, {bytes}, is not the size of its `dtype` and `shape`; remove one"
                    ));
                }
                TensorSpec::shaped(&self.name, dtype, shape)
            }
            (_, None, Some(WholeNumber(bytes))) => TensorSpec::sized(&self.name, bytes),
            (_, None, None) if role == Role::Dynamic => TensorSpec::sized(&self.name, 0),
            _ => return Err("it has no size; give it `dtype` and `shape`, or `bytes`".into()),
        };
        type Alias = fn(TensorSpec, String, u64) -> TensorSpec;
        let places: [(_, _, _, Alias); 3] = [
            (
                "view_of",
                &self.view_of,
                self.view_offset,
                TensorSpec::view_of,
            ),
            (
                "may_view",
                &self.may_view,
                self.may_view_offset,
                TensorSpec::may_view,
            ),
            (
                "may_lie_in",
                &self.may_lie_in,
                self.may_lie_in_offset,
                TensorSpec::may_lie_in,
            ),
        ];
        for (key, base, WholeNumber(offset), alias) in places {
            match base {
                Some(base) => spec = alias(spec, base.clone(), offset),
                None if offset > 0 => {
                    return Err(format!(
                        "it has an offset but no `{key}`; add that or remove the offset"
                    ));
                }
                None => {}
            }
        }
        if let Some(old) = &self.overwrites {
            spec = spec.overwrites(old);
        }
        if !self.may_overwrite.is_empty() {
            spec = spec.may_overwrite(&self.may_overwrite);
        }
        if let Some(lifelong) = &self.lifelong {
            spec = spec.lifelong(lookup(lifelong, LIFELONG.into_iter())?);
        }
        Ok(spec.role(role))
    }
}

impl KernelRecord {
    fn of(graph: &Graph, kernel: &Kernel) -> Self {
        let body = |body: &kernel_graph::Body| GraphRecord {
            name: Some(body.name().into()),
            ..GraphRecord::of(body.graph())
        };
        Self {
            name: kernel.name().into(),
            op: kernel.op().into(),
            module: kernel.module().into(),
            stream: WholeNumber(kernel.stream().into()),
            after: kernel
                .after()
                .iter()
                .map(|&id| graph[id].name().to_owned())
                .collect(),
            collective: kernel.is_collective(),
            seconds: kernel.seconds(),
            random: kernel.is_random(),
            once: kernel.runs_once(),
            inputs: names(graph, kernel.inputs()),
            outputs: names(graph, kernel.outputs()),
            updates: names(graph, kernel.updates()),
            workspaces: kernel
                .workspaces()
                .iter()
                .copied()
                .map(WholeNumber)
                .collect(),
            bodies: kernel.bodies().iter().map(body).collect(),
        }
    }

    fn into_spec(self) -> Result<KernelSpec, Error> {
        let place = || format!("kernel {}", quoted(&self.name));
        let stream =
            self.stream.0.try_into().map_err(|_| {
                Error::at(place(), "its `stream` is over 2^32 - 1; use a lower number")
            })?;
        let mut spec = KernelSpec::new(&self.name)
            .op(self.op)
            .module(self.module)
            .stream(stream)
            .random(self.random)
            .once(self.once)
            .after(self.after);
        if let Some(seconds) = self.seconds {
            spec = spec.seconds(seconds);
        }
        for (at, mut body) in self.bodies.into_iter().enumerate() {
            let name = body.name.take().unwrap_or_else(|| format!("body{at}"));
            let graph = body.into_graph().map_err(|error| {
                Error::wrapping(format!("{}, body {}", place(), quoted(&name)), error)
            })?;
            spec = spec.body(name, graph);
        }
        let spec = spec
            .inputs(self.inputs)
            .outputs(self.outputs)
            .updates(self.updates)
            .collective(self.collective);
        Ok(spec.workspaces(self.workspaces.into_iter().map(|bytes| bytes.0)))
    }
}
