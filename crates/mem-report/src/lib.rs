//! A memory plan or an allocation trace as one HTML page that needs no network.
//!
//! The page gives any failure and the verdict, and draws address against time with the live and reserved bytes. It zooms,
//! searches, lists what is alive at an instant, and sums that by owner, operator type and module.
//!
//! ```
//! use mem_report::Report;
//! use mem_reuse::{Buffer, Search, pack};
//!
//! let buffers = [Buffer::new("a", 0..2, 4096), Buffer::new("b", 1..3, 1024)];
//! let packing = pack(&buffers, &Search::new())?;
//! let mut page = Vec::new();
//! Report::of_buffers("two buffers", &buffers, packing.offsets()).capacity(8192).write(&mut page)?;
//! assert!(page.starts_with(b"<!doctype html>"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** names from users' files reach the page only as JSON data, and are shown only as text.

#![forbid(unsafe_code)]

mod content;
mod page;
mod parts;
mod report;

pub use parts::{Failure, Holding, Owner};
pub use report::Report;

// So that a user of this crate alone can name the types in its API.
pub use kernel_graph;
pub use mem_reuse;
