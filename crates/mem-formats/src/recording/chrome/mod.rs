//! The memory events of a `torch.profiler` trace in Chrome's format.

mod spans;

use std::borrow::Cow;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use mem_trace::{
    Allocator, DeviceKind, Frame, Omission, Recording, RecordingBuilder, RecordingKind,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::stacks::Stacks;
use crate::{Error, json};
use spans::{Spans, ThreadId};

#[derive(Deserialize)]
#[serde(expecting = "a trace")]
struct TraceRecord<'a> {
    #[serde(rename = "traceEvents", borrow)]
    events: Vec<EventRecord<'a>>,
    #[serde(rename = "deviceProperties", borrow)]
    devices: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct DeviceRecord {
    id: i64,
    #[serde(rename = "totalGlobalMem")]
    bytes: u64,
}

/// Other events have other fields under these names, so they stay unparsed.
#[derive(Deserialize)]
#[serde(expecting = "an event")]
struct EventRecord<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    cat: Option<&'a RawValue>,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

/// The totals are as they stand after the event.
#[derive(Deserialize)]
struct MemoryRecord {
    #[serde(rename = "Bytes")]
    bytes: i64,
    #[serde(rename = "Addr")]
    address: Option<i128>,
    #[serde(rename = "Device Type", default)]
    device_type: i64,
    #[serde(rename = "Device Id", default)]
    device_id: i64,
    #[serde(rename = "Total Allocated")]
    allocated: Option<i64>,
    #[serde(rename = "Total Reserved")]
    reserved: Option<i64>,
}

struct MemoryEvent<'a> {
    time: f64,
    thread: ThreadId<'a>,
    is_refusal: bool,
    record: MemoryRecord,
}

/// Reads a trace made with `profile_memory=True`, as one recording for each device.
///
/// # Errors
/// For malformed JSON, or if there is no memory event.
pub fn parse_chrome_trace(text: &str) -> Result<Vec<Recording>, Error> {
    read(text).or_else(|error| {
        // Older PyTorch wrote names without escaping them, so Windows paths break the JSON.
        let is_unescaped = error.to_string().contains("invalid escape");
        if is_unescaped {
            read(&text.replace('\\', "/").replace("/\"", "\\\""))
        } else {
            Err(error)
        }
    })
}

fn bare(value: Option<&RawValue>) -> &str {
    value.map_or("", |value| value.get().trim_matches('"'))
}

fn read(text: &str) -> Result<Vec<Recording>, Error> {
    let trace = if text.trim_start().starts_with('[') {
        TraceRecord {
            events: json::parse(text)?,
            devices: None,
        }
    } else {
        json::parse(text)?
    };
    let mut spans = Spans::default();
    let mut events = Vec::new();
    for (position, event) in trace.events.into_iter().enumerate() {
        let thread = (bare(event.pid), bare(event.tid));
        let time = bare(event.ts).parse::<f64>().ok();
        let is_refusal = event.name == "[OutOfMemory]";
        if event.name == "[memory]" || is_refusal {
            let fault = |what| {
                Error::at(
                    format!("traceEvents[{position}]"),
                    format!("this memory event has no valid {what}; export the trace again"),
                )
            };
            let record = event
                .args
                .and_then(|args| serde_json::from_str(args.get()).ok());
            events.push(MemoryEvent {
                time: time.ok_or_else(|| fault("`ts`"))?,
                thread,
                is_refusal,
                record: record.ok_or_else(|| fault("`Bytes`, `Addr` and totals"))?,
            });
        } else if let (Some(start), Ok(duration)) = (time, bare(event.dur).parse::<f64>()) {
            spans.add(
                thread,
                bare(event.cat),
                &event.name,
                start,
                start + duration,
            );
        }
    }
    if events.is_empty() {
        return Err(Error::in_file(
            "this trace has no [memory] events; profile again with profile_memory=True. Ascend's profiler \
             writes them to operator_memory.csv beside trace_view.json: give that file, or its folder",
        ));
    }
    spans.sort();
    events.sort_by(|a, b| a.time.total_cmp(&b.time));

    let sizes: Vec<DeviceRecord> = serde_json::from_str(bare(trace.devices)).unwrap_or_default();
    let mut devices: BTreeMap<(i64, i64), Device> = BTreeMap::new();
    for event in &events {
        let MemoryRecord {
            device_type,
            device_id,
            ..
        } = event.record;
        let key = (device_type, if device_type == CPU { 0 } else { device_id });
        devices
            .entry(key)
            .or_insert_with(|| Device::new(device_type, device_id, &sizes))
            .add(event, &mut spans);
    }
    devices
        .into_values()
        .map(|device| device.finish(&spans))
        .collect()
}

/// A value of `c10::DeviceType`.
const CPU: i64 = 0;

struct Device {
    builder: RecordingBuilder,
    stacks: Stacks,
    by_address: HashMap<i128, usize>,
    /// For traces without addresses.
    by_size: HashMap<u64, Vec<usize>>,
    marked_steps: usize,
}

impl Device {
    fn new(device_type: i64, id: i64, sizes: &[DeviceRecord]) -> Self {
        let device = mem_trace::Device::of_torch_type(device_type, id);
        let kind = device.kind();
        let mut builder = RecordingBuilder::new(RecordingKind::ChromeTrace, device);
        builder.set_padding(kind.padding_bytes());
        if matches!(kind, DeviceKind::Cuda | DeviceKind::Npu) {
            builder.set_allocator(Allocator::Torch(Default::default()));
        }
        if kind == DeviceKind::Cuda
            && let Some(card) = sizes.iter().find(|card| card.id == id)
        {
            builder.set_device_bytes(card.bytes);
        }
        builder.omit(match kind {
            DeviceKind::Cpu => Omission::OnlyProfiledBlocks,
            _ => Omission::NoStreams,
        });
        Self {
            builder,
            stacks: Stacks::default(),
            by_address: HashMap::new(),
            by_size: HashMap::new(),
            marked_steps: 0,
        }
    }

    fn add<'a>(&mut self, event: &MemoryEvent<'a>, spans: &mut Spans<'a>) {
        let record = &event.record;
        let bytes = record.bytes.unsigned_abs();
        self.mark_steps(spans, event.time);
        let is_free = record.bytes < 0 && !event.is_refusal;
        // An address that is handed out again was freed, whether or not the trace saw it.
        let older = match record.address {
            _ if event.is_refusal || bytes == 0 => None,
            Some(address) => self.by_address.remove(&address),
            None if is_free => self.by_size.entry(bytes).or_default().pop(),
            None => None,
        };
        if let Some(older) = older {
            self.builder.free(older);
        }
        if !(is_free && older.is_some()) {
            let change = if event.is_refusal { 0 } else { record.bytes };
            match record.allocated {
                Some(after) => self
                    .builder
                    .match_total(after.saturating_sub(change).max(0) as u64),
                None => self.builder.omit(Omission::NoTotals),
            }
        }
        if is_free && older.is_none() {
            self.builder.free_unlisted(bytes);
        } else if !is_free && bytes > 0 {
            self.request(event, spans);
        }
        if let Some(reserved) = record.reserved {
            self.builder.note_reserved(reserved.max(0) as u64);
        }
    }

    fn request<'a>(&mut self, event: &MemoryEvent<'a>, spans: &mut Spans<'a>) {
        let bytes = event.record.bytes.unsigned_abs();
        let stack = spans.open_at(event.thread, event.time);
        let origin = self.stacks.origin(&stack, &spans.frames, &mut self.builder);
        let origin = origin.unwrap_or(RecordingBuilder::UNKNOWN);
        if event.is_refusal {
            return self.builder.refuse(bytes, 0, origin, None);
        }
        let index = self.builder.alloc(bytes, 0, origin);
        match event.record.address {
            Some(address) => _ = self.by_address.insert(address, index),
            None => self.by_size.entry(bytes).or_default().push(index),
        }
    }

    fn mark_steps(&mut self, spans: &Spans<'_>, until: f64) {
        while spans
            .steps
            .get(self.marked_steps)
            .is_some_and(|&start| start <= until)
        {
            self.builder.mark_step();
            self.marked_steps += 1;
        }
    }

    fn finish(mut self, spans: &Spans<'_>) -> Result<Recording, Error> {
        self.mark_steps(spans, f64::INFINITY);
        if spans.frames.iter().any(|it| matches!(it, Frame::Python(_))) {
            self.builder.omit(Omission::NoLines);
        }
        if !self.by_size.is_empty() {
            self.builder.omit(Omission::NoAddresses);
        }
        super::finish(self.builder, 0)
    }
}
