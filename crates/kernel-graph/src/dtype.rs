//! Element types.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $float:literal,)*) => {
        /// The type of a tensor's elements. Names are NumPy's, and `ml_dtypes`' where NumPy has none.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[DType] = &[$(DType::$variant,)*];

            /// The name used in files, such as `float32`.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The width of one element. Types narrower than a byte are packed.
            pub const fn bits(self) -> u32 {
                match self { $(DType::$variant => $bits,)* }
            }

            /// Whether this is a real floating-point type.
            pub const fn is_float(self) -> bool {
                match self { $(DType::$variant => $float,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 8 false,
    Int2 "int2" 2 false,
    Int4 "int4" 4 false,
    Int8 "int8" 8 false,
    Int16 "int16" 16 false,
    Int32 "int32" 32 false,
    Int64 "int64" 64 false,
    UInt2 "uint2" 2 false,
    UInt4 "uint4" 4 false,
    UInt8 "uint8" 8 false,
    UInt16 "uint16" 16 false,
    UInt32 "uint32" 32 false,
    UInt64 "uint64" 64 false,
    Float4E2M1Fn "float4_e2m1fn" 4 true,
    Float6E2M3Fn "float6_e2m3fn" 6 true,
    Float6E3M2Fn "float6_e3m2fn" 6 true,
    Float8E4M3Fn "float8_e4m3fn" 8 true,
    Float8E4M3FnUz "float8_e4m3fnuz" 8 true,
    Float8E5M2 "float8_e5m2" 8 true,
    Float8E5M2FnUz "float8_e5m2fnuz" 8 true,
    Float8E8M0Fnu "float8_e8m0fnu" 8 true,
    Float16 "float16" 16 true,
    BFloat16 "bfloat16" 16 true,
    Float32 "float32" 32 true,
    Float64 "float64" 64 true,
    Complex64 "complex64" 64 false,
    Complex128 "complex128" 128 false,
}

impl std::str::FromStr for DType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = || Vec::from_iter(Self::ALL.iter().map(|dtype| dtype.name())).join(", ");
        Self::from_name(name).ok_or_else(|| format!("use one of {}", names()))
    }
}

impl DType {
    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The size of a dense tensor of this type, or `None` if it does not fit in 64 bits.
    pub fn bytes_for(self, shape: &[u64]) -> Option<u64> {
        if shape.contains(&0) {
            return Some(0);
        }
        let bits = shape
            .iter()
            .try_fold(u128::from(self.bits()), |bits, &dim| {
                bits.checked_mul(dim.into())
            })?;
        bits.div_ceil(8).try_into().ok()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
