//! The `[memory]` events of a `torch.profiler` trace in Chrome's format.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use mem_reuse::Buffer;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::quoted;
use crate::{Error, json};

#[derive(Deserialize)]
#[serde(expecting = "a trace")]
struct TraceRecord<'a> {
    #[serde(rename = "traceEvents", borrow)]
    events: Vec<EventRecord<'a>>,
}

/// Other events have other fields under these names, so they stay unparsed.
#[derive(Deserialize)]
#[serde(expecting = "an event")]
struct EventRecord<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct MemoryRecord {
    #[serde(rename = "Bytes")]
    bytes: i64,
    #[serde(rename = "Addr")]
    address: i128,
    #[serde(rename = "Device Type", default)]
    device_type: i64,
    #[serde(rename = "Device Id", default)]
    device_id: i64,
}

/// The allocations in a trace, for each device.
#[derive(Clone, Debug)]
pub struct ProfilerTrace {
    devices: BTreeMap<String, Vec<Buffer>>,
}

impl ProfilerTrace {
    /// Reads a trace made with `profile_memory=True`.
    ///
    /// Time counts events. A free of something allocated before the trace began is left out, and what is never
    /// freed is freed after the last event, newest first.
    ///
    /// # Errors
    /// For malformed JSON, or if there is no memory event.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let events = if text.trim_start().starts_with('[') {
            json::parse(text)?
        } else {
            json::parse::<TraceRecord<'_>>(text)?.events
        };
        let mut by_device: BTreeMap<String, Vec<(f64, MemoryRecord)>> = BTreeMap::new();
        for (at, event) in events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.name == "[memory]")
        {
            let fault = |what| {
                Error::at(
                    format!("traceEvents[{at}]"),
                    format!("this memory event has no valid {what}; export the trace again"),
                )
            };
            let time = event
                .ts
                .and_then(|ts| ts.get().trim_matches('"').parse().ok())
                .ok_or_else(|| fault("`ts`"))?;
            let record: MemoryRecord = event
                .args
                .and_then(|args| serde_json::from_str(args.get()).ok())
                .ok_or_else(|| fault("`Bytes` and `Addr`"))?;
            let device = match record.device_type {
                0 => "cpu".to_owned(),
                1 => format!("cuda:{}", record.device_id),
                other => format!("type{other}:{}", record.device_id),
            };
            by_device.entry(device).or_default().push((time, record));
        }
        if by_device.is_empty() {
            return Err(Error::whole(
                "this trace has no [memory] events; profile again with profile_memory=True",
            ));
        }
        Ok(Self {
            devices: by_device
                .into_iter()
                .map(|(device, events)| (device, to_buffers(events)))
                .collect(),
        })
    }

    /// The allocations on `device`, such as `cpu` or `cuda:0`, and its name. Without a name: on the only
    /// accelerator, or the CPU if there is none.
    ///
    /// # Errors
    /// If there is no such device, or several accelerators to choose from.
    pub fn into_buffers(mut self, device: Option<&str>) -> Result<(String, Vec<Buffer>), Error> {
        let known = self.devices.keys().cloned().collect::<Vec<_>>().join(", ");
        if let Some(device) = device {
            let unknown = || {
                Error::whole(format!(
                    "it has no device {}; choose one of {known}",
                    quoted(device)
                ))
            };
            return self.devices.remove_entry(device).ok_or_else(unknown);
        }
        if self.devices.len() > 1 {
            self.devices.remove("cpu");
        }
        let only = self.devices.pop_first().filter(|_| self.devices.is_empty());
        only.ok_or_else(|| {
            Error::whole(format!(
                "it has several devices; choose one of {known} with --trace-device"
            ))
        })
    }
}

fn to_buffers(mut events: Vec<(f64, MemoryRecord)>) -> Vec<Buffer> {
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut blocks: Vec<(i64, Option<i64>, u64)> = Vec::new();
    let mut live = HashMap::new();
    let mut time = 0;
    for (_, event) in events.iter().filter(|(_, event)| event.bytes != 0) {
        // An address that is handed out again was freed, whether or not the trace saw it.
        if let Some(index) = live.remove(&event.address) {
            let block: &mut (_, _, _) = &mut blocks[index];
            block.1 = Some(time);
            time += 1;
        }
        if event.bytes > 0 {
            live.insert(event.address, blocks.len());
            blocks.push((time, None, event.bytes.unsigned_abs()));
            time += 1;
        }
    }
    for block in blocks.iter_mut().rev().filter(|block| block.1.is_none()) {
        block.1 = Some(time);
        time += 1;
    }
    let buffer = |(id, (lower, upper, size)): (usize, (i64, Option<i64>, u64))| {
        Buffer::new(id.to_string(), lower..upper.unwrap_or(time), size)
    };
    blocks.into_iter().enumerate().map(buffer).collect()
}
