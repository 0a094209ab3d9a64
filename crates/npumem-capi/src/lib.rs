//! npumem's pool behind a C ABI, for frameworks that take an allocator as a plug-in.
//!
//! C programs use `include/npumem.h`, which is made from [`ffi`]. Rust programs, such as a Python extension, link
//! this crate and use [`Allocator`] too. Both reach the same allocators, one for each device.
//!
//! ```
//! # #[cfg(target_os = "linux")] {
//! use npumem_capi::{Allocator, Device, ffi};
//!
//! Allocator::configure(Device::Host, |settings| settings.limit(64 << 20))?;
//! // SAFETY: the host ignores the stream.
//! let block = unsafe { ffi::npumem_alloc(1000, ffi::NPUMEM_HOST, std::ptr::null_mut()) };
//! assert_eq!(Allocator::open(Device::Host)?.stats().live_bytes, 1000);
//! assert_eq!(ffi::npumem_release(block), ffi::NPUMEM_OK);
//! assert_eq!(ffi::npumem_release(block), ffi::NPUMEM_NOT_MINE);
//! # }
//! # Ok::<(), npumem_capi::AllocatorError>(())
//! ```
//!
//! **Invariant:** an allocator and its streams are never destroyed, so a block may be freed at any time, also
//! while the process exits. No panic crosses the C ABI.
#![doc = include_str!("details.md")]
#![allow(unsafe_code)]

mod allocator;
mod counts;
mod device;
mod error;
pub mod ffi;
mod framework;
mod gate;
mod guide;
mod journal;
mod numbers;
mod owners;
mod registry;
mod settings;
mod shelves;
mod thread;
mod tutor;

pub use allocator::Allocator;
pub use device::Device;
pub use error::{AllocatorError, Result};
pub use guide::{GuideReport, GuideWarning};
pub use settings::Settings;

/// The text of `npumem.h`, for a program that compiles C code against its own copy of these functions.
pub const C_HEADER: &str = include_str!("../include/npumem.h");

// So that a user of this crate alone can name the types in its API.
pub use npumem;
