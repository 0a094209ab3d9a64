//! What the framework's callback is given.

use device_abstraction::{DeviceBuffer, Stream};
use kernel_graph::{Kernel, KernelId, Role, TensorId};
use mem_recorder::Region;

use super::error::{ExecutorError, LaunchResult, Result};
use super::hooks::{Hooks, Site};
use super::runtime::Pass;
use super::table::{AddressTable, Origin};

/// A kernel to queue on [`stream`](Self::stream). The waits that it needs are queued already.
#[derive(Debug)]
pub struct Launch<'a> {
    pub(super) pass: Pass<'a>,
    pub(super) site: Site<'a>,
    pub(super) kernel: &'a Kernel,
    pub(super) table: &'a mut AddressTable,
    pub(super) hooks: &'a mut Hooks,
}

impl<'a> Launch<'a> {
    /// The kernel.
    pub fn kernel(&self) -> &'a Kernel {
        self.kernel
    }

    /// Its id; inside a body, in the body's graph.
    pub fn kernel_id(&self) -> KernelId {
        self.site.instruction.kernel
    }

    /// The step, counted from 0.
    pub fn step(&self) -> u64 {
        self.site.step
    }

    /// The stream to queue all its work on.
    pub fn stream(&self) -> &'a Stream {
        self.site.stream
    }

    /// What it reads.
    pub fn inputs(&self) -> &[Region] {
        self.table.inputs(self.kernel_id())
    }

    /// What it produces.
    pub fn outputs(&self) -> &[Region] {
        self.table.outputs(self.kernel_id())
    }

    /// Its scratch memory.
    pub fn workspaces(&self) -> &[Region] {
        self.table.workspaces(self.kernel_id())
    }

    /// The table of its graph, for buffers and for how the plan aliases its operands.
    pub fn addresses(&self) -> &AddressTable {
        self.table
    }

    /// Whether it has outputs and all are views, so that there is nothing to queue.
    pub fn is_view(&self) -> bool {
        let is_view = |&output: &TensorId| matches!(self.table.origin(output), Origin::View { .. });
        !self.kernel.outputs().is_empty() && self.kernel.outputs().iter().all(is_view)
    }

    /// Sets the size of one of its outputs, or of a tensor that comes later, until the next step starts; in a
    /// body, until its next run. Call it before queueing the kernel: a dynamic output gets a new block, and
    /// the launch is then recorded again.
    ///
    /// # Errors
    /// As for [`AddressTable::set_size`], or the pool has no room. The tensor keeps the size that it had.
    pub fn set_size(&mut self, tensor: TensorId, bytes: u64) -> Result<()> {
        let (declared, before) = (&self.table.graph[tensor], self.table.tensor(tensor));
        let is_output = declared.producer() == Some(self.kernel_id());
        let needs_block =
            is_output && declared.role() == Role::Dynamic && declared.base().is_none();
        let outcome = if needs_block && (bytes != before.size || before.is_null()) {
            self.reallocate(tensor, bytes)
                .inspect_err(|_| _ = self.reallocate(tensor, before.size))
        } else {
            self.table.set_size_for_pass(tensor, bytes)
        };
        if is_output && self.table.tensor(tensor) != before {
            self.hooks.record(self.site, self.table);
        }
        outcome
    }

    fn reallocate(&mut self, root: TensorId, bytes: u64) -> Result<()> {
        self.pass
            .queues
            .release(self.table, root, self.site.stream)?;
        self.table.set_size_for_pass(root, bytes)?;
        self.pass.queues.acquire(self.table, root, self.site.stream)
    }

    /// Before the callback, which can still put the sizes of its outputs right.
    pub(super) fn prepare_resized(&mut self) -> Result<()> {
        self.check_whole(self.kernel.inputs())?;
        for &output in self.kernel.outputs() {
            let graph = &self.table.graph;
            if graph[graph.root(output).0].producer() != Some(self.kernel_id()) {
                self.table.cut_to_fit(output);
            }
        }
        Ok(())
    }

    /// After the callback.
    pub(super) fn check_resized(&self) -> Result<()> {
        self.table.check_none_cut()?;
        self.check_whole(self.kernel.outputs())
    }

    fn check_whole(&self, operands: &[TensorId]) -> Result<()> {
        let graph = &self.table.graph;
        let has_memory = |&&tensor: &&TensorId| graph[graph.root(tensor).0].role() != Role::Folded;
        operands
            .iter()
            .filter(has_memory)
            .try_for_each(|&tensor| self.table.check_whole(tensor))
    }

    /// Prepares one of the kernel's bodies. Its externals that have the name of one of the kernel's inputs
    /// or outputs are bound to that; bind the others with [`BodyRun::bind`].
    pub fn body(&mut self, index: usize) -> Result<BodyRun<'_>> {
        let (id, name) = (self.kernel_id(), self.kernel.name());
        let missing = || ExecutorError::Invalid(format!("kernel `{name}` has no body {index}"));
        let body = self.kernel.bodies().get(index).ok_or_else(missing)?.graph();
        let program = self
            .pass
            .program
            .bodies
            .get(&id)
            .and_then(|all| all.get(index))
            .ok_or_else(missing)?;
        let pass = Pass {
            program,
            within: Some(self.site.lane),
            ..self.pass
        };
        for &outer in self.kernel.inputs().iter().chain(self.kernel.outputs()) {
            let is_capture = |&inner: &TensorId| {
                body[inner].role() == Role::External && body[inner].base().is_none()
            };
            if let Some(inner) = body
                .tensor_named(self.table.graph[outer].name())
                .filter(is_capture)
            {
                let buffer = self.table.buffer(outer)?;
                let table = self.table.body_mut(id, index).ok_or_else(missing)?;
                table
                    .attach(inner, None)
                    .map_or(Ok(()), |old| self.site.stream.keep_alive(&old))?;
                table.set_size(inner, buffer.len())?;
                table.bind(inner, buffer)?;
            }
        }
        let table = self.table.body_mut(id, index).ok_or_else(missing)?;
        Ok(BodyRun {
            pass,
            stream: self.site.stream,
            table,
            hooks: self.hooks,
        })
    }
}

/// A body of a kernel that is being launched. All its kernels go on that kernel's stream.
#[derive(Debug)]
pub struct BodyRun<'a> {
    pass: Pass<'a>,
    stream: &'a Stream,
    table: &'a mut AddressTable,
    hooks: &'a mut Hooks,
}

impl BodyRun<'_> {
    /// The body's table, for copying to its inputs and from its outputs.
    pub fn addresses(&self) -> &AddressTable {
        self.table
    }

    /// Points one of the body's external tensors at `buffer`.
    pub fn bind(&mut self, tensor: TensorId, buffer: DeviceBuffer) -> Result<()> {
        self.table.bind_external(tensor, buffer, self.stream)
    }

    /// Calls `callback` for each of its kernels, once. A loop calls this for each iteration.
    pub fn run(&mut self, mut callback: impl FnMut(&mut Launch<'_>) -> LaunchResult) -> Result<()> {
        self.pass.reset(self.table, self.stream)?;
        self.pass.run(self.table, self.hooks, &mut callback)
    }
}

impl AddressTable {
    /// Binds, and keeps the earlier buffer until `stream` is done with it.
    pub(super) fn bind_external(
        &mut self,
        tensor: TensorId,
        buffer: DeviceBuffer,
        stream: &Stream,
    ) -> Result<()> {
        if self.graph[tensor].role() == Role::Dynamic {
            return Err(self.refuse(
                tensor,
                "comes from the pool; to bind it, give it the role `external`",
            ));
        }
        if let Some(old) = self
            .outside
            .get(&tensor)
            .and_then(|root| root.buffer.as_ref())
        {
            stream.keep_alive(old)?;
        }
        self.bind(tensor, buffer).map(drop)
    }
}
