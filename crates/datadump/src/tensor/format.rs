//! The names and numbers of device layouts.

use std::fmt;

/// A device layout, by the number that dumps give it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{self}")]
pub struct Format(u8);

/// Indexed by number.
const NAMES: &str = "NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 \
    FRACTAL_DECONV_TRANSPOSE FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN \
    FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS \
    HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD \
    NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC FRACTAL_Z_3D_TRANSPOSE \
    FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN YUV YUV_A NCL FRACTAL_Z_WINO \
    C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32 FRACTAL_NZ_C0_2 FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8";

macro_rules! formats {
    ($($name:ident $number:literal $doc:literal,)*) => {
        impl Format {
            $(#[doc = $doc] pub const $name: Self = Self($number);)*
        }
    };
}

formats! {
    NCHW 0 "Batch, channel, height, width.",
    NHWC 1 "Batch, height, width, channel.",
    ND 2 "Dense and row-major, of any rank.",
    NC1HWC0 3 "Images with their channels in blocks.",
    FRACTAL_Z 4 "Convolution filters in square tiles.",
    NC1HWC0_C04 12 "Images with at most four channels.",
    FRACTAL_Z_C04 13 "Filters with at most four channels.",
    CHWN 14 "Channel, height, width, batch.",
    HWCN 16 "Height, width, channel, batch.",
    C1HWNCOC0 25 "Depthwise filters, on the diagonals of square tiles.",
    NDHWC 27 "Batch, depth, height, width, channel.",
    FRACTAL_NZ 29 "Matrices in square tiles.",
    NCDHW 30 "Batch, channel, depth, height, width.",
    DHWCN 31 "Depth, height, width, channel, batch.",
    NDC1HWC0 32 "Volumes with their channels in blocks.",
    FRACTAL_Z_3D 33 "Three-dimensional filters in square tiles.",
}

impl Format {
    /// The format with this number, known or not.
    pub const fn from_number(number: u8) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn number(self) -> u8 {
        self.0
    }

    /// Reads CANN's and MindSpore's names.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.strip_prefix("FORMAT_").unwrap_or(name) {
            "DefaultFormat" => Some(Self::ND),
            "FracZ" => Some(Self::FRACTAL_Z),
            name => NAMES
                .split(' ')
                .position(|known| known == name)
                .map(|number| Self(number as u8)),
        }
    }

    /// The name in MindSpore's file names.
    pub(crate) fn mindspore_name(self) -> String {
        match self {
            Self::ND => "DefaultFormat".into(),
            Self::FRACTAL_Z => "FracZ".into(),
            other => other.to_string(),
        }
    }

    /// Splits the `format` field of a message into the format and the group count.
    pub(crate) fn unpack(packed: i32) -> (Self, u16) {
        (Self(packed as u8), (packed >> 8) as u16)
    }

    pub(crate) fn pack(self, groups: u16) -> i32 {
        i32::from(self.0) | i32::from(groups) << 8
    }

    /// Whether it is `FRACTAL_NZ`, or one of the variants that fix the tile width.
    pub(crate) fn is_fractal_nz(self) -> bool {
        matches!(self.0, 29 | 50..=54)
    }

    /// Whether it only names the dimensions of a row-major array: ND, MD, CN, NC and NCL.
    pub(crate) fn is_row_major(self) -> bool {
        matches!(self.0, 2 | 26 | 34 | 35 | 47)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.split(' ').nth(self.0.into()) {
            Some(name) => f.pad(name),
            None => f.pad(&format!("format{}", self.0)),
        }
    }
}
