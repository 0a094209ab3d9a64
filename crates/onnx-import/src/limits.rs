//! What a file may ask of the importer. `details.md` states each figure.

/// How deeply bodies and function calls may nest.
pub(crate) const MAX_NESTING: usize = 16;
/// The most nodes in a model, once its functions are inlined.
pub(crate) const MAX_NODES: usize = 1_000_000;
/// The most dimensions of a tensor.
pub(crate) const MAX_RANK: usize = 64;
/// The most elements in a tensor, leaving out dimensions of zero. Any size then fits in 64 bits.
pub(crate) const MAX_COUNT: i128 = 1 << 56;
/// The largest tensor whose values are followed.
pub(crate) const MAX_ELEMENTS: usize = 1024;
/// Once this many values are held, only tensors as short as a shape are still followed.
pub(crate) const MAX_HELD_ELEMENTS: usize = 1 << 21;
/// The most iterations of a loop that are followed one by one, and the longest sequence.
pub(crate) const MAX_ITERATIONS: i128 = 2048;
/// The most cases other than its bound in which a value is inferred.
pub(crate) const MAX_CASES: usize = 256;
/// The most nodes that one import may infer, counting each iteration.
pub(crate) const MAX_STEPS: usize = 4_000_000;
/// The newest opset whose operators have been checked.
pub(crate) const NEWEST_OPSET: i64 = 29;
