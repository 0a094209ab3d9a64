//! What is known of a tensor without its values.

use crate::Statistics;

/// What a table says of a tensor. A figure is `None` where it has no column, or no value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The greatest value.
    pub max: Option<f64>,
    /// The least value.
    pub min: Option<f64>,
    /// The mean.
    pub mean: Option<f64>,
    /// The root of the sum of squares.
    pub l2_norm: Option<f64>,
    /// The count of NaNs.
    pub nan: Option<u64>,
    /// The count of −infinity.
    pub negative_infinity: Option<u64>,
    /// The count of +infinity.
    pub positive_infinity: Option<u64>,
    /// The MD5 or SHA-1 of its bytes, in hexadecimal.
    pub hash: Option<String>,
    /// Whether the device flagged NaN or an overflow while the kernel ran. msprobe's `nan_check` records only this.
    pub flagged: Option<bool>,
    /// The figures were not rounded to six digits.
    pub(crate) has_all_digits: bool,
}

impl From<&Statistics> for Figures {
    fn from(statistics: &Statistics) -> Self {
        let of_values = |figure| (statistics.count > 0).then_some(figure);
        Self {
            max: of_values(statistics.max()),
            min: of_values(statistics.min()),
            mean: of_values(statistics.mean()),
            l2_norm: Some(statistics.l2_norm()),
            nan: Some(statistics.nan),
            negative_infinity: Some(statistics.negative_infinity),
            positive_infinity: Some(statistics.positive_infinity),
            hash: None,
            flagged: None,
            has_all_digits: true,
        }
    }
}
