//! The seam at which another crate plays the device's side of dumping.

use super::{KernelInfo, KernelMemory};
use crate::raw::RawTarget;
use crate::{DeviceAddress, OverflowMode, TaskId};

/// What a hook returns. An error fails the call or the kernel that it ran for.
pub type HookResult = super::KernelResult;

/// Observes the dump calls and the kernels of a [`MockDevice`](super::MockDevice).
///
/// Methods run with the device locked, like kernels, and in the order in which the device does the work.
#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Hook: Send {
    /// The runtime was handed this `OpMappingInfo`, as read from device memory.
    fn load_info(&mut self, message: &[u8], memory: &mut KernelMemory<'_>) -> HookResult {
        Ok(())
    }

    /// Overflow detection was switched on. `task` is the debug task, whose records go to `buffer`.
    fn register_overflow(
        &mut self,
        target: RawTarget,
        mode: OverflowMode,
        buffer: DeviceAddress,
        task: TaskId,
    ) {
    }

    /// Overflow detection was switched off.
    fn unregister_overflow(&mut self, target: RawTarget) {}

    /// A kernel is about to run.
    fn before_kernel(&mut self, kernel: &KernelInfo, memory: &mut KernelMemory<'_>) -> HookResult {
        Ok(())
    }

    /// A kernel has run without an error.
    fn after_kernel(&mut self, kernel: &KernelInfo, memory: &mut KernelMemory<'_>) -> HookResult {
        Ok(())
    }
}
