//! Decoding little-endian values.

use std::sync::LazyLock;

/// What Ascend's saturation mode stores in place of a float16 infinity.
pub(crate) const FLOAT16_MAX: f64 = 65504.0;

/// The encoding of one real number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    E5M2,
    E4M3,
    E8M0,
    HiF8,
}

type Table = LazyLock<[f32; 256]>;

static E5M2: Table = LazyLock::new(|| table(|byte| float16(u16::from(byte) << 8)));
static E4M3: Table = LazyLock::new(|| table(e4m3));
static E8M0: Table = LazyLock::new(|| table(e8m0));
static HIF8: Table = LazyLock::new(|| table(hifloat8));

fn table(decode: fn(u8) -> f32) -> [f32; 256] {
    std::array::from_fn(|byte| decode(byte as u8))
}

/// `significand * 2^exponent`, with the sign bit of `byte`.
fn signed(byte: u8, significand: u8, exponent: i32) -> f32 {
    let magnitude = (f64::from(significand) * 2_f64.powi(exponent)) as f32;
    if byte & 0x80 == 0 {
        magnitude
    } else {
        -magnitude
    }
}

/// Without branches, so that a loop over it is vectorised, and without subnormal arithmetic, which is slow.
#[inline(always)]
pub(super) fn float16(bits: u16) -> f32 {
    const EXPONENT: u32 = 0x1F << 23;
    const REBIAS: u32 = (127 - 15) << 23;
    const LEAST_NORMAL: u32 = REBIAS + (1 << 23);
    let sign = u32::from(bits & 0x8000) << 16;
    let rest = u32::from(bits & 0x7FFF) << 13;
    let subnormal = f32::from_bits(rest + LEAST_NORMAL) - f32::from_bits(LEAST_NORMAL);
    let other = rest + if rest >= EXPONENT { 2 * REBIAS } else { REBIAS };
    f32::from_bits(
        sign | if rest & EXPONENT == 0 {
            subnormal.to_bits()
        } else {
            other
        },
    )
}

fn e4m3(byte: u8) -> f32 {
    match (byte >> 3 & 0xF, byte & 7) {
        (0xF, 7) => f32::NAN,
        (0, mantissa) => signed(byte, mantissa, -9),
        (exponent, mantissa) => signed(byte, 8 + mantissa, i32::from(exponent) - 10),
    }
}

fn e8m0(byte: u8) -> f32 {
    if byte == 0xFF {
        f32::NAN
    } else {
        signed(0, 1, i32::from(byte) - 127)
    }
}

/// A prefix code after the sign gives the widths of the exponent and the mantissa. The exponent has a sign
/// of its own, and a hidden leading one.
fn hifloat8(byte: u8) -> f32 {
    let rest = byte & 0x7F;
    let (exponent_bits, mantissa_bits) = match rest {
        0 => return if byte == 0 { 0.0 } else { f32::NAN },
        0x6F => return signed(byte, 1, 0) * f32::INFINITY,
        1..=7 => return signed(byte, 1, i32::from(rest) - 23),
        0x08..=0x0F => return signed(byte, rest, -3),
        0x10..=0x1F => (1, 3),
        0x20..=0x3F => (2, 3),
        0x40..=0x5F => (3, 2),
        _ => (4, 1),
    };
    let field = rest >> mantissa_bits;
    let top = 1 << (exponent_bits - 1);
    let magnitude = i32::from(top | field & (top - 1));
    let exponent = if field & top == 0 {
        magnitude
    } else {
        -magnitude
    };
    let one = 1 << mantissa_bits;
    signed(byte, one | rest & (one - 1), exponent - mantissa_bits)
}

#[inline(always)]
fn decode<const N: usize, T>(bytes: &[u8], values: &mut [T], convert: impl Fn([u8; N]) -> T) {
    values
        .iter_mut()
        .zip(bytes.as_chunks().0)
        .for_each(|(value, &bytes)| *value = convert(bytes));
}

impl Scalar {
    /// The most values that one call decodes. They stay in the first-level cache.
    pub(crate) const BATCH: usize = 1024;

    pub(crate) fn width(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::E5M2 | Self::E4M3 | Self::E8M0 | Self::HiF8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether every value is exactly an `f32`.
    pub(crate) fn fits_f32(self) -> bool {
        self.width() <= 2 || self == Self::F32
    }

    pub(crate) fn is_integer(self) -> bool {
        use Scalar::*;
        matches!(self, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    /// Decodes as many values as `values` holds, which is at most a [`Self::BATCH`].
    #[inline(always)]
    pub(crate) fn to_f32(self, bytes: &[u8], values: &mut [f32]) {
        let mut look_up =
            |table: &[f32; 256]| decode(bytes, values, |[byte]| table[usize::from(byte)]);
        match self {
            Self::E5M2 => look_up(&E5M2),
            Self::E4M3 => look_up(&E4M3),
            Self::E8M0 => look_up(&E8M0),
            Self::HiF8 => look_up(&HIF8),
            Self::F16 => decode(bytes, values, |b| float16(u16::from_le_bytes(b))),
            Self::Bf16 => decode(bytes, values, |b| {
                f32::from_bits(u32::from(u16::from_le_bytes(b)) << 16)
            }),
            Self::F32 => decode(bytes, values, f32::from_le_bytes),
            Self::F64 => decode(bytes, values, |b| f64::from_le_bytes(b) as f32),
            Self::I8 => decode(bytes, values, |b| i8::from_le_bytes(b).into()),
            Self::U8 => decode(bytes, values, |b| u8::from_le_bytes(b).into()),
            Self::I16 => decode(bytes, values, |b| i16::from_le_bytes(b).into()),
            Self::U16 => decode(bytes, values, |b| u16::from_le_bytes(b).into()),
            Self::I32 => decode(bytes, values, |b| i32::from_le_bytes(b) as f32),
            Self::U32 => decode(bytes, values, |b| u32::from_le_bytes(b) as f32),
            Self::I64 => decode(bytes, values, |b| i64::from_le_bytes(b) as f32),
            Self::U64 => decode(bytes, values, |b| u64::from_le_bytes(b) as f32),
        }
    }

    /// Like [`Self::to_f32`]. Only 64-bit integers beyond 2^53 are rounded.
    pub(crate) fn to_f64(self, bytes: &[u8], values: &mut [f64]) {
        match self {
            Self::F64 => decode(bytes, values, f64::from_le_bytes),
            Self::I32 => decode(bytes, values, |b| i32::from_le_bytes(b).into()),
            Self::U32 => decode(bytes, values, |b| u32::from_le_bytes(b).into()),
            Self::I64 => decode(bytes, values, |b| i64::from_le_bytes(b) as f64),
            Self::U64 => decode(bytes, values, |b| u64::from_le_bytes(b) as f64),
            _ => {
                let narrow = &mut [0.0; Self::BATCH][..values.len()];
                self.to_f32(bytes, narrow);
                values
                    .iter_mut()
                    .zip(narrow)
                    .for_each(|(value, narrow)| *value = f64::from(*narrow));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_float16_decodes_as_the_half_crate_decodes_it() {
        for bits in 0..=u16::MAX {
            let ours = super::float16(bits);
            let theirs = half::f16::from_bits(bits).to_f32();
            assert!(
                ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(),
                "{bits:#x}"
            );
        }
    }
}
