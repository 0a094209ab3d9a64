//! The allocations that a `torch.profiler` trace lists, as plain lifetimes.

use mem_reuse::Buffer;

use crate::error::quoted;
use crate::{Error, Recording};

/// The allocations made during a trace, for each device.
///
/// **It leaves out what was allocated before the trace**, which is often most of the memory. To learn what a job
/// needs, use [`Recording::from_chrome_trace`].
#[derive(Clone, Debug)]
pub struct ProfilerTrace {
    devices: Vec<Recording>,
}

impl ProfilerTrace {
    /// Reads a trace made with `profile_memory=True`.
    ///
    /// # Errors
    /// For malformed JSON, or if there is no memory event.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Recording::from_chrome_trace(text).map(|devices| Self { devices })
    }

    /// The allocations on `device`, such as `cpu` or `cuda:0`, and its name. Without a name: on the only
    /// accelerator, or the CPU if there is none.
    ///
    /// Time counts their allocations and frees. What is never freed is freed at the end, newest first.
    ///
    /// # Errors
    /// If there is no such device, or several accelerators to choose from.
    pub fn into_buffers(mut self, device: Option<&str>) -> Result<(String, Vec<Buffer>), Error> {
        let known = Vec::from_iter(self.devices.iter().map(Recording::device)).join(", ");
        match device {
            Some(device) => self.devices.retain(|found| found.is_of_device(device)),
            None if self.devices.len() > 1 => self.devices.retain(|found| found.device() != "cpu"),
            None => {}
        }
        match (&self.devices[..], device) {
            ([only], _) => Ok((only.device().to_owned(), listed_buffers(only))),
            (_, Some(device)) => Err(Error::in_file(format!(
                "it has no device {}; choose one of {known}",
                quoted(device)
            ))),
            (_, None) => Err(Error::in_file(format!(
                "it has several devices; choose one of {known} with --trace-device"
            ))),
        }
    }
}

fn listed_buffers(recording: &Recording) -> Vec<Buffer> {
    let listed = || {
        recording
            .allocations()
            .iter()
            .filter(|block| block.number.is_some())
    };
    let end = recording.end();
    let span = |born: i64, freed: i64| [born, if freed == end { 2 * end - born } else { freed }];
    let mut times: Vec<i64> = listed()
        .flat_map(|block| span(block.allocated_at, block.reusable_at))
        .collect();
    times.sort_unstable();
    let rank = |time| times.partition_point(|&earlier| earlier < time) as i64;
    let mut buffers = Vec::new();
    for (number, block) in listed().enumerate() {
        let [lower, upper] = span(block.allocated_at, block.reusable_at).map(rank);
        buffers.push(Buffer::new(number.to_string(), lower..upper, block.bytes));
    }
    buffers
}
