//! `npumem dump diff`.

use std::path::PathBuf;

use anyhow::Result;
use npumem::dump::analysis::{Difference, Divergence, diff};
use npumem::dump::read::six_digits;
use serde_json::{Value, json};

use super::{Answer, Reading, counted, merged, place_json, print, real};
use crate::output::Printer;

/// How many divergences the text lists after the first.
const LATER_SHOWN: usize = 4;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is 1 if the runs differ.

Examples:
  npumem dump diff bad_run good_run
  npumem dump diff float16_run float32_run --rtol 1e-2 --atol 1e-3 --ignore Dropout")]
pub(super) struct Args {
    /// One run: a folder at any level of a dump, or one file.
    a: PathBuf,
    /// The run to compare it with, which is the reference for relative errors.
    b: PathBuf,
    /// Values agree if |a - b| <= ATOL + RTOL * |b|.
    #[arg(long, default_value = "1e-5", value_parser = tolerance, allow_negative_numbers = true)]
    rtol: f64,
    /// See --rtol.
    #[arg(long, default_value = "1e-8", value_parser = tolerance, allow_negative_numbers = true)]
    atol: f64,
    /// Leave out kernels whose name or type contains this; repeatable. `name-regex(...)` must match the whole name.
    #[arg(long, value_name = "KERNEL")]
    ignore: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value))
        .ok_or("give a number of 0 or more, like 1e-3")
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let report = diff(
        &args.a,
        &args.b,
        &args
            .reading
            .options(&args.ignore)?
            .tolerance(args.rtol, args.atol),
    )?;
    let mut lines = Vec::new();
    if let Some((first, later)) = report.divergences.split_first() {
        lines.extend([
            format!("first divergence: {}", first.place),
            format!("  {}", first.difference),
        ]);
        if let Difference::Values(errors) = &first.difference {
            let (index, (a, b)) = (&errors.first_index, errors.first_values);
            let values = match (six_digits(a), six_digits(b)) {
                (short_a, short_b) if short_a != short_b => format!("{short_a} and {short_b}"),
                (short, _) if a == b => format!("both near {short}"),
                _ => format!("{a} and {b}"),
            };
            lines.push(format!("  the first is at index {index:?}: {values}"));
        }
        lines.extend(
            [&first.place.path, &first.other_path].map(|path| format!("  {}", path.display())),
        );
        lines.extend(
            later
                .iter()
                .take(LATER_SHOWN)
                .map(|next| format!("then {}: {}", next.place, next.difference)),
        );
    }
    let tolerance = format!(
        "rtol {} and atol {}",
        six_digits(args.rtol),
        six_digits(args.atol)
    );
    lines.push(match report.differing {
        0 => format!(
            "no difference in {}, within {tolerance}",
            counted(report.compared, "tensor")
        ),
        differing => format!(
            "{differing} of {} beyond {tolerance}",
            counted(report.compared, "tensor")
        ),
    });
    for ((path, count), first) in [&args.a, &args.b]
        .iter()
        .zip(report.unmatched)
        .zip(&report.first_unmatched)
    {
        let line = |first| {
            format!(
                "only in {}: {}, from {first}",
                path.display(),
                counted(count, "tensor")
            )
        };
        lines.extend(first.as_ref().map(line));
    }

    let divergences: Vec<_> = report.divergences.iter().map(divergence_json).collect();
    let json = json!({
        "same": report.differing == 0, "first": divergences.first(), "divergences": divergences,
        "compared": report.compared, "differing": report.differing,
        "only_in_a": report.unmatched[0], "only_in_b": report.unmatched[1],
    });
    print(
        printer,
        lines,
        json,
        &report.skipped,
        &report.unmatched_patterns,
    )?;
    Ok((report.differing == 0).into())
}

fn divergence_json(divergence: &Divergence) -> Value {
    let summary = json!({
        "other_file": divergence.other_path.to_string_lossy(), "difference": divergence.difference.to_string(),
    });
    let errors = match &divergence.difference {
        Difference::Values(errors) => json!({
            "max_absolute_error": real(errors.max_absolute), "max_relative_error": real(errors.max_relative),
            "cosine_similarity": real(errors.cosine), "count": errors.count, "differing": errors.differing, "not_finite": errors.not_finite,
            "index": errors.first_index, "values": [real(errors.first_values.0), real(errors.first_values.1)],
        }),
        _ => Value::Null,
    };
    merged(merged(place_json(&divergence.place), summary), errors)
}
