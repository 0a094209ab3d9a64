//! From the bytes of a pool's file to a recording.

use super::wire::{Entry, MAGIC, Reader, Stop, VERSION};
use crate::builder::RecordingBuilder;
use crate::error::{Result, TraceError};
use crate::events::Assembler;
use crate::facts::{Device, DeviceKind};
use crate::omission::Omission;
use crate::recording::Recording;

pub(super) fn recording(bytes: &[u8]) -> Result<Recording> {
    let Some(&[version, ref body @ ..]) = bytes.strip_prefix(MAGIC) else {
        return Err(TraceError::NotARecording);
    };
    if !(1..=VERSION).contains(&version) {
        return Err(TraceError::Version {
            found: version,
            known: VERSION,
        });
    }
    let mut reader = Reader {
        rest: body,
        blocks: 0,
    };
    let mut assembler = Assembler::new();
    loop {
        let offset = bytes.len() - reader.rest.len();
        let damaged = |problem| TraceError::Damaged { offset, problem };
        match reader.entry() {
            Ok(entry) => add(entry, &mut assembler).map_err(damaged)?,
            Err(Stop::Damaged(problem)) => return Err(damaged(problem)),
            Err(Stop::OutOfBytes) => break assembler.builder.omit(Omission::CutShort),
            Err(Stop::EndMark) => break,
        }
    }
    let mut builder = assembler.builder;
    if version == 1 && is_padded_as_on_npu(&builder) {
        builder.set_device(Device::new(DeviceKind::Npu, 0));
        builder.set_padding(DeviceKind::Npu.padding_bytes());
    }
    let mut recording = builder.finish()?;
    if let Some(dropped) = &mut recording.dropped {
        dropped.end = dropped.end.min(recording.end);
    }
    Ok(recording)
}

fn add(entry: Entry, assembler: &mut Assembler) -> Result<(), &'static str> {
    let builder = &mut assembler.builder;
    let next = builder.now() + 1;
    match entry {
        Entry::Event(_, origin) if origin >= builder.recording.origins.len() => {
            return Err("it names an owner that is not in the file");
        }
        Entry::Event(event, origin) => {
            let added = assembler.add(event, origin);
            return added.or(Err("it names a block that is not live"));
        }
        Entry::Origin(origin) => _ = builder.add_origin(*origin),
        Entry::Device(device, padding) => {
            builder.set_device(device);
            builder.set_padding(padding);
        }
        Entry::Process(process) => builder.recording.process = Some(process),
        Entry::EarlierBytes(bytes) => builder.omit(Omission::EarlierTensors { bytes }),
        Entry::BeginBridge { dropped_events } => {
            if builder.recording.dropped.replace(next..i64::MAX).is_some() {
                return Err("events are dropped in two places");
            }
            builder.omit(Omission::EventsDropped {
                events: dropped_events,
            });
        }
        Entry::EndBridge => {
            let dropped = builder.recording.dropped.as_mut();
            dropped.ok_or("no dropped events end here")?.end = next;
        }
    }
    Ok(())
}

/// Version 1 does not name its device. Most bytes of any job are in tensors of a round size, and Ascend's padding
/// leaves none of those round.
fn is_padded_as_on_npu(builder: &RecordingBuilder) -> bool {
    const ROUND: u64 = 512;
    let padding = DeviceKind::Npu.padding_bytes();
    let sizes = || builder.allocations().iter().map(|block| block.bytes);
    let padded = sizes().filter(|size| size % ROUND == padding);
    sizes().all(|size| size > padding)
        && padded.fold(0, u64::saturating_add) > sizes().fold(0, u64::saturating_add) / 2
}
