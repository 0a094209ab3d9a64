//! `npumem dump scan`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::{BadValue, Finding, Origin, Overflow, ScanReport, scan};
use npumem::dump::read::six_digits;
use serde_json::{Value, json};

use super::{Answer, Reading, counted, listed, merged, overflow_json, place_json, print, real};
use crate::output::Printer;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It reads tensors, or statistic.csv alone. The exit status is 1 if it finds a bad value or an overflow record.

Examples:
  npumem dump scan /data/dump
  npumem dump scan /data/dump --ignore MaskedFill --allow saturated")]
pub(super) struct Args {
    /// A folder at any level of a dump, or one file.
    input: PathBuf,
    /// Take the bad values of kernels whose name or type contains this as deliberate; repeatable.
    /// `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    ignore: Vec<String>,
    /// Take this kind of value as ordinary everywhere; repeatable.
    #[arg(long, value_enum, value_name = "KIND", allow_hyphen_values = true)]
    allow: Vec<Kind>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Nan,
    #[value(name = "+inf")]
    PositiveInfinity,
    #[value(name = "-inf")]
    NegativeInfinity,
    Saturated,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let options = args
        .allow
        .iter()
        .fold(args.reading.options(&args.ignore)?, |options, kind| {
            options.allow(match kind {
                Kind::Nan => BadValue::Nan,
                Kind::PositiveInfinity => BadValue::PositiveInfinity,
                Kind::NegativeInfinity => BadValue::NegativeInfinity,
                Kind::Saturated => BadValue::Saturated,
            })
        });
    let report = scan(&args.input, &options)?;
    drop(options);

    let clean = report.finding.is_none() && report.overflows.is_empty();
    let mut lines = report.finding.as_ref().map_or_else(
        || vec!["no NaN, infinity or saturated float16 value".into()],
        explain,
    );
    lines.extend(listed(
        "overflow",
        &report
            .overflows
            .iter()
            .map(overflow_text)
            .collect::<Vec<_>>(),
    ));
    lines.push(tally(&report));
    let overflows = report.overflows.iter().map(|overflow| {
        let kernel = overflow.kernel.as_ref().map(|kernel| &kernel.name);
        merged(
            overflow_json(&overflow.record),
            json!({ "step": overflow.step, "kernel": kernel }),
        )
    });
    let json = json!({
        "clean": clean, "first": report.finding.as_ref().map(finding_json), "overflows": overflows.collect::<Vec<_>>(),
        "kernels": report.kernels, "tensors": report.tensors,
        "unchecked": report.unchecked, "passed_over": report.passed_over,
    });
    print(
        printer,
        lines,
        json,
        &report.skipped,
        &report.unmatched_patterns,
    )?;
    Ok(clean.into())
}

fn explain(finding: &Finding) -> Vec<String> {
    let Finding { place, desc, .. } = finding;
    let amount = |kind: BadValue| {
        finding.statistics.map_or(kind.to_string(), |all| {
            format!("{} {kind}", kind.count_in(&all))
        })
    };
    let amounts = finding
        .kinds
        .iter()
        .map(amount)
        .collect::<Vec<_>>()
        .join(", ");
    let shape = if desc.host_shape().is_empty() {
        desc.shape()
    } else {
        desc.host_shape()
    };
    let first = match &finding.element {
        Some((index, value)) => format!("the first is {} at index {index:?}", six_digits(*value)),
        None => "the dump has statistics only, so no index".into(),
    };
    let origin = match finding.origin {
        Origin::Kernel => "this kernel made it: its inputs have no such value",
        Origin::GraphInput => {
            "it arrives in a graph input or a weight, or from a kernel or step that was not dumped"
        }
        _ => {
            "this kernel made it, unless it came in an input that the dump lacks or the kernel wrote over"
        }
    };
    vec![
        format!("first bad tensor: {place}"),
        format!("  {} {shape:?} holds {amounts}; {first}", desc.data_type()),
        format!("  {origin}"),
        format!("  {}", place.path.display()),
        format!(
            "  if it is deliberate, such as a mask, pass --ignore {}",
            only(&place.launch.name)
        ),
    ]
}

/// A pattern for this kernel and no other, quoted for a shell.
fn only(name: &str) -> String {
    let escaped = |letter: char| match letter {
        '\'' => r"\x27".into(),
        _ if r"\.+*?()|[]{}^$".contains(letter) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    format!(
        "'name-regex({})'",
        name.chars().map(escaped).collect::<String>()
    )
}

fn finding_json(finding: &Finding) -> Value {
    let origin = match finding.origin {
        Origin::Kernel => "kernel",
        Origin::GraphInput => "graph_input",
        _ => "kernel_or_its_inputs",
    };
    let kinds: Vec<_> = finding.kinds.iter().map(|kind| kind.to_string()).collect();
    let count = finding.statistics.map(|all| {
        finding
            .kinds
            .iter()
            .map(|kind| kind.count_in(&all))
            .sum::<u64>()
    });
    let (index, value) = finding
        .element
        .as_ref()
        .map(|(index, value)| (index, real(*value)))
        .unzip();
    let rest = json!({
        "origin": origin, "dtype": finding.desc.data_type().to_string(),
        "kinds": kinds, "count": count, "index": index, "value": value,
    });
    merged(place_json(&finding.place), rest)
}

fn overflow_text(overflow: &Overflow) -> String {
    let kernel = overflow.kernel.as_ref().map(|kernel| format!("{kernel}, "));
    let step = overflow.step.map(|step| format!("step {step}, "));
    format!(
        "{}{}{}",
        kernel.unwrap_or_default(),
        step.unwrap_or_default(),
        overflow.record
    )
}

fn tally(report: &ScanReport) -> String {
    let mut text = format!(
        "checked {} of {}",
        counted(report.tensors, "tensor"),
        counted(report.kernels, "kernel")
    );
    if report.passed_over > 0 {
        text += &format!(
            "; passed over {} with deliberate values",
            counted(report.passed_over, "kernel")
        );
    }
    if report.unchecked > 0 {
        text += &format!(
            "; could not check {}, for their type or for want of figures",
            counted(report.unchecked, "tensor")
        );
    }
    text
}
