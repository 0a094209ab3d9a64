//! ONNX's codes for element types.

use kernel_graph::DType;

use super::Int;

/// The type with this ONNX code, or why a tensor of it has no size.
pub(crate) fn dtype(code: Int) -> Result<DType, &'static str> {
    use DType::*;
    Ok(match code {
        1 => Float32,
        2 => UInt8,
        3 => Int8,
        4 => UInt16,
        5 => Int16,
        6 => Int32,
        7 => Int64,
        8 => return Err("it holds strings, whose size depends on the data"),
        9 => Bool,
        10 => Float16,
        11 => Float64,
        12 => UInt32,
        13 => UInt64,
        14 => Complex64,
        15 => Complex128,
        16 => BFloat16,
        17 => Float8E4M3Fn,
        18 => Float8E4M3FnUz,
        19 => Float8E5M2,
        20 => Float8E5M2FnUz,
        21 => UInt4,
        22 => Int4,
        23 => Float4E2M1Fn,
        24 => Float8E8M0Fnu,
        25 => UInt2,
        26 => Int2,
        27 => Float6E2M3Fn,
        28 => Float6E3M2Fn,
        _ => return Err("its element type is missing or unknown"),
    })
}
