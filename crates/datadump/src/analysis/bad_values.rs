//! NaN, infinity and saturation: which of them a tensor has, and where.

use std::fmt;

use crate::read::{Figures, StoredTensor};
use crate::tensor::{FLOAT16_MAX, Scalar};
use crate::{DataType, HostOrder, Result, Statistics};

/// A kind of value that a healthy run does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum BadValue {
    /// Not a number.
    #[display("NaN")]
    Nan,
    /// +infinity.
    #[display("+inf")]
    PositiveInfinity,
    /// −infinity.
    #[display("-inf")]
    NegativeInfinity,
    /// ±65504 in float16.
    #[display("saturated")]
    Saturated,
}

impl BadValue {
    const ALL: [Self; 4] = [
        Self::Nan,
        Self::PositiveInfinity,
        Self::NegativeInfinity,
        Self::Saturated,
    ];

    fn of(value: f64, scalar: Scalar) -> Option<Self> {
        match value {
            f64::INFINITY => Some(Self::PositiveInfinity),
            f64::NEG_INFINITY => Some(Self::NegativeInfinity),
            _ if value.is_nan() => Some(Self::Nan),
            _ => (scalar == Scalar::F16 && value.abs() == FLOAT16_MAX).then_some(Self::Saturated),
        }
    }

    /// How many of this kind were counted.
    pub(crate) fn count_in(self, statistics: &Statistics) -> u64 {
        match self {
            Self::Nan => statistics.nan,
            Self::PositiveInfinity => statistics.positive_infinity,
            Self::NegativeInfinity => statistics.negative_infinity,
            Self::Saturated => statistics.saturated,
        }
    }
}

/// A set of [`BadValue`]s.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct BadValues(u8);

impl From<BadValue> for BadValues {
    fn from(kind: BadValue) -> Self {
        Self(1 << kind as u8)
    }
}

impl BadValues {
    /// Whether it holds `kind`.
    pub fn contains(self, kind: BadValue) -> bool {
        self.0 & Self::from(kind).0 != 0
    }

    /// Whether it holds none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The kinds that it holds.
    pub fn iter(self) -> impl Iterator<Item = BadValue> {
        BadValue::ALL
            .into_iter()
            .filter(move |&kind| self.contains(kind))
    }

    /// The kinds among the values that were counted.
    pub(crate) fn counted(statistics: &Statistics) -> Self {
        Self::from_kinds(
            BadValue::ALL
                .into_iter()
                .filter(|kind| kind.count_in(statistics) > 0),
        )
    }

    fn from_kinds(kinds: impl Iterator<Item = BadValue>) -> Self {
        kinds.fold(Self::default(), |set, kind| set.with(kind.into()))
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn all() -> Self {
        Self::from_kinds(BadValue::ALL.into_iter())
    }

    pub(super) fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// What these become in the ordinary course: a sign flips, or a cast turns saturation into infinity.
    pub(super) fn consequences(self) -> Self {
        let nan = Self::from(BadValue::Nan);
        if self.without(nan).is_empty() {
            self
        } else {
            self.with(Self::all().without(nan))
        }
    }

    /// The [`consequences`](Self::consequences), except that an infinity which is still there has not flipped.
    pub(super) fn explain_among(self, outputs: Self) -> Self {
        let infinities =
            Self::from(BadValue::PositiveInfinity).with(BadValue::NegativeInfinity.into());
        let new = infinities.without(self);
        let has_both_now = infinities.without(outputs).is_empty();
        if has_both_now && new != infinities {
            self.consequences().without(new)
        } else {
            self.consequences()
        }
    }

    /// The kinds that a table's figures show, or `None` if it has no figure that could show one.
    pub(super) fn shown_by(figures: &Figures, data_type: DataType) -> Option<Self> {
        if let Some(flagged) = figures.flagged {
            return Some(Self::from_kinds(
                flagged.then_some(BadValue::Nan).into_iter(),
            ));
        }
        // Where the type is not given, an extreme of exactly ±65504 is still worth reporting.
        let scalar = data_type.scalar().unwrap_or(Scalar::F16);
        let counts = [
            figures.nan,
            figures.positive_infinity,
            figures.negative_infinity,
        ];
        let counted = BadValue::ALL
            .into_iter()
            .zip(counts)
            .filter(|(_, count)| *count > Some(0))
            .map(|(kind, _)| kind);
        // A sum can overflow, or meet both infinities, so it is asked only when nothing better is there.
        let reals = match (figures.max, figures.min) {
            (None, None) if counts == [None; 3] => [figures.mean, figures.l2_norm],
            (max, min) => [max, min],
        };
        let shown = reals
            .into_iter()
            .flatten()
            .filter_map(|value| BadValue::of(value, scalar));
        (reals != [None; 2] || counts != [None; 3]).then(|| Self::from_kinds(counted.chain(shown)))
    }

    /// The kinds that a tensor may have without its figures showing it.
    pub(super) fn hidden_by(figures: &Figures) -> Self {
        let is_settled = figures.flagged.is_some()
            || [figures.mean, figures.l2_norm]
                .into_iter()
                .flatten()
                .any(f64::is_finite);
        let has_extreme = figures.max.or(figures.min).is_some();
        let is_shown = [
            figures.nan.is_some() || has_extreme,
            figures.positive_infinity.is_some() || figures.max.is_some(),
            figures.negative_infinity.is_some() || figures.min.is_some(),
        ];
        let kinds = BadValue::ALL.into_iter().zip(is_shown);
        Self::from_kinds(
            kinds
                .filter(|&(_, shown)| !shown && !is_settled)
                .map(|(kind, _)| kind),
        )
    }

    /// The host coordinates and the value of the first element of one of these kinds.
    pub(super) fn first_in(
        self,
        tensor: &StoredTensor,
        order: HostOrder,
    ) -> Result<Option<(Vec<u64>, f64)>> {
        let (None, Some(scalar), Some(layout)) = (
            tensor.figures(),
            tensor.desc().data_type.scalar(),
            tensor.any_layout(order),
        ) else {
            return Ok(None);
        };
        let width = layout.width();
        let parts = tensor.desc().data_type.parts() as usize;
        let mut first = None::<(usize, f64)>;
        let mut values = Vec::new();
        tensor.chunks(|offset, chunk| {
            let counted = Statistics::of(tensor.desc().data_type, chunk)
                .map(|statistics| Self::counted(&statistics));
            if layout.is_identity() && first.is_some()
                || counted.is_some_and(|counted| counted.0 & self.0 == 0)
            {
                return Ok(());
            }
            values.resize(chunk.len() / scalar.width(), 0.0);
            let batches = chunk
                .chunks(Scalar::BATCH * scalar.width())
                .zip(values.chunks_mut(Scalar::BATCH));
            batches.for_each(|(bytes, values)| scalar.to_f64(bytes, values));
            let start = offset / width;
            layout.runs(start..start + chunk.len() / width, |run| {
                let values = &values[(run.device - start) * parts..][..run.len * parts];
                let is_sought = |&value: &f64| {
                    BadValue::of(value, scalar).is_some_and(|kind| self.contains(kind))
                };
                if let Some(at) = values.iter().position(is_sought) {
                    let host = run.host + at / parts * run.host_stride;
                    if first.is_none_or(|(earlier, _)| host <= earlier) {
                        first = Some((host, values[at]));
                    }
                }
            });
            Ok(())
        })?;
        Ok(first.map(|(host, value)| (layout.coordinates(host as u64), value)))
    }
}

impl fmt::Debug for BadValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
