//! The crate as its users see it.

mod config;
mod device;
mod diff;
mod files;
mod gaps;
mod host;
mod layouts;
mod msprobe;
mod oracles;
mod order;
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

/// The path in a variable that an ignored test needs.
fn required(variable: &str) -> PathBuf {
    let value = std::env::var_os(variable);
    value.unwrap_or_else(|| panic!("set {variable}")).into()
}
