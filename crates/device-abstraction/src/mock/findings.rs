//! The bugs found so far.

use crate::DeviceError;
use crate::finding::{Finding, FindingKind};

const MOST_FINDINGS: usize = 1000;

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    /// Keeps the finding, and returns it as an error for calls that cannot go on.
    pub(super) fn report(
        &mut self,
        kind: FindingKind,
        address: Option<u64>,
        message: String,
    ) -> DeviceError {
        let finding = Finding::new(kind, address, message);
        if self.0.len() < MOST_FINDINGS {
            tracing::debug!(%finding, "the mock device found a bug");
            self.0.push(finding.clone());
        }
        DeviceError::Misuse(Box::new(finding))
    }

    pub(super) fn invalid_call(&mut self, message: String) -> DeviceError {
        self.report(FindingKind::InvalidCall, None, message)
    }

    pub(super) fn list(&self) -> Vec<Finding> {
        self.0.clone()
    }
}
