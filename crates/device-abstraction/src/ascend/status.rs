//! CANN's status codes, as errors.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use super::sys::Api;
use crate::{DeviceError, Result};

pub(super) const ALREADY_INITIALISED: i32 = 100_002;
pub(super) const EVENT_NOT_COMPLETE: i32 = 507_006;
const OUT_OF_MEMORY: [i32; 3] = [200_000, 207_001, 207_018];

fn meaning(code: i32) -> &'static str {
    match code {
        100_000 | 107_000 => "bad argument",
        100_001 => "ACL is not initialised",
        107_001 => "bad device id",
        107_002 => "the thread has no current context",
        107_003 | 107_004 => "the stream or model belongs to another context",
        107_008 => "misaligned address",
        107_017 => "bad handle",
        107_019 | 507_046 | 507_047 => "the wait timed out",
        200_000 | 207_001 | 207_018 => "out of memory",
        200_001 | 200_006 | 207_000 => "not supported on this device",
        207_003 | 207_016 | 207_017 => "numeric overflow",
        207_004 => "no device",
        207_007 => "out of events",
        207_008 => "out of streams",
        500_000 | 500_003 | 500_004 | 507_000 | 507_899 => {
            "internal error of the runtime or the driver"
        }
        507_011 => "the model failed to run",
        507_015 => "AI Core fault",
        507_018 => "AI CPU fault",
        507_019 => "the AI CPU reported a dump error",
        507_029 => "cannot register overflow detection",
        507_030 => "cannot unregister overflow detection",
        507_053 => "device memory fault",
        507_054 => "uncorrectable ECC error in HBM",
        _ => "see CANN's list of error codes",
    }
}

/// Copies the text that a CANN function returns, if the function exists and has any.
pub(super) fn text(function: Option<unsafe extern "C" fn() -> *const c_char>) -> Option<String> {
    // SAFETY: these functions take no argument.
    let start = NonNull::new(unsafe { function?() }.cast_mut())?;
    // SAFETY: they return null or a C string that lasts until the next call.
    let text = unsafe { CStr::from_ptr(start.as_ptr()) };
    Some(text.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

impl Api {
    /// This thread's latest error message, which CANN then forgets.
    pub(super) fn take_message(&self) -> Option<String> {
        text(self.aclGetRecentErrMsg)
    }

    pub(super) fn check(&self, call: &'static str, code: i32) -> Result<()> {
        self.check_sized(call, code, 0)
    }

    pub(super) fn check_sized(&self, call: &'static str, code: i32, requested: u64) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let message = match self.take_message() {
            Some(message) => format!("{} (CANN says: {message})", meaning(code)),
            None => meaning(code).to_owned(),
        };
        Err(match OUT_OF_MEMORY.contains(&code) {
            true => DeviceError::OutOfMemory {
                call,
                requested,
                message,
            },
            false => DeviceError::Driver {
                call,
                code,
                message,
            },
        })
    }
}
