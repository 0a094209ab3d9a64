//! The crate as its users see it.

mod config;
mod device;
mod diff;
mod files;
mod host;
mod layouts;
mod oracles;
mod reading;
mod rig;
mod scan;
mod statistics;
mod tables;

use std::path::PathBuf;

/// The value of a variable that switches tests on, or `None` after saying that the test is skipped.
fn opt_in(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).map(PathBuf::from);
    if value.is_none() {
        eprintln!("skipped: {variable} is not set");
    }
    value
}
