//! Where and when a kernel is launched.

use device_abstraction::Stream;
use kernel_graph::TensorId;

use crate::program::Instruction;

/// A launch, as the hooks see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site<'a> {
    pub(crate) instruction: &'a Instruction,
    pub(crate) step: u64,
    pub(crate) stream: &'a Stream,
    /// The stream's index in `Executor::streams`.
    pub(crate) lane: usize,
    /// Whether the kernel is inside a body, and so its ids are not the main graph's.
    pub(crate) in_body: bool,
}

impl Site<'_> {
    /// What a body writes outside itself, its kernel declares.
    #[inline]
    pub(crate) fn modifies(&self) -> &[TensorId] {
        if self.in_body {
            &[]
        } else {
            &self.instruction.modifies
        }
    }
}
