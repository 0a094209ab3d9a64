//! The answer of `show`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::{LaunchKeys, Real, write_ending, write_site};
use crate::Statistics;
use crate::analysis::{BadValues, ShowReport, ShownKernel};
use crate::read::{Figures, FileKind, StoredTensor, six_digits};

/// The end of the year 9999 in microseconds, where the formatter of dates stops.
const END_OF_DATES: u64 = 253_402_300_800_000_000;

/// The kind's key and its description.
fn names(kind: FileKind) -> (&'static str, &'static str) {
    match kind {
        FileKind::Device => ("device", "an Ascend dump file"),
        FileKind::Npy => ("npy", "a NumPy array"),
        FileKind::Statistics => ("statistics", "a table of statistics"),
        FileKind::Msprobe => ("msprobe", "a dump of msprobe"),
    }
}

#[derive(Serialize, derive_more::Display)]
#[serde(untagged)]
enum Figure {
    #[display("{}", six_digits(_0.0))]
    Real(Real),
    Count(u64),
    Hash(String),
}

fn named_figures(
    tensor: &StoredTensor,
    counted: Option<&Statistics>,
) -> Vec<(&'static str, Figure)> {
    let figures = tensor.figures().cloned().or(counted.map(Figures::from));
    let figures = figures.unwrap_or_default();
    let real = |value: Option<f64>| value.map(Real).map(Figure::Real);
    let count = |value: Option<u64>| value.map(Figure::Count);
    let all = [
        ("min", real(figures.min)),
        ("max", real(figures.max)),
        ("mean", real(figures.mean)),
        ("l2norm", real(figures.l2_norm)),
        ("count", count(counted.map(|it| it.count))),
        ("zero", count(counted.map(Statistics::zero))),
        ("nan", count(figures.nan)),
        ("positive_inf", count(figures.positive_infinity)),
        ("negative_inf", count(figures.negative_infinity)),
        ("saturated", count(counted.map(|it| it.saturated))),
        ("is_nan", count(figures.flagged.map(u64::from))),
        ("hash", figures.hash.map(Figure::Hash)),
    ];
    let known = all.into_iter().filter_map(|(name, it)| Some((name, it?)));
    known.collect()
}

impl fmt::Display for ShowReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.path.display(), names(self.kind).1)?;
        for kernel in &self.kernels {
            write_kernel(f, kernel)?;
        }
        write_ending(f, &self.caveats, &[])
    }
}

fn write_kernel(f: &mut fmt::Formatter<'_>, kernel: &ShownKernel) -> fmt::Result {
    let dump = &kernel.dump;
    write!(f, "{}", dump.launch)?;
    if let Some(task) = dump.launch.task {
        write!(f, ", task {task}")?;
    }
    if let Some(stream) = dump.launch.stream {
        write!(f, ", stream {stream}")?;
    }
    if (1..END_OF_DATES).contains(&dump.launch.time) {
        let time = UNIX_EPOCH + Duration::from_micros(dump.launch.time);
        write!(f, ", {}", humantime::format_rfc3339_micros(time))?;
    }
    writeln!(f)?;
    write_site(f, &kernel.site)?;
    for (name, value) in &dump.attributes {
        writeln!(f, "  {name} = {value}")?;
    }
    for record in &dump.overflows {
        let details = record.details.iter();
        let details: Vec<_> = details
            .map(|(name, it)| format!("{name} {it:#x}"))
            .collect();
        writeln!(f, "  {record}\n    {}", details.join(", "))?;
    }
    if dump.tensors.is_empty() && dump.overflows.is_empty() {
        writeln!(f, "  no tensors, and no overflow")?;
    }
    for (tensor, counted) in dump.tensors.iter().zip(&kernel.statistics) {
        write_tensor(f, tensor, counted.as_ref())?;
    }
    Ok(())
}

fn write_tensor(
    f: &mut fmt::Formatter<'_>,
    tensor: &StoredTensor,
    counted: Option<&Statistics>,
) -> fmt::Result {
    let desc = tensor.desc();
    match tensor.operand() {
        Some(operand) => write!(f, "  {operand}: {}", desc.data_type())?,
        None => write!(
            f,
            "  {}: {} {}",
            tensor.slot(),
            desc.data_type(),
            desc.format()
        )?,
    }
    write!(f, " {:?}", desc.shape())?;
    if !desc.host_shape().is_empty() && desc.host_shape() != desc.shape() {
        write!(f, ", on the host {:?}", desc.host_shape())?;
    }
    write!(f, ", {} bytes", tensor.bytes())?;
    if tensor.is_overwritten() {
        write!(f, ", as the kernel left it after writing over it")?;
    }
    let figures = named_figures(tensor, counted);
    let words: Vec<_> = figures
        .iter()
        .map(|(name, it)| format!("{name} {it}"))
        .collect();
    if words.is_empty() {
        writeln!(f, "\n    no statistics")?;
    } else {
        writeln!(f, "\n    {}", words.join(", "))?;
    }
    if let Some(counted) = counted
        && !BadValues::counted(counted).is_empty()
        && let Some((least, greatest)) = counted.finite_range()
    {
        writeln!(
            f,
            "    finite values from {} to {}",
            six_digits(least),
            six_digits(greatest)
        )?;
    }
    Ok(())
}

json_keys!(|report: ShowReport| {
    kind: names(report.kind).0,
    kernels: &report.kernels,
    caveats: &report.caveats,
});

#[derive(Serialize)]
struct TensorKeys<'a> {
    io: &'a str,
    slot: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    operand: Option<&'a str>,
    dtype: String,
    format: String,
    shape: &'a [u64],
    host_shape: &'a [u64],
    bytes: u64,
    overwritten: bool,
    statistics: BTreeMap<&'a str, Figure>,
}

impl<'a> TensorKeys<'a> {
    fn new(tensor: &'a StoredTensor, counted: Option<&Statistics>) -> Self {
        let desc = tensor.desc();
        Self {
            io: tensor.slot().io.name(),
            slot: tensor.slot().index,
            operand: tensor.operand(),
            dtype: desc.data_type().to_string(),
            format: desc.format().to_string(),
            shape: desc.shape(),
            host_shape: desc.host_shape(),
            bytes: tensor.bytes(),
            overwritten: tensor.is_overwritten(),
            statistics: named_figures(tensor, counted).into_iter().collect(),
        }
    }
}

json_keys!(|kernel: ShownKernel| {
    #[serde(flatten)]
    launch: LaunchKeys::new(&kernel.dump.launch, &kernel.site),
    attributes: BTreeMap::from_iter(kernel.dump.attributes.iter().map(|(name, value)| (name, value))),
    tensors: (kernel.dump.tensors.iter().zip(&kernel.statistics))
        .map(|(it, counted)| TensorKeys::new(it, counted.as_ref()))
        .collect::<Vec<_>>(),
    overflows: &kernel.dump.overflows,
});
