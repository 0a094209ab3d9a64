//! The manual's Rust blocks, as doctests. `tests/` runs its commands and its Python.
//!
//! A doctest runs in this crate's folder, so a link there leads to `benches/workloads`.

#![cfg(doctest)]

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
