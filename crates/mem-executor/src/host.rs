//! Moving tensors between the host and an executor, on its main stream.

use device_abstraction::{DeviceBuffer, PinnedBuffer, Stream};
use kernel_graph::{Role, TensorId};

use crate::error::{ExecutorError, Result};
use crate::executor::Executor;
use crate::origin::is_planned;
use crate::overlay;

/// The most pinned memory that an executor holds.
const STAGING_BYTES: u64 = 4 << 20;

impl Executor {
    /// Queues a copy of `data` to a tensor of just that size, and refreshes the tensor's copies.
    pub fn write(&mut self, tensor: TensorId, data: &[u8]) -> Result<()> {
        if self.graph()[tensor].role() == Role::Host {
            self.replica(tensor)?.write(data)?;
            return self.note_write(tensor);
        }
        let buffer = self.table.buffer(tensor)?;
        let root = self.graph().root(tensor).0;
        self.table
            .check_room(tensor, buffer.len(), data.len() as u64)?;
        if (data.len() as u64) < buffer.len() {
            return Err(self
                .table
                .refuse(tensor, "is longer than the data; call `set_size` first"));
        }
        let region = self.region.clone();
        let mut turns = overlay::lock(&region)?;
        if is_planned(self.graph(), tensor) {
            self.tenancy.claim(&mut turns)?;
        }
        let replica = self.hooks.replica(root);
        if let Some(replica) =
            replica.filter(|replica| replica.is_stale() && replica.len() > buffer.len())
        {
            self.hooks.copies.refresh(replica)?;
        }
        let stream = self.queues.main();
        in_pieces(
            &mut self.staging,
            stream,
            &buffer,
            |staging, offset, piece| {
                let len = piece.len() as usize;
                staging.bytes()?[..len].copy_from_slice(&data[offset..][..len]);
                stream.upload(staging, 0, piece)
            },
        )
        .inspect_err(|_| {
            self.hooks.recorder.report_failure();
            // Some pieces may have arrived.
            replica
                .filter(|replica| !replica.is_stale())
                .inspect(|replica| self.hooks.copies.mark_modified(replica));
        })?;
        self.note_write(tensor)
    }

    /// Declares that a write to the tensor has just been queued on [`stream`](Self::stream), with the effects
    /// of [`write`](Self::write): an input counts as fresh, an overlaid graph loses the region, and copies
    /// are refreshed.
    pub fn mark_written(&mut self, tensor: TensorId) -> Result<()> {
        self.table.check_present(tensor)?;
        let replica = self.hooks.replica(self.graph().root(tensor).0);
        if replica.is_some_and(|replica| {
            replica.is_stale() && replica.len() > self.table.tensor(tensor).size
        }) {
            return Err(self.table.refuse(
                tensor,
                "is part of a stale replica; refresh that, then write it again",
            ));
        }
        if is_planned(self.graph(), tensor) {
            self.tenancy.claim(&mut *overlay::lock(&self.region)?)?;
        }
        self.note_write(tensor)
    }

    fn note_write(&mut self, tensor: TensorId) -> Result<()> {
        self.tenancy.note_write(&self.table, tensor);
        if let Some(replica) = self.hooks.replica(self.graph().root(tensor).0) {
            self.hooks.copies.mark_modified(replica);
            self.hooks.copies.refresh(replica)?;
        }
        Ok(())
    }

    /// Waits for the steps so far, and returns a tensor's bytes. Those of an intermediate may have been reused.
    ///
    /// # Errors
    /// A value that an overlaid graph destroyed is refused, and so are the results of a step that failed.
    pub fn read(&mut self, tensor: TensorId) -> Result<Vec<u8>> {
        if self.graph()[tensor].role() == Role::Host {
            let replica = self.replica(tensor)?;
            self.hooks.copies.refresh(&replica)?;
            return Ok(replica.to_vec()?);
        }
        let buffer = self.table.buffer(tensor)?;
        let root = self.graph().root(tensor).0;
        self.table.check_whole(tensor)?;
        self.tenancy.check_finished(&self.table, tensor)?;
        let turns = overlay::lock(&self.region)?;
        if is_planned(self.graph(), tensor) {
            self.tenancy.check_readable(&turns, &self.table, tensor)?;
        }
        if let Some(replica) = self
            .hooks
            .replica(root)
            .filter(|replica| replica.is_stale())
        {
            self.hooks.copies.refresh(replica)?;
        }
        let stream = self.queues.main();
        let mut data = Vec::new();
        if usize::try_from(buffer.len()).map_or(true, |len| data.try_reserve_exact(len).is_err()) {
            return Err(self.table.refuse(
                tensor,
                "does not fit in host memory; read its buffer in parts",
            ));
        }
        in_pieces(&mut self.staging, stream, &buffer, |staging, _, piece| {
            stream.download(piece, staging, 0)?;
            data.extend_from_slice(&staging.bytes()?[..piece.len() as usize]);
            Ok(())
        })
        .inspect_err(|_| _ = self.hooks.recorder.report_failure())?;
        Ok(data)
    }
}

fn in_pieces(
    staging: &mut Option<PinnedBuffer>,
    stream: &Stream,
    buffer: &DeviceBuffer,
    mut copy: impl FnMut(&mut PinnedBuffer, usize, &DeviceBuffer) -> device_abstraction::Result<()>,
) -> Result<(), ExecutorError> {
    let len = buffer.len().min(STAGING_BYTES).next_power_of_two() as usize;
    let staging = match staging {
        Some(pinned) if pinned.len() >= len => pinned,
        _ => staging.insert(stream.context().alloc_pinned(len)?),
    };
    for offset in (0..buffer.len()).step_by(len) {
        copy(
            staging,
            offset as usize,
            &buffer.slice(offset, (buffer.len() - offset).min(len as u64))?,
        )?;
    }
    Ok(())
}
