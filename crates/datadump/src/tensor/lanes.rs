//! The totals of a batch of values, a vector at a time.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x4, i16x16, i32x8, u16x16};

use super::scalar::float16;

/// A batch is a whole number of these.
pub(super) const VECTOR_BYTES: usize = 32;
/// The longest batch of 16-bit floats. Their counts must fit in 15 bits.
pub(super) const MOST_HALVES: usize = 4096;
const SIGN: u16 = 0x8000;

/// If the batch has a NaN or an infinity, then `least`, `greatest` or `squares` is not finite.
pub(super) struct Totals {
    pub(super) least: f32,
    pub(super) greatest: f32,
    pub(super) sum: f64,
    pub(super) squares: f64,
    pub(super) negative: u64,
    pub(super) positive: u64,
}

#[derive(Clone, Copy)]
struct Sums<S: Simd> {
    values: (f64x4<S>, f64x4<S>),
    squares: (f64x4<S>, f64x4<S>),
}

impl<S: Simd> Sums<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zeros = f64x4::splat(simd, 0.0);
        Self {
            values: (zeros, zeros),
            squares: (zeros, zeros),
        }
    }

    #[inline(always)]
    fn add(&mut self, values: f32x8<S>) {
        let (low, high) = values.widen();
        self.values = (self.values.0 + low, self.values.1 + high);
        self.squares = (
            low.mul_add(low, self.squares.0),
            high.mul_add(high, self.squares.1),
        );
    }

    /// The sum of the values, and that of their squares.
    #[inline(always)]
    fn totals(self) -> (f64, f64) {
        (
            (self.values.0 + self.values.1).reduce_sum(),
            (self.squares.0 + self.squares.1).reduce_sum(),
        )
    }
}

#[inline(always)]
pub(super) fn of_values<S: Simd>(simd: S, values: &[f32]) -> Totals {
    of_singles(simd, values.as_chunks().0.iter().copied())
}

#[inline(always)]
pub(super) fn of_float32<S: Simd>(simd: S, bytes: &[u8]) -> Totals {
    let vectors = bytes.as_chunks::<4>().0.as_chunks::<8>().0.iter();
    of_singles(
        simd,
        vectors.map(|it| std::array::from_fn(|lane| f32::from_le_bytes(it[lane]))),
    )
}

#[inline(always)]
fn of_singles<S: Simd>(simd: S, vectors: impl Iterator<Item = [f32; 8]>) -> Totals {
    let mut least = f32x8::splat(simd, f32::INFINITY);
    let mut greatest = f32x8::splat(simd, f32::NEG_INFINITY);
    let mut sums = Sums::new(simd);
    let [mut negative, mut positive] = [i32x8::splat(simd, 0); 2];
    for vector in vectors {
        let values = f32x8::load_array(simd, vector);
        least = least.min(values);
        greatest = greatest.max(values);
        sums.add(values);
        // A true lane is −1.
        negative -= values.simd_lt(0.0).to_vector();
        positive -= values.simd_gt(0.0).to_vector();
    }
    let (sum, squares) = sums.totals();
    Totals {
        least: least.reduce_min(),
        greatest: greatest.reduce_max(),
        sum,
        squares,
        negative: negative.reduce_sum() as u64,
        positive: positive.reduce_sum() as u64,
    }
}

#[inline(always)]
pub(super) fn of_bfloat16<S: Simd>(simd: S, bytes: &[u8]) -> Totals {
    of_halves::<S, 0>(simd, bytes, |bits| f32::from_bits(u32::from(bits) << 16))
}

#[inline(always)]
pub(super) fn of_float16<S: Simd>(simd: S, bytes: &[u8]) -> Totals {
    // An exponent keeps its bias on the way to a single, which scales every value alike, and exactly.
    const SCALE: f64 = (1u128 << (127 - 15)) as f64;
    let totals = of_halves::<S, 3>(simd, bytes, float16);
    Totals {
        sum: totals.sum * SCALE,
        squares: totals.squares * SCALE * SCALE,
        ..totals
    }
}

/// For floats of 16 bits, whose exponent is `NARROWER` bits narrower than a single's. All but the sums is done on
/// their bits, which takes half as many vectors.
#[inline(always)]
fn of_halves<S: Simd, const NARROWER: u32>(
    simd: S,
    bytes: &[u8],
    decode: fn(u16) -> f32,
) -> Totals {
    let kept = i32::MIN | 0x7FFF_0000 >> NARROWER;
    let mut lowest = u16x16::splat(simd, u16::MAX);
    let mut highest = u16x16::splat(simd, 0);
    let mut highest_signed = i16x16::splat(simd, i16::MIN);
    let mut sums = Sums::new(simd);
    let [mut negative, mut positive] = [i16x16::splat(simd, 0); 2];
    for vector in bytes.as_chunks::<2>().0.as_chunks::<16>().0 {
        let bits = u16x16::load_array(
            simd,
            std::array::from_fn(|lane| u16::from_le_bytes(vector[lane])),
        );
        let signed = bits.cast_signed();
        lowest = lowest.min(bits);
        highest = highest.max(bits);
        highest_signed = highest_signed.max(signed);
        negative -= (bits ^ SIGN).cast_signed().simd_gt(0).to_vector();
        positive -= signed.simd_gt(0).to_vector();
        let pairs: i32x8<S> = bits.bitcast();
        sums.add(((pairs << 16 >> NARROWER) & kept).bitcast());
        sums.add(((pairs >> NARROWER) & kept).bitcast());
    }
    // As bits, the positive values come first, and those of each sign are in the order of their magnitudes.
    let (lowest, highest) = (lowest.reduce_min(), highest.reduce_max());
    let highest_positive = u16::try_from(highest_signed.reduce_max());
    let (sum, squares) = sums.totals();
    Totals {
        least: decode(if highest >= SIGN { highest } else { lowest }),
        greatest: decode(highest_positive.unwrap_or(lowest)),
        sum,
        squares,
        negative: negative.reduce_sum() as u64,
        positive: positive.reduce_sum() as u64,
    }
}
