//! The integer in which shapes are computed.

/// A dimension or an attribute. Both enter as 64-bit numbers, so a rule may add them and multiply two of
/// them without overflow; `Fact::check` then refuses a result that is out of range.
pub(crate) type Int = i128;
