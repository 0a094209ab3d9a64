//! The bugs that the mock reports.

use std::fmt;

use crate::DeviceAddress;

/// A kind of bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// Memory was used after its release, or released before its use was known to be over.
    UseAfterFree,
    /// Memory was freed twice.
    DoubleFree,
    /// An access went outside its allocation, or to an unmapped page.
    OutOfBounds,
    /// Nothing orders two accesses to the same bytes, and one of them is a write.
    Race,
    /// Something was never released.
    Leak,
    /// A call broke a rule of the driver, for example by passing an unknown handle.
    InvalidCall,
}

/// A bug that the mock found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is.
    pub kind: FindingKind,
    /// The first device address concerned, if any is.
    pub address: Option<DeviceAddress>,
    /// Who did what, naming kernels and streams.
    pub message: String,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, address: Option<u64>, message: String) -> Self {
        Self {
            kind,
            address: address.map(DeviceAddress::new),
            message,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            FindingKind::UseAfterFree => "use after free",
            FindingKind::DoubleFree => "double free",
            FindingKind::OutOfBounds => "out of bounds",
            FindingKind::Race => "race",
            FindingKind::Leak => "leak",
            FindingKind::InvalidCall => "invalid call",
        };
        write!(f, "{kind}: {}", self.message)
    }
}
