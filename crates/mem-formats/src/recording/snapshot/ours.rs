//! What npumem adds to the snapshots that it writes. PyTorch's viewer ignores it, or shows it as frames.

use mem_trace::{Device, Recording, RecordingBuilder};

use super::pickle;
use super::unpickle::{Pickle, Value};

/// At the top, it holds the recording's facts. In a marker entry, it holds [`EMPTY_CACHE`] or [`STEP`].
pub(super) const KEY: &str = "npumem";
pub(super) const EMPTY_CACHE: &str = "empty_cache";
pub(super) const STEP: &str = "step";
/// In an `alloc` entry, the other streams that use the block.
pub(super) const USED_ON: &str = "used_on";

// The file names of frames that are no calls.
pub(super) const LABEL: &str = "buffer";
pub(super) const OPERATOR: &str = "<operator>";
pub(super) const MODULE: &str = "<nn.Module>";
pub(super) const CATEGORY: &str = "<category>";

pub(super) fn facts(recording: &Recording) -> pickle::Value<'_> {
    pickle::Value::Dict(vec![
        ("device", pickle::Value::Text(recording.device())),
        ("padding", pickle::Value::Int(recording.padding_bytes())),
    ])
}

pub(super) fn read_facts(pickle: &Pickle<'_>, facts: Value, builder: &mut RecordingBuilder) {
    if let Some(name) = pickle.get(facts, "device").and_then(|it| pickle.text(it)) {
        builder.set_device(Device::named(&String::from_utf8_lossy(name)));
    }
    if let Some(bytes) = pickle.get(facts, "padding").and_then(|it| pickle.whole(it)) {
        builder.set_padding(bytes);
    }
}
