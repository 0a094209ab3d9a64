//! The entry points: read once, import as often as needed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read, Seek};
use std::sync::{Mutex, PoisonError};

use kernel_graph::{Graph, TensorId};

use crate::emit::Analysis;
use crate::emit::caveats::{self, FusedAttention};
use crate::emit::constants::Constants;
use crate::emit::{folding, kv_cache};
use crate::infer::Facts;
use crate::infer::dims::{Bindings, free_dims};
use crate::ir::{Node, Program, ValueId};
use crate::{Error, Options, infer, read};

/// The structure of an ONNX model, without its weights.
#[derive(derive_more::Debug)]
#[debug("Model({} nodes, dims {dims:?})", program.main.nodes.len())]
pub struct Model {
    program: Program,
    dims: Vec<String>,
    /// The tensors whose given shape was reported as unused: a search imports many times.
    warned: Mutex<BTreeSet<String>>,
}

impl Model {
    /// Reads a model from the source's position to its end. The source needs no buffering.
    ///
    /// Embedded weights are skipped by seeking, and external ones are never opened.
    ///
    /// # Errors
    /// If the source fails, or holds no complete and valid model within the importer's limits.
    pub fn read(mut source: impl Read + Seek) -> Result<Self, Error> {
        let _span = tracing::debug_span!("read_onnx").entered();
        let program = read::read(&mut source)?;
        Ok(Self {
            dims: free_dims(&program),
            program,
            warned: Mutex::default(),
        })
    }

    /// [`read`](Self::read) from memory.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(Cursor::new(bytes))
    }

    /// Whether a file that starts with these bytes could be a model: it opens with an IR version.
    pub fn is_signature(start: &[u8]) -> bool {
        matches!(start, [0x08, 1..=0x3f, ..])
    }

    /// The symbolic dimensions that have to be bound, in the order in which the inputs use them.
    ///
    /// One that the file leaves unnamed, or gives as 0, is called `input:axis`.
    pub fn dims(&self) -> &[String] {
        &self.dims
    }

    /// Infers every shape and builds the kernel graph.
    ///
    /// # Errors
    /// If a shape does not follow from the file and the options, or they contradict each other.
    pub fn import(&self, options: &Options) -> Result<Imported, Error> {
        let _span = tracing::debug_span!("import_onnx").entered();
        let program = &self.program;
        if let Some(dtype) = options.float_dtype.filter(|dtype| !dtype.is_float()) {
            return Err(Error::NotFloat { dtype });
        }
        let bindings = Bindings::new(program, &self.dims, options)?;
        let mut facts = infer::infer(program, &bindings)?;
        self.warn_of_unused_shapes(options, &bindings, &facts);
        if let Some(dtype) = options.float_dtype {
            facts.retype_floats(dtype);
        }
        let constants = Constants::find(program, &facts, options);
        let (graph, is_folded) = folding::choose(Analysis {
            program,
            facts: &facts,
            constants: &constants,
            options,
        })?;
        tracing::debug!(
            nodes = program.main.nodes.len(),
            kernels = graph.kernels().len(),
            "imported"
        );

        let tensor = |id: ValueId| graph.tensor_named(&program[id].name);
        let sources = program
            .main
            .inputs
            .iter()
            .copied()
            .chain(program.main.initializers.iter().map(|&(id, _)| id));
        let values = sources.chain(program.main.nodes.iter().flat_map(Node::results));
        let folds = constants
            .groups
            .iter()
            .zip(is_folded)
            .map(|(group, is_folded)| Fold {
                name: program[group.largest].name.to_string(),
                weight_growth: group.weight_growth,
                is_folded,
            });
        let running = facts.running_nodes(&program.main);
        Ok(Imported {
            warnings: caveats::warnings(&running, &facts),
            fused_attention: caveats::fused_attention(&running, &facts),
            dims: bindings
                .dims
                .into_iter()
                .map(|(name, value)| (name, value.cast_unsigned()))
                .collect(),
            outputs: program
                .main
                .outputs
                .iter()
                .copied()
                .filter_map(tensor)
                .collect(),
            kv_cache: kv_cache::find(program, &facts)
                .into_iter()
                .filter_map(tensor)
                .collect(),
            bounded: values
                .filter(|&id| facts.rests_on_bound(id))
                .filter_map(tensor)
                .collect(),
            folds: folds.collect(),
            graph,
        })
    }

    fn warn_of_unused_shapes(&self, options: &Options, bindings: &Bindings, facts: &Facts) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        for name in options.shapes.keys() {
            // Bodies may each have a tensor of that name.
            let named = bindings
                .shapes
                .iter()
                .filter(|&(&id, _)| *self.program[id].name == **name);
            let used = named.filter_map(|(&id, given)| Some((facts.get(id)?, given)));
            let problem = match used.max_by_key(|(used, _)| used.count()) {
                Some((used, given)) if used.count() >= given.count() => continue,
                Some((used, given)) => {
                    format!("the model makes it {used}, so {given} is only checked as a limit")
                }
                None => "it is in a body that never runs, so the shape is not used".to_owned(),
            };
            if warned.insert(name.clone()) {
                tracing::warn!("the shape of `{name}`: {problem}");
            }
        }
    }
}

/// A model as a kernel graph, with what the graph itself does not say.
#[derive(Clone, Debug)]
pub struct Imported {
    graph: Graph,
    dims: BTreeMap<String, u64>,
    outputs: Vec<TensorId>,
    kv_cache: Vec<TensorId>,
    bounded: Vec<TensorId>,
    folds: Vec<Fold>,
    warnings: Vec<String>,
    fused_attention: Vec<FusedAttention>,
}

impl Imported {
    /// Every tensor of the main graph under its ONNX name, with type and shape; and the kernels, on stream 0.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Keeps only the graph.
    pub fn into_graph(self) -> Graph {
        self.graph
    }

    /// The bound dimensions by name, with expressions evaluated.
    pub fn dims(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.dims
            .iter()
            .map(|(name, &value)| (name.as_str(), value))
    }

    /// The model's outputs, in its order. One that is also an input or an initializer keeps that role.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The inputs, then the outputs, that hold a key-value cache.
    pub fn kv_cache(&self) -> &[TensorId] {
        &self.kv_cache
    }

    /// The tensors of the main graph whose shape is, or follows from, an upper bound; and the results of
    /// a kernel whose body holds such a bound. Unless it is empty, a plan is for the largest case only.
    pub fn bounded(&self) -> &[TensorId] {
        &self.bounded
    }

    /// What to tell the user about this import: a branch that cannot run, or a node on which
    /// onnxruntime and the standard differ.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The attention nodes whose scores the graph does not count, those in bodies included.
    pub fn fused_attention(&self) -> &[FusedAttention] {
        &self.fused_attention
    }

    /// The folds that add to the weights. All others are done whenever folding is on.
    pub fn folds(&self) -> &[Fold] {
        &self.folds
    }
}

/// Constants that can be computed ahead of time, at the price of larger weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    name: String,
    weight_growth: u64,
    is_folded: bool,
}

impl Fold {
    /// The name of its largest result, as [`Options::unfold`] takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that it adds to the weights, less those of the originals that it replaces.
    /// Tensors of up to 4 KiB are not counted.
    pub fn weight_growth(&self) -> u64 {
        self.weight_growth
    }

    /// Whether it was done. If not, kernels compute it just before its first reader.
    pub fn is_folded(&self) -> bool {
        self.is_folded
    }
}
