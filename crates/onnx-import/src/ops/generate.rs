//! Operators that make a tensor from attributes, shapes or chance.

use kernel_graph::DType;

use super::context::{ceil_div, missing};
use super::{Context, Fault, Op, Outputs, Reads, axis_in, ensure, op};
use crate::fact::ramp::Ramp;
use crate::fact::{Fact, Int, Number};
use crate::ir::Attribute;

pub(super) const OPS: &[Op] = &[
    op("Constant", constant),
    op("ConstantOfShape", constant_of_shape),
    op("Shape", shape).reads(Reads::Shapes),
    op("Size", |node| {
        Ok(vec![Fact::scalar(DType::Int64, node.input(0)?.count())])
    })
    .reads(Reads::Shapes),
    op("Range", range),
    op("EyeLike", like_with_dtype).reads(Reads::Shapes),
    op("OneHot", one_hot),
    op(
        "Bernoulli RandomNormalLike RandomUniformLike",
        like_with_dtype,
    )
    .reads(Reads::Randomness),
    op("RandomNormal RandomUniform", random).reads(Reads::Randomness),
    op("Multinomial", multinomial).reads(Reads::Randomness),
];

fn constant(node: &Context<'_>) -> Outputs {
    let (name, attribute) = node
        .node
        .attributes
        .first()
        .ok_or_else(|| missing("value"))?;
    let shape = |length: usize| name.ends_with('s').then_some(length as Int);
    Ok(vec![match attribute {
        Attribute::Tensor(stored) => (**stored).clone().map_err(Fault::Unknown)?,
        Attribute::Ints(values) => Fact::new(DType::Int64, shape(values.len()))
            .filled(|at| Some(Number::Int(*values.get(at)?))),
        Attribute::Floats(values) => Fact::new(DType::Float32, shape(values.len()))
            .filled(|at| Some(Number::Float((*values.get(at)?).into()))),
        _ => {
            return Err(Fault::Unknown(
                "it holds strings, which have no fixed size".to_owned(),
            ));
        }
    }])
}

fn constant_of_shape(node: &Context<'_>) -> Outputs {
    let value = match node.attribute("value") {
        Some(Attribute::Tensor(stored)) => (**stored).clone().map_err(Fault::Unknown)?,
        _ => Fact::scalar(DType::Float32, 0),
    };
    Ok(vec![
        value.resized(node.values(0)?).filled(|_| value.element(0)),
    ])
}

fn shape(node: &Context<'_>) -> Outputs {
    let dims = &node.input(0)?.shape;
    let rank = dims.len() as Int;
    let clamp = |bound: Int| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let start = clamp(node.int("start").unwrap_or(0));
    let end = clamp(node.int("end").unwrap_or(rank));
    let dims = dims.get(start..end).unwrap_or(&[]);
    Ok(vec![
        Fact::new(DType::Int64, [dims.len() as Int]).filled(|at| Number::from_int(dims[at])),
    ])
}

fn range(node: &Context<'_>) -> Outputs {
    let start = node.number(0)?;
    let limit = node.number(1)?;
    let delta = node.number(2)?;
    ensure!(delta.is_true(), "the step is zero");
    let like = node.input(0)?;
    Ok(vec![
        if let (Number::Int(_), Number::Int(_)) = (start, delta) {
            let start = start.int();
            let delta = delta.int();
            let count = ceil_div((limit.int() - start) * delta.signum(), delta.abs());
            like.resized([count.max(0)])
                .with_ramp(Ramp::new(start, delta, count))
                .filled(|at| Number::from_int(start + at as Int * delta))
        } else {
            let count = ((limit.float() - start.float()) / delta.float()).ceil() as Int;
            like.resized([count.max(0)])
                .filled(|at| Some(Number::Float(start.float() + at as f64 * delta.float())))
        },
    ])
}

fn like_with_dtype(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![x.retyped(node.dtype_or("dtype", x.dtype)?)])
}

fn one_hot(node: &Context<'_>) -> Outputs {
    let mut shape = node.input(0)?.shape.clone();
    shape.insert(
        axis_in(node.int("axis").unwrap_or(-1), shape.len() + 1)?,
        node.scalar(1)?,
    );
    Ok(vec![node.input(2)?.resized(shape)])
}

fn random(node: &Context<'_>) -> Outputs {
    Ok(vec![Fact::new(
        node.dtype_or("dtype", DType::Float32)?,
        node.required_ints("shape")?,
    )])
}

fn multinomial(node: &Context<'_>) -> Outputs {
    let [batch, _] = node.dims(0)?;
    Ok(vec![Fact::new(
        node.dtype_or("dtype", DType::Int32)?,
        [batch, node.int("sample_size").unwrap_or(1)],
    )])
}
