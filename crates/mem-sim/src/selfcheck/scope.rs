//! The kernels of one graph or body: what each writes, and what it expects to read.

use std::collections::{BTreeMap, BTreeSet};

use device_abstraction::{DeviceBuffer, Stream};
use kernel_graph::{Graph, KernelId, Lifelong, Role, TensorId};
use mem_executor::tensor_copy_store::Replica;
use mem_executor::{AddressTable, Executor, ExecutorError, Launch, Origin};
use mem_reuse::{Occupant, Profile, Rules};

use super::checker::{Checker, Read};
use super::pattern::Content;

type Result<T> = std::result::Result<T, ExecutorError>;

#[derive(Debug)]
pub(super) struct Scope {
    rules: Rules,
    /// The checker's numbers for each kernel, each tensor, and each kernel's workspaces.
    kernels: Vec<usize>,
    tensors: Vec<usize>,
    workspaces: Vec<Vec<usize>>,
    /// For each tensor, the one that was written, and the offset in it: itself, unless it is a view.
    written_as: Vec<(TensorId, u64)>,
    contents: Vec<Content>,
    /// In-place writes to weights and externals in this pass, which the next one will find there.
    lasting: Vec<TensorId>,
    /// Memory for the externals. A body has none for those that it only reads from its kernel's inputs.
    pub(super) externals: BTreeMap<TensorId, DeviceBuffer>,
    bodies: BTreeMap<KernelId, Vec<Scope>>,
}

impl Scope {
    /// Queues the first values of the weights on `stream`. `outer` is the graph and kernel around a body.
    pub(super) fn new(
        table: &AddressTable,
        rules: Rules,
        outer: Option<(&Graph, KernelId)>,
        stream: &Stream,
        checker: &mut Checker,
    ) -> Result<Self> {
        let graph = table.graph();
        let kernels: Vec<usize> = graph
            .kernels()
            .map(|(_, kernel)| checker.add_kernel(kernel.name()))
            .collect();
        let tensors = graph.tensors().map(|(id, tensor)| {
            let kernel = tensor.producer().map(|kernel| kernels[kernel.index()]);
            checker.add_writer(tensor.name().into(), kernel, table.tensor(id))
        });
        let tensors = tensors.collect();
        let mut workspaces = Vec::new();
        let mut bodies = BTreeMap::<_, Vec<_>>::new();
        for (id, kernel) in graph.kernels() {
            let add = |(index, &region)| {
                checker.add_writer(
                    Occupant::Workspace(id, index).name(graph),
                    Some(kernels[id.index()]),
                    region,
                )
            };
            workspaces.push(table.workspaces(id).iter().enumerate().map(add).collect());
            for body in (0..kernel.bodies().len()).filter_map(|index| table.body(id, index)) {
                let scope = Self::new(
                    body,
                    rules.with_donate_inputs(false),
                    Some((graph, id)),
                    stream,
                    checker,
                )?;
                bodies.entry(id).or_default().push(scope);
            }
        }
        let mut scope = Self {
            rules,
            kernels,
            tensors,
            workspaces,
            written_as: resolve_views(table),
            contents: vec![Content::default(); graph.tensors().len()],
            lasting: Vec::new(),
            externals: allocate_externals(graph, outer, stream)?,
            bodies,
        };
        scope.fill(table, Role::Weight, stream, checker)?;
        Ok(scope)
    }

    /// Writes the tensors of one role that no kernel produces.
    pub(super) fn fill(
        &mut self,
        table: &AddressTable,
        role: Role,
        stream: &Stream,
        checker: &mut Checker,
    ) -> Result<()> {
        for (id, tensor) in table
            .graph()
            .tensors()
            .filter(|(_, tensor)| tensor.role() == role)
        {
            let is_capture = role == Role::External && !self.externals.contains_key(&id);
            if tensor.producer().is_none() && tensor.base().is_none() && !is_capture {
                let buffer = table.buffer(id)?;
                self.contents[id.index()] =
                    checker.value(self.tensors[id.index()], &buffer, role == Role::Weight);
                checker.write(stream, &buffer, &self.contents[id.index()])?;
            }
        }
        Ok(())
    }

    /// Writes the weights that start on the host, by way of the device.
    pub(super) fn fill_host(
        &mut self,
        executor: &mut Executor,
        checker: &mut Checker,
    ) -> Result<()> {
        let tensors = executor
            .graph()
            .tensors()
            .filter(|(_, t)| t.role() == Role::Host);
        let weights: Vec<_> = tensors.map(|(id, tensor)| (id, tensor.bytes())).collect();
        let Some(largest) = weights.iter().map(|&(_, bytes)| bytes.max(1)).max() else {
            return Ok(());
        };
        let stream = executor.stream().clone();
        let staging = stream.context().alloc(largest)?;
        for (id, bytes) in weights {
            let buffer = staging.slice(0, bytes)?;
            self.contents[id.index()] = checker.value(self.tensors[id.index()], &buffer, false);
            checker.write(&stream, &buffer, &self.contents[id.index()])?;
            let source = Replica::on_device("first value", buffer, &stream)?;
            let weight = executor.replica(id)?;
            let copies = executor.copy_store();
            copies.insert(&weight, &source)?;
            copies.refresh(&source)?;
            copies.remove(&source);
        }
        Ok(())
    }

    fn content(&self, table: &AddressTable, tensor: TensorId) -> Content {
        let (written, offset) = self.written_as[tensor.index()];
        self.contents[written.index()]
            .part(offset..offset.saturating_add(table.tensor(tensor).size), 0)
    }

    fn check(
        &self,
        table: &AddressTable,
        tensor: TensorId,
        by: Option<KernelId>,
        stream: &Stream,
        checker: &mut Checker,
    ) -> Result<()> {
        let read = Read {
            buffer: self.tensors[tensor.index()],
            kernel: by.map(|kernel| self.kernels[kernel.index()]),
        };
        Ok(checker.check(
            stream,
            &table.buffer(tensor)?,
            &self.content(table, tensor),
            read,
        )?)
    }

    /// A real kernel reads while it writes. So this one writes first, and finds an input that the plan put under
    /// an output or a workspace. Only what may lie over an input is written after the checks.
    ///
    /// What it `updates` is written again with the same bytes, which is enough to show a race.
    pub(super) fn launch(&mut self, launch: &mut Launch<'_>, checker: &mut Checker) -> Result<()> {
        let id = launch.kernel_id();
        let kernel = launch.kernel();
        let stream = launch.stream();
        let with_origin = |wanted: fn(Origin) -> bool| -> Vec<TensorId> {
            kernel
                .outputs()
                .iter()
                .copied()
                .filter(|&output| wanted(launch.addresses().origin(output)))
                .collect()
        };
        let fresh = with_origin(|origin| origin == Origin::Fresh);
        let in_place = with_origin(|origin| matches!(origin, Origin::InPlace(_)));
        fresh
            .iter()
            .try_for_each(|&output| self.produce(launch, output, checker))?;

        let mut scratch = Vec::new();
        for (index, &writer) in self.workspaces[id.index()].iter().enumerate() {
            let buffer = launch.addresses().workspace_buffer(id, index)?;
            let content = checker.value(writer, &buffer, false);
            checker.write(stream, &buffer, &content)?;
            scratch.push((
                buffer,
                content,
                Read {
                    buffer: writer,
                    kernel: Some(self.kernels[id.index()]),
                },
            ));
        }
        (0..kernel.bodies().len()).try_for_each(|index| self.run_body(launch, index, checker))?;

        let table = launch.addresses();
        let unread = fresh
            .iter()
            .filter(|&&output| table.graph()[output].readers().is_empty());
        for &tensor in kernel
            .inputs()
            .iter()
            .chain(unread)
            .collect::<BTreeSet<_>>()
        {
            self.check(table, tensor, Some(id), stream, checker)?;
        }
        if !table.graph().has_unordered_updates() {
            for &updated in kernel.updates() {
                checker.write(
                    stream,
                    &table.buffer(updated)?,
                    &self.content(table, updated),
                )?;
            }
        }
        in_place
            .iter()
            .try_for_each(|&output| self.produce(launch, output, checker))?;
        scratch.iter().try_for_each(|(buffer, content, read)| {
            checker.check(stream, buffer, content, *read)
        })?;
        checker.outcome.launches += 1;
        Ok(())
    }

    /// Writes an output, except where the plan has had its parts produced inside it.
    fn produce(
        &mut self,
        launch: &Launch<'_>,
        output: TensorId,
        checker: &mut Checker,
    ) -> Result<()> {
        let table = launch.addresses();
        let graph = launch.addresses().graph();
        let parts = launch
            .kernel()
            .inputs()
            .iter()
            .filter(|&&input| table.is_part(input))
            .filter_map(|&input| {
                let (_, at) = graph[input]
                    .may_lie_in()
                    .filter(|(whole, _)| *whole == output)?;
                Some((input, at, table.tensor(input).size))
            });
        let buffer = table.buffer(output)?;
        let mut content = checker.value(self.tensors[output.index()], &buffer, false);
        parts
            .clone()
            .for_each(|(_, at, len)| content.erase(at..at + len));
        checker.write(launch.stream(), &buffer, &content)?;
        parts.for_each(|(part, at, len)| content.splice(at, len, &self.content(table, part)));
        self.contents[output.index()] = content;

        let root = graph.root(output).0;
        let owner = &graph[graph[root].loaded_from().unwrap_or(root)];
        if root != output && matches!(owner.role(), Role::Weight | Role::External | Role::Host) {
            self.lasting.push(output);
        }
        Ok(())
    }

    /// Every body runs once, so both branches of a condition are covered.
    fn run_body(
        &mut self,
        launch: &mut Launch<'_>,
        index: usize,
        checker: &mut Checker,
    ) -> Result<()> {
        let id = launch.kernel_id();
        let kernel = launch.kernel();
        let stream = launch.stream();
        let outer = launch.addresses();
        let inner = kernel.bodies()[index].graph();
        let captures: Vec<(TensorId, Content)> = (kernel.inputs().iter())
            .filter_map(|&input| {
                Some((
                    inner.tensor_named(outer.graph().given_name(input))?,
                    self.content(outer, input),
                ))
            })
            .filter(|(captured, _)| inner[*captured].role() == Role::External)
            .collect();
        let Some(scope) = self.bodies.get_mut(&id).map(|scopes| &mut scopes[index]) else {
            return Ok(());
        };
        captures
            .into_iter()
            .for_each(|(captured, content)| scope.contents[captured.index()] = content);

        let mut body = launch.body(index)?;
        scope
            .externals
            .iter()
            .try_for_each(|(&external, buffer)| body.bind(external, buffer.clone()))?;
        scope.fill(body.addresses(), Role::External, stream, checker)?;
        scope.fill(body.addresses(), Role::Input, stream, checker)?;
        body.run(|launch| Ok(scope.launch(launch, checker)?))?;
        scope.end(body.addresses(), stream, checker)
    }

    /// Checks what must last to the end of a pass.
    pub(super) fn end(
        &mut self,
        table: &AddressTable,
        stream: &Stream,
        checker: &mut Checker,
    ) -> Result<()> {
        for (id, tensor) in table.graph().tensors() {
            let lasts = matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always));
            let is_kept = match tensor.role() {
                Role::Weight | Role::External | Role::Folded | Role::Host => false,
                _ if lasts => true,
                Role::Input => !self.rules.donate_inputs(),
                Role::Summary => self.rules.keep_summaries(),
                role => role == Role::Output,
            };
            if is_kept {
                self.check(table, id, None, stream, checker)?;
            }
        }
        for written in std::mem::take(&mut self.lasting) {
            let (root, at) = table.graph().root(written);
            let root = table.graph()[root].loaded_from().unwrap_or(root);
            let content = self.content(table, written);
            self.contents[root.index()].splice(at, table.tensor(written).size, &content);
        }
        Ok(())
    }
}

/// Walks each chain of views once. A loaded tensor must hold what it left with, so it counts as a view of that.
fn resolve_views(table: &AddressTable) -> Vec<(TensorId, u64)> {
    let source = |id: TensorId| match (table.graph()[id].loaded_from(), table.origin(id)) {
        (Some(earlier), _) => Some((earlier, 0)),
        (None, Origin::View { base, offset }) => Some((base, offset)),
        _ => None,
    };
    let mut resolved: Vec<Option<(TensorId, u64)>> = vec![None; table.graph().tensors().len()];
    for (mut tensor, _) in table.graph().tensors() {
        let mut chain = Vec::new();
        while let (None, Some((base, offset))) = (resolved[tensor.index()], source(tensor)) {
            chain.push((tensor, offset));
            tensor = base;
        }
        let (written, mut at) = *resolved[tensor.index()].get_or_insert((tensor, 0));
        for (view, offset) in chain.into_iter().rev() {
            at = at.saturating_add(offset);
            resolved[view.index()] = Some((written, at));
        }
    }
    resolved.into_iter().flatten().collect()
}

/// One allocation outside the arena, as a framework's own buffers would be.
fn allocate_externals(
    graph: &Graph,
    outer: Option<(&Graph, KernelId)>,
    stream: &Stream,
) -> Result<BTreeMap<TensorId, DeviceBuffer>> {
    let is_written = |(_, tensor): &(TensorId, &kernel_graph::Tensor)| {
        tensor.producer().is_some() && tensor.view_of().is_none()
    };
    let written: BTreeSet<TensorId> = graph
        .tensors()
        .filter(is_written)
        .map(|(id, _)| graph.root(id).0)
        .collect();
    let mut places = Vec::new();
    let mut end = 0u64;
    for (id, tensor) in graph
        .tensors()
        .filter(|(_, tensor)| tensor.role() == Role::External && tensor.base().is_none())
    {
        let (outer_bytes, is_read) = outer.map_or((0, false), |(outer, kernel)| {
            let bytes = outer
                .tensor_named(tensor.name())
                .map_or(0, |id| outer[id].bytes());
            let mut inputs = outer[kernel].inputs().iter();
            (
                bytes,
                inputs.any(|&input| outer.given_name(input) == tensor.name()),
            )
        });
        if is_read && !written.contains(&id) {
            continue;
        }
        let bytes = tensor.bytes().max(outer_bytes);
        places.push((id, end, bytes));
        end = end.saturating_add(Profile::Ascend.padded(bytes).unwrap_or(u64::MAX));
    }
    if places.is_empty() {
        return Ok(BTreeMap::new());
    }
    let all = stream.context().alloc(end)?;
    places
        .into_iter()
        .map(|(id, at, bytes)| Ok((id, all.slice(at, bytes)?)))
        .collect()
}
