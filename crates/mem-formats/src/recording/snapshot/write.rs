//! Writes a recording as a snapshot, for PyTorch's viewer and for our own reader.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use mem_trace::{Allocation, Event, Recording, RecordingBuilder};

use super::ours;
use super::pickle::Value;
use super::reader::BLOCK_BYTES;

/// Writes a snapshot with the recording's blocks, streams, stacks and refusals. What was held before it is
/// allocated first. The viewer shows one segment that spans all addresses, and blocks that have none lie end to end.
///
/// # Errors
/// If `out` fails.
pub fn write_snapshot(recording: &Recording, out: impl Write) -> io::Result<()> {
    let snapshot = Snapshot::new(recording);
    let extent = snapshot.extent();
    let whole = extent.clone().map(|extent| {
        let size = extent.end - extent.start;
        let mut entry = snapshot.entry("segment_alloc", size, 0, RecordingBuilder::UNKNOWN);
        entry.push(("addr", Value::Int(extent.start)));
        Value::Dict(entry)
    });
    let segment = extent.map(|extent| snapshot.segment(extent));
    let entries = Value::list(whole.into_iter().chain(snapshot.entries()));
    let root = Value::Dict(vec![
        ("segments", Value::list(segment)),
        ("device_traces", Value::list([entries])),
        (ours::KEY, ours::facts(recording)),
    ]);
    root.write(out)
}

type Pairs<'a> = Vec<(&'static str, Value<'a>)>;

struct Snapshot<'a> {
    recording: &'a Recording,
    /// By block.
    addresses: Vec<Range<u64>>,
    other_streams: BTreeMap<usize, Vec<u32>>,
}

impl<'a> Snapshot<'a> {
    fn new(recording: &'a Recording) -> Self {
        let blocks = recording.allocations();
        let own: Option<Vec<_>> = (0..blocks.len())
            .map(|block| recording.addresses_of(block))
            .collect();
        let mut next = BLOCK_BYTES;
        let place = |block: &Allocation| {
            let start = next;
            next += block.bytes.max(1).next_multiple_of(BLOCK_BYTES);
            start..next
        };
        let mut other_streams = BTreeMap::<_, Vec<_>>::new();
        for used in recording.uses() {
            other_streams
                .entry(used.block)
                .or_default()
                .push(used.stream);
        }
        Self {
            recording,
            addresses: own.unwrap_or_else(|| blocks.iter().map(place).collect()),
            other_streams,
        }
    }

    fn extent(&self) -> Option<Range<u64>> {
        let all = self.addresses.iter().cloned();
        all.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
    }

    /// The viewer names a block by its stack, so all that is known of its origin stands there.
    fn frames(&self, origin: usize) -> Value<'a> {
        let origins = self.recording.origins();
        let frames = std::iter::once_with(move || {
            let known = &origins[origin];
            let mut frames = Vec::new();
            frames.extend((known.operator.as_deref()).map(|name| (ours::OPERATOR, 0, name)));
            frames.extend(known.frames());
            frames.extend((known.module.as_deref()).map(|name| (ours::MODULE, 0, name)));
            frames.extend(known.category.map(|it| (ours::CATEGORY, 0, it.name())));
            let has_name = frames
                .iter()
                .any(|&(file, _, name)| file != ours::MODULE || *name == *known.name);
            if !has_name && origin != RecordingBuilder::UNKNOWN {
                frames.push((ours::LABEL, 0, &known.name));
            }
            frames
        });
        let frames = frames.flatten().map(|(file, line, name)| {
            Value::Dict(vec![
                ("filename", Value::Text(file)),
                ("name", Value::Text(name)),
                ("line", Value::Int(line)),
            ])
        });
        Value::Shared(origin, Value::list(frames).into())
    }

    fn entry(&self, action: &'static str, size: u64, stream: u32, origin: usize) -> Pairs<'a> {
        vec![
            ("action", Value::Text(action)),
            ("size", Value::Int(size)),
            ("stream", Value::Int(stream.into())),
            ("frames", self.frames(origin)),
        ]
    }

    fn block_entry(&self, action: &'static str, index: usize) -> Pairs<'a> {
        let block = &self.recording.allocations()[index];
        let mut entry = self.entry(action, block.bytes, block.stream, block.origin);
        entry.push(("addr", Value::Int(self.addresses[index].start)));
        entry
    }

    fn marker(&self, name: &'static str) -> Pairs<'a> {
        let mut entry = self.entry("snapshot", 0, 0, RecordingBuilder::UNKNOWN);
        entry.extend([("addr", Value::Int(0)), (ours::KEY, Value::Text(name))]);
        entry
    }

    fn entries(&self) -> impl Iterator<Item = Value<'_>> {
        let mut refusals = self.recording.refusals().iter();
        let entries = self.recording.events().flat_map(move |event| match event {
            Event::Allocate { block, .. } => {
                let mut entry = self.block_entry("alloc", block as usize);
                if let Some(streams) = self.other_streams.get(&(block as usize)) {
                    let streams = streams.iter().map(|&stream| Value::Int(stream.into()));
                    entry.push((ours::USED_ON, Value::list(streams)));
                }
                vec![entry]
            }
            Event::Free { block } => ["free_requested", "free_completed"]
                .map(|action| self.block_entry(action, block as usize))
                .into(),
            Event::Refuse { .. } => Vec::from_iter(refusals.next().map(|refusal| {
                let mut entry = self.entry("oom", refusal.bytes, refusal.stream, refusal.origin);
                let free = refusal.device_free_bytes;
                entry.extend(free.map(|free| ("device_free", Value::Int(free))));
                entry
            })),
            Event::EmptyCache => vec![self.marker(ours::EMPTY_CACHE)],
            Event::Step => vec![self.marker(ours::STEP)],
            _ => Vec::new(),
        });
        entries.map(Value::Dict)
    }

    fn block(&self, addresses: Range<u64>, live: Option<&Allocation>) -> Value<'a> {
        let (state, requested, origin) = match live {
            Some(live) => ("active_allocated", live.bytes, live.origin),
            None => ("inactive", 0, RecordingBuilder::UNKNOWN),
        };
        Value::Dict(vec![
            ("address", Value::Int(addresses.start)),
            ("size", Value::Int(addresses.end - addresses.start)),
            ("requested_size", Value::Int(requested)),
            ("state", Value::Text(state)),
            ("frames", self.frames(origin)),
        ])
    }

    /// The viewer finds addresses by adding up sizes, so holes are blocks too.
    fn segment(&self, extent: Range<u64>) -> Value<'a> {
        let mut live = Vec::from_iter(self.addresses.iter().zip(self.recording.allocations()));
        live.retain(|(_, block)| block.reusable_at == self.recording.end());
        live.sort_by_key(|(addresses, _)| addresses.start);
        let hole = |from: u64, to: u64| (from < to).then(|| self.block(from..to, None));
        let mut blocks = Vec::new();
        let mut end = extent.start;
        for &(addresses, block) in &live {
            blocks.extend(hole(end, addresses.start));
            blocks.push(self.block(addresses.clone(), Some(block)));
            end = addresses.end;
        }
        blocks.extend(hole(end, extent.end));
        let sizes = live
            .iter()
            .map(|(addresses, _)| addresses.end - addresses.start);
        let allocated = sizes.fold(0, u64::saturating_add);
        let requested = live.iter().map(|(_, block)| block.bytes).sum();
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
            ("frames", self.frames(RecordingBuilder::UNKNOWN)),
            ("blocks", Value::list(blocks)),
        ])
    }
}
