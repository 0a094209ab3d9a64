//! Device memory, copies, streams and events behind one trait.
//!
//! Start from a [`Context`]: [`ascend::Cann`] opens one on a card, [`host::Host`] on the machine's own memory,
//! and [`mock::MockDevice`] is one that reports misuse. None is ever chosen for you. Without the default feature
//! `mock`, the mock is left out of the build.
//!
//! ```
//! use device_abstraction::mock::MockDevice;
//!
//! let mock = MockDevice::new(64 << 30);
//! let context = mock.context();
//! let stream = context.create_stream()?;
//! let buffer = context.alloc(1024)?;
//! let mut staging = context.alloc_pinned(1024)?;
//!
//! stream.fill(&buffer, 7)?;
//! stream.download(&buffer, &mut staging, 0)?;
//! assert_eq!(staging.bytes()?, [7; 1024]); // waits for the copy
//! mock.check()?;
//! # Ok::<(), device_abstraction::DeviceError>(())
//! ```
//!
//! Backends implement the thin, unsafe [`Device`] trait of [`raw`]. Bounds and lifetimes are checked once,
//! above it, by the types at the root of this crate. [`conformance`] checks a backend's behaviour.
//!
//! **Invariant:** a device address is a number, which only the host device ever dereferences, and this crate
//! launches no kernel on a real device. A framework does that itself, on [`Stream::raw`].
#![doc = include_str!("details.md")]
#![allow(unsafe_code)]

pub mod ascend;
pub mod conformance;
pub mod doctor;
mod error;
#[cfg(feature = "mock")]
mod finding;
pub mod host;
#[cfg(feature = "mock")]
pub mod mock;
mod name;
pub mod raw;
mod safe;
mod types;

pub use error::{DeviceError, Result};
pub use name::{ASCEND_PADDING_BYTES, DeviceName, UnknownDevice};
pub use raw::Device;
pub use safe::{
    AddressSpace, Context, DebugTarget, DeviceBuffer, DumpControl, Event, ModelHandle,
    PinnedBuffer, Stream,
};
pub use types::{DeviceAddress, DeviceInfo, MemoryInfo, OverflowMode, TaskId};
