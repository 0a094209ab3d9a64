//! Giving tensors other sizes than the graph declares.

use kernel_graph::{Role, TensorId};
use mem_recorder::Region;

use crate::error::Result;
use crate::table::AddressTable;

impl AddressTable {
    /// Sets how many bytes a tensor has from now on. At first it has those that the graph declares.
    ///
    /// # Errors
    /// [`TooLarge`](crate::ExecutorError::TooLarge) beyond its planned size, or beyond the buffer that it is
    /// bound to. [`Tensor`](crate::ExecutorError::Tensor) if the plan's offsets depend on its size: a Concat
    /// with [parts](Self::is_part) in place, a slice made a view, or a collective of several operands.
    pub fn set_size(&mut self, tensor: TensorId, bytes: u64) -> Result<()> {
        self.check_size(tensor, bytes)?;
        self.resize(tensor, bytes);
        self.sizes
            .lasting
            .entry(tensor)
            .and_modify(|lasting| *lasting = None);
        Ok(())
    }

    /// As [`set_size`](Self::set_size), until [`restore_sizes`](Self::restore_sizes).
    pub(crate) fn set_size_for_pass(&mut self, tensor: TensorId, bytes: u64) -> Result<()> {
        self.check_size(tensor, bytes)?;
        self.resize_for_pass(tensor, bytes);
        self.sizes.cut.retain(|&(output, _)| output != tensor);
        Ok(())
    }

    /// Takes back what the last pass's launches set. The entries stay, so that the next allocates nothing.
    pub(crate) fn restore_sizes(&mut self) {
        let mut lasting = std::mem::take(&mut self.sizes.lasting);
        for (&tensor, bytes) in &mut lasting {
            if let Some(bytes) = bytes.take() {
                self.resize(tensor, bytes);
            }
        }
        self.sizes.lasting = lasting;
        self.sizes.cut.clear();
    }

    /// Gives an output that reaches past its root's buffer an address, so that its launch can set its size.
    pub(crate) fn cut_to_fit(&mut self, output: TensorId) {
        let room = self.room(output);
        let bytes = self.tensor(output).size;
        if bytes > room {
            self.resize_for_pass(output, room);
            self.sizes.cut.push((output, bytes));
        }
    }

    /// Refuses an output that was cut to fit, and whose launch did not set its size.
    pub(crate) fn check_none_cut(&self) -> Result<()> {
        self.sizes
            .cut
            .iter()
            .try_for_each(|&(output, bytes)| self.check_room(output, self.room(output), bytes))
    }

    /// Refuses a tensor that has no memory, or that is a view of bytes that its base no longer has.
    pub(crate) fn check_whole(&self, mut tensor: TensorId) -> Result<()> {
        self.check_present(tensor)?;
        while let Some((base, offset)) = self.graph[tensor].view_of() {
            if offset.saturating_add(self.tensor(tensor).size) > self.tensor(base).size {
                return Err(self.refuse(
                    tensor,
                    "reaches past the tensor that it is a view of; set its size too",
                ));
            }
            tensor = base;
        }
        Ok(())
    }

    fn check_size(&self, tensor: TensorId, bytes: u64) -> Result<()> {
        self.check_room(tensor, self.room(tensor), bytes)?;
        match self.sizes.fixed.get(&tensor) {
            Some(problem) if bytes != self.graph[tensor].bytes() => {
                Err(self.refuse(tensor, problem))
            }
            _ => Ok(()),
        }
    }

    fn room(&self, tensor: TensorId) -> u64 {
        let (root, offset) = self.graph.root(tensor);
        match self.graph[root].role() {
            Role::External | Role::Dynamic => {
                let buffer = self.outside[&root].buffer.as_ref();
                buffer.map_or(u64::MAX, |buffer| buffer.len().saturating_sub(offset))
            }
            _ => self.graph[tensor].bytes(),
        }
    }

    fn resize_for_pass(&mut self, tensor: TensorId, bytes: u64) {
        let before = self.tensor(tensor).size;
        self.sizes
            .lasting
            .entry(tensor)
            .or_default()
            .get_or_insert(before);
        self.resize(tensor, bytes);
    }

    fn resize(&mut self, tensor: TensorId, bytes: u64) {
        self.sizes.need_checks |= bytes != self.graph[tensor].bytes();
        self.set(tensor, Region::new(self.tensor(tensor).address, bytes));
        if self.outside.contains_key(&self.graph.root(tensor).0) {
            self.follow_root(tensor);
        }
    }
}
