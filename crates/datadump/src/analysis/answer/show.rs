//! The answer of `show`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Serialize, Serializer};

use super::{LaunchKeys, Real, write_ending, write_site};
use crate::Statistics;
use crate::analysis::{BadValues, Caveat, ShowReport, ShownKernel};
use crate::read::{Figures, FileKind, OverflowRecord, StoredTensor, six_digits};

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

#[derive(Serialize)]
#[serde(untagged)]
enum Figure {
    Real(Real),
    Count(u64),
    Hash(String),
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Real(real) => f.write_str(&six_digits(real.0)),
            Self::Count(count) => write!(f, "{count}"),
            Self::Hash(hash) => f.write_str(hash),
        }
    }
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

impl Serialize for ShowReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            kind: &'a str,
            kernels: &'a [ShownKernel],
            caveats: &'a [Caveat],
        }
        let keys = Keys {
            kind: names(self.kind).0,
            kernels: &self.kernels,
            caveats: &self.caveats,
        };
        keys.serialize(serializer)
    }
}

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

impl Serialize for ShownKernel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            launch: LaunchKeys<'a>,
            attributes: BTreeMap<&'a String, &'a String>,
            tensors: Vec<TensorKeys<'a>>,
            overflows: &'a [OverflowRecord],
        }
        let attributes = self.dump.attributes.iter();
        let tensors = self.dump.tensors.iter().zip(&self.statistics);
        let keys = Keys {
            launch: LaunchKeys::new(&self.dump.launch, &self.site),
            attributes: attributes.map(|(name, value)| (name, value)).collect(),
            tensors: tensors
                .map(|(it, counted)| TensorKeys::new(it, counted.as_ref()))
                .collect(),
            overflows: &self.dump.overflows,
        };
        keys.serialize(serializer)
    }
}
