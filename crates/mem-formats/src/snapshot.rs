//! A memory snapshot for PyTorch's viewer.

mod pickle;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use pickle::Value;

#[derive(Clone, Debug)]
struct Event {
    action: &'static str,
    /// `addr`, or `device_free` for a failure, with its value.
    place: (&'static str, u64),
    size: u64,
    owner: Option<String>,
}

#[derive(Clone, Debug)]
struct Block {
    address: u64,
    size: u64,
    requested: u64,
    /// `None` for a hole.
    owner: Option<String>,
}

/// The viewer names a block by its stack, so the owner stands there as the only frame.
fn frames(owner: Option<&str>) -> Value<'_> {
    Value::list(owner.into_iter().map(|name| {
        Value::Dict(vec![
            ("filename", Value::Text("buffer")),
            ("name", Value::Text(name)),
            ("line", Value::Int(0)),
        ])
    }))
}

impl Event {
    fn to_value(&self) -> Value<'_> {
        Value::Dict(vec![
            ("action", Value::Text(self.action)),
            (self.place.0, Value::Int(self.place.1)),
            ("size", Value::Int(self.size)),
            ("stream", Value::Int(0)),
            ("frames", frames(self.owner.as_deref())),
        ])
    }
}

impl Block {
    fn to_value(&self) -> Value<'_> {
        let state = if self.owner.is_some() {
            "active_allocated"
        } else {
            "inactive"
        };
        Value::Dict(vec![
            ("address", Value::Int(self.address)),
            ("size", Value::Int(self.size)),
            ("requested_size", Value::Int(self.requested)),
            ("state", Value::Text(state)),
            ("frames", frames(self.owner.as_deref())),
        ])
    }
}

/// The history of one stream of one device. The viewer shows it as one segment that spans every address used.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    events: Vec<Event>,
    live: BTreeMap<u64, Block>,
    extent: Option<Range<u64>>,
}

impl Snapshot {
    /// An empty history.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes that a request for `requested` bytes got `bytes`.
    pub fn alloc(&mut self, name: &str, bytes: Range<u64>, requested: u64) {
        let extent = self.extent.get_or_insert(bytes.clone());
        *extent = extent.start.min(bytes.start)..extent.end.max(bytes.end);
        self.events.push(Event {
            action: "alloc",
            place: ("addr", bytes.start),
            size: requested,
            owner: Some(name.into()),
        });
        let block = Block {
            address: bytes.start,
            size: bytes.end.saturating_sub(bytes.start),
            requested,
            owner: Some(name.into()),
        };
        self.live.insert(bytes.start, block);
    }

    /// Notes that the block at `address` was freed. Nothing happens if none is there.
    pub fn free(&mut self, address: u64) {
        if let Some(block) = self.live.remove(&address) {
            self.events
                .extend(["free_requested", "free_completed"].map(|action| Event {
                    action,
                    place: ("addr", address),
                    size: block.requested,
                    owner: block.owner.clone(),
                }));
        }
    }

    /// Notes that a request failed while `free` bytes were free.
    pub fn out_of_memory(&mut self, name: &str, requested: u64, free: u64) {
        self.events.push(Event {
            action: "oom",
            place: ("device_free", free),
            size: requested,
            owner: Some(name.into()),
        });
    }

    /// Writes it as a pickle of plain data.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let first = self.extent.as_ref().map(|extent| Event {
            action: "segment_alloc",
            place: ("addr", extent.start),
            size: extent.end - extent.start,
            owner: None,
        });
        let blocks = self.blocks_and_holes();
        let segments = self
            .extent
            .iter()
            .map(|extent| self.segment(extent, &blocks));
        let events = first.iter().chain(&self.events).map(Event::to_value);
        let record = Value::Dict(vec![
            ("segments", Value::list(segments)),
            ("device_traces", Value::list([Value::list(events)])),
        ]);
        record.write(out)
    }

    /// The viewer finds addresses by adding up sizes, so holes are blocks too.
    fn blocks_and_holes(&self) -> Vec<Block> {
        let hole = |from: u64, to: u64| {
            (from < to).then(|| Block {
                address: from,
                size: to - from,
                requested: 0,
                owner: None,
            })
        };
        let extent = self.extent.clone().unwrap_or_default();
        let mut blocks = Vec::new();
        let mut end = extent.start;
        for block in self.live.values() {
            blocks.extend(hole(end, block.address));
            blocks.push(block.clone());
            end = block.address + block.size;
        }
        blocks.extend(hole(end, extent.end));
        blocks
    }

    fn segment<'a>(&self, extent: &Range<u64>, blocks: &'a [Block]) -> Value<'a> {
        let allocated = self.live.values().map(|block| block.size).sum();
        let requested = self.live.values().map(|block| block.requested).sum();
        Value::Dict(vec![
            ("device", Value::Int(0)),
            ("address", Value::Int(extent.start)),
            ("total_size", Value::Int(extent.end - extent.start)),
            ("allocated_size", Value::Int(allocated)),
            ("active_size", Value::Int(allocated)),
            ("requested_size", Value::Int(requested)),
            ("stream", Value::Int(0)),
            ("segment_type", Value::Text("large")),
            ("segment_pool_id", Value::Pair(0, 0)),
            ("is_expandable", Value::False),
            ("frames", frames(None)),
            ("blocks", Value::list(blocks.iter().map(Block::to_value))),
        ])
    }
}
