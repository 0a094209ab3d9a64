//! Plain lifetimes, from a CSV or from one device of a recording.

use std::borrow::Cow;
use std::sync::OnceLock;

use mem_formats::Lifetimes;
use mem_reuse::{Buffer, Profile};
use mem_trace::{DeviceKind, Recording, RecordingKind, Refusal};
use serde::Serialize;

use super::{Content, Input};
use crate::error::{AnalysisError, InFile, Result};
use crate::note::{Note, Setting};

#[derive(Debug, Default)]
pub(crate) struct LoadedBuffers {
    pub(crate) file: String,
    lifetimes: Option<Lifetimes>,
    pub(crate) recording: Option<Recording>,
    pub(crate) other_devices: Vec<OtherDevice>,
    /// What replaces the file's own buffers: padded ones, or a recording's allocations and then its refusals.
    /// Those are made when they are first asked for, as their names are larger than the recording.
    derived: OnceLock<Vec<Buffer>>,
    has_refusals: bool,
}

/// A device that an answer is not about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OtherDevice {
    /// Its name.
    pub device: String,
    /// The most that was live on it.
    pub peak_live_bytes: u64,
    /// Whether it ran out of memory.
    pub ran_out_of_memory: bool,
}

impl OtherDevice {
    fn of(recording: &Recording) -> Self {
        Self {
            device: recording.device().into(),
            peak_live_bytes: recording.peak().1,
            ran_out_of_memory: recording.fatal_refusal().is_some(),
        }
    }
}

pub(crate) fn kind_name(recording: &Recording) -> &'static str {
    match recording.kind() {
        RecordingKind::Snapshot => "a memory snapshot",
        RecordingKind::AscendProfile => "an Ascend profile",
        RecordingKind::ChromeTrace => "a profiler trace",
        RecordingKind::DryRun => "a dry run",
        _ => "a pool's recording",
    }
}

impl Input {
    /// What a lifetime CSV or a recording allocates. Of several devices, `device` picks one by its name or its
    /// number; by default it is one that ran out of memory, or else the fullest.
    ///
    /// # Errors
    /// For any other input, or if it has several devices and not that one.
    pub fn into_recording(self, device: Option<&str>) -> Result<Recording> {
        let file = self.name();
        let device = device.filter(|_| self.has_several_devices());
        match self.content {
            Content::Recordings(mut devices) => choose(&devices, device)
                .map(|chosen| devices.swap_remove(chosen))
                .map_err(|problem| AnalysisError::option(&file, problem)),
            _ => Ok(self.into_buffers(None)?.to_recording()?.into_owned()),
        }
    }

    /// `device` picks from a recording.
    pub(crate) fn into_buffers(self, device: Option<&str>) -> Result<LoadedBuffers> {
        let file = self.name();
        match self.content {
            Content::Lifetimes(_) if device.is_some() => Err(self.wrong(Note::with(
                "it has no devices to choose from",
                [Setting::any("trace_device")],
            ))),
            Content::Lifetimes(lifetimes) => Ok(LoadedBuffers {
                file,
                lifetimes: Some(lifetimes),
                ..Default::default()
            }),
            Content::Recordings(mut devices) => {
                let recording = devices.remove(
                    choose(&devices, device)
                        .map_err(|problem| AnalysisError::option(&file, problem))?,
                );
                Ok(LoadedBuffers {
                    file,
                    recording: Some(recording),
                    other_devices: devices.iter().map(OtherDevice::of).collect(),
                    ..Default::default()
                })
            }
            _ => Err(self.wrong("give a lifetime CSV, a memory snapshot or a profile")),
        }
    }
}

/// Without a name: an accelerator before the CPU, then one that ran out of memory, then the fullest.
pub(super) fn choose(devices: &[Recording], name: Option<&str>) -> Result<usize, String> {
    let Some(name) = name.map(str::to_lowercase) else {
        let rank = |&index: &usize| {
            let device = &devices[index];
            (
                device.device_kind() != DeviceKind::Cpu,
                device.fatal_refusal().is_some(),
                device.peak().1,
            )
        };
        return (0..devices.len())
            .rev()
            .max_by_key(rank)
            .ok_or_else(|| "it has no device; record it again".into());
    };
    let number = name.rsplit(':').next().unwrap_or_default();
    let is_named = |device: &Recording| match device.device().split_once(':') {
        // A snapshot may not show the type of its devices.
        Some((kind, found)) if kind == "device" || number == name => found == number,
        _ => device.is_of_device(&name),
    };
    devices.iter().position(is_named).ok_or_else(|| {
        let known = Vec::from_iter(devices.iter().map(Recording::device)).join(", ");
        format!("it has no device `{name}`; choose one of {known}")
    })
}

/// It is named by its owner and its number in the file. One that is only inferred has a `b` before its number.
fn allocation(recording: &Recording, index: usize) -> Buffer {
    let block = &recording.allocations()[index];
    let owner = &recording.origins()[block.origin].name;
    let name = match block.number() {
        Some(number) => format!("{owner} #{number}"),
        None => format!("{owner} #b{index}"),
    };
    let life = block.allocated_at..block.reusable_at;
    Buffer::new(name.replace(char::is_control, " "), life, block.bytes)
}

/// Plans of the first release name a trace's buffers by their number alone.
pub(crate) fn legacy_name(name: &str) -> Option<&str> {
    name.rsplit_once(" #").map(|(_, number)| number)
}

impl LoadedBuffers {
    pub(crate) fn buffers(&self) -> &[Buffer] {
        if let Some(recording) = &self.recording {
            return self.derived.get_or_init(|| {
                let blocks = (0..recording.allocations().len()).map(|it| allocation(recording, it));
                blocks.chain(self.refusals()).collect()
            });
        }
        let own = self.lifetimes.as_ref().map(Lifetimes::buffers);
        let derived = self.derived.get().map(Vec::as_slice);
        derived.or(own).unwrap_or_default()
    }

    /// How many buffers there are, without making them.
    pub(crate) fn count(&self) -> usize {
        match &self.recording {
            Some(recording) => recording.allocations().len() + self.refusals().count(),
            None => self.buffers().len(),
        }
    }

    /// The name of an allocation's buffer.
    pub(crate) fn name(&self, index: usize) -> String {
        match &self.recording {
            Some(recording) => allocation(recording, index).name().into(),
            None => self.buffers()[index].name().into(),
        }
    }

    /// The buffers that follow a recording's allocations.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = Buffer> {
        let recording = self.recording.iter().filter(|_| self.has_refusals);
        let refusals = recording.flat_map(Recording::refusals).enumerate();
        let fatal = refusals.filter(|(_, it)| !it.was_survived);
        fatal.map(|(number, &Refusal { time, bytes, .. })| {
            Buffer::new(format!("refused request #r{number}"), time..time + 1, bytes)
        })
    }

    /// Its allocations are its buffers, in the same order.
    pub(crate) fn to_recording(&self) -> Result<Cow<'_, Recording>> {
        self.to_recording_with(Buffer::name)
    }

    /// `owner` names the owner of a CSV's buffer.
    pub(crate) fn to_recording_with(
        &self,
        owner: fn(&Buffer) -> &str,
    ) -> Result<Cow<'_, Recording>> {
        if let Some(recording) = &self.recording {
            return Ok(Cow::Borrowed(recording));
        }
        let lifetimes = (self.buffers().iter()).map(|it| (owner(it), it.lifetime(), it.size()));
        let recording = Recording::from_lifetimes(lifetimes);
        recording.map(Cow::Owned).in_file(&self.file)
    }

    pub(crate) fn ignored_columns(&self) -> &[String] {
        self.lifetimes
            .as_ref()
            .map_or(&[], Lifetimes::ignored_columns)
    }

    /// Adds each request that the job died of, alive for its instant.
    pub(crate) fn add_refusals(&mut self) {
        self.has_refusals = true;
        self.derived.take();
    }

    /// Names the file and, if they are known, the rows of these buffers.
    pub(crate) fn place(&self, indices: &[usize]) -> String {
        let row = |&index: &usize| Some(self.lifetimes.as_ref()?.row(index)?.to_string());
        match &indices.iter().filter_map(row).collect::<Vec<_>>()[..] {
            [] => self.file.clone(),
            [row] => format!("{}: row {row}", self.file),
            rows => format!("{}: rows {}", self.file, rows.join(" and ")),
        }
    }

    /// Pads and aligns the buffers as `profile` says.
    pub(crate) fn apply(&mut self, profile: Option<Profile>) -> Result<()> {
        let Some(profile) = profile.filter(|&profile| profile != Profile::Exact) else {
            return Ok(());
        };
        let pad = |(index, buffer): (usize, &Buffer)| {
            buffer.clone().padded(profile).ok_or_else(|| {
                let problem = format!(
                    "padding buffer `{}` passes 2^64; check its size and alignment",
                    buffer.name()
                );
                AnalysisError::content(self.place(&[index]), problem)
            })
        };
        let padded = self.buffers().iter().enumerate().map(pad);
        self.derived = padded.collect::<Result<Vec<_>>>()?.into();
        Ok(())
    }
}
