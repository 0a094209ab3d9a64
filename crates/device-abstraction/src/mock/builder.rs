//! The settings of a mock.

use crate::ascend;

/// The settings of a [`MockDevice`](super::MockDevice).
#[derive(Clone, Debug, derive_setters::Setters)]
#[must_use]
#[setters(generate = false)]
pub struct MockBuilder {
    /// The device's memory in bytes. The default is 64 GiB; only bytes that are written cost host memory.
    #[setters(generate)]
    pub(super) capacity: u64,
    /// The index in its [`DeviceInfo`](crate::DeviceInfo). Different indices give different addresses.
    #[setters(generate)]
    pub(super) index: u32,
    /// Chooses the interleaving of streams. The same seed and calls give the same order.
    #[setters(generate)]
    pub(super) seed: u64,
    /// With `false`, writes are checked but not stored, and reads give the poison byte.
    #[setters(generate)]
    pub(super) backed: bool,
    /// The value of bytes that were never written; 0 by default. `0xFF` reads as NaN in every float type.
    #[setters(generate)]
    pub(super) poison: u8,
    pub(super) page_size: Option<u64>,
    /// The most addresses that one reservation may have. By default it is 128 GiB, as on Ascend, or twice the
    /// capacity if that is more.
    #[setters(generate, strip_option)]
    pub(super) max_reservation: Option<u64>,
}

impl MockBuilder {
    /// Whether pages can be mapped. By default they can, in units of 2 MiB.
    pub fn virtual_memory(self, enabled: bool) -> Self {
        Self {
            page_size: enabled.then_some(self.page_size.unwrap_or(2 << 20)),
            ..self
        }
    }

    /// Enables virtual memory with pages of this size, rounded up to a multiple of 512.
    pub fn page_size(self, bytes: u64) -> Self {
        Self {
            page_size: Some(bytes.clamp(1, 1 << 40).next_multiple_of(512)),
            ..self
        }
    }

    pub(super) fn reservation_limit(&self) -> u64 {
        let default = self.capacity.saturating_mul(2).max(ascend::MAX_RESERVATION);
        self.max_reservation.unwrap_or(default)
    }
}
