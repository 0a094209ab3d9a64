//! Where a tensor is in a run.

use std::fmt;
use std::path::PathBuf;

use crate::Slot;
use crate::read::{DumpedLaunch, Folder, Site, StoredTensor};

/// Where in a run a tensor was dumped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The rank or device, if the folders give it.
    pub rank: Option<u64>,
    /// The step, if the folders give it.
    pub step: Option<u64>,
    /// The kernel.
    pub launch: DumpedLaunch,
    /// The operand.
    pub slot: Slot,
    /// The file.
    pub path: PathBuf,
    /// The operand as msprobe names it, such as `parameters.weight`.
    pub operand: Option<String>,
    /// The module and the source lines, which only msprobe records.
    pub site: Site,
}

impl Place {
    pub(super) fn new(folder: &Folder, launch: &DumpedLaunch, tensor: &StoredTensor) -> Self {
        Self {
            rank: folder.rank,
            step: folder.step,
            launch: launch.clone(),
            slot: tensor.slot(),
            path: tensor.path().into(),
            operand: tensor.operand().map(Into::into),
            site: Site::default(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operand {
            Some(operand) => write!(f, "{operand} of {}", self.launch)?,
            None => write!(f, "{} of {}", self.slot, self.launch)?,
        }
        if let Some(step) = self.step {
            write!(f, ", step {step}")?;
        }
        if let Some(rank) = self.rank {
            write!(f, ", rank {rank}")?;
        }
        Ok(())
    }
}
