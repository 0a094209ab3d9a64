//! How two tensors differ.

use std::fmt;
use std::io::Read;

use super::Options;
use crate::read::{CHUNK_BYTES, Figures, StoredTensor, six_digits};
use crate::tensor::{Scalar, element_count};
use crate::{DumpError, Layout, Result};

/// A table's figures have six digits, so they are this uncertain.
const TABLE_PRECISION: f64 = 1e-5;

/// How two tensors differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Difference {
    /// In their values.
    Values(Errors),
    /// In their dimensions on the host.
    Shapes(Vec<u64>, Vec<u64>),
    /// In a figure, where a dump has no values: its name, and what each side has.
    Figure(&'static str, String, String),
    /// In their bytes or their types, where values cannot be compared.
    Bytes,
}

/// The errors of one tensor against another. The last three cover the elements that are finite in both.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// The values compared.
    pub count: u64,
    /// Those beyond the tolerance. NaN equals NaN.
    pub differing: u64,
    /// Those of them that are NaN or infinite on either side.
    pub not_finite: u64,
    /// The host coordinates of the first that differs.
    pub first_index: Vec<u64>,
    /// What each side has there.
    pub first_values: (f64, f64),
    /// The greatest `|a − b|`.
    pub max_absolute: f64,
    /// The greatest `|a − b| / |b|` where `b` is not zero.
    pub max_relative: f64,
    /// The cosine similarity; NaN if a side is all zeros.
    pub cosine: f64,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Values(errors) => {
                write!(f, "{} of {} values differ", errors.differing, errors.count)?;
                match errors.not_finite {
                    0 => f.write_str(";")?,
                    some => write!(f, ", {some} by NaN or infinity; among the finite ones,")?,
                }
                write!(
                    f,
                    " max absolute error {}, max relative error {}, cosine similarity {}",
                    six_digits(errors.max_absolute),
                    six_digits(errors.max_relative),
                    six_digits(errors.cosine)
                )
            }
            Self::Shapes(a, b) => write!(f, "the shapes differ: {a:?} and {b:?}"),
            Self::Figure(name, a, b) => write!(f, "the {name} differs: {a} and {b}"),
            Self::Bytes => f.write_str("the bytes or the types differ"),
        }
    }
}

pub(super) enum Outcome {
    Same,
    Different(Difference),
    /// The two have no figure of their values in common.
    Unknown,
    /// The figures agree and the checksums do not, so values differ by an unknown amount.
    OtherBytes,
    /// A file ends early, and no difference shows before that.
    Cut,
}

pub(super) fn compare(a: &StoredTensor, b: &StoredTensor, options: &Options) -> Result<Outcome> {
    let layouts = [a, b].map(|tensor| tensor.any_layout(options.order));
    let shape = |tensor: &StoredTensor, layout: &Option<Layout>| {
        layout
            .as_ref()
            .map_or(tensor.desc().shape(), Layout::host_shape)
            .to_vec()
    };
    let shapes = (shape(a, &layouts[0]), shape(b, &layouts[1]));
    // Writers disagree on dimensions of 1, and on whether a scalar has one.
    let significant = |shape: &[u64]| {
        shape
            .iter()
            .copied()
            .filter(|&dim| dim != 1)
            .collect::<Vec<_>>()
    };
    if significant(&shapes.0) != significant(&shapes.1) {
        return Ok(Outcome::Different(Difference::Shapes(shapes.0, shapes.1)));
    }
    if shapes.0.contains(&0) {
        return Ok(Outcome::Same);
    }
    let is_cut = a.is_cut() || b.is_cut();
    let has_figures = a.figures().is_some() || b.figures().is_some();
    let is_in_host_order =
        |layout: &Option<Layout>| layout.as_ref().is_some_and(Layout::is_identity);
    if is_cut && (has_figures || !layouts.iter().all(is_in_host_order)) {
        return Ok(Outcome::Cut);
    }
    if has_figures {
        return compare_figures(a, b, options);
    }
    let types = [a, b].map(|tensor| tensor.desc().data_type);
    let difference = match (types.map(|data_type| data_type.scalar()), &layouts) {
        ([Some(left), Some(right)], [Some(layout), Some(_)])
            if types[0].parts() == types[1].parts() =>
        {
            let sides = [
                Side::open(a, layouts[0].as_ref(), left)?,
                Side::open(b, layouts[1].as_ref(), right)?,
            ];
            let parts = types[0].parts();
            let count = (element_count(&shapes.0) * parts)
                .min(a.stored_bytes() / left.width() as u64)
                .min(b.stored_bytes() / right.width() as u64);
            let (mut errors, first) = compare_values(sides, count, options)?;
            errors.first_index = layout.coordinates(first / parts);
            (errors.differing > 0).then_some(Difference::Values(errors))
        }
        _ if types[0] != types[1] || a.bytes() != b.bytes() => Some(Difference::Bytes),
        _ => {
            let sides = [
                Side::open(a, None, Scalar::U8)?,
                Side::open(b, None, Scalar::U8)?,
            ];
            (compare_values(sides, a.bytes(), options)?.0.max_absolute > 0.0)
                .then_some(Difference::Bytes)
        }
    };
    let otherwise = if is_cut { Outcome::Cut } else { Outcome::Same };
    Ok(difference.map_or(otherwise, Outcome::Different))
}

/// Two numbers with six digits, or with all if six would show no difference.
pub(super) fn told_apart(a: f64, b: f64) -> [String; 2] {
    let short = [a, b].map(six_digits);
    if short[0] == short[1] {
        [a, b].map(|value| value.to_string())
    } else {
        short
    }
}

fn is_close(a: f64, b: f64, relative: f64, absolute: f64) -> bool {
    a == b
        || a.is_nan() && b.is_nan()
        || a.is_finite() && b.is_finite() && (a - b).abs() <= absolute + relative * b.abs()
}

/// One of the two tensors, read in host order.
struct Side<'a> {
    tensor: &'a StoredTensor,
    reader: Box<dyn Read>,
    scalar: Scalar,
    bytes: Vec<u8>,
}

impl<'a> Side<'a> {
    fn open(tensor: &'a StoredTensor, layout: Option<&Layout>, scalar: Scalar) -> Result<Self> {
        Ok(Self {
            tensor,
            reader: tensor.host_reader(layout)?,
            scalar,
            bytes: Vec::new(),
        })
    }

    fn read(&mut self, values: usize) -> Result<()> {
        self.bytes.resize(values * self.scalar.width(), 0);
        self.reader
            .read_exact(&mut self.bytes)
            .map_err(DumpError::reading(self.tensor.path()))
    }

    fn bytes_from(&self, value: usize) -> &[u8] {
        &self.bytes[value * self.scalar.width()..]
    }

    /// A 64-bit integer, exactly.
    fn wide_at(&self, value: usize) -> i128 {
        let bits = u64::from_le_bytes(
            *self
                .bytes_from(value)
                .first_chunk()
                .expect("the value was read"),
        );
        if self.scalar == Scalar::I64 {
            bits.cast_signed().into()
        } else {
            bits.into()
        }
    }
}

/// Also gives the position of the first value that differs.
fn compare_values(
    [mut a, mut b]: [Side<'_>; 2],
    count: u64,
    options: &Options,
) -> Result<(Errors, u64)> {
    const CHUNK_VALUES: usize = CHUNK_BYTES / 4;
    // An index or a count that is off by one is wrong, however large it is.
    let exact = a.scalar.is_integer() && b.scalar.is_integer();
    let relative = if exact {
        0.0
    } else {
        options.relative_tolerance
    };
    let absolute = options.absolute_tolerance;
    let mut errors = Errors {
        count,
        ..Errors::default()
    };
    let mut first = 0;
    let mut dot = 0.0;
    let mut squares_a = 0.0;
    let mut squares_b = 0.0;
    let mut left = [0.0; Scalar::BATCH];
    let mut right = [0.0; Scalar::BATCH];

    for start in (0..count).step_by(CHUNK_VALUES) {
        let len = (count - start).min(CHUNK_VALUES as u64) as usize;
        a.read(len)?;
        b.read(len)?;
        for offset in (0..len).step_by(Scalar::BATCH) {
            let batch = (len - offset).min(Scalar::BATCH);
            a.scalar.to_f64(a.bytes_from(offset), &mut left[..batch]);
            b.scalar.to_f64(b.bytes_from(offset), &mut right[..batch]);
            // A double cannot tell all 64-bit integers apart.
            let is_wide = exact && a.scalar.width() == 8 && b.scalar.width() == 8;
            for (at, (&x, &y)) in (offset..).zip(left.iter().zip(&right[..batch])) {
                let error = if is_wide {
                    a.wide_at(at).abs_diff(b.wide_at(at)) as f64
                } else {
                    (x - y).abs()
                };
                let is_finite = x.is_finite() && y.is_finite();
                if !is_close(x, y, relative, absolute) || is_wide && error > absolute {
                    if errors.differing == 0 {
                        first = start + at as u64;
                        errors.first_values = (x, y);
                    }
                    errors.differing += 1;
                    errors.not_finite += u64::from(!is_finite);
                }
                if is_finite {
                    dot += x * y;
                    squares_a += x * x;
                    squares_b += y * y;
                    if error > 0.0 {
                        errors.max_absolute = errors.max_absolute.max(error);
                        errors.max_relative =
                            errors
                                .max_relative
                                .max(if y == 0.0 { 0.0 } else { error / y.abs() });
                    }
                }
            }
        }
    }
    errors.cosine = (dot / (f64::sqrt(squares_a) * f64::sqrt(squares_b))).clamp(-1.0, 1.0);
    Ok((errors, first))
}

fn compare_figures(a: &StoredTensor, b: &StoredTensor, options: &Options) -> Result<Outcome> {
    let figures = |tensor: &StoredTensor| match tensor.figures() {
        Some(figures) => Ok(figures.clone()),
        None => tensor
            .statistics_in(options.order)
            .map(|counted| counted.as_ref().map(Figures::from).unwrap_or_default()),
    };
    let a = figures(a)?;
    let b = figures(b)?;
    if let (Some(a), Some(b)) = (a.flagged, b.flagged)
        && a != b
    {
        let flags = Difference::Figure("NaN flag", a.to_string(), b.to_string());
        return Ok(Outcome::Different(flags));
    }
    let is_rounded = !(a.has_all_digits && b.has_all_digits);
    let relative = options.relative_tolerance + if is_rounded { TABLE_PRECISION } else { 0.0 };
    let reals = [
        ("maximum", a.max, b.max),
        ("minimum", a.min, b.min),
        ("mean", a.mean, b.mean),
        ("L2 norm", a.l2_norm, b.l2_norm),
    ];
    let reals = reals.into_iter().filter_map(|(name, a, b)| {
        let same = is_close(a?, b?, relative, options.absolute_tolerance);
        if same {
            return Some((name, true, String::new(), String::new()));
        }
        let [a, b] = told_apart(a?, b?);
        Some((name, false, a, b))
    });
    let counts = [
        ("NaN count", a.nan, b.nan),
        ("-inf count", a.negative_infinity, b.negative_infinity),
        ("+inf count", a.positive_infinity, b.positive_infinity),
    ];
    let counts = counts
        .into_iter()
        .filter_map(|(name, a, b)| Some((name, a? == b?, a?.to_string(), b?.to_string())));
    let mut checks: Vec<_> = reals.collect();
    // Counts of NaN and infinity say nothing of the other values.
    let has_reals = !checks.is_empty();
    checks.extend(counts);
    if let Some((name, _, a, b)) = checks.into_iter().find(|(_, same, ..)| !same) {
        return Ok(Outcome::Different(Difference::Figure(name, a, b)));
    }
    // A hash knows no tolerance, so it decides only when none is wanted or there is nothing else.
    let is_exact = options.relative_tolerance == 0.0 && options.absolute_tolerance == 0.0;
    let hashes = a.hash.zip(b.hash).filter(|(a, b)| a.len() == b.len());
    Ok(match hashes {
        Some((a, b)) if a != b && (is_exact || !has_reals) => {
            Outcome::Different(Difference::Figure("hash", a, b))
        }
        Some((a, b)) if a != b => Outcome::OtherBytes,
        None if !has_reals => Outcome::Unknown,
        _ => Outcome::Same,
    })
}
