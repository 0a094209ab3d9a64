//! The output of Ascend's profiler: one row for each allocation, with the allocator's totals.
//!
//! A block that is older than the profile has no row, even when it is freed. So the totals decide how much is
//! live, and the rows say whose it is.

#[cfg(feature = "sqlite")]
mod database;
mod profile;
mod row;
mod table;
mod workspaces;

pub use profile::AscendProfile;
