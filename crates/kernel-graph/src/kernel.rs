//! Kernels: how they are described, and how they read once validated.

use smallvec::SmallVec;

use crate::{Graph, KernelId, KernelRef, Move, TensorId, TensorRef};

/// A subgraph that runs inside one kernel, such as a branch of an If or the body of a Loop.
///
/// The bodies of a kernel never run together, so they share one scratch area. What a body captures is an
/// input of the kernel, and [`External`](crate::Role::External) in the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Body {
    name: String,
    graph: Graph,
}

impl Body {
    /// The name, such as `then_branch`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its kernels and tensors, with names and ids of their own.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

/// A time, kept as its bits so that graphs can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seconds(u64);

/// A kernel to be added with [`GraphBuilder::kernel`](crate::GraphBuilder::kernel).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KernelSpec {
    pub(crate) name: String,
    pub(crate) op: String,
    pub(crate) module: String,
    pub(crate) inputs: Vec<TensorRef>,
    pub(crate) outputs: Vec<TensorRef>,
    pub(crate) updates: Vec<TensorRef>,
    pub(crate) workspaces: Vec<u64>,
    pub(crate) stream: u32,
    pub(crate) after: Vec<KernelRef>,
    pub(crate) collective: bool,
    pub(crate) bodies: Vec<Body>,
    pub(crate) seconds: Option<Seconds>,
    pub(crate) random: bool,
    pub(crate) once: bool,
    pub(crate) repeat_of: Option<KernelId>,
    pub(crate) moves: Option<(Move, TensorId)>,
}

impl KernelSpec {
    /// A kernel on stream 0 that touches nothing yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Sets the operator type, such as `MatMul`.
    pub fn op(mut self, op: impl Into<String>) -> Self {
        self.op = op.into();
        self
    }

    /// Sets the part of the model that it belongs to, such as `encoder/layer.0`.
    pub fn module(mut self, module: impl Into<String>) -> Self {
        self.module = module.into();
        self
    }

    /// Adds tensors that it reads.
    pub fn inputs(mut self, tensors: impl IntoIterator<Item: Into<TensorRef>>) -> Self {
        self.inputs.extend(tensors.into_iter().map(Into::into));
        self
    }

    /// Adds tensors that it produces.
    pub fn outputs(mut self, tensors: impl IntoIterator<Item: Into<TensorRef>>) -> Self {
        self.outputs.extend(tensors.into_iter().map(Into::into));
        self
    }

    /// Marks inputs that it modifies, as an optimiser does its weights.
    ///
    /// This orders nothing. A stream, data or [`after`](Self::after) must put each other user of those bytes before
    /// or after this kernel, or no plan is made.
    pub fn updates(mut self, tensors: impl IntoIterator<Item: Into<TensorRef>>) -> Self {
        self.updates.extend(tensors.into_iter().map(Into::into));
        self
    }

    /// Adds scratch buffers of these sizes, which live only while it runs.
    pub fn workspaces(mut self, sizes: impl IntoIterator<Item = u64>) -> Self {
        self.workspaces.extend(sizes);
        self
    }

    /// Sets the stream. Kernels of one stream run in the order in which they were added.
    pub fn stream(mut self, stream: u32) -> Self {
        self.stream = stream;
        self
    }

    /// Adds kernels that it waits for, by event.
    pub fn after(mut self, kernels: impl IntoIterator<Item: Into<KernelRef>>) -> Self {
        self.after.extend(kernels.into_iter().map(Into::into));
        self
    }

    /// Makes it a collective: its inputs lie back to back, and so do its outputs.
    pub fn collective(mut self, collective: bool) -> Self {
        self.collective = collective;
        self
    }

    /// Sets how long it runs, which is what running it again costs.
    pub fn seconds(mut self, seconds: f64) -> Self {
        self.seconds = Some(Seconds(seconds.to_bits()));
        self
    }

    /// Says that it draws random numbers, so that a second run would give other bytes.
    pub fn random(mut self, random: bool) -> Self {
        self.random = random;
        self
    }

    /// Says that it may never run again, even if random kernels may, as when it changes state that the graph does
    /// not show.
    pub fn once(mut self, once: bool) -> Self {
        self.once = once;
        self
    }

    /// Adds a [`Body`].
    pub fn body(mut self, name: impl Into<String>, graph: Graph) -> Self {
        self.bodies.push(Body {
            name: name.into(),
            graph,
        });
        self
    }
}

/// A kernel of a [`Graph`]. [`KernelSpec`] explains the properties.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub(crate) name: Box<str>,
    pub(crate) op: Box<str>,
    pub(crate) module: Box<str>,
    pub(crate) inputs: SmallVec<[TensorId; 4]>,
    pub(crate) outputs: SmallVec<[TensorId; 4]>,
    pub(crate) updates: Box<[TensorId]>,
    pub(crate) workspaces: Box<[u64]>,
    pub(crate) stream: u32,
    pub(crate) after: Box<[KernelId]>,
    pub(crate) waits: SmallVec<[KernelId; 4]>,
    pub(crate) collective: bool,
    pub(crate) bodies: Box<[Body]>,
    pub(crate) seconds: Option<Seconds>,
    pub(crate) random: bool,
    pub(crate) once: bool,
    pub(crate) repeat_of: Option<KernelId>,
    pub(crate) moves: Option<(Move, TensorId)>,
}

impl Kernel {
    /// The name, unique among the graph's kernels.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The operator type; empty if none was given.
    pub fn op(&self) -> &str {
        &self.op
    }

    /// The part of the model that it belongs to; empty if none was given.
    pub fn module(&self) -> &str {
        &self.module
    }

    /// The tensors that it reads.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that it produces.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The inputs that it modifies.
    pub fn updates(&self) -> &[TensorId] {
        &self.updates
    }

    /// The sizes of its scratch buffers.
    pub fn workspaces(&self) -> &[u64] {
        &self.workspaces
    }

    /// Its stream.
    pub fn stream(&self) -> u32 {
        self.stream
    }

    /// The kernels that it waits for by event.
    pub fn after(&self) -> &[KernelId] {
        &self.after
    }

    /// Every kernel that it waits for, by event or for an input, in ascending order and once each.
    pub fn waits(&self) -> &[KernelId] {
        &self.waits
    }

    /// Whether its inputs lie back to back, and its outputs too.
    pub fn is_collective(&self) -> bool {
        self.collective
    }

    /// How long it runs, if that was given.
    pub fn seconds(&self) -> Option<f64> {
        self.seconds.map(|Seconds(bits)| f64::from_bits(bits))
    }

    /// Whether it draws random numbers, or a kernel of one of its bodies does.
    pub fn is_random(&self) -> bool {
        self.random
    }

    /// Whether it was said to run [once](KernelSpec::once), or a kernel of one of its bodies was.
    pub fn runs_once(&self) -> bool {
        self.once
    }

    /// In a graph from [`Graph::unroll`], the first run of the kernel that this one repeats.
    pub fn repeat_of(&self) -> Option<KernelId> {
        self.repeat_of
    }

    /// In a graph from [`Graph::unroll`], the move that this kernel stands for, and whose copy on the host it
    /// concerns. It moves the whole [root](Graph::root) of its one operand. The runtime does that, so no framework
    /// launches it.
    pub fn moves(&self) -> Option<(Move, TensorId)> {
        self.moves
    }

    /// Whether it is a store or a load. Those keep their own streams even if all other kernels share one.
    pub fn is_copy(&self) -> bool {
        matches!(self.moves, Some((Move::Store | Move::Load, _)))
    }

    /// The subgraphs that run inside it.
    pub fn bodies(&self) -> &[Body] {
        &self.bodies
    }
}
