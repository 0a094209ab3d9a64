//! The tensors of an unrolled graph: one for each result of a kernel, and one for each load.

use hashbrown::HashMap;

use super::names::numbered;
use crate::tensor::Size;
use crate::{Graph, GraphError, KernelId, Role, Tensor, TensorId, TensorSpec};

pub(super) struct Results<'a> {
    graph: &'a Graph,
    /// For each kernel: its outputs, and their views that no kernel makes.
    makes: Vec<Vec<TensorId>>,
    /// For each of the graph's tensors: its newest result, how many it has had, and how many it will, if known.
    newest: Vec<TensorId>,
    counts: Vec<u32>,
    totals: Option<Vec<u32>>,
    specs: Vec<TensorSpec>,
    /// For each result, itself if it is a root, and else one that is nearer to its root.
    towards_root: Vec<TensorId>,
    /// For each root that has left the device, what it was next loaded as.
    loaded_as: HashMap<TensorId, TensorId>,
    /// For each root, the last result that was written over any of it.
    overwritten_by: HashMap<TensorId, TensorId>,
}

fn is_kept(tensor: &Tensor) -> bool {
    matches!(tensor.role(), Role::Output | Role::Summary)
}

impl<'a> Results<'a> {
    pub(super) fn new(graph: &'a Graph, on_host: &[TensorId], totals: Option<Vec<u32>>) -> Self {
        let mut makes = vec![Vec::new(); graph.kernels.len()];
        for (id, tensor) in graph.tensors() {
            if let Some(kernel) = tensor.ready_after() {
                makes[kernel.index()].push(id);
            }
        }
        let is_given = |tensor: &Tensor| tensor.ready_after().is_none();
        let mut results = Self {
            graph,
            makes,
            newest: graph.tensors().map(|(id, _)| id).collect(),
            counts: graph.tensors.iter().map(|t| is_given(t).into()).collect(),
            totals,
            specs: Vec::new(),
            towards_root: graph.roots.iter().map(|&(root, _)| root).collect(),
            loaded_as: HashMap::new(),
            overwritten_by: HashMap::new(),
        };
        results.specs = graph.tensors().map(|(id, _)| results.spec(id)).collect();
        for weight in on_host {
            results.specs[weight.index()].role = Role::Host;
        }
        results
    }

    pub(super) fn into_specs(self) -> Vec<TensorSpec> {
        self.specs
    }

    /// How many results each tensor has had, if the name of an output or a summary is not on its last.
    pub(super) fn totals_if_misnamed(&self) -> Option<Vec<u32>> {
        let mut kept = self.graph.tensors().filter(|(_, tensor)| is_kept(tensor));
        kept.any(|(id, _)| self.newest(id) != id)
            .then(|| self.counts.clone())
    }

    pub(super) fn newest(&self, id: TensorId) -> TensorId {
        self.newest[id.index()]
    }

    pub(super) fn name(&self, result: TensorId) -> &str {
        &self.specs[result.index()].name
    }

    /// The result that this one goes back to through loads.
    pub(super) fn first_copy(&self, result: TensorId) -> TensorId {
        self.specs[result.index()].loaded_from.unwrap_or(result)
    }

    /// Brings a kernel's operands up to date, and gives it new results.
    pub(super) fn run(&mut self, id: KernelId) -> Result<(), GraphError> {
        let graph = self.graph;
        let outputs = graph[id].outputs().iter();
        let overwritten = outputs.filter_map(|&output| graph[output].overwrites());
        for operand in graph[id].inputs().iter().copied().chain(overwritten) {
            self.on_device(operand)?;
        }
        let made = std::mem::take(&mut self.makes[id.index()]);
        for &tensor in &made {
            self.add_result(tensor);
        }
        for &tensor in &made {
            let base = graph[tensor].base().map(|(base, _)| self.newest(base));
            self.describe(tensor, self.spec(tensor), base);
        }
        for &tensor in made.iter().filter(|&&t| graph[t].overwrites().is_some()) {
            let root = self.root_of(self.newest(tensor));
            self.overwritten_by.insert(root, self.newest(tensor));
        }
        self.makes[id.index()] = made;
        self.offer_parts(id);
        Ok(())
    }

    /// What stands for a root's bytes as an operand. The root itself cannot be read once it is written over.
    pub(super) fn operand_for(&self, root: TensorId) -> TensorId {
        self.overwritten_by.get(&root).copied().unwrap_or(root)
    }

    /// Gives a root a new place.
    pub(super) fn load(&mut self, root: TensorId) -> TensorId {
        let before = self.newest(root);
        let result = self.add_copy(root, None);
        if result != before {
            self.loaded_as.insert(before, result);
        }
        result
    }

    /// The newest result, as a view of the place that its root has now if that has moved since.
    pub(super) fn on_device(&mut self, id: TensorId) -> Result<TensorId, GraphError> {
        let newest = self.newest(id);
        let places = std::iter::successors(Some(self.root_of(newest)), |root| {
            self.loaded_as.get(root).copied()
        });
        match places.enumerate().last() {
            Some((0, root)) if self.specs[root.index()].role == Role::Host => {
                Err(GraphError::Inconsistent {
                    tensor: self.graph[id].name().into(),
                    problem: "is used while it is on the host; load it first".into(),
                })
            }
            Some((1.., root)) => Ok(self.add_copy(id, Some(root))),
            _ => Ok(newest),
        }
    }

    pub(super) fn bring_kept_up_to_date(&mut self) -> Result<(), GraphError> {
        let mut kept = self.graph.tensors().filter(|(_, tensor)| is_kept(tensor));
        kept.try_for_each(|(id, _)| self.on_device(id).map(drop))
    }

    fn root_of(&mut self, result: TensorId) -> TensorId {
        let mut root = result;
        while self.towards_root[root.index()] != root {
            root = self.towards_root[root.index()];
        }
        self.towards_root[result.index()] = root;
        root
    }

    /// A new result with the value of the last: a loaded root, or a view of one.
    fn add_copy(&mut self, id: TensorId, root: Option<TensorId>) -> TensorId {
        let first = self.first_copy(self.newest(id));
        let mut spec = self.spec(id);
        spec.aliases = None;
        if let Some(root) = root {
            spec = spec.view_of(root, self.graph.root(id).1);
        }
        let result = self.add_result(id);
        spec.loaded_from = Some(first).filter(|&first| first != result);
        self.describe(id, spec, root);
        result
    }

    /// Chooses the id of a tensor's next result.
    fn add_result(&mut self, id: TensorId) -> TensorId {
        let tensor = &self.graph[id];
        let named = match &self.totals {
            Some(totals) if is_kept(tensor) && tensor.ready_after().is_some() => totals[id.index()],
            _ => 1,
        };
        self.counts[id.index()] += 1;
        let mut result = id;
        if self.counts[id.index()] != named {
            result = TensorId(self.specs.len() as u32);
            self.specs.push(TensorSpec::sized("", 0));
            self.towards_root.push(result);
        }
        self.newest[id.index()] = result;
        result
    }

    /// Completes the newest result of a tensor.
    fn describe(&mut self, id: TensorId, mut spec: TensorSpec, base: Option<TensorId>) {
        let graph = self.graph;
        let result = self.newest(id);
        if result != id {
            let is_taken = |name: &str| graph.tensor_named(name).is_some();
            spec.name = numbered(&spec.name, self.counts[id.index()], is_taken);
            spec.result_of = Some(id);
            spec.lifelong = None;
        }
        let is_of_hosted = self.specs[graph.root(id).0.index()].role == Role::Host;
        if is_of_hosted || result != id && spec.role.is_planned() {
            spec.role = Role::Intermediate;
        }
        self.towards_root[result.index()] = base.unwrap_or(result);
        self.specs[result.index()] = spec;
    }

    /// Describes a tensor whose aliases are the newest results.
    fn spec(&self, id: TensorId) -> TensorSpec {
        let tensor = &self.graph[id];
        let mut spec = TensorSpec::sized(tensor.name(), tensor.bytes()).role(tensor.role());
        spec.lifelong = tensor.lifelong();
        if let Some((dtype, shape)) = &tensor.shaped {
            spec.size = Size::Shaped(*dtype, shape.clone());
        }
        if let Some((base, offset)) = tensor.view_of() {
            spec = spec.view_of(self.newest(base), offset);
        }
        if let Some(old) = tensor.overwrites() {
            spec = spec.overwrites(self.newest(old));
        }
        if let Some((base, offset)) = tensor.may_view() {
            spec = spec.may_view(self.newest(base), offset);
        }
        spec.may_overwrite(tensor.may_overwrite().iter().map(|&old| self.newest(old)))
    }

    /// A part may lie in the first whole that is made of it.
    fn offer_parts(&mut self, id: KernelId) {
        for &part in self.graph[id].inputs() {
            if let Some((whole, offset)) = self.graph[part].may_lie_in()
                && self.graph[whole].producer() == Some(id)
                && let place = (self.newest(whole).into(), offset)
                && let Some(aliases) = &mut self.specs[self.newest[part.index()].index()].aliases
            {
                aliases.may_lie_in.get_or_insert(place);
            }
        }
    }
}
