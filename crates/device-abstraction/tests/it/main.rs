//! Tests of the safe layer, the mock and the Ascend shim.
#![allow(unsafe_code)]

mod ascend;
#[cfg(target_os = "linux")]
mod host;
mod mock_findings;
mod mock_model;
mod safe_layer;

use device_abstraction::mock::{FindingKind, MockDevice};

fn kinds(mock: &MockDevice) -> Vec<FindingKind> {
    mock.findings().iter().map(|finding| finding.kind).collect()
}
