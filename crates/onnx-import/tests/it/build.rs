//! Writes small models field by field, sharing no code with the reader.

use kernel_graph::{Graph, Tensor};
use onnx_import::{Error, Imported, Model, Options};

pub(crate) const FLOAT: i64 = 1;
pub(crate) const INT8: i64 = 3;
pub(crate) const INT64: i64 = 7;
pub(crate) const BOOL: i64 = 9;
pub(crate) const INT4: i64 = 22;

/// A protobuf message. Its methods belong to a graph or a node, as their documentation says.
#[derive(Clone, Default)]
pub(crate) struct Message(pub(crate) Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub(crate) fn number(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub(crate) fn numbers(self, field: u64, values: &[i64]) -> Self {
        values
            .iter()
            .fold(self, |message, &value| message.number(field, value))
    }

    /// The start of a field whose bytes the caller supplies.
    pub(crate) fn header(self, field: u64, length: u64) -> Self {
        self.varint(field << 3 | 2).varint(length)
    }

    pub(crate) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.header(field, bytes.as_ref().len() as u64).then(bytes)
    }

    pub(crate) fn names(self, field: u64, names: &str) -> Self {
        names.split_whitespace().fold(self, |message, name| {
            message.bytes(field, name.trim_matches('_'))
        })
    }

    pub(crate) fn then(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend(bytes.as_ref());
        self
    }

    /// Graph: an input whose dimensions are numbers or names, such as `batch,8`.
    pub(crate) fn input(self, name: &str, dtype: i64, dims: &str) -> Self {
        self.bytes(11, value_info(name, dtype, dims))
    }

    /// Graph: inputs without a type, as a body may have.
    pub(crate) fn parameters(self, names: &str) -> Self {
        names
            .split_whitespace()
            .fold(self, |graph, name| graph.bytes(11, new().bytes(1, name)))
    }

    /// Graph: outputs without a type.
    pub(crate) fn outputs(self, names: &str) -> Self {
        names
            .split_whitespace()
            .fold(self, |graph, name| graph.bytes(12, new().bytes(1, name)))
    }

    /// Graph: the declared type of a tensor.
    pub(crate) fn declare(self, name: &str, dtype: i64, dims: &str) -> Self {
        self.bytes(13, value_info(name, dtype, dims))
    }

    /// Graph: an initializer whose data is elsewhere.
    pub(crate) fn weight(self, name: &str, dtype: i64, dims: &[i64]) -> Self {
        self.bytes(5, tensor(name, dtype, dims).number(14, 1))
    }

    /// Graph: a vector of `int64`.
    pub(crate) fn vector(self, name: &str, values: &[i64]) -> Self {
        self.bytes(
            5,
            tensor(name, INT64, &[values.len() as i64]).numbers(7, values),
        )
    }

    /// Graph: a node.
    pub(crate) fn with(self, node: Message) -> Self {
        self.bytes(1, node)
    }

    /// Graph: a node without attributes.
    pub(crate) fn op(self, op: &str, inputs: &str, outputs: &str) -> Self {
        self.with(node(op, inputs, outputs))
    }

    /// Node: an attribute.
    pub(crate) fn int(self, name: &str, value: i64) -> Self {
        self.bytes(5, new().bytes(1, name).number(3, value).number(20, 2))
    }

    /// Node: an attribute.
    pub(crate) fn ints(self, name: &str, values: &[i64]) -> Self {
        self.bytes(5, new().bytes(1, name).numbers(8, values).number(20, 7))
    }

    /// Node: an attribute.
    pub(crate) fn body(self, name: &str, graph: Message) -> Self {
        self.bytes(5, new().bytes(1, name).bytes(6, graph).number(20, 5))
    }

    /// Graph: the model around it.
    pub(crate) fn model(&self) -> Message {
        new()
            .number(1, 10)
            .bytes(7, self)
            .bytes(8, new().number(2, 21))
    }

    /// Graph: reads and imports it.
    pub(crate) fn try_import(&self, options: &Options) -> Result<Imported, Error> {
        Model::from_bytes(&self.model().0)?.import(options)
    }

    pub(crate) fn import(&self, options: &Options) -> Graph {
        self.try_import(options)
            .unwrap_or_else(|error| panic!("{error}"))
            .into_graph()
    }

    pub(crate) fn refusal(&self, options: &Options) -> String {
        self.try_import(options)
            .expect_err("the import should fail")
            .to_string()
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(crate) fn new() -> Message {
    Message::default()
}

/// A node named after its first output. Operands are separated by spaces, and `_` is one left out.
pub(crate) fn node(op: &str, inputs: &str, outputs: &str) -> Message {
    let name = format!("make_{}", outputs.split(' ').next().unwrap());
    new()
        .names(1, inputs)
        .names(2, outputs)
        .bytes(3, name)
        .bytes(4, op)
}

pub(crate) fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Message {
    new().numbers(1, dims).number(2, dtype).bytes(8, name)
}

fn value_info(name: &str, dtype: i64, dims: &str) -> Message {
    let dim = |dim: &str| {
        dim.parse()
            .map_or(new().bytes(2, dim), |value| new().number(1, value))
    };
    let shape = dims
        .split_terminator(',')
        .fold(new(), |shape, text| shape.bytes(1, dim(text)));
    new()
        .bytes(1, name)
        .bytes(2, new().bytes(1, new().number(1, dtype).bytes(2, shape)))
}

pub(crate) fn named<'a>(graph: &'a Graph, name: &str) -> &'a Tensor {
    &graph[graph
        .tensor_named(name)
        .unwrap_or_else(|| panic!("no tensor `{name}`"))]
}

pub(crate) fn shape<'a>(graph: &'a Graph, name: &str) -> &'a [u64] {
    named(graph, name).shape().unwrap()
}

#[track_caller]
pub(crate) fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}
