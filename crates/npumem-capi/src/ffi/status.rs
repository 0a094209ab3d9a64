//! What a call returns.

use std::ffi::c_int;

/// The call succeeded.
pub const NPUMEM_OK: c_int = 0;
/// No live block starts at that address. Nothing changed.
pub const NPUMEM_NOT_MINE: c_int = 1;
/// There is no room, and the error's text says why. The allocator is still usable.
pub const NPUMEM_OUT_OF_MEMORY: c_int = 2;
/// An argument is wrong, or a setting came after the allocator was opened.
pub const NPUMEM_BAD_CALL: c_int = 3;
/// The device or its driver is missing, has failed, or may no longer be used.
pub const NPUMEM_DEVICE_ERROR: c_int = 4;
/// A recording cannot be read or written.
pub const NPUMEM_FILE_ERROR: c_int = 5;
/// The library has a bug.
pub const NPUMEM_BUG: c_int = 6;
