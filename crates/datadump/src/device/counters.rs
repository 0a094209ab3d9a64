//! Where the device reads the step number.

use std::num::NonZeroU64;

use device_abstraction::DeviceBuffer;

use crate::proto::mapping::OpMappingInfo;
use crate::{DumpError, Result};

/// Counters in device memory, each a little-endian `u64` that the framework keeps up to date.
#[derive(Clone, Debug)]
pub struct StepCounters {
    step_or_epoch: DeviceBuffer,
    /// The steps of an epoch less one, and the step within the epoch.
    within_epoch: Option<[DeviceBuffer; 2]>,
}

fn counter(buffer: &DeviceBuffer) -> Result<DeviceBuffer> {
    let short = |_| DumpError::ShortCounter {
        bytes: buffer.len(),
    };
    buffer.slice(0, 8).map_err(short)
}

impl StepCounters {
    /// One counter that holds the step's number.
    pub fn step(step: &DeviceBuffer) -> Result<Self> {
        Ok(Self {
            step_or_epoch: counter(step)?,
            within_epoch: None,
        })
    }

    /// For loops that run on the device: the step is `epoch * steps_per_epoch + step_in_epoch`.
    pub fn epochs(
        epoch: &DeviceBuffer,
        step_in_epoch: &DeviceBuffer,
        steps_per_epoch: NonZeroU64,
    ) -> Result<Self> {
        let epoch = counter(epoch)?;
        let step_in_epoch = counter(step_in_epoch)?;
        let last_step = epoch.context().alloc(8)?;
        // The device adds one to what it finds here.
        last_step.write(0, &(steps_per_epoch.get() - 1).to_le_bytes())?;
        Ok(Self {
            step_or_epoch: epoch,
            within_epoch: Some([last_step, step_in_epoch]),
        })
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &DeviceBuffer> {
        [&self.step_or_epoch]
            .into_iter()
            .chain(self.within_epoch.iter().flatten())
    }

    pub(super) fn put_in(&self, message: &mut OpMappingInfo) {
        let mut addresses = self.buffers().map(|buffer| buffer.address().get());
        message.step_id_addr = addresses.next();
        message.iterations_per_loop_addr = addresses.next();
        message.loop_cond_addr = addresses.next();
    }
}
