//! How large an arena is, and taking that memory from the driver.

use device_abstraction::{Context, DeviceBuffer, MemoryInfo};

use crate::{ALIGNMENT, Error, Result, footprint, round_down};

pub(crate) const HUGE_PAGE: u64 = 2 << 20;
/// One part in this many of the memory is left for collectives and the runtime.
const RESERVE_DIVISOR: u64 = 16;
/// Left free on top of that, for the runtime's own small allocations.
const EXTRA_RESERVE: u64 = 10 << 20;
/// No device comes near this. Staying under it keeps every sum of offsets from overflowing.
pub(super) const MOST_BYTES: u64 = 1 << 61;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Sizing {
    #[default]
    Automatic,
    Limit(u64),
    Exact(u64),
}

/// The settings of an [`Arena`](super::Arena).
///
/// By default it takes 15/16 of the free memory, rounded down to 2 MiB, less 10 MiB. The rest is for
/// collectives and the runtime.
#[derive(Clone, Debug, Default, derive_setters::Setters)]
#[must_use]
#[setters(generate = false)]
pub struct ArenaBuilder {
    sizing: Sizing,
    /// In recycle mode [`Arena::reset_dynamic`](super::Arena::reset_dynamic) drops the high-water mark too, so static blocks can have the room.
    #[setters(generate)]
    pub(super) recycle: bool,
    /// A dry run takes no memory and refuses no block, so [`ArenaStats::needed_bytes`](crate::ArenaStats) can
    /// exceed the device. Its addresses are not real.
    #[setters(generate)]
    pub(super) dry_run: bool,
}

/// What an initialised arena holds.
#[derive(Clone, Debug)]
pub(super) struct Memory {
    /// `None` in a dry run.
    pub(super) buffer: Option<DeviceBuffer>,
    pub(super) base: u64,
    pub(super) size: u64,
    /// What was taken from the driver, alignment included.
    pub(super) taken: u64,
    pub(super) device_total: u64,
    /// How much larger the automatic size would have been on an empty device.
    pub(super) lost_to_others: u64,
}

/// The default share of `available` bytes; 0 if they are too few.
pub(super) fn default_share(available: u64) -> u64 {
    round_down(available - available.div_ceil(RESERVE_DIVISOR), HUGE_PAGE)
        .saturating_sub(EXTRA_RESERVE)
}

/// The error for a device on which [`default_share`] comes to nothing.
pub(crate) fn too_full_for_default(device: MemoryInfo) -> Error {
    Error::DeviceTooFull {
        needed: (EXTRA_RESERVE + HUGE_PAGE) * RESERVE_DIVISOR / (RESERVE_DIVISOR - 1),
        device,
    }
}

impl ArenaBuilder {
    /// Takes at most `bytes` from the device, in place of the default share. Aligning the base can leave the
    /// usable size up to [`ALIGNMENT`] short of the rounded-down limit.
    pub fn limit(self, bytes: u64) -> Self {
        Self {
            sizing: Sizing::Limit(bytes),
            ..self
        }
    }

    /// Makes exactly `bytes`, rounded up, usable. It takes [`ALIGNMENT`] more from the device.
    pub fn size(self, bytes: u64) -> Self {
        Self {
            sizing: Sizing::Exact(bytes),
            ..self
        }
    }

    pub(super) fn acquire(&self, context: &Context) -> Result<Memory> {
        let device = context.memory_info()?;
        let (size, taken) = match self.sizing {
            Sizing::Automatic => match default_share(device.free.min(MOST_BYTES)) {
                0 => return Err(too_full_for_default(device)),
                size => (size, size + ALIGNMENT),
            },
            Sizing::Exact(bytes) => (footprint(bytes), footprint(bytes).saturating_add(ALIGNMENT)),
            Sizing::Limit(bytes) if bytes < 2 * ALIGNMENT => {
                return Err(Error::LimitTooSmall { bytes });
            }
            Sizing::Limit(bytes) => (crate::align_down(bytes), crate::align_down(bytes)),
        };
        if size > MOST_BYTES || (size >= device.free || taken > device.free) && !self.dry_run {
            return Err(Error::DeviceTooFull {
                needed: size,
                device,
            });
        }
        let automatic = self.sizing == Sizing::Automatic;
        let lost_to_others = if automatic {
            default_share(device.total).saturating_sub(size)
        } else {
            0
        };
        let device_total = device.total;
        if self.dry_run {
            return Ok(Memory {
                buffer: None,
                base: 2 * MOST_BYTES,
                size,
                taken: 0,
                device_total,
                lost_to_others,
            });
        }
        if !automatic && device.free - taken < device.free / RESERVE_DIVISOR {
            tracing::warn!(
                left = device.free - taken,
                "the arena leaves little for collectives and the runtime"
            );
        }
        let whole = context.alloc(taken)?;
        let base = whole.address().get().next_multiple_of(ALIGNMENT);
        let skipped = base - whole.address().get();
        let size = size.min(crate::align_down(taken - skipped));
        tracing::debug!(size, base, "initialised the arena");
        Ok(Memory {
            buffer: Some(whole.slice(skipped, size)?),
            base,
            size,
            taken,
            device_total,
            lost_to_others,
        })
    }
}
