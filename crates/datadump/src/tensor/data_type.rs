//! Element types, by the numbers of the dump format. ACL numbers its types differently.

use std::fmt;

use kernel_graph::DType;

use super::Scalar;

/// An element type, by the number that dumps give it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{self}")]
pub struct DataType(i32);

struct Known {
    data_type: DataType,
    name: &'static str,
    bits: u32,
    /// How a value, or each part of a complex one, is decoded. `None` where the packing is not public.
    scalar: Option<Scalar>,
}

macro_rules! data_types {
    ($($constant:ident $number:literal $name:literal $bits:literal $scalar:expr,)*) => {
        impl DataType {
            $(#[doc = concat!("`", $name, "`")] pub const $constant: Self = Self($number);)*
        }

        const KNOWN: &[Known] = {
            use Scalar::*;
            &[$(Known { data_type: DataType::$constant, name: $name, bits: $bits, scalar: $scalar },)*]
        };
    };
}

data_types! {
    FLOAT32 1 "float32" 32 Some(F32),
    FLOAT16 2 "float16" 16 Some(F16),
    INT8 3 "int8" 8 Some(I8),
    UINT8 4 "uint8" 8 Some(U8),
    INT16 5 "int16" 16 Some(I16),
    UINT16 6 "uint16" 16 Some(U16),
    INT32 7 "int32" 32 Some(I32),
    INT64 8 "int64" 64 Some(I64),
    UINT32 9 "uint32" 32 Some(U32),
    UINT64 10 "uint64" 64 Some(U64),
    BOOL 11 "bool" 8 Some(U8),
    FLOAT64 12 "float64" 64 Some(F64),
    COMPLEX64 16 "complex64" 64 Some(F32),
    COMPLEX128 17 "complex128" 128 Some(F64),
    QINT8 18 "qint8" 8 Some(I8),
    QINT16 19 "qint16" 16 Some(I16),
    QINT32 20 "qint32" 32 Some(I32),
    QUINT8 21 "quint8" 8 Some(U8),
    QUINT16 22 "quint16" 16 Some(U16),
    BFLOAT16 27 "bfloat16" 16 Some(Bf16),
    INT4 28 "int4" 4 None,
    UINT1 29 "uint1" 1 None,
    INT2 30 "int2" 2 None,
    UINT2 31 "uint2" 2 None,
    COMPLEX32 32 "complex32" 32 Some(F16),
    HIFLOAT8 33 "hifloat8" 8 Some(HiF8),
    FLOAT8_E5M2 34 "float8_e5m2" 8 Some(E5M2),
    FLOAT8_E4M3FN 35 "float8_e4m3fn" 8 Some(E4M3),
    FLOAT8_E8M0 36 "float8_e8m0fnu" 8 Some(E8M0),
    FLOAT6_E3M2 37 "float6_e3m2fn" 6 None,
    FLOAT6_E2M3 38 "float6_e2m3fn" 6 None,
    FLOAT4_E2M1 39 "float4_e2m1fn" 4 None,
    FLOAT4_E1M2 40 "float4_e1m2" 4 None,
}

impl DataType {
    const STRING: Self = Self(13);

    /// The type with this number, known or not.
    pub const fn from_number(number: i32) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn number(self) -> i32 {
        self.0
    }

    /// The type of a graph's tensor, if dumps have a number for it.
    pub(crate) fn from_dtype(dtype: DType) -> Option<Self> {
        Self::from_name(dtype.name())
    }

    /// Reads NumPy's, MindSpore's (`Float32`) and the device's (`DT_FLOAT`) names.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        match name.strip_prefix("dt_").unwrap_or(&name) {
            "float" => Some(Self::FLOAT32),
            "double" => Some(Self::FLOAT64),
            "string" => Some(Self::STRING),
            "bf16" => Some(Self::BFLOAT16),
            "float8_e8m0" => Some(Self::FLOAT8_E8M0),
            name => KNOWN
                .iter()
                .find(|known| known.name == name)
                .map(|known| known.data_type),
        }
    }

    /// The name in the device's statistics files.
    #[cfg(feature = "mock")]
    pub(crate) fn device_name(self) -> String {
        match self {
            Self::FLOAT32 => "DT_FLOAT".into(),
            Self::FLOAT64 => "DT_DOUBLE".into(),
            Self::BFLOAT16 => "DT_BF16".into(),
            Self::FLOAT8_E8M0 => "DT_FLOAT8_E8M0".into(),
            other => format!("DT_{}", other.to_string().to_ascii_uppercase()),
        }
    }

    /// The name in MindSpore's file names: `Float32`, `UInt8`, `BFloat16`.
    pub(crate) fn mindspore_name(self) -> String {
        let mut name = self.to_string();
        let capitals = if name.starts_with("uint") || name.starts_with("bfloat") {
            2
        } else {
            1
        };
        name[..capitals].make_ascii_uppercase();
        name
    }

    fn known(self) -> Option<&'static Known> {
        KNOWN.iter().find(|known| known.data_type == self)
    }

    pub(crate) fn bits(self) -> Option<u32> {
        self.known().map(|known| known.bits)
    }

    pub(crate) fn scalar(self) -> Option<Scalar> {
        self.known()?.scalar
    }

    /// Whether it has no encoding of NaN or infinity. No type below one byte has.
    pub(crate) fn is_always_finite(self) -> bool {
        let is_finite = |known: &Known| known.scalar.is_none_or(Scalar::is_integer);
        self == Self::STRING || self.known().is_some_and(is_finite)
    }

    /// The bytes of one element, for the types whose values can be decoded.
    pub(crate) fn width(self) -> Option<usize> {
        self.known()
            .filter(|known| known.scalar.is_some())
            .map(|known| known.bits as usize / 8)
    }

    /// The scalars in one element: 2 for a complex type.
    pub(crate) fn parts(self) -> u64 {
        if matches!(self, Self::COMPLEX32 | Self::COMPLEX64 | Self::COMPLEX128) {
            2
        } else {
            1
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(known) => f.pad(known.name),
            None if *self == Self::STRING => f.pad("string"),
            None => f.pad(&format!("type{}", self.0)),
        }
    }
}
