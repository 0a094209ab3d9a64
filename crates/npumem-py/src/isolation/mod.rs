//! What the kernel does to keep a dry run's process from the user's files. Each call lasts until that process ends.

mod mappings;
mod overlay;

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use pyo3::prelude::*;

/// Ends this process when its parent ends, and cuts it off from memory that it shares with files or that parent.
#[pyfunction]
pub(crate) fn leave_parent() -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    mappings::make_private()
}

/// Sends every later write to a layer in memory, over the real files. `scratch` is an empty folder.
#[pyfunction]
pub(crate) fn cover_files(scratch: PathBuf) -> io::Result<()> {
    overlay::cover_all(&scratch)
}

/// Refuses every later write outside these paths. `false` if the kernel cannot.
#[pyfunction]
pub(crate) fn forbid_writes(allowed: Vec<PathBuf>) -> bool {
    let writes = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .handle_access(writes)
        .and_then(Ruleset::create)
        .and_then(|rules| rules.add_rules(path_beneath_rules(allowed, writes)))
        .and_then(|rules| rules.restrict_self())
        .is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced)
}

/// Takes the network from this thread, and from the programs that it starts.
#[pyfunction]
pub(crate) fn leave_network() -> io::Result<()> {
    Ok(unshare(CloneFlags::CLONE_NEWNET)?)
}
