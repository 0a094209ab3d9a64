//! Tensors: how they are described, and how they read once validated.

use smallvec::SmallVec;

use crate::{DType, KernelId, TensorId, TensorRef};

/// What a tensor is to its graph, which decides where it lives and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Lives from its producer to its last reader.
    #[default]
    Intermediate,
    /// Alive from the start, and preserved to the end unless inputs are donated.
    Input,
    /// Kept to the end.
    Output,
    /// Kept to the end for a summary writer, unless the planner is told otherwise.
    Summary,
    /// Outlives a step; placed outside the planned region.
    Weight,
    /// The caller binds its address. It may have a producer.
    External,
    /// Its size is known only at run time, so it comes from the pool. It has a producer.
    Dynamic,
    /// Only used to compute weights ahead of time. It takes no memory, and no kernel may use it.
    Folded,
    /// A weight that [a schedule](crate::Schedule::on_host) keeps on the host. Kernels use what is loaded from it.
    Host,
}

impl Role {
    /// Whether a tensor with this role, and whatever aliases it, lies in the planned region.
    pub const fn is_planned(self) -> bool {
        matches!(
            self,
            Role::Intermediate | Role::Input | Role::Output | Role::Summary
        )
    }
}

/// Stretches a tensor's lifetime beyond its uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lifelong {
    /// Reuses nobody's bytes, as for a tensor that is cleared when the step starts.
    FromStart,
    /// Nobody reuses its bytes.
    ToEnd,
    /// Shares with nothing.
    Always,
}

pub(crate) type Shape = SmallVec<[u64; 4]>;

#[derive(Clone, Debug)]
pub(crate) enum Size {
    Bytes(u64),
    Shaped(DType, Shape),
}

/// How a tensor relates to the bytes of others. Most have none, so this is boxed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Aliases<T> {
    pub(crate) view_of: Option<(T, u64)>,
    pub(crate) overwrites: Option<T>,
    pub(crate) may_overwrite: Vec<T>,
    pub(crate) may_view: Option<(T, u64)>,
    pub(crate) may_lie_in: Option<(T, u64)>,
}

/// A tensor to be added with [`GraphBuilder::tensor`](crate::GraphBuilder::tensor).
///
/// [`view_of`](Self::view_of) and [`overwrites`](Self::overwrites) are demands. The `may_` methods are
/// permissions: the planner uses one only where it is safe, meets the size rules and saves memory, so
/// the kernel has to work both ways.
#[derive(Clone, Debug)]
#[must_use]
pub struct TensorSpec {
    pub(crate) name: String,
    pub(crate) size: Size,
    pub(crate) role: Role,
    pub(crate) lifelong: Option<Lifelong>,
    pub(crate) aliases: Option<Box<Aliases<TensorRef>>>,
    pub(crate) result_of: Option<TensorId>,
    pub(crate) loaded_from: Option<TensorId>,
}

impl TensorSpec {
    /// A tensor of `bytes` untyped bytes.
    pub fn sized(name: impl Into<String>, bytes: u64) -> Self {
        Self::new(name.into(), Size::Bytes(bytes))
    }

    /// A dense tensor.
    pub fn shaped(
        name: impl Into<String>,
        dtype: DType,
        shape: impl IntoIterator<Item = u64>,
    ) -> Self {
        Self::new(
            name.into(),
            Size::Shaped(dtype, shape.into_iter().collect()),
        )
    }

    fn new(name: String, size: Size) -> Self {
        Self {
            name,
            size,
            role: Role::default(),
            lifelong: None,
            aliases: None,
            result_of: None,
            loaded_from: None,
        }
    }

    /// Sets the role; the default is [`Role::Intermediate`].
    pub fn role(mut self, role: Role) -> Self {
        self.role = role;
        self
    }

    /// Stretches the lifetime.
    pub fn lifelong(mut self, lifelong: Lifelong) -> Self {
        self.lifelong = Some(lifelong);
        self
    }

    /// Names the bytes of `base` from `offset` on. Its kernel, if it has one, reads `base` and writes nothing.
    pub fn view_of(mut self, base: impl Into<TensorRef>, offset: u64) -> Self {
        self.aliases().view_of = Some((base.into(), offset));
        self
    }

    /// Must be written in place over `old`.
    pub fn overwrites(mut self, old: impl Into<TensorRef>) -> Self {
        self.aliases().overwrites = Some(old.into());
        self
    }

    /// May be written over one of these inputs of its kernel.
    pub fn may_overwrite(mut self, inputs: impl IntoIterator<Item: Into<TensorRef>>) -> Self {
        self.aliases()
            .may_overwrite
            .extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Is a copy of the bytes of `base` (an input of its kernel) from `offset` on, so it may be a view.
    pub fn may_view(mut self, base: impl Into<TensorRef>, offset: u64) -> Self {
        self.aliases().may_view = Some((base.into(), offset));
        self
    }

    /// Is copied to `offset` in `whole` by `whole`'s kernel (a Concat), so it may be produced there.
    pub fn may_lie_in(mut self, whole: impl Into<TensorRef>, offset: u64) -> Self {
        self.aliases().may_lie_in = Some((whole.into(), offset));
        self
    }

    fn aliases(&mut self) -> &mut Aliases<TensorRef> {
        self.aliases.get_or_insert_with(|| {
            let may_overwrite = Vec::new();
            Box::new(Aliases {
                view_of: None,
                overwrites: None,
                may_overwrite,
                may_view: None,
                may_lie_in: None,
            })
        })
    }
}

/// A tensor of a [`Graph`](crate::Graph). [`TensorSpec`] explains the aliasing properties.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub(crate) name: Box<str>,
    pub(crate) bytes: u64,
    pub(crate) shaped: Option<(DType, Shape)>,
    pub(crate) role: Role,
    pub(crate) lifelong: Option<Lifelong>,
    pub(crate) aliases: Option<Box<Aliases<TensorId>>>,
    pub(crate) result_of: Option<TensorId>,
    pub(crate) loaded_from: Option<TensorId>,
    pub(crate) producer: Option<KernelId>,
    pub(crate) ready_after: Option<KernelId>,
    pub(crate) readers: SmallVec<[KernelId; 4]>,
}

impl Tensor {
    /// The name, unique among the graph's tensors.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size, before any padding.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The element type, unless the tensor was given as bytes.
    pub fn dtype(&self) -> Option<DType> {
        self.shaped.as_ref().map(|(dtype, _)| *dtype)
    }

    /// The dimensions, unless the tensor was given as bytes.
    pub fn shape(&self) -> Option<&[u64]> {
        self.shaped.as_ref().map(|(_, shape)| &shape[..])
    }

    /// What it is to the graph.
    pub fn role(&self) -> Role {
        self.role
    }

    /// How its lifetime is stretched.
    pub fn lifelong(&self) -> Option<Lifelong> {
        self.lifelong
    }

    /// In a graph from [`unroll`](crate::Graph::unroll), the tensor of which this is a further result.
    pub fn result_of(&self) -> Option<TensorId> {
        self.result_of
    }

    /// In such a graph, the result whose value this one has by way of the host.
    pub fn loaded_from(&self) -> Option<TensorId> {
        self.loaded_from
    }

    /// The kernel that has it as an output.
    pub fn producer(&self) -> Option<KernelId> {
        self.producer
    }

    /// The kernel that its readers wait for: the producer, or the base's for a view without one.
    pub fn ready_after(&self) -> Option<KernelId> {
        self.ready_after
    }

    /// The kernels that have it as an input, once for each input slot.
    pub fn readers(&self) -> &[KernelId] {
        &self.readers
    }

    /// The tensor whose bytes it names, and from which offset.
    pub fn view_of(&self) -> Option<(TensorId, u64)> {
        self.aliases.as_ref()?.view_of
    }

    /// The tensor that it must be written over.
    pub fn overwrites(&self) -> Option<TensorId> {
        self.aliases.as_ref()?.overwrites
    }

    /// The tensor whose bytes it must share, as a view or by writing over it, and from which offset.
    pub fn base(&self) -> Option<(TensorId, u64)> {
        self.view_of().or(self.overwrites().map(|old| (old, 0)))
    }

    /// The inputs of its kernel that it may be written over.
    pub fn may_overwrite(&self) -> &[TensorId] {
        self.aliases
            .as_ref()
            .map_or(&[], |aliases| &aliases.may_overwrite)
    }

    /// The tensor that it may be a view of, and from which offset.
    pub fn may_view(&self) -> Option<(TensorId, u64)> {
        self.aliases.as_ref()?.may_view
    }

    /// The tensor that it may be produced inside, and at which offset.
    pub fn may_lie_in(&self) -> Option<(TensorId, u64)> {
        self.aliases.as_ref()?.may_lie_in
    }
}
