//! A pass over a program, and what the framework's callback is given for each kernel.
//!
//! A launch can run a body, which is another pass.

use device_abstraction::{DeviceBuffer, Stream};
use kernel_graph::{Kernel, KernelId, Role, TensorId};
use mem_recorder::Region;

use crate::error::{ExecutorError, LaunchResult, Result};
use crate::hooks::Hooks;
use crate::program::Program;
use crate::queues::Queues;
use crate::site::Site;
use crate::table::AddressTable;

/// A kernel to queue on [`stream`](Self::stream). The waits that it needs are queued already.
#[derive(Debug)]
pub struct Launch<'a> {
    pub(crate) pass: Pass<'a>,
    pub(crate) site: Site<'a>,
    pub(crate) kernel: &'a Kernel,
    pub(crate) table: &'a mut AddressTable,
    pub(crate) hooks: &'a mut Hooks,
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

    /// If this launch recomputes a result, the kernel's first run. A repeat must write the same bytes, so a
    /// random kernel is given the state that it had then.
    pub fn repeat_of(&self) -> Option<&Kernel> {
        Some(&self.table.graph()[self.kernel.repeat_of()?])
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
        self.table.is_view(self.kernel_id())
    }

    /// Sets the size of one of its outputs, or of a tensor that comes later, until the next step starts; in a
    /// body, until its next run. Call it before queueing the kernel: a dynamic output gets a new block, and
    /// the launch is then recorded again.
    ///
    /// # Errors
    /// As for [`AddressTable::set_size`], or the pool has no room. The tensor keeps the size that it had.
    pub fn set_size(&mut self, tensor: TensorId, bytes: u64) -> Result<()> {
        let declared = &self.table.graph[tensor];
        let before = self.table.tensor(tensor);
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
    pub(crate) fn prepare_resized(&mut self) -> Result<()> {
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
    pub(crate) fn check_resized(&self) -> Result<()> {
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
        let id = self.kernel_id();
        let name = self.kernel.name();
        let missing = || ExecutorError::NoSuchPart {
            kernel: name.into(),
            kind: "body",
            index,
        };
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
                .tensor_named(self.table.graph.given_name(outer))
                .filter(is_capture)
            {
                let buffer = self.table.buffer(outer)?;
                let table = self.table.body_mut(id, index).ok_or_else(missing)?;
                if let Some(old) = table.attach(inner, None) {
                    self.site.stream.keep_alive(&old)?;
                }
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

#[cfg(feature = "dump")]
impl Launch<'_> {
    /// The task that it must run as, if the device is to dump or watch it.
    pub fn dump_task(&self) -> Option<device_abstraction::TaskId> {
        self.hooks.dump.task(self.site).map(|(_, task)| task.id)
    }

    /// Whether it must be launched with `RT_KERNEL_DUMPFLAG`. The device picks the steps.
    pub fn needs_dump_flag(&self) -> bool {
        (self.hooks.dump.task(self.site)).is_some_and(|(dumper, task)| {
            dumper.needs_dump_flag(self.kernel_id()) && !task.is_resized
        })
    }
}

pub(crate) type Callback<'a> = dyn FnMut(&mut Launch<'_>) -> LaunchResult + 'a;

/// One pass over a program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass<'a> {
    pub(crate) queues: &'a Queues,
    pub(crate) program: &'a Program,
    pub(crate) step: u64,
    /// For a body, the lane of its kernel.
    pub(crate) within: Option<usize>,
}

impl Pass<'_> {
    /// Undoes what the last pass left in the table.
    pub(crate) fn reset(self, table: &mut AddressTable, stream: &Stream) -> Result<()> {
        self.queues.release_all(self.program, table, stream)?;
        table.restore_sizes();
        self.program.check_bound(table)
    }

    pub(crate) fn run(
        self,
        table: &mut AddressTable,
        hooks: &mut Hooks,
        callback: &mut Callback<'_>,
    ) -> Result<()> {
        let graph = table.graph.clone();
        for instruction in &self.program.instructions {
            let lane = self.within.unwrap_or(instruction.route.lane);
            let stream = &self.queues.streams[lane];
            let in_body = self.within.is_some();
            let site = Site {
                instruction,
                step: self.step,
                stream,
                lane,
                in_body,
            };
            let kernel = &graph[instruction.kernel];
            self.launch(
                &mut Launch {
                    pass: self,
                    site,
                    kernel,
                    table,
                    hooks,
                },
                callback,
            )
            .map_err(|cause| ExecutorError::Launch {
                kernel: kernel.name().into(),
                step: self.step,
                cause,
                record: None,
            })?;
        }
        Ok(())
    }

    #[inline]
    fn launch(self, launch: &mut Launch<'_>, callback: &mut Callback<'_>) -> LaunchResult {
        let site = launch.site;
        let queues = self.queues;
        for &event in &site.instruction.route.waits {
            site.stream.wait(&queues.events[event])?;
        }
        if let Some((kind, _)) = launch.kernel.moves() {
            launch.hooks.queue_move(site, kind, launch.table)?;
        } else {
            self.call(launch, callback)?;
        }
        if let Some(event) = site.instruction.route.signal {
            site.stream.record(&queues.events[event])?;
        }
        for &root in &site.instruction.frees {
            queues.release(launch.table, root, site.stream)?;
        }
        Ok(())
    }

    #[inline]
    fn call(self, launch: &mut Launch<'_>, callback: &mut Callback<'_>) -> LaunchResult {
        let site = launch.site;
        if !site.instruction.dynamic.is_empty() {
            self.prepare_dynamic(launch)?;
        }
        if launch.table.sizes.need_checks {
            launch.prepare_resized()?;
        }
        launch.hooks.before_launch(site, launch.table)?;
        callback(launch)?;
        if launch.table.sizes.need_checks {
            launch.check_resized()?;
        }
        Ok(launch.hooks.after_launch(site, launch.table, self.queues)?)
    }

    fn prepare_dynamic(self, launch: &mut Launch<'_>) -> Result<()> {
        let site = launch.site;
        let table = &mut *launch.table;
        for &root in &site.instruction.dynamic {
            match (&self.queues.pool, table.outside[&root].block) {
                (Some(pool), Some(block)) => pool.record_use(block, site.stream)?,
                _ => self.queues.acquire(table, root, site.stream)?,
            }
        }
        launch
            .kernel
            .inputs()
            .iter()
            .try_for_each(|&input| table.check_present(input))
    }
}
