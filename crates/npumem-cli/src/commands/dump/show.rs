//! `npumem dump show`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use npumem::dump::Statistics;
use npumem::dump::analysis::BadValues;
use npumem::dump::read::{DumpFile, Figures, FileKind, KernelDump, StoredTensor, six_digits};
use serde_json::{Map, Value, json};

use super::{Answer, launch_json, merged, overflow_json, real};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem dump show Add.Default_Add-op1.3.7.1700000000000000
  npumem dump show rank_0/Net/0/7/statistic.csv --json")]
pub(super) struct Args {
    /// A device's dump file, a .npy file or a table of statistics.
    file: PathBuf,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let path = args.file.display();
    ensure!(
        !args.file.is_dir(),
        "{path} is a folder; name one file, or use `npumem dump scan`"
    );
    let file = DumpFile::open(&args.file)?;
    let (kind, title) = match file.kind {
        FileKind::Npy => ("npy", "a NumPy array"),
        FileKind::Statistics => ("statistics", "a table of statistics"),
        _ => ("device", "an Ascend dump file"),
    };
    let mut lines = vec![format!("{path}: {title}")];
    let kernels = file
        .kernels
        .iter()
        .map(|kernel| describe_kernel(kernel, &mut lines))
        .collect::<Result<Vec<_>>>()?;
    printer.print(
        &lines.join("\n"),
        &json!({ "kind": kind, "kernels": kernels }),
    )?;
    Ok(Answer::Yes)
}

fn describe_kernel(kernel: &KernelDump, lines: &mut Vec<String>) -> Result<Value> {
    let launch = &kernel.launch;
    let mut title = vec![launch.to_string()];
    title.extend(launch.task.map(|task| format!("task {task}")));
    title.extend(launch.stream.map(|stream| format!("stream {stream}")));
    // The formatter stops at the year 9999.
    if (1..253_402_300_800_000_000).contains(&launch.time) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(launch.time);
        title.push(humantime::format_rfc3339_micros(time).to_string());
    }
    lines.push(title.join(", "));
    lines.extend(
        kernel
            .attributes
            .iter()
            .map(|(name, value)| format!("  {name} = {value}")),
    );
    for record in &kernel.overflows {
        let details: Vec<_> = record
            .details
            .iter()
            .map(|(name, value)| format!("{name} {value:#x}"))
            .collect();
        lines.extend([format!("  {record}"), format!("    {}", details.join(", "))]);
    }
    if kernel.tensors.is_empty() && kernel.overflows.is_empty() {
        lines.push("  no tensors, and no overflow".into());
    }
    let tensors = kernel
        .tensors
        .iter()
        .map(|tensor| describe_tensor(tensor, lines))
        .collect::<Result<Vec<_>>>()?;
    let attributes: Map<_, _> = kernel
        .attributes
        .iter()
        .map(|(name, value)| (name.clone(), value.clone().into()))
        .collect();
    let overflows: Vec<_> = kernel.overflows.iter().map(overflow_json).collect();
    Ok(merged(
        launch_json(launch),
        json!({ "attributes": attributes, "tensors": tensors, "overflows": overflows }),
    ))
}

fn describe_tensor(tensor: &StoredTensor, lines: &mut Vec<String>) -> Result<Value> {
    let (slot, desc) = (tensor.slot(), tensor.desc());
    let mut title = format!(
        "  {slot}: {} {} {:?}",
        desc.data_type(),
        desc.format(),
        desc.shape()
    );
    if !desc.host_shape().is_empty() && desc.host_shape() != desc.shape() {
        title += &format!(", on the host {:?}", desc.host_shape());
    }
    let overwritten = if tensor.is_overwritten() {
        ", as the kernel left it after writing over it"
    } else {
        ""
    };
    lines.push(format!("{title}, {} bytes{overwritten}", tensor.bytes()));

    let statistics = tensor.statistics()?;
    let figures = tensor
        .figures()
        .cloned()
        .or(statistics.as_ref().map(Figures::from))
        .unwrap_or_default();
    let reals = [
        ("min", figures.min),
        ("max", figures.max),
        ("mean", figures.mean),
        ("l2norm", figures.l2_norm),
    ];
    let reals = reals
        .into_iter()
        .filter_map(|(name, value)| Some((name, six_digits(value?), real(value?))));
    let of_values = |count: fn(&Statistics) -> u64| statistics.as_ref().map(count);
    let counts = [
        ("count", of_values(|counted| counted.count)),
        ("zero", of_values(Statistics::zero)),
        ("nan", figures.nan),
        ("positive_inf", figures.positive_infinity),
        ("negative_inf", figures.negative_infinity),
        ("saturated", of_values(|counted| counted.saturated)),
    ];
    let counts = counts
        .into_iter()
        .filter_map(|(name, count)| Some((name, count?.to_string(), count?.into())));
    let hash = figures.hash.map(|hash| ("hash", hash.clone(), hash.into()));
    let all: Vec<(&str, String, Value)> = reals.chain(counts).chain(hash).collect();

    let words: Vec<_> = all
        .iter()
        .map(|(name, text, _)| format!("{name} {text}"))
        .collect();
    lines.push(format!(
        "    {}",
        if words.is_empty() {
            "no statistics for this type".into()
        } else {
            words.join(", ")
        }
    ));
    let has_bad_values = statistics.filter(|counted| !BadValues::counted(counted).is_empty());
    if let Some((least, greatest)) = has_bad_values.and_then(|counted| counted.finite_range()) {
        lines.push(format!(
            "    finite values from {} to {}",
            six_digits(least),
            six_digits(greatest)
        ));
    }
    Ok(json!({
        "io": slot.io.name(), "slot": slot.index, "dtype": desc.data_type().to_string(),
        "format": desc.format().to_string(), "shape": desc.shape(), "host_shape": desc.host_shape(),
        "bytes": tensor.bytes(), "overwritten": tensor.is_overwritten(),
        "statistics": all.into_iter().map(|(name, _, value)| (name.into(), value)).collect::<Map<_, _>>(),
    }))
}
