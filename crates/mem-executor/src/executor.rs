//! The executor: its tensors, its steps and its end.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use device_abstraction::{DeviceBuffer, PinnedBuffer, Stream};
use kernel_graph::{Graph, Role, TensorId};
use mem_adapter::Pool;
use mem_recorder::Recorder;
use tensor_copy_store::{CopyStore, Replica};

use crate::error::{ExecutorError, LaunchResult, Result};
use crate::hooks::Hooks;
use crate::launch::{Callback, Launch, Pass};
use crate::overlay::{self, SharedRegion, Tenancy};
use crate::program::Program;
use crate::queues::Queues;
use crate::table::AddressTable;

/// A planned graph on a device, with the streams and events that its plan assumes.
///
/// Each step follows the work queued on [`stream`](Self::stream), and later work there follows the step.
///
/// Dropping the executor waits for its streams, and gives its memory back. The planned region and the weights stay
/// for as long as another executor shares them, or a replica or a buffer of them is left. If the wait fails, it
/// leaks all the memory that its kernels use.
///
/// Its methods panic on an id of another graph, as indexing a [`Graph`] does.
pub struct Executor {
    pub(crate) program: Program,
    pub(crate) queues: Queues,
    pub(crate) hooks: Hooks,
    pub(crate) table: AddressTable,
    pub(crate) region: SharedRegion,
    pub(crate) tenancy: Tenancy,
    pub(crate) staging: Option<PinnedBuffer>,
    pub(crate) steps: u64,
}

impl Executor {
    /// The graph.
    pub fn graph(&self) -> &Graph {
        self.table.graph()
    }

    /// Where everything lies.
    pub fn addresses(&self) -> &AddressTable {
        &self.table
    }

    /// The main stream, for filling inputs and taking outputs.
    pub fn stream(&self) -> &Stream {
        self.queues.main()
    }

    /// All its streams, the main one first. The recorder numbers them in this order.
    pub fn streams(&self) -> &[Stream] {
        &self.queues.streams
    }

    /// The pool of its dynamic tensors; `None` if it needs none and was given none.
    pub fn pool(&self) -> Option<&Pool> {
        self.queues.pool.as_ref()
    }

    /// The recorder that sees its launches.
    pub fn recorder(&self) -> &Recorder {
        &self.hooks.recorder
    }

    /// The store in which to [`insert`](CopyStore::insert) copies of its [replicas](Self::replica).
    pub fn copy_store(&self) -> &CopyStore {
        &self.hooks.copies
    }

    /// How many steps have been started, failed ones included.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Points an external tensor at `buffer`, for the steps from now on. Nothing else moves.
    ///
    /// The buffer needs the spare bytes that the framework's kernels do. A replica of the earlier one is let go.
    pub fn bind(&mut self, tensor: TensorId, buffer: DeviceBuffer) -> Result<()> {
        self.table
            .bind_external(tensor, buffer, self.queues.main())?;
        if self.hooks.replica(tensor).is_some() {
            self.hooks.replicas.insert(tensor, Arc::default());
        }
        Ok(())
    }

    /// As [`bind`](Self::bind), to a replica that was made with this executor's [`stream`](Self::stream).
    pub fn bind_replica(&mut self, tensor: TensorId, replica: &Replica) -> Result<()> {
        let buffer = replica
            .buffer()
            .filter(|_| replica.stream() == Some(self.stream()));
        let problem =
            "can only be bound to a replica on the executor's main stream; make it with `stream()`";
        self.bind(
            tensor,
            buffer
                .cloned()
                .ok_or_else(|| self.table.refuse(tensor, problem))?,
        )?;
        self.hooks
            .replicas
            .insert(tensor, Arc::new(replica.clone().into()));
        Ok(())
    }

    /// A weight or a bound external as a [`Replica`]. Once it has copies in the [store](Self::copy_store), they
    /// are refreshed after each kernel that writes it, and it is refreshed before a step if one of them is newer.
    ///
    /// Each call returns the same replica. Name its [layout](Replica::in_layout) before linking it.
    pub fn replica(&mut self, tensor: TensorId) -> Result<Replica> {
        let problem =
            "cannot have copies: only a weight or an external can, and not through an alias";
        let cell = self
            .hooks
            .replicas
            .get(&tensor)
            .ok_or_else(|| self.table.refuse(tensor, problem))?;
        if let Some(replica) = cell.get() {
            return Ok(replica.clone());
        }
        let replica = Replica::on_device(
            self.graph()[tensor].name(),
            self.table.buffer(tensor)?,
            self.stream(),
        )?;
        Ok(cell.get_or_init(|| replica).clone())
    }

    /// Sets how many bytes a tensor has in the steps from now on. At first it has those that the graph declares.
    ///
    /// A dynamic tensor may have any size, and loses its value from the last step.
    ///
    /// # Errors
    /// As for [`AddressTable::set_size`].
    pub fn set_size(&mut self, tensor: TensorId, bytes: u64) -> Result<()> {
        let root = self.graph().root(tensor).0;
        if self.graph()[root].role() == Role::Dynamic {
            self.queues
                .release(&mut self.table, root, self.queues.main())?;
        }
        self.table.set_size(tensor, bytes)
    }

    /// Queues one step: calls `launch` for each kernel in the plan's order, and does not wait for the device.
    ///
    /// # Errors
    /// The first failure ends the step, as a panic does. The recorder then exports, if its mode says so, and
    /// the next step starts from the first kernel. Weights keep the updates that were queued, and the copies
    /// of those that the failed launch writes are stale. A weight on the host keeps only what was stored.
    /// See also [`ExecutorError::out_of_memory`].
    pub fn step(&mut self, mut launch: impl FnMut(&mut Launch<'_>) -> LaunchResult) -> Result<()> {
        self.step_with(&mut launch)
    }

    fn step_with(&mut self, callback: &mut Callback<'_>) -> Result<()> {
        let Self {
            program,
            queues,
            hooks,
            table,
            tenancy,
            ..
        } = self;
        let mut turns = overlay::lock(&self.region)?;
        program.check_bound(table)?;
        tenancy.claim(&mut turns)?;
        tenancy.start_step(table)?;

        let pass = Pass {
            queues,
            program,
            step: self.steps,
            within: None,
        };
        self.steps += 1;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            pass.reset(table, queues.main())?;
            hooks.before_step(pass.step, queues.main())?;
            queues.fork()?;
            pass.run(table, hooks, callback)
        }));
        #[cfg(feature = "dump")]
        hooks.dump.after_step();
        let joined = queues.join();
        hooks.mark_written();
        match outcome {
            Ok(launched) => {
                let outcome = launched.and(joined).map(|()| tenancy.finish_step());
                outcome.map_err(|error| self.report(error))
            }
            Err(panic) => {
                hooks.recorder.report_failure();
                resume_unwind(panic)
            }
        }
    }

    /// Waits for the steps so far. A kernel that failed on the device is reported here, or by a read.
    ///
    /// The default [pool](Self::pool) then gives its unused memory back to the arena.
    pub fn synchronize(&self) -> Result<()> {
        self.queues
            .synchronize()
            .map_err(|error| self.report(error.into()))?;
        self.queues.trim()
    }

    fn report(&self, mut error: ExecutorError) -> ExecutorError {
        let exported = self.recorder().report_failure();
        if let ExecutorError::Launch { record, .. } = &mut error {
            *record = exported.map(|files| files.json);
        }
        error
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // A launch keeps no buffer alive, so the table must outlast the kernels.
        let context = self.stream().context().clone();
        let mut has_failed = false;
        let is_idle =
            context.wait_in_drop(|| self.queues.synchronize().inspect_err(|_| has_failed = true));
        if has_failed {
            self.recorder().report_failure();
        }
        if !is_idle {
            return self.table.leak();
        }
        let freed = self
            .queues
            .release_all(&self.program, &mut self.table, self.queues.main());
        match freed.and(self.queues.trim()) {
            Err(ExecutorError::Device(error)) => context.report_drop_error(error),
            Err(error) => tracing::warn!(%error, "an executor did not end cleanly"),
            Ok(()) => {}
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("kernels", &self.program.instructions.len())
            .field("streams", &self.streams().len())
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
