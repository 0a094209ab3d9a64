//! The memory snapshots of PyTorch and torch_npu.
//!
//! A snapshot holds the last state and the newest events. A block that is freed or still there, and that no
//! event allocated, was held before the first event.

mod frames;
mod ours;
mod pickle;
mod reader;
mod segments;
mod unpickle;
mod write;

use std::collections::BTreeMap;

use mem_trace::{Allocator, Device, DeviceKind, Recording, TorchSettings};

pub use write::write_snapshot;

use crate::Error;
use frames::Frames;
use reader::{Part, Read, Reader};
use unpickle::{Pickle, Value};

const MAX_DEVICES: usize = 1024;
/// `torch.save` began with this before it wrote zip files.
const OLD_CHECKPOINT_MAGIC: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The keys under which a snapshot may give its allocator's configuration, and what each says of the device.
const CONFIGURATIONS: [(&str, Option<DeviceKind>); 3] = [
    ("PYTORCH_NPU_ALLOC_CONF", Some(DeviceKind::Npu)),
    ("PYTORCH_CUDA_ALLOC_CONF", Some(DeviceKind::Cuda)),
    ("PYTORCH_ALLOC_CONF", None),
];

/// Whether `bytes` start like a pickle.
pub fn is_pickle(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

/// Reads a pickled snapshot, as one recording for each device. Nothing in it is run.
///
/// # Errors
/// If it is damaged, holds anything but plain data, is no snapshot, or has over 64 million objects.
pub fn read_snapshot(bytes: &[u8]) -> Result<Vec<Recording>, Error> {
    crate::check_size(bytes.len() as u64 + 1)?;
    if bytes.starts_with(OLD_CHECKPOINT_MAGIC) {
        return Err(crate::foreign::checkpoint("a PyTorch checkpoint"));
    }
    let (pickle, root) = Pickle::read(bytes)?;
    let our_facts = pickle.get(root, ours::KEY);
    let mut frames = Frames::default();
    frames.is_ours = our_facts.is_some();
    let mut devices = Vec::new();
    for (index, part) in parts(&pickle, root)? {
        devices.push((index, Reader::new(&pickle, &mut frames).read(index, &part)?));
    }
    let (settings, configured_kind) = settings(&pickle, root);
    let is_padded = devices.iter().any(|(_, read)| read.is_padded_as_on_npu());
    let kind = (frames.device_kind)
        .or(configured_kind)
        .or(is_padded.then_some(DeviceKind::Npu))
        .or(is_as_on_cuda(&pickle, root, &devices).then_some(DeviceKind::Cuda));
    let mut recordings = Vec::new();
    for (index, read) in devices {
        let mut builder = read.builder;
        builder.set_device(Device::new(kind.unwrap_or_default(), index));
        if let Some(facts) = our_facts {
            ours::read_facts(&pickle, facts, &mut builder);
        } else if !frames.is_ours {
            let mut settings = settings.clone();
            // A job can turn them on and off, so its segments count for more than its last setting.
            settings.expandable_segments = read.is_expandable.or(settings.expandable_segments);
            builder.set_allocator(Allocator::Torch(settings));
        }
        recordings.push(super::finish(builder, 0)?);
    }
    Ok(recordings)
}

/// Only CUDA's allocator has this setting. Older files lack it, and are known by their blocks.
fn is_as_on_cuda(pickle: &Pickle<'_>, root: Value, devices: &[(u64, Read)]) -> bool {
    let settings = pickle.get(root, "allocator_settings");
    settings.is_some_and(|it| pickle.get(it, "release_lock_on_cudamalloc").is_some())
        || devices
            .iter()
            .any(|(_, read)| read.is_laid_out_as_on_cuda())
}

fn settings(pickle: &Pickle<'_>, root: Value) -> (TorchSettings, Option<DeviceKind>) {
    let get = |key| pickle.get(pickle.get(root, "allocator_settings")?, key);
    let number = |key| pickle.whole(get(key)?);
    let mut settings = TorchSettings::default();
    settings.expandable_segments = number("expandable_segments").map(|flag| flag != 0);
    settings.max_split_bytes = number("max_split_size").filter(|&bytes| bytes < i64::MAX as u64);
    for (key, kind) in CONFIGURATIONS {
        if let Some(text) = get(key).and_then(|text| pickle.text(text)) {
            settings.configuration = Some(String::from_utf8_lossy(text).into_owned());
            let is_asked = settings.asks_for_expandable_segments();
            settings.expandable_segments.get_or_insert(is_asked);
            return (settings, kind);
        }
    }
    (settings, None)
}

fn parts<'a>(pickle: &'a Pickle<'_>, root: Value) -> Result<BTreeMap<u64, Part<'a>>, Error> {
    // `torch.cuda.memory_snapshot` gives the segments alone.
    let segments = pickle.items(pickle.get(root, "segments").or(Some(root)));
    let is_snapshot = pickle.get(root, "segments").is_some()
        || segments
            .first()
            .is_some_and(|&first| pickle.get(first, "blocks").is_some());
    if !is_snapshot {
        return Err(Error::OtherKind {
            kind: "a pickle without `segments`, so no memory snapshot",
            instead: "give the file that `_dump_snapshot` writes",
        });
    }
    let mut devices: BTreeMap<u64, Part<'_>> = BTreeMap::new();
    for (position, &segment) in segments.iter().enumerate() {
        let index = pickle
            .get(segment, "device")
            .and_then(|index| pickle.whole(index));
        devices
            .entry(index.unwrap_or(0))
            .or_default()
            .segments
            .push((position, segment));
    }
    for (index, &trace) in (0..).zip(pickle.items(pickle.get(root, "device_traces"))) {
        let entries = pickle.items(Some(trace));
        if !entries.is_empty() {
            devices.entry(index).or_default().entries = entries;
        }
    }
    match devices.len() {
        0 => Err(Error::NoAllocations {
            kind: "snapshot",
            how_to_record: "call `_record_memory_history()` before the work, and dump after it",
        }),
        1..=MAX_DEVICES => Ok(devices),
        _ => Err(Error::TooManyDevices { limit: MAX_DEVICES }),
    }
}
