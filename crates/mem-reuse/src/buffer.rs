//! The packer's input: a size, a lifetime and constraints.

use std::ops::Range;

use crate::Profile;
use crate::solver::lcm;

/// A stretch of a buffer's lifetime in which it holds nothing, or only some of its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    during: Range<i64>,
    held: Option<Range<u64>>,
}

impl Gap {
    /// The buffer holds nothing `during` this time.
    pub fn empty(during: Range<i64>) -> Self {
        Self { during, held: None }
    }

    /// The buffer holds only the bytes `held`, counted from its own start, `during` this time.
    pub fn partial(during: Range<i64>, held: Range<u64>) -> Self {
        Self {
            during,
            held: Some(held),
        }
    }

    /// When the gap applies.
    pub fn during(&self) -> Range<i64> {
        self.during.clone()
    }

    /// The bytes that are still held, if the gap is partial.
    pub fn held(&self) -> Option<Range<u64>> {
        self.held.clone()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Constraints {
    gaps: Vec<Gap>,
    fixed_offset: Option<u64>,
    hint: Option<u64>,
}

/// A block of memory that is needed for a half-open stretch of time.
///
/// One with no bytes or an empty lifetime takes no memory and does not count towards the peak.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Buffer {
    name: Box<str>,
    lifetime: Range<i64>,
    size: u64,
    alignment: u64,
    // Boxed, because most of a million buffers have none.
    constraints: Option<Box<Constraints>>,
}

impl Buffer {
    /// A buffer with alignment 1. The name appears only in messages.
    pub fn new(name: impl Into<Box<str>>, lifetime: Range<i64>, size: u64) -> Self {
        Self {
            name: name.into(),
            lifetime,
            size,
            alignment: 1,
            constraints: None,
        }
    }

    /// Its offset must be a multiple of `alignment`, which need not be a power of two.
    pub fn with_alignment(mut self, alignment: u64) -> Self {
        self.alignment = alignment;
        self
    }

    /// Adds a gap. Gaps lie within the lifetime and do not overlap.
    pub fn with_gap(mut self, gap: Gap) -> Self {
        let gaps = &mut self.constraints.get_or_insert_default().gaps;
        let key = |gap: &Gap| (gap.during.start, gap.during.end);
        gaps.insert(gaps.partition_point(|other| key(other) <= key(&gap)), gap);
        self
    }

    /// It must lie at `offset`.
    pub fn with_fixed_offset(mut self, offset: u64) -> Self {
        self.constraints.get_or_insert_default().fixed_offset = Some(offset);
        self
    }

    /// Suggests an offset. The search starts from the hints that are valid, and may leave them.
    pub fn with_hint(mut self, offset: u64) -> Self {
        self.constraints.get_or_insert_default().hint = Some(offset);
        self
    }

    /// Pads its size as `profile` says, and aligns it both as before and as that says. `None` past 2^64.
    pub fn padded(self, profile: Profile) -> Option<Self> {
        let alignment = Some(lcm(self.alignment, profile.alignment()))
            .filter(|&alignment| alignment < u64::MAX)?;
        Some(Self {
            size: profile.padded(self.size)?,
            alignment,
            ..self
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// From its first live instant to the first at which it is gone.
    pub fn lifetime(&self) -> Range<i64> {
        self.lifetime.clone()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What its offset must be a multiple of.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// Its gaps, in order of time.
    pub fn gaps(&self) -> &[Gap] {
        self.constraints
            .as_ref()
            .map_or(&[], |constraints| &constraints.gaps)
    }

    /// Where it must lie.
    pub fn fixed_offset(&self) -> Option<u64> {
        self.constraints.as_ref()?.fixed_offset
    }

    /// Its suggested offset.
    pub fn hint(&self) -> Option<u64> {
        self.constraints.as_ref()?.hint
    }

    /// Each stretch of time in which it holds bytes, with those bytes counted from its own start.
    pub fn holdings(&self) -> impl Iterator<Item = (Range<i64>, Range<u64>)> {
        let gaps = self.gaps();
        let whole = (0..=gaps.len()).map(move |at| {
            let from = at
                .checked_sub(1)
                .map_or(self.lifetime.start, |before| gaps[before].during.end);
            (
                from..gaps
                    .get(at)
                    .map_or(self.lifetime.end, |gap| gap.during.start),
                0..self.size,
            )
        });
        let partial = gaps
            .iter()
            .filter_map(|gap| Some((gap.during(), gap.held()?)));
        whole
            .chain(partial)
            .filter(|(time, bytes)| !time.is_empty() && !bytes.is_empty())
    }

    /// What makes this buffer meaningless on its own, if anything, and the remedy; worded to follow its name.
    pub fn fault(&self) -> Option<String> {
        let Range {
            start: lower,
            end: upper,
        } = self.lifetime;
        if upper < lower {
            return Some(format!(
                "ends at {upper}, before it starts at {lower}; swap the two"
            ));
        }
        if self.alignment == 0 {
            return Some("has alignment 0; use 1 for none".into());
        }
        if self.size == u64::MAX
            || self
                .fixed_offset()
                .is_some_and(|at| at.checked_add(self.size).is_none())
        {
            return Some(
                "reaches the end of a 64-bit address space; check its size and offset".into(),
            );
        }
        let mut earliest = lower;
        for gap in self.gaps() {
            let Range { start, end } = gap.during;
            if start < earliest || end < start || end > upper {
                return Some(format!(
                    "has the gap {start}-{end}; gaps must run forwards, not overlap, and lie within {lower}-{upper}"
                ));
            }
            if gap
                .held
                .as_ref()
                .is_some_and(|held| held.start > held.end || held.end > self.size)
            {
                return Some(format!(
                    "holds bytes outside its {} in the gap {start}-{end}; correct them",
                    self.size
                ));
            }
            earliest = end;
        }
        None
    }
}
