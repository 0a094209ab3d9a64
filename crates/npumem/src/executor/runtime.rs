//! Queueing a program's launches, with the events and pool blocks that they need.

use device_abstraction::{Event, Stream};
use kernel_graph::TensorId;
use mem_adapter::{Pool, Request};
use mem_reuse::Profile;

use super::error::{ExecutorError, LaunchResult, Result};
use super::hooks::{Hooks, Site};
use super::launch::Launch;
use super::program::Program;
use super::table::AddressTable;

pub(super) type Callback<'a> = dyn FnMut(&mut Launch<'_>) -> LaunchResult + 'a;

/// What an executor holds on its device besides the table. The first stream is the main one.
#[derive(Debug)]
pub(super) struct Queues {
    pub(super) streams: Vec<Stream>,
    pub(super) events: Vec<Event>,
    /// For the start and the end of a step.
    pub(super) barrier: Event,
    pub(super) pool: Option<Pool>,
    /// Whether an executor made the pool, so that nobody else is there to trim it.
    pub(super) is_default_pool: bool,
    pub(super) profile: Profile,
}

/// One pass over a program.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass<'a> {
    pub(super) queues: &'a Queues,
    pub(super) program: &'a Program,
    pub(super) step: u64,
    /// For a body, the lane of its kernel.
    pub(super) within: Option<usize>,
}

impl Pass<'_> {
    /// Undoes what the last pass left in the table.
    pub(super) fn reset(self, table: &mut AddressTable, stream: &Stream) -> Result<()> {
        self.queues.release_all(self.program, table, stream)?;
        table.restore_sizes();
        self.program.check_bound(table)
    }

    pub(super) fn run(
        self,
        table: &mut AddressTable,
        hooks: &mut Hooks,
        callback: &mut Callback<'_>,
    ) -> Result<()> {
        let graph = table.graph.clone();
        for instruction in &self.program.instructions {
            let lane = self.within.unwrap_or(instruction.route.lane);
            let (stream, in_body) = (&self.queues.streams[lane], self.within.is_some());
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
        let (site, queues) = (launch.site, self.queues);
        for &event in &site.instruction.route.waits {
            site.stream.wait(&queues.events[event])?;
        }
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
        launch.hooks.after_launch(site, launch.table, queues)?;
        if let Some(event) = site.instruction.route.signal {
            site.stream.record(&queues.events[event])?;
        }
        for &root in &site.instruction.frees {
            queues.release(launch.table, root, site.stream)?;
        }
        Ok(())
    }

    fn prepare_dynamic(self, launch: &mut Launch<'_>) -> Result<()> {
        let (site, table) = (launch.site, &mut *launch.table);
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

impl Queues {
    pub(super) fn main(&self) -> &Stream {
        &self.streams[0]
    }

    /// Orders the other streams after the main one.
    pub(super) fn fork(&self) -> Result<()> {
        if self.streams.len() > 1 {
            self.main().record(&self.barrier)?;
        }
        Ok(self.streams[1..]
            .iter()
            .try_for_each(|stream| stream.wait(&self.barrier))?)
    }

    /// Orders the main stream after the others. If an event fails, the host waits instead.
    pub(super) fn join(&self) -> Result<()> {
        let join = |stream: &Stream| {
            let queued = stream
                .record(&self.barrier)
                .and_then(|()| self.main().wait(&self.barrier));
            queued.or_else(|error| stream.synchronize().and(Err(error)))
        };
        let mut outcome = Ok(());
        for stream in &self.streams[1..] {
            outcome = outcome.and(join(stream));
        }
        Ok(outcome?)
    }

    /// Gives the default pool's unused memory back to the arena. This waits for work on freed blocks.
    pub(super) fn trim(&self) -> Result<()> {
        Ok(self
            .pool
            .iter()
            .filter(|_| self.is_default_pool)
            .try_for_each(|pool| pool.trim().map(drop))?)
    }

    /// Gives a dynamic root a block of its present size.
    pub(super) fn acquire(
        &self,
        table: &mut AddressTable,
        root: TensorId,
        stream: &Stream,
    ) -> Result<()> {
        let pool = self
            .pool
            .as_ref()
            .ok_or_else(|| table.refuse(root, "is dynamic, but there is no pool"))?;
        let bytes = table.tensor(root).size;
        let request = Request::new(self.profile.padded(bytes).unwrap_or(u64::MAX));
        let block = pool.alloc(stream, request.tag(table.graph[root].name()))?;
        table.outside.entry(root).or_default().block = Some(block);
        table.attach(root, Some(pool.buffer(block)?.slice(0, bytes)?));
        Ok(())
    }

    /// Frees a dynamic root's block, if it has one, after the work queued on `stream`.
    pub(super) fn release(
        &self,
        table: &mut AddressTable,
        root: TensorId,
        stream: &Stream,
    ) -> Result<()> {
        if let (Some(pool), Some(block)) = (
            &self.pool,
            table.outside.get(&root).and_then(|root| root.block),
        ) {
            pool.record_use(block, stream)?;
            pool.free(block)?;
            table.outside.entry(root).or_default().block = None;
            table.attach(root, None);
        }
        Ok(())
    }

    /// Frees what the last pass kept for the caller, or left behind when it failed.
    pub(super) fn release_all(
        &self,
        program: &Program,
        table: &mut AddressTable,
        stream: &Stream,
    ) -> Result<()> {
        program
            .dynamic
            .iter()
            .try_for_each(|&root| self.release(table, root, stream))?;
        for (kernel, programs) in &program.bodies {
            for (program, table) in programs
                .iter()
                .zip(table.bodies.get_mut(kernel).into_iter().flatten())
            {
                self.release_all(program, table, stream)?;
            }
        }
        Ok(())
    }
}
