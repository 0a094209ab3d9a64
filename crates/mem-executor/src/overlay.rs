//! A planned region that several graphs take turns in.

use std::collections::BTreeSet;
use std::sync::Arc;

use kernel_graph::{Role, TensorId};
use parking_lot::{Mutex, MutexGuard};

use crate::error::{ExecutorError, Result};
use crate::held::HeldBlock;
use crate::table::AddressTable;

pub(crate) type SharedRegion = Arc<Mutex<Turns>>;

#[derive(Debug)]
pub(crate) struct Turns {
    pub(crate) block: Arc<HeldBlock>,
    /// How often a graph has taken the region over from another.
    turn: u64,
}

impl Turns {
    pub(crate) fn new(block: Arc<HeldBlock>) -> SharedRegion {
        Arc::new(Mutex::new(Self { block, turn: 0 }))
    }
}

pub(crate) fn lock(region: &SharedRegion) -> Result<MutexGuard<'_, Turns>> {
    region.try_lock().ok_or(ExecutorError::RegionBusy)
}

/// Which of one graph's planned values are still in the region.
#[derive(Debug, Default)]
pub(crate) struct Tenancy {
    turn: Option<u64>,
    /// Whether another graph has been in the region since this one's last complete step.
    displaced: bool,
    /// Whether the last step ended early.
    is_unfinished: bool,
    /// The inputs that the caller has written, and those of them that are gone.
    written: BTreeSet<TensorId>,
    lost: BTreeSet<TensorId>,
}

impl Tenancy {
    /// Takes the region over, before writing to it.
    pub(crate) fn claim(&mut self, turns: &mut Turns) -> Result<()> {
        check_live(turns)?;
        if self.turn != Some(turns.turn) {
            self.displaced = turns.turn > 0;
            self.lost.clone_from(&self.written);
            turns.turn += 1;
            self.turn = Some(turns.turn);
        }
        Ok(())
    }

    pub(crate) fn note_write(&mut self, table: &AddressTable, tensor: TensorId) {
        let root = table.graph().root(tensor).0;
        if table.graph()[root].role() == Role::Input {
            self.written.insert(root);
            self.lost.remove(&root);
        }
    }

    pub(crate) fn start_step(&mut self, table: &AddressTable) -> Result<()> {
        if let Some(&input) = self.lost.first() {
            return Err(
                table.refuse(input, "was overwritten by a graph that overlays this one; `write` it again, or refill it and call `mark_written`")
            );
        }
        self.is_unfinished = true;
        Ok(())
    }

    pub(crate) fn finish_step(&mut self) {
        self.displaced = false;
        self.is_unfinished = false;
    }

    /// After a failed step, the bytes of a result may be those of whatever shares its memory.
    pub(crate) fn check_finished(&self, table: &AddressTable, tensor: TensorId) -> Result<()> {
        let role = table.graph()[table.graph().root(tensor).0].role();
        if self.is_unfinished && !matches!(role, Role::Input | Role::Weight | Role::External) {
            return Err(table.refuse(
                tensor,
                "may have no value, as the last step failed; run another",
            ));
        }
        Ok(())
    }

    pub(crate) fn check_readable(
        &self,
        turns: &Turns,
        table: &AddressTable,
        tensor: TensorId,
    ) -> Result<()> {
        check_live(turns)?;
        let root = table.graph().root(tensor).0;
        let is_rewritten = self.written.contains(&root) && !self.lost.contains(&root);
        if self.turn.unwrap_or(0) == turns.turn && (!self.displaced || is_rewritten) {
            return Ok(());
        }
        Err(table.refuse(
            tensor,
            "was overwritten by a graph that overlays this one; read it before that is used",
        ))
    }
}

fn check_live(turns: &Turns) -> Result<()> {
    if turns.block.is_live() {
        return Ok(());
    }
    Err(ExecutorError::ArenaReset)
}
