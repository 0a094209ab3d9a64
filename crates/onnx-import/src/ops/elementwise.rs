//! Operators that work element by element, and the arithmetic that shape chains need of them.

use std::cmp::Ordering;

use kernel_graph::DType;

use super::context::broadcast;
use super::{Context, Fault, Op, Outputs, Reads, like_input, op};
use crate::fact::ramp::Ramp;
use crate::fact::{Fact, Int, Number};

pub(super) const OPS: &[Op] = &[
    op(
        "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sin Sinh Tan Tanh",
        like_input,
    )
    .over_first_input(),
    op(
        "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu Shrink Sigmoid",
        like_input,
    )
    .over_first_input(),
    op(
        "Softplus Softsign Swish ThresholdedRelu BitwiseNot",
        like_input,
    )
    .over_first_input(),
    op("Abs", |node| unary(node, |x| x.abs(), f64::abs)).over_first_input(),
    op("Neg", |node| unary(node, |x| -x, |x| -x)).over_first_input(),
    op("Not", |node| unary(node, |x| 1 - x, |x| 1.0 - x)).over_first_input(),
    op("Relu", |node| unary(node, |x| x.max(0), |x| x.max(0.0))).over_first_input(),
    op("Sign", |node| {
        unary(node, Int::signum, |x| if x == 0.0 { x } else { x.signum() })
    })
    .over_first_input(),
    op("Ceil", |node| unary(node, |x| x, f64::ceil)).over_first_input(),
    op("Floor", |node| unary(node, |x| x, f64::floor)).over_first_input(),
    op("Round", |node| unary(node, |x| x, f64::round_ties_even)).over_first_input(),
    op("Sqrt", |node| unary(node, |x| x.max(0).isqrt(), f64::sqrt)).over_first_input(),
    op("Reciprocal", |node| {
        unary(node, |x| Int::from(x.abs() == 1) * x, f64::recip)
    })
    .over_first_input(),
    op("IsInf IsNaN", |node| {
        Ok(vec![node.input(0)?.retyped(DType::Bool)])
    })
    .over_first_input(),
    op("Clip", clip).over_first_input(),
    op("Add Sum", add).pairwise(),
    op("Sub", subtract).over_any_input(),
    op("Mul", |node| {
        arithmetic(node, Int::checked_mul, |a, b| a * b)
    })
    .over_any_input(),
    op("Div", |node| {
        arithmetic(node, Int::checked_div, |a, b| a / b)
    })
    .over_any_input(),
    op("Pow", |node| {
        arithmetic(node, |a, b| a.checked_pow(b.try_into().ok()?), f64::powf)
    })
    .over_any_input(),
    op("Max Or", |node| {
        arithmetic(node, |a, b| Some(a.max(b)), f64::max)
    })
    .pairwise(),
    op("Min And", |node| {
        arithmetic(node, |a, b| Some(a.min(b)), f64::min)
    })
    .pairwise(),
    op("Mod", modulo).over_any_input(),
    op("BitwiseAnd", |node| bitwise(node, |a, b| a & b)).over_any_input(),
    op("BitwiseOr", |node| bitwise(node, |a, b| a | b)).over_any_input(),
    op("BitwiseXor Xor", |node| bitwise(node, |a, b| a ^ b)).over_any_input(),
    op("Mean", broadcast_only).pairwise(),
    op("BitShift GeGLU SwiGLU", broadcast_only).over_any_input(),
    op("Equal", |node| compare(node, Ordering::is_eq)).over_any_input(),
    op("Greater", |node| compare(node, Ordering::is_gt)).over_any_input(),
    op("GreaterOrEqual", |node| compare(node, Ordering::is_ge)).over_any_input(),
    op("Less", |node| compare(node, Ordering::is_lt)).over_any_input(),
    op("LessOrEqual", |node| compare(node, Ordering::is_le)).over_any_input(),
    op("Where", select).over_any_input(),
    op("Cast", |node| cast(node, node.dtype("to")?))
        .over_first_input()
        .view_if(keeps_type),
    op("CastLike", |node| cast(node, node.input(1)?.dtype))
        .over_first_input()
        .view_if(keeps_type),
    op("BitCast", |node| {
        Ok(vec![node.input(0)?.retyped(node.dtype("to")?)])
    })
    .view(),
    op("Dropout", dropout)
        .reads(Reads::Randomness)
        .over_first_input()
        .view_if(is_inference),
    op(
        "RegexFullMatch StringConcat StringNormalizer StringSplit",
        |_| {
            Err(Fault::Unknown(
                "it works on strings, whose size depends on the data".to_owned(),
            ))
        },
    ),
];

fn unary(node: &Context<'_>, on_int: fn(Int) -> Int, on_float: fn(f64) -> f64) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![x.like().filled(|at| match x.element(at)? {
        Number::Int(value) => Number::from_int(on_int(value.into())),
        Number::Float(value) => Some(Number::Float(on_float(value))),
    })])
}

/// The inputs, and a result of their common shape with the first one's type.
fn operands<'a>(node: &Context<'a>) -> Result<(Vec<&'a Fact>, Fact), Fault> {
    let inputs = node.inputs()?;
    let mut result = inputs[0].like();
    // Before opset 7 the second operand was stretched along an axis, to the first one's shape.
    if node.flag("broadcast", false) {
        return Ok((Vec::new(), result));
    }
    for input in &inputs[1..] {
        result.shape = broadcast(&result.shape, &input.shape)?;
    }
    Ok((inputs, result))
}

pub(super) fn broadcast_only(node: &Context<'_>) -> Outputs {
    Ok(vec![operands(node)?.1])
}

fn combine(
    node: &Context<'_>,
    dtype: Option<DType>,
    step: impl Fn(Number, Number) -> Option<Number>,
) -> Outputs {
    let (inputs, mut result) = operands(node)?;
    result.dtype = dtype.unwrap_or(result.dtype);
    Ok(vec![result.filled_at(|index| {
        let (first, rest) = inputs.split_first()?;
        rest.iter()
            .try_fold(first.broadcast_at(index)?, |left, right| {
                step(left, right.broadcast_at(index)?)
            })
    })])
}

fn arithmetic(
    node: &Context<'_>,
    on_int: fn(Int, Int) -> Option<Int>,
    on_float: fn(f64, f64) -> f64,
) -> Outputs {
    combine(node, None, |left, right| match (left, right) {
        (Number::Int(a), Number::Int(b)) => Number::from_int(on_int(a.into(), b.into())?),
        _ => Some(Number::Float(on_float(left.float(), right.float()))),
    })
}

/// The values of the operand at `position`, moved by `sign` times the only other one, which is a single number.
fn shifted_ramp(node: &Context<'_>, position: usize, sign: Int) -> Option<Ramp> {
    let ramp = node
        .optional(position)?
        .ramp
        .filter(|_| node.node.inputs.len() == 2)?;
    ramp.shifted(sign * node.scalar(1 - position).ok()?)
}

fn add(node: &Context<'_>) -> Outputs {
    let sum = arithmetic(node, Int::checked_add, |a, b| a + b)?.remove(0);
    Ok(vec![sum.with_ramp(
        shifted_ramp(node, 0, 1).or_else(|| shifted_ramp(node, 1, 1)),
    )])
}

fn subtract(node: &Context<'_>) -> Outputs {
    let difference = arithmetic(node, Int::checked_sub, |a, b| a - b)?.remove(0);
    Ok(vec![difference.with_ramp(shifted_ramp(node, 0, -1))])
}

fn bitwise(node: &Context<'_>, step: fn(Int, Int) -> Int) -> Outputs {
    combine(node, None, |left, right| {
        Number::from_int(step(left.int(), right.int()))
    })
}

fn compare(node: &Context<'_>, holds: fn(Ordering) -> bool) -> Outputs {
    combine(node, Some(DType::Bool), |a, b| {
        Some(Number::from_bool(a.partial_cmp(&b).is_some_and(holds)))
    })
}

fn modulo(node: &Context<'_>) -> Outputs {
    if node.flag("fmod", false) {
        return arithmetic(node, Int::checked_rem, |a, b| a % b);
    }
    // The result takes the divisor's sign.
    let on_float = |a: f64, b: f64| {
        if a % b != 0.0 && (a < 0.0) != (b < 0.0) {
            a % b + b
        } else {
            a % b
        }
    };
    arithmetic(
        node,
        |a, b| (a.checked_rem(b)? + b).checked_rem(b),
        on_float,
    )
}

fn select(node: &Context<'_>) -> Outputs {
    let condition = node.input(0)?;
    let chosen = node.input(1)?;
    let other = node.input(2)?;
    let shape = broadcast(&broadcast(&condition.shape, &chosen.shape)?, &other.shape)?;
    Ok(vec![chosen.resized(shape).filled_at(|index| {
        if condition.broadcast_at(index)?.is_true() {
            chosen
        } else {
            other
        }
        .broadcast_at(index)
    })])
}

fn clip(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![x.like().filled(|at| {
        // The bounds were attributes of float tensors before opset 11.
        let mut value = x.element(at).filter(|_| node.opset() >= 11)?;
        for (position, beyond) in [(1, Ordering::Less), (2, Ordering::Greater)] {
            let Some(bound) = node.optional(position) else {
                continue;
            };
            if value.partial_cmp(&bound.element(0)?) == Some(beyond) {
                value = bound.element(0)?;
            }
        }
        Some(value)
    })])
}

fn cast(node: &Context<'_>, dtype: DType) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![
        x.retyped(dtype)
            .with_ramp(x.ramp)
            .filled(|at| x.element(at)),
    ])
}

fn keeps_type(node: &Context<'_>) -> bool {
    let output = node
        .node
        .output(0)
        .and_then(|output| node.facts[output.index()].as_ref());
    output
        .zip(node.optional(0))
        .is_some_and(|(output, input)| output.dtype == input.dtype)
}

fn dropout(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![
        x.like(),
        x.retyped(if node.opset() < 10 {
            x.dtype
        } else {
            DType::Bool
        }),
    ])
}

fn is_inference(node: &Context<'_>) -> bool {
    node.optional(2)
        .is_none_or(|training| training.certain().is_some_and(|flag| !flag.is_true()))
}
