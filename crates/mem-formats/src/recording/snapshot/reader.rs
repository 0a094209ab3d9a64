//! Reads one device's entries and segments.

use std::ops::Range;

use hashbrown::HashMap;
use mem_trace::{
    Device, DeviceKind, Omission, Origin, PrivatePool, RecordingBuilder, RecordingKind, Segment,
};

use super::frames::Frames;
use super::ours;
use super::segments::{self, Change};
use super::unpickle::{Members, Pickle, Value};
use crate::Error;
use crate::recording::stacks::Stacks;

/// PyTorch rounds each block up to this.
pub(super) const BLOCK_BYTES: u64 = 512;
/// Where Linux maps memory, which CUDA's addresses share. Ascend's lie far lower.
const CUDA_ADDRESSES: Range<u64> = 0x7000_0000_0000..0x8000_0000_0000;

/// One device's part of the file. Each segment has its position in the file's list.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub(super) segments: Vec<(usize, Value)>,
    pub(super) entries: &'a [Value],
}

/// A device's recording, but for what only the whole file shows.
pub(super) struct Read {
    pub(super) builder: RecordingBuilder,
    /// Whether any segment is; `None` if there is none.
    pub(super) is_expandable: Option<bool>,
}

impl Read {
    /// The size and the addresses of each block that is live at the end.
    fn last_blocks(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        (self.builder.allocations().iter().enumerate())
            .filter(|(_, block)| block.reusable_at > self.builder.now())
            .filter_map(|(index, block)| Some((block.bytes, self.builder.addresses_of(index)?)))
    }

    /// A request fills its block exactly, which none does under torch_npu, and lies where CUDA maps memory.
    pub(super) fn is_laid_out_as_on_cuda(&self) -> bool {
        (self.last_blocks())
            .any(|(bytes, at)| at.end - at.start == bytes && CUDA_ADDRESSES.contains(&at.start))
    }

    /// torch_npu adds 32 bytes to a request, so none fills its block exactly, and round ones get 512 more.
    pub(super) fn is_padded_as_on_npu(&self) -> bool {
        let paddings = || {
            (self.last_blocks()).filter_map(|(bytes, at)| (at.end - at.start).checked_sub(bytes))
        };
        paddings().any(|padding| padding == BLOCK_BYTES) && paddings().all(|padding| padding > 0)
    }
}

pub(super) struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    frames: &'a mut Frames,
    builder: RecordingBuilder,
    stacks: Stacks,
    origins: HashMap<Members, Option<usize>>,
    /// Blocks by address.
    live: HashMap<u64, usize>,
    changes: Vec<Change>,
    /// The sizes of torch_npu's workspaces, by address.
    workspaces: HashMap<u64, u64>,
    /// Whether the trace is known to have begun earlier than its first entry.
    has_lost_entries: bool,
}

/// The name of a key that is missing, is no whole number, or contradicts another.
type Missing = &'static str;

fn damaged(place: String, key: Missing) -> Error {
    Error::at(
        place,
        format!("it has no valid `{key}`, so the snapshot is damaged; dump it again"),
    )
}

impl<'a> Reader<'a> {
    pub(super) fn new(pickle: &'a Pickle<'a>, frames: &'a mut Frames) -> Self {
        Self {
            pickle,
            frames,
            builder: RecordingBuilder::new(RecordingKind::Snapshot, Device::default()),
            stacks: Stacks::default(),
            origins: HashMap::new(),
            live: HashMap::new(),
            changes: Vec::new(),
            workspaces: HashMap::new(),
            has_lost_entries: false,
        }
    }

    pub(super) fn read(mut self, index: u64, part: &Part<'_>) -> Result<Read, Error> {
        for (position, &entry) in part.entries.iter().enumerate() {
            self.entry(entry)
                .map_err(|key| damaged(format!("device_traces[{index}][{position}]"), key))?;
        }
        let mut last = Vec::new();
        for &(position, segment) in &part.segments {
            let segment = self.segment(segment);
            last.push(segment.map_err(|key| damaged(format!("segments[{position}]"), key))?);
        }
        let mut is_expandable = None;
        // Our one segment only spans the addresses that were used, and says nothing of what was reserved.
        if !self.frames.is_ours {
            let segments = segments::history(last, &self.changes);
            let common = segments.iter().filter(|segment| segment.pool.is_none());
            is_expandable = common.map(|segment| segment.is_expandable).max();
            self.builder.set_segments(segments);
        }
        let blocks = self.builder.allocations();
        if blocks.iter().all(|block| block.allocated_at == 0) {
            self.builder.omit(Omission::NoHistory);
        } else if self.has_lost_entries || self.starts_within_a_free(part.entries) {
            self.builder.omit(Omission::HistoryCut);
        }
        if !self.workspaces.is_empty() {
            self.builder.omit(Omission::UntimedWorkspaces);
        }
        Ok(Read {
            builder: self.builder,
            is_expandable,
        })
    }

    /// Whether the first entry is the second half of a free, in a trace that has first halves.
    fn starts_within_a_free(&self, entries: &[Value]) -> bool {
        let mut actions = entries.iter().flat_map(|&entry| self.text(entry, "action"));
        actions.next() == Some(b"free_completed") && actions.any(|it| it == b"free_requested")
    }

    /// `(0, 0)` is the common pool.
    fn pool(&self, dict: Value, key: &str) -> Option<PrivatePool> {
        let &[first, second] = self.pickle.items(self.pickle.get(dict, key)) else {
            return None;
        };
        let half = |value| Some(self.pickle.whole(value)? as u32);
        Some(PrivatePool(half(first)?, half(second)?)).filter(|&pool| pool != PrivatePool(0, 0))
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
        self.builder
            .place(index, address..address.saturating_add(bytes));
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
                let other_streams = self.pickle.items(self.pickle.get(entry, ours::USED_ON));
                for other in other_streams.iter().filter_map(|&it| self.pickle.whole(it)) {
                    self.builder.record_stream(index, other);
                }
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
                let change = Change {
                    time: self.builder.now() + 1,
                    addresses,
                    grows: matches!(action, b"segment_alloc" | b"segment_map"),
                    pool: self.pool(entry, "pool_id"),
                    is_expandable: action.ends_with(b"map"),
                };
                // Only `empty_cache` gives memory back, called by the job or by the allocator in its need.
                if !change.grows {
                    self.builder.empty_cache();
                }
                self.changes
                    .extend(Some(change).filter(|it| !it.addresses.is_empty()));
            }
            b"snapshot" => match self.text(entry, ours::KEY).map(str::from_utf8) {
                Ok(Ok(ours::EMPTY_CACHE)) => self.builder.empty_cache(),
                Ok(Ok(ours::STEP)) => self.builder.mark_step(),
                _ => {}
            },
            b"oom" => {
                let origin = self.origin(entry).unwrap_or(RecordingBuilder::UNKNOWN);
                let device_free = self.number(entry, "device_free").ok();
                self.builder.refuse(size?, stream, origin, device_free);
            }
            b"workspace_snapshot" => {
                self.frames.device_kind = Some(DeviceKind::Npu);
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
        for &block in self.pickle.items(self.pickle.get(segment, "blocks")) {
            let size = self.number(block, "size")?;
            let address = self.number(block, "address").unwrap_or(next_address);
            next_address = (address.checked_add(size))
                .filter(|&block_end| block_end <= end)
                .ok_or("size")?;
            if self.text(block, "state")? == b"inactive" {
                continue;
            }
            let index = self.live.get(&address).copied().unwrap_or_else(|| {
                let history = self.pickle.items(self.pickle.get(block, "history"));
                let details = history.first().copied().unwrap_or(block);
                let requested = self
                    .number(block, "requested_size")
                    .or(self.number(details, "real_size"));
                // Only an allocator that records history keeps stacks, so this block once had an entry.
                let origin = self.origin(details);
                self.has_lost_entries |= origin.is_some();
                let origin = origin.unwrap_or(RecordingBuilder::HELD_BEFORE);
                self.builder
                    .held_before(requested.unwrap_or(size), stream, origin)
            });
            if self.builder.allocations()[index].bytes > size {
                return Err("requested_size");
            }
            self.place(index, address, size);
        }
        Ok(Segment {
            addresses: start..end,
            during: 0..i64::MAX,
            is_expandable: self.number(segment, "is_expandable") == Ok(1),
            pool: self.pool(segment, "segment_pool_id"),
        })
    }
}
