//! Moving a replica's bytes in stream order.

use device_abstraction::{Context, DeviceBuffer, DeviceError, Event, PinnedBuffer, Result, Stream};
use parking_lot::{Mutex, RwLock};

/// The most pinned memory that one end of a copy uses.
const PIECE_BYTES: u64 = 8 << 20;

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) enum End<'a> {
    Host(&'a RwLock<Vec<u8>>),
    Pinned(&'a Pinned),
    Device {
        buffer: &'a DeviceBuffer,
        stream: &'a Stream,
        event: &'a Event,
    },
}

/// A replica's own pinned bytes.
pub(crate) struct Pinned {
    context: Context,
    buffer: Mutex<PinnedBuffer>,
    /// The buffer is never empty, even if this is 0.
    len: usize,
    /// Stands for the last copy, which may be on any stream.
    event: Event,
}

impl Pinned {
    pub(crate) fn new(context: &Context, len: usize) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            buffer: context.alloc_pinned(len.max(1))?.into(),
            len,
            event: context.create_event()?,
        })
    }

    /// Queues a copy after the last one. If the event fails, the host waits.
    fn queue(
        &self,
        stream: &Stream,
        copy: impl FnOnce(&mut PinnedBuffer) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = self.buffer.lock();
        stream.wait(&self.event)?;
        let ordered = copy(&mut buffer).and_then(|()| stream.record(&self.event));
        ordered.or_else(|error| stream.synchronize().and(Err(error)))
    }
}

/// Pinned buffers that are not in use, kept because allocating them is slow.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<(Context, PinnedBuffer)>>);

impl Staging {
    pub(crate) fn copy(&self, from: End<'_>, to: End<'_>) -> Result<()> {
        match (from, to) {
            (
                End::Device {
                    buffer: from,
                    stream: writer,
                    ..
                },
                End::Device {
                    buffer: to,
                    stream,
                    event,
                },
            ) if from.context() == to.context() => {
                if writer == stream {
                    return stream.copy(from, to);
                }
                writer.record(event)?;
                stream.wait(event)?;
                stream.copy(from, to)?;
                // The next write to the source must not overtake the copy. If the event fails, the host waits.
                let ordered = stream.record(event).and_then(|()| writer.wait(event));
                ordered.or_else(|error| stream.synchronize().and(Err(error)))
            }
            (End::Device { buffer, stream, .. }, End::Pinned(to))
                if *buffer.context() == to.context =>
            {
                to.queue(stream, |to| stream.download(buffer, to, 0))
            }
            (End::Pinned(from), End::Device { buffer, stream, .. })
                if *buffer.context() == from.context =>
            {
                from.queue(stream, |from| stream.upload(from, 0, buffer))
            }
            // Two locks are never held at once, so copies in opposite directions cannot deadlock.
            (End::Host(_) | End::Pinned(_), End::Host(_) | End::Pinned(_)) => {
                self.write(to, 0, &self.read(from)?)
            }
            _ => self.visit(from, |offset, piece| self.write(to, offset, piece)),
        }
    }

    pub(crate) fn read(&self, from: End<'_>) -> Result<Vec<u8>> {
        let mut bytes = match from {
            End::Host(bytes) => return Ok(bytes.read().clone()),
            End::Pinned(pinned) => room_for(pinned.len as u64)?,
            End::Device { buffer, .. } => room_for(buffer.len())?,
        };
        self.visit(from, |_, piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Shows the bytes piece by piece, each with its offset.
    fn visit(&self, from: End<'_>, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (buffer, stream) = match from {
            End::Host(bytes) => return visit(0, &bytes.read()),
            End::Pinned(pinned) => return visit(0, &pinned.buffer.lock().bytes()?[..pinned.len]),
            End::Device { buffer, stream, .. } => (buffer, stream),
        };
        self.with_pinned(buffer.context(), buffer.len(), |pinned| {
            (0..buffer.len())
                .step_by(PIECE_BYTES as usize)
                .try_for_each(|offset| {
                    let len = PIECE_BYTES.min(buffer.len() - offset);
                    stream.download(&buffer.slice(offset, len)?, pinned, 0)?;
                    visit(offset, &pinned.bytes()?[..len as usize])
                })
        })
    }

    pub(crate) fn write(&self, to: End<'_>, offset: u64, data: &[u8]) -> Result<()> {
        let (buffer, stream) = match to {
            End::Host(bytes) => {
                bytes.write()[offset as usize..][..data.len()].copy_from_slice(data);
                return Ok(());
            }
            End::Pinned(pinned) => {
                pinned.buffer.lock().bytes()?[offset as usize..][..data.len()]
                    .copy_from_slice(data);
                return Ok(());
            }
            End::Device { buffer, stream, .. } => (buffer, stream),
        };
        self.with_pinned(buffer.context(), data.len() as u64, |pinned| {
            let offsets = (offset..).step_by(PIECE_BYTES as usize);
            data.chunks(PIECE_BYTES as usize)
                .zip(offsets)
                .try_for_each(|(piece, offset)| {
                    pinned.bytes()?[..piece.len()].copy_from_slice(piece);
                    stream.upload(pinned, 0, &buffer.slice(offset, piece.len() as u64)?)
                })
        })
    }

    fn with_pinned(
        &self,
        context: &Context,
        bytes: u64,
        work: impl FnOnce(&mut PinnedBuffer) -> Result<()>,
    ) -> Result<()> {
        let len = bytes.min(PIECE_BYTES).next_power_of_two() as usize;
        let mut spare = self.0.lock();
        let found = spare
            .iter()
            .position(|(owner, _)| owner == context)
            .map(|at| spare.swap_remove(at).1);
        drop(spare);
        let mut pinned = match found.filter(|pinned| pinned.len() >= len) {
            Some(pinned) => pinned,
            None => context.alloc_pinned(len)?,
        };
        work(&mut pinned)?;
        self.0.lock().push((context.clone(), pinned));
        Ok(())
    }
}

/// An empty vector that can take `len` bytes.
pub(crate) fn room_for(len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match usize::try_from(len) {
        Ok(len) if bytes.try_reserve_exact(len).is_ok() => Ok(bytes),
        _ => Err(DeviceError::InvalidArgument(format!(
            "the host has no room for {len} bytes"
        ))),
    }
}
