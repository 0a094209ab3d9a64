//! Turns the file's types, tensors and attributes into the importer's own.

use half::{bf16, f16};
use kernel_graph::DType;

use super::proto;
use crate::fact::dtype::dtype;
use crate::fact::{Fact, Number};
use crate::ir::{Attribute, Declared, Dim, Stored};

fn shaped(code: i32, dims: &[i64]) -> Stored {
    let fact = Fact::new(dtype(code.into())?, dims.iter().map(|&dim| dim.into()));
    fact.check().map(|()| fact)
}

pub(crate) fn tensor(tensor: &proto::Tensor) -> Stored {
    let fact = shaped(tensor.data_type, &tensor.dims)?;
    let dtype = fact.dtype;
    Ok(fact.filled(|at| element(tensor, dtype, at)))
}

/// Runtimes make sparse tensors dense when they load them.
pub(crate) fn sparse_tensor(tensor: &proto::SparseTensor) -> Stored {
    shaped(
        tensor.values.as_ref().map_or(0, |values| values.data_type),
        &tensor.dims,
    )
}

fn element(tensor: &proto::Tensor, dtype: DType, at: usize) -> Option<Number> {
    use DType::*;
    let bits = if tensor.raw_data.is_empty() {
        match dtype {
            Float32 => tensor.float_data.get(at)?.to_bits().into(),
            Float64 => tensor.double_data.get(at)?.to_bits(),
            Int64 => tensor.int64_data.get(at)?.cast_unsigned(),
            UInt32 | UInt64 => *tensor.uint64_data.get(at)?,
            _ => tensor.int32_data.get(at)?.cast_unsigned().into(),
        }
    } else {
        let width = dtype.bits() as usize / 8;
        let bytes = tensor.raw_data.get(at * width..(at + 1) * width)?;
        bytes
            .iter()
            .rev()
            .fold(0, |bits: u64, &byte| bits << 8 | u64::from(byte))
    };
    match dtype {
        Float16 => Some(Number::Float(f16::from_bits(bits as u16).into())),
        BFloat16 => Some(Number::Float(bf16::from_bits(bits as u16).into())),
        Float32 => Some(Number::Float(f32::from_bits(bits as u32).into())),
        Float64 => Some(Number::Float(f64::from_bits(bits))),
        Int8 | Int16 | Int32 | Int64 => {
            let unused = 64 - dtype.bits();
            Some(Number::Int((bits << unused).cast_signed() >> unused))
        }
        Bool | UInt8 | UInt16 | UInt32 | UInt64 => Number::from_int(bits.into()),
        _ => None,
    }
}

/// A declared type. A dimension with neither value nor name is called `owner:axis`.
pub(crate) fn declared(owner: &str, value_type: &proto::Type) -> Declared {
    if let Some(element) = value_type
        .optional
        .as_ref()
        .and_then(|optional| optional.element.as_deref())
    {
        return Declared {
            optional: true,
            ..declared(owner, element)
        };
    }
    let Some(tensor) = value_type
        .tensor
        .as_ref()
        .or(value_type.sparse_tensor.as_ref())
    else {
        let dtype = Err(
            "it is a sequence, a map or of no declared type, so the file does not give its size",
        );
        return Declared {
            dtype,
            dims: None,
            optional: false,
        };
    };
    let dim = |(axis, dim): (usize, &proto::Dim)| match (dim.value, dim.name.trim()) {
        (Some(0), _) => Dim::Zero(format!("{owner}:{axis}").into()),
        (Some(value @ 1..), _) => Dim::Fixed(value),
        (_, "" | "?" | "-1" | "None") => Dim::Symbol(format!("{owner}:{axis}").into()),
        (_, name) => Dim::Symbol(name.into()),
    };
    let dims = tensor
        .shape
        .as_ref()
        .map(|shape| shape.dims.iter().enumerate().map(dim).collect());
    Declared {
        dtype: dtype(tensor.data_type.into()),
        dims,
        optional: false,
    }
}

/// Any attribute but a graph.
pub(crate) fn attribute(attribute: &proto::Attribute) -> Attribute {
    let proto::Attribute {
        float,
        int,
        text,
        floats,
        ints,
        texts,
        kind,
        ..
    } = attribute;
    // Files older than IR version 2 have no kind.
    let is = |code, present: bool| *kind == code || *kind == 0 && present;
    if let Some(stored) = &attribute.tensor {
        Attribute::Tensor(tensor(stored).into())
    } else if let Some(stored) = &attribute.sparse_tensor {
        Attribute::Tensor(sparse_tensor(stored).into())
    } else if is(1, float.is_some()) {
        Attribute::Floats([float.unwrap_or(0.0)].into())
    } else if is(2, int.is_some()) {
        Attribute::Ints([int.unwrap_or(0)].into())
    } else if is(3, text.is_some()) {
        Attribute::Text(String::from_utf8_lossy(text.as_deref().unwrap_or(&[])).into())
    } else if is(6, !floats.is_empty()) {
        Attribute::Floats(floats[..].into())
    } else if is(7, !ints.is_empty()) {
        Attribute::Ints(ints[..].into())
    } else {
        Attribute::Other {
            length: texts.len(),
        }
    }
}
