//! The bugs that the mock reports.

use crate::DeviceAddress;

/// A kind of bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum FindingKind {
    /// Memory was used after its release, or released before its use was known to be over.
    #[display("use after free")]
    UseAfterFree,
    /// Memory was freed twice.
    #[display("double free")]
    DoubleFree,
    /// An access went outside its allocation, or to an unmapped page.
    #[display("out of bounds")]
    OutOfBounds,
    /// Nothing orders two accesses to the same bytes, and one of them is a write.
    #[display("race")]
    Race,
    /// Something was never released.
    #[display("leak")]
    Leak,
    /// A call broke a rule of the driver, for example by passing an unknown handle.
    #[display("invalid call")]
    InvalidCall,
}

/// A bug that the mock found.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
#[display("{kind}: {message}")]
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
