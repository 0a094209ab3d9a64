//! An executor's streams, events and pool blocks.

use device_abstraction::{DeviceError, Event, Stream};
use kernel_graph::TensorId;
use mem_adapter::{Pool, Request};
use mem_reuse::Profile;

use crate::error::Result;
use crate::program::Program;
use crate::table::AddressTable;

/// What an executor holds on its device besides the table. The first stream is the main one.
#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) streams: Vec<Stream>,
    pub(crate) events: Vec<Event>,
    /// For the start and the end of a step.
    pub(crate) barrier: Event,
    pub(crate) pool: Option<Pool>,
    /// Whether an executor made the pool, so that nobody else is there to trim it.
    pub(crate) is_default_pool: bool,
    pub(crate) profile: Profile,
}

impl Queues {
    pub(crate) fn main(&self) -> &Stream {
        &self.streams[0]
    }

    /// Waits for every stream, even after one has failed, and returns the first failure.
    pub(crate) fn synchronize(&self) -> Result<(), DeviceError> {
        let mut outcome = Ok(());
        for stream in &self.streams {
            outcome = outcome.and(stream.synchronize());
        }
        outcome
    }

    /// Orders the other streams after the main one.
    pub(crate) fn fork(&self) -> Result<()> {
        if self.streams.len() > 1 {
            self.main().record(&self.barrier)?;
        }
        Ok(self.streams[1..]
            .iter()
            .try_for_each(|stream| stream.wait(&self.barrier))?)
    }

    /// Orders the main stream after the others. If an event fails, the host waits instead.
    pub(crate) fn join(&self) -> Result<()> {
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
    pub(crate) fn trim(&self) -> Result<()> {
        if let Some(pool) = &self.pool
            && self.is_default_pool
        {
            pool.trim()?;
        }
        Ok(())
    }

    /// Gives a dynamic root a block of its present size.
    pub(crate) fn acquire(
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
    pub(crate) fn release(
        &self,
        table: &mut AddressTable,
        root: TensorId,
        stream: &Stream,
    ) -> Result<()> {
        if let Some(pool) = &self.pool
            && let Some(block) = table.outside.get(&root).and_then(|root| root.block)
        {
            pool.record_use(block, stream)?;
            pool.free(block)?;
            table.outside.entry(root).or_default().block = None;
            table.attach(root, None);
        }
        Ok(())
    }

    /// Frees what the last pass kept for the caller, or left behind when it failed.
    pub(crate) fn release_all(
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
