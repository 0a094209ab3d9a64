//! A node as a rule sees it.

use kernel_graph::DType;

use crate::fact::dtype::dtype;
use crate::fact::{Fact, Int, Kind, Number, Shape};
use crate::ir::{Attribute, Node};

/// Why a rule gave no shapes.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The operands contradict each other or the attributes.
    Clash(String),
    /// The shapes depend on the elements of the input at this position, which are not known.
    NeedsValue(usize),
    /// The shapes cannot be inferred, for this reason.
    Unknown(String),
}

/// Returns a [`Fault::Clash`] with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::ops::Fault::Clash(format!($($message)+)).into());
        }
    };
}
pub(crate) use ensure;

/// Resolves an axis that may count from the end.
pub(crate) fn axis_in(axis: Int, rank: usize) -> Result<usize, Fault> {
    let resolved = if axis < 0 { axis + rank as Int } else { axis };
    ensure!(
        (0..rank as Int).contains(&resolved),
        "axis {axis} is outside rank {rank}"
    );
    Ok(resolved as usize)
}

/// Resolves a list of distinct axes.
pub(super) fn axes_in(axes: &[Int], rank: usize) -> Result<Vec<usize>, Fault> {
    let mut resolved = Vec::with_capacity(axes.len());
    for &axis in axes {
        let axis = axis_in(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is listed twice");
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The shape that NumPy's broadcasting gives.
pub(super) fn broadcast(left: &[Int], right: &[Int]) -> Result<Shape, Fault> {
    let (longer, shorter) = if left.len() < right.len() {
        (right, left)
    } else {
        (left, right)
    };
    let mut shape = Shape::from_slice(longer);
    for (dim, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        ensure!(
            *dim == other || *dim == 1 || other == 1,
            "{left:?} and {right:?} do not broadcast"
        );
        if *dim == 1 {
            *dim = other;
        }
    }
    Ok(shape)
}

/// `value / divisor`, which must leave no remainder.
pub(super) fn divide(value: Int, divisor: Int) -> Result<Int, Fault> {
    ensure!(
        divisor > 0 && value % divisor == 0,
        "{value} is not a multiple of {divisor}"
    );
    Ok(value / divisor)
}

/// Rounds up; the divisor is positive.
pub(super) fn ceil_div(value: Int, divisor: Int) -> Int {
    -(-value).div_euclid(divisor)
}

pub(crate) struct Context<'a> {
    pub(crate) node: &'a Node,
    /// By value.
    pub(crate) facts: &'a [Option<Fact>],
}

impl<'a> Context<'a> {
    pub(crate) fn opset(&self) -> i64 {
        self.node.opset
    }

    /// The input at this position, be it a tensor, a sequence or an empty optional.
    pub(crate) fn optional(&self, position: usize) -> Option<&'a Fact> {
        self.facts[self.node.input(position)?.index()].as_ref()
    }

    pub(crate) fn any(&self, position: usize) -> Result<&'a Fact, Fault> {
        self.optional(position)
            .ok_or_else(|| Fault::Clash(format!("input {position} is missing")))
    }

    /// A tensor that must be there.
    pub(crate) fn input(&self, position: usize) -> Result<&'a Fact, Fault> {
        let fact = self.any(position)?;
        ensure!(
            fact.kind == Kind::Tensor,
            "input {position} is not a tensor"
        );
        Ok(fact)
    }

    /// The items of a sequence. One that the caller sized is a plain block, without any.
    pub(crate) fn items(&self, position: usize) -> Result<&'a [Fact], Fault> {
        match &self.any(position)?.kind {
            Kind::Sequence(items) => Ok(items),
            _ => Err(Fault::Unknown(
                "the items of its input sequence are not known".to_owned(),
            )),
        }
    }

    /// All inputs, of which there is at least one.
    pub(crate) fn inputs(&self) -> Result<Vec<&'a Fact>, Fault> {
        (0..self.node.inputs.len().max(1))
            .map(|position| self.input(position))
            .collect()
    }

    /// A tensor of at least this rank.
    pub(crate) fn ranked(&self, position: usize, least: usize) -> Result<&'a Fact, Fault> {
        let fact = self.input(position)?;
        ensure!(
            fact.rank() >= least,
            "input {position} needs a rank of at least {least}"
        );
        Ok(fact)
    }

    /// The dimensions of a tensor of exactly this rank.
    pub(crate) fn dims<const RANK: usize>(&self, position: usize) -> Result<[Int; RANK], Fault> {
        let dims = self.input(position)?.shape[..].try_into();
        dims.map_err(|_| Fault::Clash(format!("input {position} needs a rank of {RANK}")))
    }

    pub(crate) fn numbers(&self, position: usize) -> Result<&'a [Number], Fault> {
        let fact = self.input(position)?;
        let empty = (fact.count() == 0).then_some(&[][..]);
        fact.data
            .as_deref()
            .or(empty)
            .ok_or(Fault::NeedsValue(position))
    }

    pub(crate) fn values(&self, position: usize) -> Result<Vec<Int>, Fault> {
        Ok(self
            .numbers(position)?
            .iter()
            .map(|number| number.int())
            .collect())
    }

    pub(crate) fn optional_values(&self, position: usize) -> Result<Option<Vec<Int>>, Fault> {
        self.optional(position)
            .map(|_| self.values(position))
            .transpose()
    }

    pub(crate) fn number(&self, position: usize) -> Result<Number, Fault> {
        ensure!(
            self.input(position)?.count() == 1,
            "input {position} must have one element"
        );
        self.input(position)?
            .element(0)
            .ok_or(Fault::NeedsValue(position))
    }

    pub(crate) fn scalar(&self, position: usize) -> Result<Int, Fault> {
        self.number(position).map(Number::int)
    }

    pub(crate) fn optional_scalar(&self, position: usize) -> Result<Option<Int>, Fault> {
        self.optional(position)
            .map(|_| self.scalar(position))
            .transpose()
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub(crate) fn list(&self, name: &str, position: usize) -> Result<Option<Vec<Int>>, Fault> {
        self.ints(name)
            .map_or_else(|| self.optional_values(position), |list| Ok(Some(list)))
    }

    pub(crate) fn required_list(&self, name: &str, position: usize) -> Result<Vec<Int>, Fault> {
        self.ints(name).map_or_else(|| self.values(position), Ok)
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.node
            .attributes
            .iter()
            .find(|(own, _)| **own == *name)
            .map(|(_, attribute)| attribute)
    }

    pub(crate) fn ints(&self, name: &str) -> Option<Vec<Int>> {
        match self.attribute(name)? {
            Attribute::Ints(values) => Some(values.iter().map(|&value| value.into()).collect()),
            _ => None,
        }
    }

    pub(crate) fn required_ints(&self, name: &str) -> Result<Vec<Int>, Fault> {
        self.ints(name).ok_or_else(|| missing(name))
    }

    pub(crate) fn int(&self, name: &str) -> Option<Int> {
        match self.attribute(name)? {
            Attribute::Ints(values) => values.first().map(|&value| value.into()),
            _ => None,
        }
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    /// An attribute that must be there, and at least 1.
    pub(crate) fn positive(&self, name: &str) -> Result<Int, Fault> {
        let value = self.int(name).ok_or_else(|| missing(name))?;
        ensure!(value > 0, "the attribute `{name}` must be positive");
        Ok(value)
    }

    /// Empty if it is not there.
    pub(crate) fn text(&self, name: &str) -> &'a str {
        match self.attribute(name) {
            Some(Attribute::Text(text)) => text,
            _ => "",
        }
    }

    /// The `axis` attribute.
    pub(crate) fn axis(&self, default: Int, rank: usize) -> Result<usize, Fault> {
        axis_in(self.int("axis").unwrap_or(default), rank)
    }

    /// The type that an attribute names; zero stands for the default.
    pub(crate) fn dtype_or(&self, name: &str, default: DType) -> Result<DType, Fault> {
        if self.flag(name, false) {
            self.dtype(name)
        } else {
            Ok(default)
        }
    }

    pub(crate) fn dtype(&self, name: &str) -> Result<DType, Fault> {
        let code = self.int(name).ok_or_else(|| missing(name))?;
        dtype(code).map_err(|reason| Fault::Unknown(reason.to_owned()))
    }
}

pub(super) fn missing(name: &str) -> Fault {
    Fault::Clash(format!("the attribute `{name}` is missing"))
}
