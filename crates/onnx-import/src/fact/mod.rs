//! What is known of a value: its type, its shape and, if it is small, its elements.

pub(crate) mod dtype;
mod int;
pub(crate) mod ramp;

use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};
use kernel_graph::DType;
use smallvec::SmallVec;

use crate::limits::{MAX_COUNT, MAX_ELEMENTS, MAX_RANK};
pub(crate) use int::Int;
use ramp::Ramp;

pub(crate) type Shape = SmallVec<[Int; 4]>;

/// Narrower float types hold quantised data, which keeps its width under another float type.
const MIN_UNQUANTISED_BITS: u32 = 16;

/// The product, saturating.
pub(crate) fn product(dims: &[Int]) -> Int {
    dims.iter()
        .fold(1, |product, &dim| product.saturating_mul(dim))
}

/// One element. Booleans are the integers 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub(crate) fn from_int(value: Int) -> Option<Number> {
        value.try_into().ok().map(Number::Int)
    }

    pub(crate) fn from_bool(value: bool) -> Number {
        Number::Int(value.into())
    }

    /// Rounds towards zero.
    pub(crate) fn int(self) -> Int {
        match self {
            Number::Int(value) => value.into(),
            Number::Float(value) => (value as i64).into(),
        }
    }

    pub(crate) fn float(self) -> f64 {
        match self {
            Number::Int(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// The value as `dtype` holds it; `None` if it is out of range, or the type is not followed.
    pub(crate) fn convert(self, dtype: DType) -> Option<Number> {
        use DType::*;
        let range = match dtype {
            Bool => return Some(Number::from_bool(self.is_true())),
            Float64 => return Some(Number::Float(self.float())),
            Float32 => return Some(Number::Float((self.float() as f32).into())),
            Float16 => return Some(Number::Float(f16::from_f64(self.float()).into())),
            BFloat16 => return Some(Number::Float(bf16::from_f64(self.float()).into())),
            Int8 | Int16 | Int32 | Int64 => -(1 << (dtype.bits() - 1))..1 << (dtype.bits() - 1),
            UInt8 | UInt16 | UInt32 | UInt64 => 0..1 << dtype.bits(),
            _ => return None,
        };
        let value = match self {
            Number::Float(value) if value.is_nan() => return None,
            Number::Float(value) => value as Int,
            Number::Int(value) => value.into(),
        };
        Number::from_int(value).filter(|_| range.contains(&value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Tensor,
    /// Stored as its items back to back, so its shape is their total count.
    Sequence(Arc<[Fact]>),
    /// An optional that holds nothing.
    Absent,
}

/// How far the shape can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    Exact,
    /// The shape and the elements are those of the largest case; a run may see others.
    Bounded,
    /// Decided by the data. The shape is the worst case, to be used only if the caller says so.
    Open,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fact {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// As many elements as the shape says, in row-major order.
    pub(crate) data: Option<Arc<[Number]>>,
    pub(crate) ramp: Option<Ramp>,
    pub(crate) kind: Kind,
    pub(crate) extent: Extent,
    /// The one axis that the data decides, if the shape is open and the operator says.
    pub(crate) open_axis: Option<usize>,
}

impl Fact {
    pub(crate) fn new(dtype: DType, shape: impl IntoIterator<Item = Int>) -> Fact {
        Fact {
            dtype,
            shape: shape.into_iter().collect(),
            data: None,
            ramp: None,
            kind: Kind::Tensor,
            extent: Extent::Exact,
            open_axis: None,
        }
    }

    pub(crate) fn scalar(dtype: DType, value: Int) -> Fact {
        Fact::new(dtype, []).filled(|_| Number::from_int(value))
    }

    pub(crate) fn sequence(dtype: DType, items: Vec<Fact>) -> Fact {
        let count = items
            .iter()
            .fold(0, |total: Int, item| total.saturating_add(item.count()));
        Fact {
            kind: Kind::Sequence(items.into()),
            ..Fact::new(dtype, [count])
        }
    }

    /// A tensor that the data decides, with no worst case to suggest.
    pub(crate) fn unbounded(dtype: DType) -> Fact {
        Fact::new(dtype, [-1]).with_extent(Extent::Open)
    }

    /// The same type and shape, with unknown elements.
    pub(crate) fn like(&self) -> Fact {
        self.retyped(self.dtype)
    }

    pub(crate) fn retyped(&self, dtype: DType) -> Fact {
        Fact::new(dtype, self.shape.iter().copied())
    }

    pub(crate) fn retype_float(&mut self, dtype: DType) {
        if self.dtype.is_float() && self.dtype.bits() >= MIN_UNQUANTISED_BITS {
            self.dtype = dtype;
        }
    }

    /// The same type in another shape, with unknown elements.
    pub(crate) fn resized(&self, shape: impl IntoIterator<Item = Int>) -> Fact {
        Fact::new(self.dtype, shape)
    }

    /// The same elements in a shape of equal count.
    pub(crate) fn reshaped(&self, shape: impl IntoIterator<Item = Int>) -> Fact {
        Fact {
            data: self.data.clone(),
            ramp: self.ramp,
            ..self.resized(shape)
        }
    }

    /// The worst case of a tensor whose length along this axis the data decides.
    pub(crate) fn open_along(self, axis: usize) -> Fact {
        Fact {
            extent: Extent::Open,
            open_axis: Some(axis),
            ..self
        }
    }

    /// Says which values it holds, if it has any and its type has room for them.
    pub(crate) fn with_ramp(self, ramp: Option<Ramp>) -> Fact {
        let is_kept =
            |end| Number::from_int(end).is_some_and(|end| end.convert(self.dtype) == Some(end));
        let holds = |ramp: &Ramp| self.dtype != DType::Bool && ramp.ends().into_iter().all(is_kept);
        Fact {
            ramp: ramp.filter(|ramp| self.count() > 0 && holds(ramp)),
            ..self
        }
    }

    pub(crate) fn with_extent(self, extent: Extent) -> Fact {
        Fact {
            extent: self.extent.max(extent),
            ..self
        }
    }

    pub(crate) fn without_data(&self) -> Fact {
        let kind = match &self.kind {
            Kind::Sequence(items) => Kind::Sequence(items.iter().map(Fact::without_data).collect()),
            other => other.clone(),
        };
        Fact {
            kind,
            extent: self.extent,
            ..self.like()
        }
    }

    /// Computes each element from its row-major position, if the tensor is small and all are known.
    pub(crate) fn filled(mut self, mut element: impl FnMut(usize) -> Option<Number>) -> Fact {
        if self.check().is_ok() && self.count() <= MAX_ELEMENTS as Int {
            self.data = (0..self.count() as usize)
                .map(|at| element(at)?.convert(self.dtype))
                .collect();
        }
        self
    }

    /// Like [`filled`](Self::filled), from each element's coordinates.
    pub(crate) fn filled_at(self, mut element: impl FnMut(&[Int]) -> Option<Number>) -> Fact {
        let shape = self.shape.clone();
        let mut index: Shape = shape.iter().map(|_| 0).collect();
        self.filled(|_| {
            let value = element(&index);
            for (coordinate, &dim) in index.iter_mut().zip(&shape).rev() {
                *coordinate += 1;
                if *coordinate < dim {
                    break;
                }
                *coordinate = 0;
            }
            value
        })
    }

    pub(crate) fn element(&self, position: usize) -> Option<Number> {
        self.data.as_ref()?.get(position).copied()
    }

    /// The element at these coordinates; `None` if it is unknown or they are outside the shape.
    pub(crate) fn at(&self, index: impl IntoIterator<Item = Int>) -> Option<Number> {
        self.data.as_ref()?;
        let step = |position, (coordinate, &dim)| {
            (0..dim)
                .contains(&coordinate)
                .then(|| position * dim + coordinate)
        };
        self.element(index.into_iter().zip(&self.shape).try_fold(0, step)? as usize)
    }

    /// The element that broadcasting brings to these coordinates of a result.
    pub(crate) fn broadcast_at(&self, index: &[Int]) -> Option<Number> {
        let own = &index[index.len().checked_sub(self.rank())?..];
        self.at(own
            .iter()
            .zip(&self.shape)
            .map(|(&coordinate, &dim)| if dim == 1 { 0 } else { coordinate }))
    }

    /// The only element, if every run sees this one.
    pub(crate) fn certain(&self) -> Option<Number> {
        self.element(0)
            .filter(|_| self.extent == Extent::Exact && self.count() == 1)
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn count(&self) -> Int {
        product(&self.shape)
    }

    /// The dimensions of a fact that has passed [`check`](Self::check).
    pub(crate) fn dims(&self) -> impl Iterator<Item = u64> {
        self.shape.iter().map(|&dim| dim as u64)
    }

    /// The size of a fact that has passed [`check`](Self::check).
    pub(crate) fn bytes(&self) -> u64 {
        (self.count() as u64 * u64::from(self.dtype.bits())).div_ceil(8)
    }

    /// Whether the shape is one that a tensor can have.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.rank() > MAX_RANK {
            Err(format!(
                "a tensor would have {} dimensions, and the limit is {MAX_RANK}",
                self.rank()
            ))
        } else if self.shape.iter().any(|&dim| dim < 0) {
            Err(format!("{self} has a negative dimension"))
        } else if self
            .shape
            .iter()
            .fold(1, |count: Int, &dim| count.saturating_mul(dim.max(1)))
            > MAX_COUNT
        {
            Err(format!(
                "{self} has more than 2^{} elements",
                MAX_COUNT.ilog2()
            ))
        } else if let Kind::Sequence(items) = &self.kind {
            items.iter().try_for_each(Fact::check)
        } else {
            Ok(())
        }
    }

    /// Whether no dimension is larger than `bound`'s.
    pub(crate) fn fits(&self, bound: &Fact) -> bool {
        self.dtype == bound.dtype
            && self.rank() == bound.rank()
            && self
                .shape
                .iter()
                .zip(&bound.shape)
                .all(|(dim, limit)| dim <= limit)
    }

    /// Whether both take the same memory in the same way, whatever their elements.
    pub(crate) fn same_layout(&self, other: &Fact) -> bool {
        let same_kind = match (&self.kind, &other.kind) {
            (Kind::Sequence(ours), Kind::Sequence(theirs)) => {
                ours.len() == theirs.len()
                    && ours.iter().zip(&**theirs).all(|(a, b)| a.same_layout(b))
            }
            (ours, theirs) => ours == theirs,
        };
        same_kind && self.dtype == other.dtype && self.shape == other.shape
    }

    /// What holds of a value that may be either; `None` unless one has room for the other along every axis.
    pub(crate) fn join(&self, other: &Fact) -> Option<Fact> {
        let extent = self.extent.max(other.extent);
        if self.same_layout(other) {
            let same_data =
                self.data == other.data && self.ramp == other.ramp && self.kind == other.kind;
            return Some(
                if same_data {
                    self.clone()
                } else {
                    self.without_data()
                }
                .with_extent(extent),
            );
        }
        let joined = match (&self.kind, &other.kind) {
            (Kind::Absent, _) => other.without_data(),
            (_, Kind::Absent) => self.without_data(),
            (Kind::Tensor, Kind::Tensor) if other.fits(self) => self.like(),
            (Kind::Tensor, Kind::Tensor) if self.fits(other) => other.like(),
            (Kind::Sequence(ours), Kind::Sequence(theirs)) if self.dtype == other.dtype => {
                let longer = if ours.len() < theirs.len() {
                    theirs
                } else {
                    ours
                };
                let shared = ours.iter().zip(&**theirs).map(|(a, b)| a.join(b));
                let rest = longer[ours.len().min(theirs.len())..]
                    .iter()
                    .cloned()
                    .map(Some);
                Fact::sequence(self.dtype, shared.chain(rest).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        Some(joined.with_extent(Extent::Bounded)).filter(|joined| joined.check().is_ok())
    }
}

/// As a given shape is written: `int64[2,3]`.
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = self.shape.iter().map(Int::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(","))
    }
}
