//! The manual's Rust code, as doctests. Its commands are run by the tests of `npumem-cli`.

#![cfg(doctest)]

#[doc = include_str!("../../../README.md")]
mod readme {}

#[doc = include_str!("../../../docs/guide.md")]
mod guide {}

#[doc = include_str!("../../../docs/runtime.md")]
mod runtime {}

#[doc = include_str!("../../../docs/guided-pool.md")]
mod guided_pool {}

#[doc = include_str!("../../../docs/recompute.md")]
mod recompute {}

#[doc = include_str!("../../../docs/onnx.md")]
mod onnx {}

#[doc = include_str!("../../../docs/dump.md")]
mod dump {}
