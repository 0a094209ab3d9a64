//! The host's own memory as a device. It needs Linux.
//!
//! An address on this device is a pointer, so kernels on the CPU can work on it in place. Streams do their work
//! before the call returns. Memory comes straight from the system, in huge pages where it gives them, and goes
//! back to it when it is freed or unmapped.
//!
//! ```
//! # #[cfg(target_os = "linux")] {
//! let context = device_abstraction::host::Host::new().capacity(64 << 20).open()?;
//! let buffer = context.alloc(4)?;
//! buffer.write(0, b"host")?;
//! assert_eq!(buffer.to_vec()?, b"host");
//! assert!(context.alloc(64 << 20).unwrap_err().is_out_of_memory());
//! # }
//! # Ok::<(), device_abstraction::DeviceError>(())
//! ```
//!
//! It meets [the contract](crate::raw#what-safe-code-can-do) like this: a write excludes every other copy and
//! fill of the device, new memory is zeroed, and each access to a reservation is checked against its mappings.
//! Code that dereferences an address itself gets none of these checks.

#[cfg(target_os = "linux")]
mod device;
#[cfg(target_os = "linux")]
mod mapping;
#[cfg(target_os = "linux")]
mod system;

use crate::{Context, Result};

/// The settings of a host device.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Host {
    capacity: Option<u64>,
}

impl Host {
    /// A device as large as the machine's memory, or as the tightest limit of the process's cgroups.
    /// Swap does not count.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the device no larger than this.
    pub fn capacity(self, bytes: u64) -> Self {
        Self {
            capacity: Some(bytes),
        }
    }

    /// Opens a new device, which shares no buffer with any other.
    pub fn open(self) -> Result<Context> {
        cfg_select! {
            target_os = "linux" => {
                let device = device::HostDevice::open(self.capacity)?;
                Ok(Context::new(std::sync::Arc::new(device)))
            }
            _ => {
                let _ = self.capacity;
                Err(crate::DeviceError::Unsupported("host memory on any system but Linux"))
            }
        }
    }
}
