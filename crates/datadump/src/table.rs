//! Writing tables of statistics: MindSpore's `statistic.csv`, and the device's file for each task.

use md5::{Digest, Md5};
use sha1::Sha1;
use user_files::to_cell;

use crate::names::DumpedLaunch;
use crate::tensor::join_dims;
use crate::{Slot, Statistics, TensorDesc};

/// MindSpore takes the SHA-1 of longer tensors in slices of this many elements.
const SHA1_SLICE: usize = 20480;

/// A column of figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Max,
    Min,
    Mean,
    L2Norm,
    Count,
    Negative,
    Positive,
    Zero,
    Nan,
    NegativeInfinity,
    PositiveInfinity,
    Md5,
    Sha1,
}

/// Each category with its name in a configuration and its column. "Negative zero" means below zero.
pub(crate) const CATEGORIES: &[(Category, &str, &str)] = &[
    (Category::Max, "max", "Max Value"),
    (Category::Min, "min", "Min Value"),
    (Category::Mean, "avg", "Avg Value"),
    (Category::L2Norm, "l2norm", "L2Norm Value"),
    (Category::Count, "count", "Count"),
    (
        Category::Negative,
        "negative zero count",
        "Negative Zero Count",
    ),
    (
        Category::Positive,
        "positive zero count",
        "Positive Zero Count",
    ),
    (Category::Zero, "zero count", "Zero Count"),
    (Category::Nan, "nan count", "NaN Count"),
    (
        Category::NegativeInfinity,
        "negative inf count",
        "Negative Inf Count",
    ),
    (
        Category::PositiveInfinity,
        "positive inf count",
        "Positive Inf Count",
    ),
    (Category::Md5, "md5", "MD5"),
    (Category::Md5, "hash:md5", "MD5"),
    (Category::Sha1, "hash", "SHA1"),
    (Category::Sha1, "hash:sha1", "SHA1"),
];

impl Category {
    pub(crate) fn column(self) -> &'static str {
        CATEGORIES
            .iter()
            .find(|known| known.0 == self)
            .map_or("", |known| known.2)
    }

    fn cell(self, tensor: &Row<'_>) -> String {
        match (self, &tensor.statistics) {
            (Self::Md5, _) => hex(&Md5::digest(tensor.bytes)),
            (Self::Sha1, _) => {
                sliced_sha1(tensor.bytes, tensor.desc.data_type.width().unwrap_or(1))
            }
            (_, None) => "null".into(),
            // An empty tensor has no extremes, and NaN here would pass for a bad value.
            (Self::Max | Self::Min | Self::Mean, Some(figures)) if figures.count == 0 => {
                "null".into()
            }
            (Self::Max, Some(figures)) => six_digits(figures.max()),
            (Self::Min, Some(figures)) => six_digits(figures.min()),
            (Self::Mean, Some(figures)) => six_digits(figures.mean()),
            (Self::L2Norm, Some(figures)) => six_digits(figures.l2_norm()),
            (Self::Count, Some(figures)) => figures.count.to_string(),
            (Self::Negative, Some(figures)) => figures.negative.to_string(),
            (Self::Positive, Some(figures)) => figures.positive.to_string(),
            (Self::Zero, Some(figures)) => figures.zero().to_string(),
            (Self::Nan, Some(figures)) => figures.nan.to_string(),
            (Self::NegativeInfinity, Some(figures)) => figures.negative_infinity.to_string(),
            (Self::PositiveInfinity, Some(figures)) => figures.positive_infinity.to_string(),
        }
    }
}

/// A tensor that is to become a line of a table.
pub(crate) struct Row<'a> {
    pub(crate) slot: Slot,
    pub(crate) desc: &'a TensorDesc,
    pub(crate) bytes: &'a [u8],
    pub(crate) statistics: Option<Statistics>,
}

pub(crate) fn host_header(categories: &[Category]) -> String {
    let columns: String = categories
        .iter()
        .map(|category| format!(",{}", category.column()))
        .collect();
    format!(
        "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape{columns}\n"
    )
}

#[cfg(feature = "mock")]
pub(crate) const DEVICE_HEADER: &str = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,\
    Min Value,Avg Value,Count,Nan Count,Negative Inf Count,Positive Inf Count\n";

impl Row<'_> {
    /// Ends with a comma, as MindSpore's lines do.
    pub(crate) fn host_line(&self, launch: &DumpedLaunch, categories: &[Category]) -> String {
        format!(
            "{},{},{},{},{},{},{},{},{},\"({})\",{}\n",
            to_cell(&launch.op_type),
            to_cell(&launch.name),
            launch.task.unwrap_or(0),
            launch.stream.unwrap_or(0),
            launch.time,
            self.slot.io.name(),
            self.slot.index,
            self.bytes.len(),
            self.desc.data_type,
            join_dims(&self.desc.shape, ","),
            categories
                .iter()
                .map(|category| category.cell(self) + ",")
                .collect::<String>(),
        )
    }

    #[cfg(feature = "mock")]
    pub(crate) fn device_line(&self) -> String {
        use Category::*;
        format!(
            "{},{},{},{},{},{},{}\n",
            if self.slot.io == crate::Io::Input {
                "Input"
            } else {
                "Output"
            },
            self.slot.index,
            self.bytes.len(),
            self.desc.data_type.device_name(),
            self.desc.format,
            if self.desc.shape.is_empty() {
                "-".into()
            } else {
                join_dims(&self.desc.shape, "x")
            },
            [
                Max,
                Min,
                Mean,
                Count,
                Nan,
                NegativeInfinity,
                PositiveInfinity
            ]
            .map(|figure| figure.cell(self))
            .join(","),
        )
    }
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn sliced_sha1(bytes: &[u8], width: usize) -> String {
    let digest = |bytes: &[u8]| hex(&Sha1::digest(bytes));
    if bytes.len() <= SHA1_SLICE * width {
        return digest(bytes);
    }
    digest(
        bytes
            .chunks(SHA1_SLICE * width)
            .map(digest)
            .collect::<String>()
            .as_bytes(),
    )
}

/// A number as C's `%g` prints it, which is how the tables of a dump have them.
pub(crate) fn six_digits(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let Some((mantissa, Ok(exponent))) = scientific
        .split_once('e')
        .map(|(m, e)| (m, e.parse::<i32>()))
    else {
        return value.to_string().to_ascii_lowercase();
    };
    let trim = |digits: &str| match digits.contains('.') {
        true => digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
        false => digits.to_owned(),
    };
    match exponent {
        -4..6 => trim(&format!("{value:.*}", (5 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trim(mantissa)),
    }
}

#[cfg(test)]
mod tests {
    use super::six_digits;

    #[test]
    fn numbers_print_as_printf_prints_them() {
        let cases = [
            (0.0, "0"),
            (65504.0, "65504"),
            (100000.0, "100000"),
            (999999.5, "1e+06"),
            (-1.0 / 3.0, "-0.333333"),
            (0.0001, "0.0001"),
            (0.00001234, "1.234e-05"),
            (1e100, "1e+100"),
            (f64::NAN, "nan"),
            (f64::NEG_INFINITY, "-inf"),
        ];
        for (value, text) in cases {
            assert_eq!(six_digits(value), text);
        }
    }
}
