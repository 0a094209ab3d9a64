//! Collects specs and resolves their references.

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::id::Target;
use crate::tensor::{Aliases, Size};
use crate::{
    Graph, GraphError, Kernel, KernelId, KernelSpec, Tensor, TensorId, TensorRef, TensorSpec,
    order, validate,
};

/// Keeps every sum of times finite.
const MAX_SECONDS: f64 = 1e18;

/// Describes a [`Graph`]. Nothing is checked until [`build`](Self::build).
#[derive(Clone, Debug, Default)]
pub struct GraphBuilder {
    tensors: Vec<TensorSpec>,
    kernels: Vec<KernelSpec>,
    contiguous: Vec<Vec<TensorRef>>,
    has_unordered_updates: bool,
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor.
    pub fn tensor(&mut self, spec: TensorSpec) -> TensorId {
        self.tensors.push(spec);
        TensorId(self.tensors.len() as u32 - 1)
    }

    /// Adds a kernel, after those already on its stream.
    pub fn kernel(&mut self, spec: KernelSpec) -> KernelId {
        self.kernels.push(spec);
        KernelId(self.kernels.len() as u32 - 1)
    }

    /// Demands that these tensors lie back to back, as a collective's do, but without guard bytes.
    pub fn contiguous(&mut self, tensors: impl IntoIterator<Item: Into<TensorRef>>) {
        self.contiguous
            .push(tensors.into_iter().map(Into::into).collect());
    }

    /// Leaves races on [`updates`](KernelSpec::updates) to the framework. It is for a graph that does not show what
    /// orders them, as a SOMAS dump does not.
    pub fn allow_unordered_updates(&mut self) {
        self.has_unordered_updates = true;
    }

    /// Checks the description and returns the graph.
    ///
    /// # Errors
    /// The first fault found, naming the tensor or kernel.
    pub fn build(mut self) -> Result<Graph, GraphError> {
        let tensor_names: Vec<String> = self
            .tensors
            .iter_mut()
            .map(|t| std::mem::take(&mut t.name))
            .collect();
        let kernel_names: Vec<String> = self
            .kernels
            .iter_mut()
            .map(|k| std::mem::take(&mut k.name))
            .collect();
        let names = Names {
            tensors: Scope::new("tensor", &tensor_names)?,
            kernels: Scope::new("kernel", &kernel_names)?,
        };
        let tensors = self
            .tensors
            .into_iter()
            .zip(&tensor_names)
            .map(|(spec, name)| names.tensor(spec, name));
        let kernels = self
            .kernels
            .into_iter()
            .zip(&kernel_names)
            .map(|(spec, name)| names.kernel(spec, name));
        let lists = self
            .contiguous
            .iter()
            .map(|list| names.ids(list, &|| "a contiguous list".to_owned()));
        let mut graph = Graph {
            tensors: tensors.collect::<Result<_, _>>()?,
            kernels: kernels.collect::<Result<_, _>>()?,
            contiguous: lists.collect::<Result<_, _>>()?,
            has_unordered_updates: self.has_unordered_updates,
            order: Vec::new(),
            roots: Vec::new(),
            tensors_by_name: names.tensors.sorted().map(TensorId).collect(),
            kernels_by_name: names.kernels.sorted().map(KernelId).collect(),
        };
        validate::link(&mut graph)?;
        graph.order = order::launch_order(&graph)?;
        Ok(graph)
    }
}

type User<'a> = &'a dyn Fn() -> String;

struct Scope<'a> {
    kind: &'static str,
    names: &'a [String],
    index_of: HashMap<&'a str, u32>,
}

impl<'a> Scope<'a> {
    fn new(kind: &'static str, names: &'a [String]) -> Result<Self, GraphError> {
        let mut index_of = HashMap::with_capacity(names.len());
        for (index, name) in (0..).zip(names) {
            if index_of.insert(name.as_str(), index).is_some() {
                return Err(GraphError::RepeatedName {
                    kind,
                    name: name.clone(),
                });
            }
        }
        Ok(Self {
            kind,
            names,
            index_of,
        })
    }

    fn resolve(&self, target: &Target, user: User<'_>) -> Result<u32, GraphError> {
        let unknown = |name| GraphError::UnknownName {
            user: user(),
            kind: self.kind,
            name,
        };
        match target {
            Target::Index(index) if (*index as usize) < self.names.len() => Ok(*index),
            Target::Index(index) => Err(unknown(format!("#{index} of another builder"))),
            Target::Name(name) => self
                .index_of
                .get(&**name)
                .copied()
                .ok_or_else(|| unknown(name.to_string())),
        }
    }

    fn sorted(&self) -> impl Iterator<Item = u32> + use<> {
        let mut indices: Vec<u32> = (0..self.names.len() as u32).collect();
        indices.sort_unstable_by_key(|&index| &self.names[index as usize]);
        indices.into_iter()
    }
}

struct Names<'a> {
    tensors: Scope<'a>,
    kernels: Scope<'a>,
}

impl Names<'_> {
    fn ids<C: FromIterator<TensorId>>(
        &self,
        list: &[TensorRef],
        user: User<'_>,
    ) -> Result<C, GraphError> {
        list.iter()
            .map(|tensor| self.tensors.resolve(&tensor.0, user).map(TensorId))
            .collect()
    }

    fn tensor(&self, spec: TensorSpec, name: &str) -> Result<Tensor, GraphError> {
        let (bytes, shaped) = match spec.size {
            Size::Bytes(bytes) => (bytes, None),
            Size::Shaped(dtype, shape) => {
                let bytes = dtype
                    .bytes_for(&shape)
                    .ok_or_else(|| GraphError::TooLarge {
                        tensor: name.into(),
                    })?;
                (bytes, Some((dtype, shape)))
            }
        };
        Ok(Tensor {
            name: name.into(),
            bytes,
            shaped,
            role: spec.role,
            lifelong: spec.lifelong,
            aliases: spec
                .aliases
                .map(|aliases| self.aliases(*aliases, name))
                .transpose()?
                .flatten(),
            result_of: spec.result_of,
            loaded_from: spec.loaded_from,
            producer: None,
            ready_after: None,
            readers: SmallVec::new(),
        })
    }

    fn aliases(
        &self,
        spec: Aliases<TensorRef>,
        name: &str,
    ) -> Result<Option<Box<Aliases<TensorId>>>, GraphError> {
        let user = || format!("tensor `{name}`");
        let id = |tensor: TensorRef| self.tensors.resolve(&tensor.0, &user).map(TensorId);
        let at = |place: Option<(TensorRef, u64)>| {
            place
                .map(|(base, offset)| Ok((id(base)?, offset)))
                .transpose()
        };
        let aliases = Aliases {
            view_of: at(spec.view_of)?,
            overwrites: spec.overwrites.map(id).transpose()?,
            may_overwrite: self.ids(&spec.may_overwrite, &user)?,
            may_view: at(spec.may_view)?,
            may_lie_in: at(spec.may_lie_in)?,
        };
        let placed = aliases
            .view_of
            .or(aliases.may_view)
            .or(aliases.may_lie_in)
            .is_some();
        let in_place = aliases.overwrites.is_some() || !aliases.may_overwrite.is_empty();
        Ok((placed || in_place).then(|| Box::new(aliases)))
    }

    fn kernel(&self, spec: KernelSpec, name: &str) -> Result<Kernel, GraphError> {
        let user = || format!("kernel `{name}`");
        let after = spec
            .after
            .iter()
            .map(|kernel| self.kernels.resolve(&kernel.0, &user).map(KernelId));
        let mut inner = spec.bodies.iter().flat_map(|body| &body.graph().kernels);
        let random = spec.random || inner.clone().any(Kernel::is_random);
        let once = spec.once || inner.any(Kernel::runs_once);
        let kernel = Kernel {
            name: name.into(),
            op: spec.op.into(),
            module: spec.module.into(),
            inputs: self.ids(&spec.inputs, &user)?,
            outputs: self.ids(&spec.outputs, &user)?,
            updates: self.ids(&spec.updates, &user)?,
            workspaces: spec.workspaces.into(),
            stream: spec.stream,
            after: after.collect::<Result<_, _>>()?,
            waits: SmallVec::new(),
            collective: spec.collective,
            bodies: spec.bodies.into(),
            seconds: spec.seconds,
            random,
            once,
            repeat_of: spec.repeat_of,
            moves: spec.moves,
        };
        match kernel.seconds() {
            Some(seconds) if !(0.0..=MAX_SECONDS).contains(&seconds) => Err(GraphError::Seconds {
                kernel: name.into(),
                seconds: format!("{seconds:?}"),
            }),
            _ => Ok(kernel),
        }
    }
}
