//! Changing a layout, which the caller does.

use crate::Replica;

/// What a converter returns.
pub type ConversionResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A change of layout for a converter to make, on the host.
#[derive(Debug)]
#[non_exhaustive]
pub struct Conversion<'a> {
    /// The replica that is current.
    pub from: &'a Replica,
    /// The replica to refresh.
    pub to: &'a Replica,
    /// The bytes of `from`.
    pub source: &'a [u8],
    /// Zeroed room for the bytes of `to`.
    pub target: &'a mut [u8],
}

pub(crate) type Converter = dyn Fn(Conversion<'_>) -> ConversionResult + Send + Sync;
