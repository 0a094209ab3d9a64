//! What a real job allocated, from whichever file recorded it.

mod ascend;
mod chrome;
mod snapshot;
mod stacks;

use mem_trace::{Recording, RecordingBuilder};

pub use ascend::AscendProfile;
pub use chrome::parse_chrome_trace;
pub use snapshot::{is_pickle, read_snapshot, write_snapshot};

use crate::Error;

/// Ends a recording, and refuses one that contradicts itself by more than its file rounds.
fn finish(builder: RecordingBuilder, rounding_bytes: u64) -> Result<Recording, Error> {
    let recording = builder.finish()?;
    let (_, live_bytes) = recording.peak();
    match recording.peak_reserved_bytes() {
        Some(reserved_bytes) if live_bytes.saturating_sub(rounding_bytes) > reserved_bytes => {
            Err(Error::LiveAboveReserved {
                device: recording.device().into(),
                live_bytes,
                reserved_bytes,
            })
        }
        _ => Ok(recording),
    }
}
