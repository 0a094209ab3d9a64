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

// Losing `Send` or `Sync` would break users without changing a signature.
const _: () = {
    use datadump::*;
    const fn check<T: Send + Sync + 'static>() {}
    check::<(
        DumpConfig,
        Selection,
        HostDumper,
        DataDumper,
        SimulatedDump,
        DumpError,
        Layout,
    )>();
    check::<(
        read::DumpFile,
        analysis::Options,
        analysis::ScanReport,
        analysis::DiffReport,
    )>();
};

/// The value of a variable that switches tests on, or `None` after saying that the test is skipped.
fn opt_in(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).map(PathBuf::from);
    if value.is_none() {
        eprintln!("skipped: {variable} is not set");
    }
    value
}
