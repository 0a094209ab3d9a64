//! What happens around each step and each launch: recording, dumping, and keeping copies fresh.
//!
//! This is the one place for such work. Whatever a hook queues on the launch's stream is ordered like the
//! kernel itself: after the events that it waits for, and before the event that others wait for and the
//! release of its dynamic operands. So a copy queued here sees the operands before they are reused.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use device_abstraction::Stream;
use kernel_graph::{Move, TensorId};
use mem_recorder::Recorder;
use tensor_copy_store::{CopyStore, Replica};

use crate::error::Result;
use crate::moves::Moves;
use crate::queues::Queues;
use crate::site::Site;
use crate::table::AddressTable;

/// A weight's or an external's replica, once it has one. Executors that share the weight share this.
pub(crate) type ReplicaCell = Arc<OnceLock<Replica>>;

#[derive(Debug)]
pub(crate) struct Hooks {
    pub(crate) recorder: Recorder,
    pub(crate) copies: CopyStore,
    pub(crate) replicas: BTreeMap<TensorId, ReplicaCell>,
    pub(crate) moves: Moves,
    /// What the present launch may have written, until its copies are marked stale.
    pub(crate) unmarked: Vec<TensorId>,
    #[cfg(feature = "dump")]
    pub(crate) dump: crate::dump::Dump,
}

#[cfg_attr(
    not(feature = "dump"),
    expect(unused_variables, reason = "only dumping needs some arguments")
)]
impl Hooks {
    /// Work queued on the main stream here precedes every kernel of the step.
    pub(crate) fn before_step(&mut self, step: u64, main: &Stream) -> Result<()> {
        for replica in self
            .replicas
            .values()
            .filter_map(|cell| cell.get())
            .filter(|replica| replica.is_stale())
        {
            self.copies.refresh(replica)?;
        }
        #[cfg(feature = "dump")]
        self.dump.before_step(step, main)?;
        Ok(())
    }

    /// Takes the place of the callback and of the hooks around it.
    pub(crate) fn queue_move(
        &self,
        site: Site<'_>,
        kind: Move,
        table: &mut AddressTable,
    ) -> Result<()> {
        self.record(site, table);
        (self.moves).queue(site.instruction.kernel, kind, &self.copies, table)
    }

    /// Every operand has its memory, and the callback is next.
    #[inline]
    pub(crate) fn before_launch(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        self.record(site, table);
        #[cfg(feature = "dump")]
        self.dump.before_launch(site, table)?;
        if !site.modifies().is_empty() {
            self.unmarked.extend(site.modifies());
        }
        Ok(())
    }

    /// The callback has succeeded. It may have moved or resized outputs.
    #[inline]
    pub(crate) fn after_launch(
        &mut self,
        site: Site<'_>,
        table: &AddressTable,
        queues: &Queues,
    ) -> Result<()> {
        #[cfg(feature = "dump")]
        self.dump.after_launch(site, table)?;
        if site.modifies().is_empty() {
            Ok(())
        } else {
            self.refresh_written(site, queues)
        }
    }

    fn refresh_written(&mut self, site: Site<'_>, queues: &Queues) -> Result<()> {
        self.mark_written();
        for replica in site
            .modifies()
            .iter()
            .filter_map(|&root| self.replica(root))
        {
            // Such a copy may be another operand of this step, which any lane may be using.
            let is_near = |copy: &Replica| copy != replica && copy.stream() == Some(queues.main());
            if self
                .copies
                .fetch(replica)
                .is_some_and(|group| group.iter().any(is_near))
            {
                queues.join()?;
                self.copies.refresh(replica)?;
                queues.fork()?;
            } else {
                self.copies.refresh_on(replica, site.stream)?;
            }
        }
        Ok(())
    }

    /// Makes the copies of what the last launch wrote stale. One that failed may have queued its write too.
    pub(crate) fn mark_written(&mut self) {
        for replica in self.unmarked.iter().filter_map(|&root| self.replica(root)) {
            self.copies.mark_modified(replica);
        }
        self.unmarked.clear();
    }

    #[inline]
    pub(crate) fn record(&self, site: Site<'_>, table: &AddressTable) {
        let kernel = site.instruction.kernel;
        let launch = mem_recorder::Launch::new(table.graph()[kernel].name())
            .step(site.step)
            .stream(site.lane as u32);
        self.recorder.record(
            launch
                .inputs(table.inputs(kernel))
                .workspaces(table.workspaces(kernel))
                .outputs(table.outputs(kernel)),
        );
    }

    pub(crate) fn replica(&self, root: TensorId) -> Option<&Replica> {
        self.replicas.get(&root)?.get()
    }
}
