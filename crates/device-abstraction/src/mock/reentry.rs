//! Kernels and hooks run with the device locked, so a device call from one of them could never return.

use std::cell::Cell;

use super::{Finding, FindingKind};
use crate::{DeviceError, Result};

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Fails inside a kernel or a hook. It comes before any lock that the call running the kernel may hold.
pub(super) fn refuse_inside_kernel() -> Result<()> {
    if !INSIDE.get() {
        return Ok(());
    }
    let message =
        "a device call was made inside a kernel or a hook; reach memory through its `KernelMemory`";
    Err(DeviceError::Misuse(Box::new(Finding::new(
        FindingKind::InvalidCall,
        None,
        message.into(),
    ))))
}

/// Marks this thread as inside a mock while it lives.
pub(super) struct Inside(());

impl Inside {
    pub(super) fn enter() -> Result<Self> {
        refuse_inside_kernel()?;
        INSIDE.set(true);
        Ok(Self(()))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.set(false);
    }
}
