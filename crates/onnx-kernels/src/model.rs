//! An ONNX file as npumem plans it, and as ONNX Runtime runs it whole.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use npumem::graph::{DType, Graph, Kernel, Role, TensorId};
use npumem::onnx::Options;
use npumem_capi::{Allocator, Device};
use prost::Message;

use crate::proto;
use crate::runtime::{Program, element_type};

/// ONNX's numbers for types.
const FLOAT: i32 = 1;
const INT64: i32 = 7;
/// Generated values repeat after this many. It is prime, so that rows differ.
const PATTERN_LEN: usize = 4093;
/// Fewer than any vocabulary has.
const TOKENS: i64 = 1000;

/// The bytes of some tensors.
pub type Values = BTreeMap<TensorId, Vec<u8>>;

/// A model with its dimensions bound. Weights that the file does not hold, and the inputs, are generated.
#[derive(Debug)]
pub struct Model {
    file: proto::Model,
    /// By the name of its first output, each node's index.
    nodes: HashMap<String, usize>,
    pub(crate) graph: Arc<Graph>,
    pub(crate) inputs: Values,
    pub(crate) outputs: Vec<TensorId>,
    /// The weights, and what else nodes read that the planner takes as known.
    pub(crate) constants: Values,
    generated_weights: usize,
}

fn floats(seed: u64, count: usize, centre: f32, spread: f32) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let pattern: Vec<u8> = (0..PATTERN_LEN)
        .flat_map(|_| (centre + spread * (2.0 * rng.f32() - 1.0)).to_le_bytes())
        .collect();
    let mut bytes = pattern.repeat(count.div_ceil(PATTERN_LEN));
    bytes.truncate(count * size_of::<f32>());
    bytes
}

/// Fills in a weight whose bytes are in another file, and says whether it did.
fn generate_weight(encoded: &mut Vec<u8>) -> Result<bool> {
    let mut weight = proto::Tensor::decode(&encoded[..])?;
    if weight.external_data.is_empty() {
        return Ok(false);
    }
    // Tied weights name the same bytes, and so get the same values.
    let seed = BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(std::mem::take(&mut weight.external_data));
    let count = weight.dims.iter().product::<i64>();
    weight.raw_data = match (weight.data_type, weight.dims.len()) {
        // A vector may be a variance.
        (FLOAT, ..=1) => floats(seed, count as usize, 0.5, 0.25),
        (FLOAT, _) => floats(seed, count as usize, 0.0, (count as f32).powf(-0.25)),
        (INT64, _) => (0..count).flat_map(i64::to_le_bytes).collect(),
        _ => bail!(
            "cannot generate `{}`; give a model that holds its weights",
            weight.name
        ),
    };
    *encoded = weight.encode_to_vec();
    Ok(true)
}

fn generate_input(graph: &Graph, input: TensorId) -> Result<Vec<u8>> {
    let tensor = &graph[input];
    let count = tensor.shape().unwrap_or(&[]).iter().product::<u64>() as usize;
    let mut rng = fastrand::Rng::with_seed(input.index() as u64);
    let mut integer = || match tensor.name() {
        "input_ids" => rng.i64(0..TOKENS),
        _ => 1,
    };
    match tensor.dtype() {
        Some(DType::Float32) => Ok(floats(input.index() as u64, count, 0.0, 1.0)),
        Some(DType::Int64) => Ok((0..count).flat_map(|_| integer().to_le_bytes()).collect()),
        _ => bail!("cannot generate the input `{}`", tensor.name()),
    }
}

impl Model {
    /// Imports a model, and has ONNX Runtime compute the constants that the import folded.
    pub fn new(bytes: &[u8], options: &Options) -> Result<Self> {
        let imported = npumem::onnx::Model::from_bytes(bytes)?.import(options)?;
        let outputs = imported.outputs().to_vec();
        let graph = Arc::new(imported.into_graph());
        ensure!(
            graph
                .kernels()
                .all(|(_, kernel)| kernel.bodies().is_empty()),
            "this example runs no If, Loop or Scan"
        );
        let mut file = proto::Model::decode(bytes)?;
        let mut generated_weights = 0;
        for weight in &mut file.graph.initializers {
            generated_weights += usize::from(generate_weight(weight)?);
        }
        let with_role = |role| {
            graph
                .tensors()
                .filter(move |(_, it)| it.role() == role)
                .map(|(id, _)| id)
        };
        let inputs =
            with_role(Role::Input).map(|input| Ok((input, generate_input(&graph, input)?)));
        let first_outputs = file.graph.nodes.iter().enumerate();
        let mut model = Self {
            nodes: first_outputs
                .filter_map(|(index, node)| Some((node.outputs.first()?.clone(), index)))
                .collect(),
            inputs: inputs.collect::<Result<_>>()?,
            graph: graph.clone(),
            constants: Values::new(),
            generated_weights,
            outputs,
            file,
        };
        let mut known: Vec<TensorId> = with_role(Role::Weight).collect();
        for (_, kernel) in graph.kernels() {
            let (inputs, _) = model.operands(kernel)?;
            known.extend(
                inputs
                    .into_iter()
                    .filter(|&input| graph[input].role() == Role::Folded),
            );
        }
        known.sort();
        known.dedup();
        model.constants = model.run(&mut model.whole(&known)?, &known)?;
        Ok(model)
    }

    /// What npumem plans.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// How many weights were generated, because the file points to another file for them.
    pub fn generated_weights(&self) -> usize {
        self.generated_weights
    }

    /// ONNX Runtime's own outputs, and the most bytes that it allocates for a run.
    ///
    /// The bytes are those of a second run, which uses its memory pattern. They leave out weights, inputs and
    /// outputs, and include scratch. They are right only if no other thread uses ONNX Runtime meanwhile.
    pub fn reference(&self) -> Result<(Values, u64)> {
        let mut program = self.whole(&self.outputs)?;
        self.run(&mut program, &self.outputs)?;
        let allocator = Allocator::open(Device::Host)?;
        allocator.reset_peaks();
        let before = allocator.stats().live_bytes;
        let outputs = self.run(&mut program, &self.outputs)?;
        Ok((
            outputs,
            allocator.stats().peak_live_bytes.saturating_sub(before),
        ))
    }

    fn node(&self, kernel: &Kernel) -> Result<&proto::Node> {
        let output = kernel
            .outputs()
            .first()
            .map(|&output| self.graph[output].name());
        let index = output.and_then(|name| self.nodes.get(name));
        let index =
            index.with_context(|| format!("`{}` is no node of the main graph", kernel.name()))?;
        Ok(&self.file.graph.nodes[*index])
    }

    /// The distinct inputs of a kernel's node, and its outputs.
    pub(crate) fn operands(&self, kernel: &Kernel) -> Result<(Vec<TensorId>, Vec<TensorId>)> {
        let names = self.node(kernel)?.inputs.iter();
        let mut inputs: Vec<_> = names
            .filter_map(|name| self.graph.tensor_named(name))
            .collect();
        inputs.sort();
        inputs.dedup();
        Ok((inputs, kernel.outputs().to_vec()))
    }

    /// A model of one node, whose weights are inputs too.
    pub(crate) fn single(&self, kernel: &Kernel) -> Result<Program> {
        let (inputs, outputs) = self.operands(kernel)?;
        self.program(proto::Graph {
            nodes: vec![self.node(kernel)?.clone()],
            initializers: Vec::new(),
            inputs: self.declare(&inputs)?,
            outputs: self.declare(&outputs)?,
        })
    }

    fn whole(&self, outputs: &[TensorId]) -> Result<Program> {
        self.program(proto::Graph {
            outputs: self.declare(outputs)?,
            ..self.file.graph.clone()
        })
    }

    fn program(&self, graph: proto::Graph) -> Result<Program> {
        Program::new(&proto::Model {
            ir_version: self.file.ir_version,
            opsets: self.file.opsets.clone(),
            graph,
        })
    }

    fn declare(&self, tensors: &[TensorId]) -> Result<Vec<proto::ValueInfo>> {
        let declare = |&tensor: &TensorId| {
            let data_type = element_type(&self.graph[tensor])? as i32;
            Ok(proto::ValueInfo {
                name: self.graph[tensor].name().into(),
                value_type: Some(proto::Type {
                    tensor: proto::TensorType { data_type },
                }),
            })
        };
        tensors.iter().map(declare).collect()
    }

    fn run(&self, program: &mut Program, outputs: &[TensorId]) -> Result<Values> {
        let empty = |&output: &TensorId| (output, vec![0; self.graph[output].bytes() as usize]);
        let mut values: Values = outputs.iter().map(empty).collect();
        let read: Vec<_> = (self.inputs.iter())
            .map(|(&id, bytes)| (&self.graph[id], bytes.as_ptr().cast_mut()))
            .collect();
        let written: Vec<_> = (values.iter_mut())
            .map(|(&id, bytes)| (&self.graph[id], bytes.as_mut_ptr()))
            .collect();
        // SAFETY: each vector has its tensor's size, and the inputs are only read.
        unsafe { program.run(&read, &written) }?;
        Ok(values)
    }
}
