//! `npumem replay`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mem_sim::replay::{Options, Replay, TorchPolicy, Usage, replay};
use npumem::report::Report;
use npumem::reuse::Buffer;
use serde_json::json;

use super::Answer;
use crate::input::{self, name};
use crate::output::{self, Printer};
use crate::units::{count, parse_size, rough_size, size};

/// The allocators that the pool is compared with, each with its JSON key and its label.
const MODELS: [(TorchPolicy, &str, &str); 3] = [
    (
        TorchPolicy::Cuda,
        "pytorch_model",
        "PyTorch's policy (a model)",
    ),
    (
        TorchPolicy::Npu,
        "torch_npu_model",
        "torch_npu's policy (a model)",
    ),
    (
        TorchPolicy::NpuExpandable,
        "torch_npu_expandable_model",
        "  with expandable segments",
    ),
];

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem replay trace.csv.gz --capacity 30GiB --report replay.html
  npumem replay profile.json --no-virtual-memory --snapshot memory.pickle")]
pub(crate) struct Args {
    /// A lifetime CSV or a torch.profiler trace.
    trace: PathBuf,
    /// The memory that the pool may use. [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// A device that cannot map pages.
    #[arg(long)]
    no_virtual_memory: bool,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a snapshot for PyTorch's memory viewer.
    #[arg(long, value_name = "FILE.pickle")]
    snapshot: Option<PathBuf>,
    /// The device to read from a profiler trace, such as cuda:0.
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<String>,
    #[command(flatten)]
    text: input::TextArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let files = || [&args.report, &args.snapshot].into_iter().flatten();
    ensure!(
        !files().any(|file| output::is_stdout(file)),
        "the summary uses standard output; name a file for --report and --snapshot"
    );
    output::check_writable(files(), &args.trace)?;
    let loaded = input::read(&args.trace, args.text.encoding)?
        .into_buffers(&args.trace, args.trace_device.as_deref())?;
    let buffers = loaded.buffers();
    let options = Options::new()
        .capacity(args.capacity)
        .virtual_memory(!args.no_virtual_memory);
    let ours = replay(buffers, &options).with_context(|| name(&args.trace))?;
    let models = MODELS.map(|(policy, ..)| policy.model(buffers, args.capacity));
    if let Some(path) = &args.report {
        output::write_file(path, |out| picture(args, buffers, &ours).write(out))?;
    }
    if let Some(path) = &args.snapshot {
        output::write_file(path, |out| ours.snapshot(buffers).write(out))?;
    }

    let usage = |usage: Usage| json!({ "peak_reserved_bytes": usage.peak_reserved_bytes, "driver_calls": usage.driver_calls, "fits": usage.failed_at.is_none() });
    let mut json = usage(ours.usage);
    json["device"] = "mock".into();
    json["virtual_memory"] = (!args.no_virtual_memory).into();
    json["peak_live_bytes"] = ours.peak_live_bytes.into();
    for ((_, key, _), model) in MODELS.into_iter().zip(models) {
        json[key] = usage(model);
    }
    if let Some(index) = ours.usage.failed_at {
        let diagnosis = ours.out_of_memory.as_ref().map(ToString::to_string);
        json["failure"] = json!({ "buffer": buffers[index].name(), "time": buffers[index].lifetime().start, "diagnosis": diagnosis });
    }
    printer.print(&text(args, buffers, &ours, &models), &json)?;
    Ok(ours.usage.failed_at.is_none().into())
}

fn text(args: &Args, buffers: &[Buffer], ours: &Replay, models: &[Usage]) -> String {
    let memory = if args.no_virtual_memory {
        "without"
    } else {
        "with"
    };
    let mut lines = vec![format!(
        "{}: {} buffers, on the mock device {memory} virtual memory\n",
        name(&args.trace),
        count(buffers.len())
    )];
    lines.push(format!("Peak live  {}", size(ours.peak_live_bytes)));
    lines.extend(
        args.capacity
            .map(|capacity| format!("Capacity   {}", size(capacity))),
    );
    lines.push(format!(
        "\n{:<28}{:>15}{:>11}{:>14}",
        "", "peak reserved", "over live", "driver calls"
    ));
    let modelled = MODELS
        .iter()
        .zip(models)
        .map(|((.., label), usage)| (*label, *usage));
    for (label, usage) in [("npumem's pool", ours.usage)].into_iter().chain(modelled) {
        let ratio = match usage.failed_at {
            None if ours.peak_live_bytes == 0 => "-".into(),
            None => format!(
                "{:.3}",
                usage.peak_reserved_bytes as f64 / ours.peak_live_bytes as f64
            ),
            Some(_) => "fails".into(),
        };
        lines.push(format!(
            "{label:<28}{:>15}{ratio:>11}{:>14}",
            rough_size(usage.peak_reserved_bytes),
            count(usage.driver_calls)
        ));
    }
    match ours.usage.failed_at.map(|index| &buffers[index]) {
        Some(buffer) => lines.push(format!(
            "\nDoes not fit: buffer `{}` fails at time {}.",
            buffer.name(),
            buffer.lifetime().start
        )),
        None => lines.extend(args.capacity.map(|_| "\nFits.".into())),
    }
    lines.extend(ours.out_of_memory.as_ref().map(ToString::to_string));
    lines.join("\n")
}

fn picture(args: &Args, buffers: &[Buffer], replay: &Replay) -> Report {
    let failure = replay.usage.failed_at.map(|index| &buffers[index]);
    let end = failure.map_or(i64::MAX, |buffer| buffer.lifetime().start + 1);
    let placed = buffers
        .iter()
        .zip(&replay.offsets)
        .filter_map(|(buffer, &offset)| {
            Some((
                Buffer::new(
                    buffer.name(),
                    buffer.lifetime().start..buffer.lifetime().end.min(end),
                    buffer.size(),
                ),
                offset?,
            ))
        });
    let (placed, offsets): (Vec<Buffer>, Vec<u64>) = placed.unzip();
    let mut report = Report::of_buffers(
        name(args.trace.file_name().map_or(&args.trace, Path::new)),
        &placed,
        &offsets,
    )
    .lower_bound(replay.peak_live_bytes)
    .fact(
        "Peak reserved",
        rough_size(replay.usage.peak_reserved_bytes),
    )
    .note("Replayed through the pool on the mock device.");
    if !args.no_virtual_memory {
        report = report.note("Addresses are virtual, so a hole need not hold memory.");
    }
    if let Some(buffer) = failure {
        report = report.note(format!(
            "It ends where buffer {} could not be allocated.",
            buffer.name()
        ));
    }
    if let Some(capacity) = args.capacity {
        report = report.capacity(capacity);
    }
    report
}
