//! A memory snapshot for PyTorch's viewer.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
struct Frame {
    filename: &'static str,
    name: String,
    line: u32,
}

#[derive(Clone, Debug, Serialize)]
struct Event {
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    addr: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device_free: Option<u64>,
    size: u64,
    stream: u32,
    frames: Vec<Frame>,
}

#[derive(Clone, Debug, Serialize)]
struct Block {
    address: u64,
    size: u64,
    requested_size: u64,
    state: &'static str,
    frames: Vec<Frame>,
}

#[derive(Serialize)]
struct Segment {
    device: u32,
    address: u64,
    total_size: u64,
    allocated_size: u64,
    active_size: u64,
    requested_size: u64,
    stream: u32,
    segment_type: &'static str,
    segment_pool_id: (u32, u32),
    is_expandable: bool,
    frames: Vec<Frame>,
    blocks: Vec<Block>,
}

#[derive(Serialize)]
struct Record<'a> {
    segments: Vec<Segment>,
    device_traces: [Vec<&'a Event>; 1],
}

/// The history of one stream of one device. The viewer shows it as one segment that spans every address used.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    events: Vec<Event>,
    live: BTreeMap<u64, Block>,
    extent: Option<Range<u64>>,
}

fn event(action: &'static str, address: u64, size: u64, frames: Vec<Frame>) -> Event {
    Event {
        action,
        addr: Some(address),
        device_free: None,
        size,
        stream: 0,
        frames,
    }
}

fn frames(name: &str) -> Vec<Frame> {
    vec![Frame {
        filename: "buffer",
        name: name.into(),
        line: 0,
    }]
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
        self.events
            .push(event("alloc", bytes.start, requested, frames(name)));
        let (address, size) = (bytes.start, bytes.end.saturating_sub(bytes.start));
        self.live.insert(
            address,
            Block {
                address,
                size,
                requested_size: requested,
                state: "active_allocated",
                frames: frames(name),
            },
        );
    }

    /// Notes that the block at `address` was freed. Nothing happens if none is there.
    pub fn free(&mut self, address: u64) {
        if let Some(block) = self.live.remove(&address) {
            self.events.extend(
                ["free_requested", "free_completed"].map(|action| {
                    event(action, address, block.requested_size, block.frames.clone())
                }),
            );
        }
    }

    /// Notes that a request failed while `free` bytes were free.
    pub fn out_of_memory(&mut self, name: &str, requested: u64, free: u64) {
        self.events.push(Event {
            addr: None,
            device_free: Some(free),
            ..event("oom", 0, requested, frames(name))
        });
    }

    /// Writes it as a pickle of plain data, which every version of the viewer reads.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let first = self.extent.as_ref().map(|extent| {
            event(
                "segment_alloc",
                extent.start,
                extent.end - extent.start,
                Vec::new(),
            )
        });
        let segments = self
            .extent
            .iter()
            .map(|extent| self.segment(extent))
            .collect();
        let record = Record {
            segments,
            device_traces: [first.iter().chain(&self.events).collect()],
        };
        serde_pickle::to_writer(&mut out, &record, serde_pickle::SerOptions::new()).map_err(
            |error| match error {
                serde_pickle::Error::Io(error) => error,
                other => io::Error::other(other),
            },
        )
    }

    /// The viewer finds addresses by adding up sizes, so holes are blocks too.
    fn segment(&self, extent: &Range<u64>) -> Segment {
        let hole = |from: u64, to: u64| {
            (from < to).then(|| Block {
                address: from,
                size: to - from,
                requested_size: 0,
                state: "inactive",
                frames: Vec::new(),
            })
        };
        let (mut blocks, mut end) = (Vec::new(), extent.start);
        for block in self.live.values() {
            blocks.extend(hole(end, block.address).into_iter().chain([block.clone()]));
            end = block.address + block.size;
        }
        blocks.extend(hole(end, extent.end));
        let allocated = self.live.values().map(|block| block.size).sum();
        Segment {
            device: 0,
            address: extent.start,
            total_size: extent.end - extent.start,
            allocated_size: allocated,
            active_size: allocated,
            requested_size: self.live.values().map(|block| block.requested_size).sum(),
            stream: 0,
            segment_type: "large",
            segment_pool_id: (0, 0),
            is_expandable: false,
            frames: Vec::new(),
            blocks,
        }
    }
}
