//! Runs a recording through the real pool on the mock device.

mod drive;
mod run;

use mem_guide::Guide;
use mem_trace::Recording;

pub use run::PoolRun;

use crate::setup::Setup;
use crate::workload::Workload;
use drive::{Driver, SPARE_BYTES};

/// The mock maps page by page, so recordings with more alive than this are refused.
const MAX_LIVE_BYTES: u64 = 4 << 40;
/// With no capacity given, the pool has at least the room of a large card.
const CARD_BYTES: u64 = 64 << 30;

/// Why a recording cannot be run. Running out of capacity is a result, not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// It needs more than any device has.
    #[error("more than 4 TiB are alive at once, which is beyond the mock; check the sizes' unit")]
    BeyondTheMock,
    /// The pool or the mock failed.
    #[error(transparent)]
    Pool(#[from] mem_adapter::Error),
}

/// Runs the recording's requests through a pool, which `guide` may guide.
///
/// # Errors
/// If more than 4 TiB are alive at once.
pub fn replay_pool(
    recording: &Recording,
    setup: &Setup,
    guide: Option<&Guide>,
) -> Result<PoolRun, SimError> {
    let workload = Workload::new(recording, setup.refusals);
    let capacity = setup.capacity.unwrap_or(u64::MAX);
    let needed_bytes = workload.needed_bytes();
    let most_held = needed_bytes.min(capacity);
    if most_held > MAX_LIVE_BYTES {
        return Err(SimError::BeyondTheMock);
    }
    let driver = Driver {
        recording,
        workload,
        setup,
        guide,
    };
    // No device is endless, so "unlimited" is the first of these doubling limits that is enough.
    let mut roomy = (4 * most_held + SPARE_BYTES).max(CARD_BYTES);
    loop {
        let run = driver.run(capacity.min(roomy))?;
        if run.usage.fits() || capacity <= roomy {
            return Ok(PoolRun {
                needed_bytes,
                ..run
            });
        }
        roomy *= 2;
    }
}
