//! Where every operand of every kernel lies.

use std::collections::BTreeMap;
use std::sync::Arc;

use device_abstraction::{DeviceBuffer, DeviceError, Stream};
use kernel_graph::{Graph, KernelId, Role, TensorId};
use mem_adapter::Block;
use mem_recorder::Region;

use crate::error::{ExecutorError, Result};
use crate::origin::Origin;
use crate::sizes::Sizes;

/// A tensor outside the planned region that aliases no other.
#[derive(Debug, Default)]
pub(crate) struct Outside {
    /// Itself, and all that alias it.
    pub(crate) tensors: Vec<TensorId>,
    pub(crate) buffer: Option<DeviceBuffer>,
    /// What the executor took from the pool for it.
    pub(crate) block: Option<Block>,
}

/// A graph laid on a device: the address and size of every tensor and workspace.
///
/// An [`Executor`](crate::Executor) has one. A framework with its own scheduler makes one alone, and must
/// then keep the order that the placement assumes. A tensor that has no memory at present has a null address.
///
/// Its methods panic on an id of another graph, as indexing a [`Graph`] does.
#[derive(Debug)]
pub struct AddressTable {
    pub(crate) graph: Arc<Graph>,
    pub(crate) region: DeviceBuffer,
    pub(crate) tensors: Vec<Region>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) is_part: Vec<bool>,
    pub(crate) sizes: Sizes,
    /// Each kernel's inputs, outputs and workspaces, from its entry in `starts` on.
    pub(crate) operands: Vec<Region>,
    pub(crate) starts: Vec<usize>,
    pub(crate) outside: BTreeMap<TensorId, Outside>,
    pub(crate) bodies: BTreeMap<KernelId, Vec<AddressTable>>,
    /// Without an executor, nothing says which streams use its memory.
    pub(crate) waits_in_drop: bool,
}

impl Drop for AddressTable {
    fn drop(&mut self) {
        let context = self.region.context();
        if self.waits_in_drop && !context.wait_in_drop(|| context.synchronize()) {
            self.leak();
        }
    }
}

impl AddressTable {
    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Where a tensor lies, without its padding.
    #[inline]
    pub fn tensor(&self, tensor: TensorId) -> Region {
        self.tensors[tensor.index()]
    }

    /// What a kernel reads.
    #[inline]
    pub fn inputs(&self, kernel: KernelId) -> &[Region] {
        &self.operands[self.starts[kernel.index()]..][..self.graph[kernel].inputs().len()]
    }

    /// What a kernel produces.
    #[inline]
    pub fn outputs(&self, kernel: KernelId) -> &[Region] {
        let start = self.starts[kernel.index()];
        let kernel = &self.graph[kernel];
        &self.operands[start + kernel.inputs().len()..][..kernel.outputs().len()]
    }

    /// A kernel's scratch memory.
    #[inline]
    pub fn workspaces(&self, kernel: KernelId) -> &[Region] {
        let start = self.starts[kernel.index()];
        let kernel = &self.graph[kernel];
        &self.operands[start + kernel.inputs().len() + kernel.outputs().len()..]
            [..kernel.workspaces().len()]
    }

    /// How a tensor gets its bytes.
    pub fn origin(&self, tensor: TensorId) -> Origin {
        self.origins[tensor.index()]
    }

    /// Whether the kernel has outputs, and all are views.
    pub(crate) fn is_view(&self, kernel: KernelId) -> bool {
        let outputs = self.graph[kernel].outputs();
        let is_view = |&output: &TensorId| matches!(self.origin(output), Origin::View { .. });
        !outputs.is_empty() && outputs.iter().all(is_view)
    }

    /// Whether the tensor already lies where it [may](kernel_graph::Tensor::may_lie_in), and needs no copy.
    pub fn is_part(&self, tensor: TensorId) -> bool {
        self.is_part[tensor.index()]
    }

    /// A tensor's bytes, for copies and fills.
    pub fn buffer(&self, tensor: TensorId) -> Result<DeviceBuffer> {
        self.check_present(tensor)?;
        let outside = self
            .outside
            .get(&self.graph.root(tensor).0)
            .and_then(|root| root.buffer.as_ref());
        slice(outside.unwrap_or(&self.region), self.tensor(tensor))
    }

    /// A workspace's bytes, for copies and fills.
    pub fn workspace_buffer(&self, kernel: KernelId, index: usize) -> Result<DeviceBuffer> {
        let missing = || ExecutorError::NoSuchPart {
            kernel: self.graph[kernel].name().into(),
            kind: "workspace",
            index,
        };
        slice(
            &self.region,
            *self.workspaces(kernel).get(index).ok_or_else(missing)?,
        )
    }

    /// The table of one of a kernel's bodies.
    pub fn body(&self, kernel: KernelId, index: usize) -> Option<&Self> {
        self.bodies.get(&kernel)?.get(index)
    }

    /// The table of one of a kernel's bodies, to bind its externals.
    pub fn body_mut(&mut self, kernel: KernelId, index: usize) -> Option<&mut Self> {
        self.bodies.get_mut(&kernel)?.get_mut(index)
    }

    /// Points an external or dynamic tensor, and all that alias it, at `buffer`. Nothing else moves.
    ///
    /// Returns the buffer that it had. Keep that until the kernels that use it are done.
    pub fn bind(&mut self, tensor: TensorId, buffer: DeviceBuffer) -> Result<Option<DeviceBuffer>> {
        let declared = &self.graph[tensor];
        if declared.base().is_some() {
            return Err(self.refuse(tensor, "aliases another tensor; bind that one"));
        } else if !matches!(declared.role(), Role::External | Role::Dynamic) {
            self.check_room(tensor, declared.bytes(), buffer.len())?;
            return Err(self.refuse(
                tensor,
                "has memory of its own; to bind it, give it the role `external`",
            ));
        } else if buffer.context() != self.region.context() {
            return Err(DeviceError::WrongDevice("buffer").into());
        }
        self.check_room(tensor, buffer.len(), self.tensor(tensor).size)?;
        Ok(self.attach(tensor, Some(buffer)))
    }

    /// Binds, and keeps the earlier buffer until `stream` is done with it.
    pub(crate) fn bind_external(
        &mut self,
        tensor: TensorId,
        buffer: DeviceBuffer,
        stream: &Stream,
    ) -> Result<()> {
        if self.graph[tensor].role() == Role::Dynamic {
            return Err(self.refuse(
                tensor,
                "comes from the pool; to bind it, give it the role `external`",
            ));
        }
        if let Some(old) = self
            .outside
            .get(&tensor)
            .and_then(|root| root.buffer.as_ref())
        {
            stream.keep_alive(old)?;
        }
        self.bind(tensor, buffer).map(drop)
    }

    /// Makes sure that its memory is never freed, as the device may still be using it.
    pub(crate) fn leak(&self) {
        std::mem::forget(self.region.clone());
        for root in self.outside.values() {
            std::mem::forget(root.buffer.clone());
        }
        self.bodies.values().flatten().for_each(Self::leak);
    }

    pub(crate) fn check_room(&self, tensor: TensorId, room: u64, bytes: u64) -> Result<()> {
        if bytes <= room {
            return Ok(());
        }
        Err(ExecutorError::TooLarge {
            tensor: self.graph[tensor].name().into(),
            room,
            bytes,
        })
    }

    pub(crate) fn refuse(&self, tensor: TensorId, problem: &'static str) -> ExecutorError {
        ExecutorError::Tensor {
            tensor: self.graph[tensor].name().into(),
            problem,
        }
    }

    /// Says why a tensor has no address, if it has none.
    #[inline]
    pub(crate) fn check_present(&self, tensor: TensorId) -> Result<()> {
        if self.tensor(tensor).is_null() {
            Err(self.explain_absence(tensor))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn explain_absence(&self, tensor: TensorId) -> ExecutorError {
        let (root, offset) = self.graph.root(tensor);
        if let Some(buffer) = self
            .outside
            .get(&root)
            .and_then(|root| root.buffer.as_ref())
        {
            let room = buffer.len().saturating_sub(offset);
            let bytes = self.tensor(tensor).size;
            return ExecutorError::TooLarge {
                tensor: self.graph[tensor].name().into(),
                room,
                bytes,
            };
        }
        self.refuse(
            root,
            match self.graph[root].role() {
                Role::External => "is external and has no buffer; bind one",
                Role::Dynamic => {
                    "has memory only from its producer to its last reader; to keep it, make it lifelong"
                }
                Role::Host => "is on the host between steps; `read` or `write` all of it",
                _ => "is folded away, so it has no memory",
            },
        )
    }

    /// Gives a root outside the region its memory, or takes it away. Returns what it had.
    pub(crate) fn attach(
        &mut self,
        root: TensorId,
        buffer: Option<DeviceBuffer>,
    ) -> Option<DeviceBuffer> {
        let outside = self.outside.get_mut(&root)?;
        let old = std::mem::replace(&mut outside.buffer, buffer);
        for index in 0..outside.tensors.len() {
            self.follow_root(self.outside[&root].tensors[index]);
        }
        old
    }

    /// An alias that reaches past its root's buffer gets no address, and is refused when it is used.
    pub(crate) fn follow_root(&mut self, tensor: TensorId) {
        let (root, offset) = self.graph.root(tensor);
        let size = self.tensor(tensor).size;
        let holds_it = |buffer: &&DeviceBuffer| {
            offset
                .checked_add(size)
                .is_some_and(|end| end <= buffer.len())
        };
        let buffer = self.outside[&root].buffer.as_ref().filter(holds_it);
        self.set(
            tensor,
            Region::new(
                buffer
                    .map(|buffer| buffer.address().offset(offset))
                    .unwrap_or_default(),
                size,
            ),
        );
    }

    pub(crate) fn set(&mut self, tensor: TensorId, region: Region) {
        self.tensors[tensor.index()] = region;
        let declared = &self.graph[tensor];
        for &id in declared.readers().iter().chain(&declared.producer()) {
            let kernel = &self.graph[id];
            let operands = &mut self.operands[self.starts[id.index()]..];
            let slots = kernel.inputs().iter().chain(kernel.outputs()).zip(operands);
            slots
                .filter(|(used, _)| **used == tensor)
                .for_each(|(_, slot)| *slot = region);
        }
    }
}

fn slice(whole: &DeviceBuffer, part: Region) -> Result<DeviceBuffer> {
    Ok(whole.slice(
        part.address.get().wrapping_sub(whole.address().get()),
        part.size,
    )?)
}
