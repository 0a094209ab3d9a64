//! The memory snapshots of PyTorch and torch_npu.
//!
//! A snapshot holds the last state and the newest events. A block that is freed or still there, and that no
//! event allocated, was held before the first event.

mod frames;
mod unpickle;

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::origin::Stacks;
use super::segments::{self, Change, Segment};
use super::{Origin, Recording, RecordingBuilder, RecordingKind};
use crate::Error;
use frames::Frames;
use unpickle::{Members, Pickle, Value};

/// PyTorch rounds each block up to this.
const BLOCK_BYTES: u64 = 512;
const MAX_DEVICES: usize = 1024;
/// `torch.save` began with this before it wrote zip files.
const OLD_CHECKPOINT_MAGIC: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

impl Recording {
    /// Whether `bytes` start like a pickle.
    pub fn is_pickle(bytes: &[u8]) -> bool {
        matches!(bytes, [0x80, 2..=5, ..])
    }

    /// Reads a pickled snapshot, as one recording for each device. Nothing in it is run.
    ///
    /// # Errors
    /// If it is damaged, holds anything but plain data, is no snapshot, or has over 64 million objects.
    pub fn from_snapshot(bytes: &[u8]) -> Result<Vec<Self>, Error> {
        crate::check_size(bytes.len() as u64 + 1)?;
        if bytes.starts_with(OLD_CHECKPOINT_MAGIC) {
            return Err(crate::foreign::checkpoint("a PyTorch checkpoint"));
        }
        let (pickle, root) = Pickle::read(bytes)?;
        let mut frames = Frames::default();
        let mut recordings = Vec::new();
        for (index, device) in devices(&pickle, root)? {
            let reader = Reader {
                pickle: &pickle,
                frames: &mut frames,
                index,
                builder: RecordingBuilder::new(RecordingKind::Snapshot, index.to_string()),
                stacks: Stacks::default(),
                origins: HashMap::new(),
                live: HashMap::new(),
                changes: Vec::new(),
                workspaces: HashMap::new(),
            };
            recordings.push(reader.read(&device)?);
        }
        let by_padding = recordings.iter().any(is_padded_as_on_npu).then_some("npu");
        let device_type = frames.device_type.or(by_padding).unwrap_or("device");
        for recording in &mut recordings {
            recording.device = format!("{device_type}:{}", recording.device);
        }
        Ok(recordings)
    }
}

/// torch_npu adds 32 bytes to a request, so none fills its block exactly, and round ones get 512 more.
fn is_padded_as_on_npu(recording: &Recording) -> bool {
    let paddings = || {
        let last = recording.live_at(recording.end - 1);
        last.filter_map(|live| {
            (live.block.as_ref()?.end - live.block.as_ref()?.start).checked_sub(live.bytes)
        })
    };
    paddings().any(|padding| padding == BLOCK_BYTES) && paddings().all(|padding| padding > 0)
}

/// One device's part of the file. Each segment has its position in the file's list.
#[derive(Default)]
struct Device<'a> {
    segments: Vec<(usize, Value)>,
    entries: &'a [Value],
}

fn items<'a>(pickle: &'a Pickle<'_>, list: Option<Value>) -> &'a [Value] {
    list.and_then(|list| pickle.list(list))
        .map_or(&[], |list| pickle.members(list))
}

fn devices<'a>(pickle: &'a Pickle<'_>, root: Value) -> Result<BTreeMap<u64, Device<'a>>, Error> {
    // `torch.cuda.memory_snapshot` gives the segments alone.
    let segments = items(pickle, pickle.get(root, "segments").or(Some(root)));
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
    let mut devices: BTreeMap<u64, Device<'_>> = BTreeMap::new();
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
    for (index, &trace) in (0..).zip(items(pickle, pickle.get(root, "device_traces"))) {
        let entries = items(pickle, Some(trace));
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

struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    frames: &'a mut Frames,
    index: u64,
    builder: RecordingBuilder,
    stacks: Stacks,
    origins: HashMap<Members, Option<usize>>,
    /// Blocks by address.
    live: HashMap<u64, usize>,
    changes: Vec<Change>,
    /// The sizes of torch_npu's workspaces, by address.
    workspaces: HashMap<u64, u64>,
}

/// The name of a key that is missing, or is no whole number.
type Missing = &'static str;

fn damaged(place: String, key: Missing) -> Error {
    Error::at(
        place,
        format!("it has no valid `{key}`; dump the snapshot again"),
    )
}

impl Reader<'_> {
    fn read(mut self, device: &Device<'_>) -> Result<Recording, Error> {
        for (position, &entry) in device.entries.iter().enumerate() {
            let index = self.index;
            self.entry(entry)
                .map_err(|key| damaged(format!("device_traces[{index}][{position}]"), key))?;
        }
        let mut last = Vec::new();
        for &(position, segment) in &device.segments {
            last.push(
                self.segment(segment)
                    .map_err(|key| damaged(format!("segments[{position}]"), key))?,
            );
        }
        let recording = &mut self.builder.recording;
        // Our one segment only spans the addresses that were used, and says nothing of what was reserved.
        if !self.frames.is_ours {
            recording.segments = segments::history(last, &self.changes);
            recording.reserved = segments::curve(&recording.segments);
        }
        if recording
            .allocations
            .iter()
            .all(|block| block.allocated_at == 0)
        {
            self.builder.caveat(
                "This snapshot has no history, so it shows only the moment of the dump. For the peak, call `_record_memory_history()` before the work.",
            );
        }
        if !self.workspaces.is_empty() {
            self.builder.caveat("The snapshot does not say when torch_npu's workspaces were allocated, so they count throughout.");
        }
        self.builder.finish()
    }

    fn number(&self, dict: Value, key: &'static str) -> Result<u64, Missing> {
        self.pickle
            .get(dict, key)
            .and_then(|value| self.pickle.whole(value))
            .ok_or(key)
    }

    fn text(&self, dict: Value, key: &'static str) -> Result<&[u8], Missing> {
        self.pickle
            .get(dict, key)
            .and_then(|value| self.pickle.text(value))
            .ok_or(key)
    }

    fn origin(&mut self, dict: Value) -> Option<usize> {
        let list = self.pickle.list(self.pickle.get(dict, "frames")?)?;
        *self.origins.entry(list).or_insert_with(|| {
            let stack = self.frames.stack(self.pickle, list);
            self.stacks
                .origin(&stack, &self.frames.all, &mut self.builder)
        })
    }

    fn place(&mut self, index: usize, address: u64, bytes: u64) {
        let bytes = bytes.checked_next_multiple_of(BLOCK_BYTES).unwrap_or(bytes);
        self.builder.recording.allocations[index].block =
            Some(address..address.saturating_add(bytes));
        self.live.insert(address, index);
    }

    fn entry(&mut self, entry: Value) -> Result<(), Missing> {
        let size = self.number(entry, "size");
        let address = self.number(entry, "addr");
        let stream = self.number(entry, "stream").unwrap_or(0);
        let is_workspace =
            address.is_ok_and(|address| self.workspaces.get(&address) == size.as_ref().ok());
        let action = self
            .pickle
            .get(entry, "action")
            .and_then(|action| self.pickle.text(action));
        match action.ok_or("action")? {
            b"alloc" | b"segment_alloc" if is_workspace && size.is_ok() => {}
            b"alloc" => {
                // An address that is handed out again was freed, whether or not the trace saw it.
                if let Some(older) = self.live.remove(&address?) {
                    self.builder.free(older);
                }
                let origin = self.origin(entry).unwrap_or(RecordingBuilder::UNKNOWN);
                let index = self.builder.alloc(size?, stream, origin);
                self.place(index, address?, size?);
            }
            action @ (b"free_requested" | b"free_completed") => {
                if !self.live.contains_key(&address?) {
                    // These frames may be those of the free, so they do not name the owner.
                    let index =
                        self.builder
                            .held_before(size?, stream, RecordingBuilder::HELD_BEFORE);
                    self.place(index, address?, size?);
                }
                if action == b"free_requested" {
                    self.builder.let_go(self.live[&address?]);
                } else if let Some(index) = self.live.remove(&address?) {
                    self.builder.free(index);
                }
            }
            action @ (b"segment_alloc" | b"segment_free" | b"segment_map" | b"segment_unmap") => {
                let addresses = address?..address?.checked_add(size?).ok_or("size")?;
                if !addresses.is_empty() {
                    self.changes.push(Change {
                        time: self.builder.now() + 1,
                        addresses,
                        grows: matches!(action, b"segment_alloc" | b"segment_map"),
                        is_expandable: action.ends_with(b"map"),
                    });
                }
            }
            b"oom" => {
                let origin = self.origin(entry).unwrap_or(RecordingBuilder::UNKNOWN);
                let device_free = self.number(entry, "device_free").ok();
                self.builder.refuse(size?, stream, origin, device_free);
            }
            b"workspace_snapshot" => {
                self.frames.device_type = Some("npu");
                if self.workspaces.insert(address?, size?).is_none() {
                    let origin = self
                        .builder
                        .add_origin(Origin::named("torch_npu's workspace"));
                    let index = self.builder.held_before(size?, stream, origin);
                    self.place(index, address?, size?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds the segment's blocks that no event allocated.
    fn segment(&mut self, segment: Value) -> Result<Segment, Missing> {
        let start = self.number(segment, "address")?;
        let end = start
            .checked_add(self.number(segment, "total_size")?)
            .ok_or("total_size")?;
        let stream = self.number(segment, "stream").unwrap_or(0);
        let mut next_address = start;
        for &block in items(self.pickle, self.pickle.get(segment, "blocks")) {
            let size = self.number(block, "size")?;
            let address = self.number(block, "address").unwrap_or(next_address);
            next_address = address.checked_add(size).ok_or("size")?;
            if self.text(block, "state")? == b"inactive" {
                continue;
            }
            let index = self.live.get(&address).copied().unwrap_or_else(|| {
                let history = items(self.pickle, self.pickle.get(block, "history"));
                let details = history.first().copied().unwrap_or(block);
                let requested = self
                    .number(block, "requested_size")
                    .or(self.number(details, "real_size"));
                let origin = self
                    .origin(details)
                    .unwrap_or(RecordingBuilder::HELD_BEFORE);
                self.builder
                    .held_before(requested.unwrap_or(size), stream, origin)
            });
            self.place(index, address, size);
        }
        Ok(Segment {
            addresses: start..end,
            during: 0..i64::MAX,
            is_expandable: self.number(segment, "is_expandable") == Ok(1),
        })
    }
}
