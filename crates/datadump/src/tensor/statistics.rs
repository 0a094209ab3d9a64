//! Every figure of a tensor in one pass.

use fearless_simd::{Level, Simd, dispatch};

use super::lanes::{self, Totals, VECTOR_BYTES};
use super::{DataType, FLOAT16_MAX, Scalar};

/// The figures of a tensor, summed in double precision. A complex element counts as two values.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// All values.
    pub count: u64,
    /// Values below zero, −infinity included.
    pub negative: u64,
    /// Values above zero, +infinity included.
    pub positive: u64,
    /// NaNs.
    pub nan: u64,
    /// −infinity.
    pub negative_infinity: u64,
    /// +infinity.
    pub positive_infinity: u64,
    /// float16 values of ±65504, which is what an overflow leaves in saturation mode.
    pub saturated: u64,
    scalar: Scalar,
    // These four cover the finite values only.
    least: f64,
    greatest: f64,
    sum: f64,
    squares: f64,
}

impl Statistics {
    /// The figures of no values yet, or `None` for a type that cannot be decoded.
    pub fn new(data_type: DataType) -> Option<Self> {
        Some(Self {
            count: 0,
            negative: 0,
            positive: 0,
            nan: 0,
            negative_infinity: 0,
            positive_infinity: 0,
            saturated: 0,
            scalar: data_type.scalar()?,
            least: f64::INFINITY,
            greatest: f64::NEG_INFINITY,
            sum: 0.0,
            squares: 0.0,
        })
    }

    /// The figures of `bytes`.
    pub fn of(data_type: DataType, bytes: &[u8]) -> Option<Self> {
        let mut statistics = Self::new(data_type)?;
        statistics.push(bytes);
        Some(statistics)
    }

    /// Takes in more little-endian values. Bytes after the last whole value are ignored.
    pub fn push(&mut self, bytes: &[u8]) {
        if self.scalar.fits_f32() {
            dispatch!(Level::new(), simd => self.push_narrow(simd, bytes));
        } else {
            self.push_each(bytes);
        }
    }

    #[inline(always)]
    fn push_narrow<S: Simd>(&mut self, simd: S, bytes: &[u8]) {
        let width = self.scalar.width();
        let (vectors, tail) = bytes.split_at(bytes.len() - bytes.len() % VECTOR_BYTES);
        let mut decoded = [0.0; Scalar::BATCH];
        let batch_bytes = match self.scalar {
            Scalar::F16 | Scalar::Bf16 => lanes::MOST_HALVES * width,
            _ => Scalar::BATCH * width,
        };
        for batch in vectors.chunks(batch_bytes) {
            let totals = match self.scalar {
                Scalar::F32 => lanes::of_float32(simd, batch),
                Scalar::F16 => lanes::of_float16(simd, batch),
                Scalar::Bf16 => lanes::of_bfloat16(simd, batch),
                _ => {
                    let values = &mut decoded[..batch.len() / width];
                    self.scalar.to_f32(batch, values);
                    lanes::of_values(simd, values)
                }
            };
            if self.merge_if_ordinary(totals) {
                self.count += (batch.len() / width) as u64;
            } else {
                self.push_each(batch);
            }
        }
        self.push_each(tail);
    }

    /// Adds a batch's totals, unless it holds a value that has to be counted on its own.
    #[inline(always)]
    fn merge_if_ordinary(&mut self, totals: Totals) -> bool {
        let [least, greatest] = [totals.least, totals.greatest].map(f64::from);
        let is_ordinary = |value: f64| value.is_finite() && !self.is_saturated(value);
        if !(totals.squares.is_finite() && is_ordinary(least) && is_ordinary(greatest)) {
            return false;
        }
        self.least = self.least.min(least);
        self.greatest = self.greatest.max(greatest);
        self.sum += totals.sum;
        self.squares += totals.squares;
        self.negative += totals.negative;
        self.positive += totals.positive;
        true
    }

    fn is_saturated(&self, value: f64) -> bool {
        self.scalar == Scalar::F16 && value.abs() == FLOAT16_MAX
    }

    fn push_each(&mut self, bytes: &[u8]) {
        let batches = bytes.chunks(Scalar::BATCH * self.scalar.width());
        batches.for_each(|batch| self.push_batch(batch));
    }

    #[inline(never)]
    fn push_batch(&mut self, batch: &[u8]) {
        let values = &mut [0.0; Scalar::BATCH][..batch.len() / self.scalar.width()];
        self.scalar.to_f64(batch, values);
        self.count += values.len() as u64;
        for &mut value in values {
            self.negative += u64::from(value < 0.0);
            self.positive += u64::from(value > 0.0);
            if value.is_finite() {
                self.saturated += u64::from(self.is_saturated(value));
                self.least = if value < self.least {
                    value
                } else {
                    self.least
                };
                self.greatest = if value > self.greatest {
                    value
                } else {
                    self.greatest
                };
                self.sum += value;
                self.squares += value * value;
            } else {
                self.nan += u64::from(value.is_nan());
                self.negative_infinity += u64::from(value < 0.0);
                self.positive_infinity += u64::from(value > 0.0);
            }
        }
    }

    /// Zeros of either sign.
    pub fn zero(&self) -> u64 {
        self.count - self.negative - self.positive - self.nan
    }

    /// The least and the greatest finite value, if there is one.
    pub fn finite_range(&self) -> Option<(f64, f64)> {
        (self.least <= self.greatest).then_some((self.least, self.greatest))
    }

    /// The greatest value. As in NumPy and MindSpore, infinities count and one NaN makes it NaN.
    pub fn max(&self) -> f64 {
        self.unless_undefined(if self.positive_infinity > 0 {
            f64::INFINITY
        } else {
            self.greatest
        })
    }

    /// The least value, by the rules of [`Self::max`].
    pub fn min(&self) -> f64 {
        self.unless_undefined(if self.negative_infinity > 0 {
            f64::NEG_INFINITY
        } else {
            self.least
        })
    }

    /// The mean, by the rules of [`Self::max`].
    pub fn mean(&self) -> f64 {
        self.unless_undefined(match (self.negative_infinity, self.positive_infinity) {
            (0, 0) => self.sum / self.count as f64,
            (0, _) => f64::INFINITY,
            (_, 0) => f64::NEG_INFINITY,
            _ => f64::NAN,
        })
    }

    /// The root of the sum of squares.
    pub fn l2_norm(&self) -> f64 {
        match (self.nan, self.negative_infinity + self.positive_infinity) {
            (0, 0) => self.squares.sqrt(),
            (0, _) => f64::INFINITY,
            _ => f64::NAN,
        }
    }

    fn unless_undefined(&self, value: f64) -> f64 {
        if self.nan > 0 || self.count == 0 {
            f64::NAN
        } else {
            value
        }
    }
}
