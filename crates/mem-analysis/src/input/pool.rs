//! What npumem's own pool recorded.

use mem_formats::{Recording, RecordingBuilder, RecordingKind};
use mem_guide::Event;

use crate::error::{InFile, Result};

pub(super) fn is_recording(bytes: &[u8]) -> bool {
    bytes.starts_with(mem_guide::Recording::MAGIC)
}

pub(super) fn read(bytes: &[u8], name: &str) -> Result<Recording> {
    let recorded = mem_guide::Recording::from_bytes(bytes).in_file(name)?;
    let mut builder = RecordingBuilder::new(RecordingKind::Pool, "device:0");
    let mut crosses_streams = false;
    let mut room = None;
    // Both number the blocks from 0 in the order of their allocation.
    for event in recorded.events() {
        match event {
            Event::Allocate { stream, bytes, .. } => {
                _ = builder.alloc(bytes, stream.into(), RecordingBuilder::UNKNOWN)
            }
            Event::Free { block } => builder.free(block as usize),
            Event::Refuse { stream, bytes } => {
                builder.refuse(bytes, stream.into(), RecordingBuilder::UNKNOWN, None);
                if let Some((limit, available)) = room.take() {
                    builder.set_room(limit, available);
                }
            }
            Event::Room { limit, available } => room = Some((limit, available)),
            Event::Use { .. } => crosses_streams = true,
            _ => {}
        }
    }
    builder.caveat("A pool records only its own blocks. Tensors that were made before it was installed are missing.");
    if crosses_streams {
        builder.caveat("Some blocks were used on a second stream. The recording does not say how long their frees waited, so they count as free at once.");
    }
    if !recorded.is_complete() {
        builder.caveat("The recording stops early, as the recorder was full or the file was cut short. The peak may come after its end.");
    }
    builder.finish().in_file(name)
}
