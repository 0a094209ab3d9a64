//! `plan` for plain lifetimes.

use anyhow::{Result, anyhow, ensure};
use npumem::formats::write_lifetimes;
use npumem::report::Report;
use npumem::reuse::{self, Buffer, PackError};
use serde_json::Map;

use super::Job;
use super::summary::{Fullest, LISTED, Summary};
use crate::input::{Input, name};
use crate::output;
use crate::units::count;

pub(super) fn plan(job: &Job<'_>, input: Input) -> Result<Summary> {
    let (args, planning) = (job.args, &job.args.planning);
    args.model.refuse_unless_model(&input, job.path)?;
    ensure!(
        !planning.rules.needs_graph() && !planning.reorder && args.explain.is_empty(),
        "{}: it is {}, which has no kernels; of the rules only --profile and --no-reuse apply, and --explain does not",
        name(job.path),
        input.kind()
    );
    let mut loaded = input.into_buffers(job.path, args.trace_device.as_deref())?;
    loaded.apply(planning.rules.profile, job.path)?;
    let buffers = loaded.buffers();
    let apart: Option<Vec<Buffer>> = planning
        .no_reuse
        .then(|| buffers.iter().map(alive_throughout).collect());
    let packing = job
        .search(|search| reuse::pack(apart.as_deref().unwrap_or(buffers), search))
        .map_err(|error| {
            let culprits = match &error {
                PackError::Malformed { index, .. } | PackError::Overflow { index, .. } => {
                    std::slice::from_ref(index)
                }
                PackError::FixedOffsets(violation) => violation.buffers(),
                _ => &[],
            };
            anyhow!("{}: {error}", loaded.place(job.path, culprits))
        })?;

    let load = packing.max_load();
    let listed = |&(index, bytes): &(usize, u64)| {
        let (buffer, time) = (&buffers[index], buffers[index].lifetime());
        (
            buffer.name().to_owned(),
            bytes,
            format!("(alive {}..{})", time.start, time.end),
        )
    };
    let largest = load.alive().iter().take(LISTED).map(listed).collect();
    let fixed = buffers
        .iter()
        .filter(|buffer| buffer.fixed_offset().is_some())
        .count();
    let summary = Summary {
        proviso: (fixed > 0).then(|| "around the fixed offsets".into()),
        paragraphs: remarks(fixed, loaded.ignored_columns()),
        keys: Map::from_iter([
            ("fixed_offsets".into(), fixed.into()),
            ("ignored_columns".into(), loaded.ignored_columns().into()),
        ]),
        contents: format!(
            "{} buffers{}",
            count(buffers.len()),
            loaded
                .device
                .as_ref()
                .map_or(String::new(), |device| format!(" on {device}"))
        ),
        buffers: buffers.len(),
        peak: packing.peak_bytes(),
        lower_bound: packing.lower_bound_bytes(),
        no_reuse: packing.no_reuse_bytes(),
        fit: args.capacity.map(|capacity| packing.fit(capacity)),
        fullest: Fullest {
            time: load.time(),
            kernel: None,
            bytes: load.bytes(),
            buffers: load.alive().len(),
            largest,
        },
        ..Summary::default()
    };
    if let Some(path) = args.output.as_ref().filter(|_| summary.fits()) {
        output::write_file(path, |out| write_lifetimes(out, buffers, packing.offsets()))?;
    }
    if let Some(path) = &args.report {
        let report = Report::of_buffers(job.title(), buffers, packing.offsets())
            .lower_bound(packing.lower_bound_bytes());
        output::write_file(path, |out| {
            args.capacity
                .into_iter()
                .fold(report, Report::capacity)
                .write(out)
        })?;
    }
    Ok(summary)
}

fn remarks(fixed: usize, ignored_columns: &[String]) -> Vec<String> {
    let fixed = (fixed > 0).then(|| {
        format!(
            "Offsets that the input fixes: {}. To let them move, rename the column `offset` to `hint`.",
            count(fixed)
        )
    });
    let ignored = (!ignored_columns.is_empty())
        .then(|| format!("Columns ignored: `{}`.", ignored_columns.join("`, `")));
    fixed.into_iter().chain(ignored).collect()
}

fn alive_throughout(buffer: &Buffer) -> Buffer {
    let apart = Buffer::new(buffer.name(), 0..1, buffer.size()).with_alignment(buffer.alignment());
    buffer
        .fixed_offset()
        .into_iter()
        .fold(apart, Buffer::with_fixed_offset)
}
