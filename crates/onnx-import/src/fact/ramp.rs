//! The values of a Range of any length, so that positions can be held against the table that they index.

use super::int::Int;

/// A tensor holds each of these values and no other; in this order, if it has `length` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ramp {
    start: i64,
    step: i64,
    length: i64,
}

impl Ramp {
    /// `None` if it is empty, or leaves 64 bits.
    pub(crate) fn new(start: Int, step: Int, length: Int) -> Option<Ramp> {
        let narrow = |value: Int| i64::try_from(value).ok();
        let ramp = Ramp {
            start: narrow(start)?,
            step: narrow(step)?,
            length: narrow(length)?,
        };
        narrow(ramp.ends()[1]).filter(|_| length > 0).map(|_| ramp)
    }

    /// The first value and the last.
    pub(crate) fn ends(self) -> [Int; 2] {
        [self.start.into(), self.at(Int::from(self.length) - 1)]
    }

    fn at(self, position: Int) -> Int {
        Int::from(self.start) + position * Int::from(self.step)
    }

    pub(crate) fn shifted(self, by: Int) -> Option<Ramp> {
        Ramp::new(
            Int::from(self.start) + by,
            self.step.into(),
            self.length.into(),
        )
    }

    /// The `length` elements from `offset` on, of a tensor that has `count`.
    pub(crate) fn part(self, count: Int, offset: Int, length: Int) -> Option<Ramp> {
        Ramp::new(self.at(offset), self.step.into(), length).filter(|_| count == self.length.into())
    }
}
