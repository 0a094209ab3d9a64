//! Turns failures and panics into a status, and keeps the last one for its thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use npumem::adapter;

use super::status::{
    NPUMEM_BAD_CALL, NPUMEM_BUG, NPUMEM_DEVICE_ERROR, NPUMEM_FILE_ERROR, NPUMEM_NOT_MINE,
    NPUMEM_OK, NPUMEM_OUT_OF_MEMORY,
};
use crate::error::{AllocatorError, Result};

thread_local!(static LAST: RefCell<Option<(c_int, CString)>> = const { RefCell::new(None) });

fn status_of(error: &AllocatorError) -> c_int {
    match error {
        AllocatorError::NotMine(_) => NPUMEM_NOT_MINE,
        AllocatorError::Pool(
            adapter::Error::OutOfMemory(_) | adapter::Error::DeviceTooFull { .. },
        )
        | AllocatorError::RecordedRefusal { .. } => NPUMEM_OUT_OF_MEMORY,
        AllocatorError::Pool(adapter::Error::Device(_))
        | AllocatorError::Device(_)
        | AllocatorError::Detached(_) => NPUMEM_DEVICE_ERROR,
        AllocatorError::Recording(_)
        | AllocatorError::UnreadableGuide(_)
        | AllocatorError::UselessGuide { .. }
        | AllocatorError::Unwritable { .. } => NPUMEM_FILE_ERROR,
        _ => NPUMEM_BAD_CALL,
    }
}

#[cold]
fn keep(status: c_int, text: &str) -> c_int {
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = LAST.try_with(|last| last.replace(Some((status, text))));
    status
}

#[cold]
fn keep_error(error: &AllocatorError) -> c_int {
    keep(status_of(error), &error.with_causes())
}

/// Runs the body of a C function.
#[inline]
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    let reported = || body().map_or_else(|error| keep_error(&error), |()| NPUMEM_OK);
    catch_unwind(AssertUnwindSafe(reported)).unwrap_or_else(|panic| {
        let message = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        keep(
            NPUMEM_BUG,
            &format!("a bug in npumem; please report it: {message}"),
        )
    })
}

/// The status and text of the thread's last failure.
fn last() -> (c_int, *const c_char) {
    let kept = LAST.try_with(|last| {
        let last = last.borrow();
        last.as_ref().map(|(status, text)| (*status, text.as_ptr()))
    });
    kept.ok().flatten().unwrap_or((NPUMEM_OK, c"".as_ptr()))
}

/// The status of this thread's last call that failed, or `NPUMEM_OK` if none has.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_last_status() -> c_int {
    last().0
}

/// The text of that failure, in UTF-8. It is never null, and is valid until this thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn npumem_last_error() -> *const c_char {
    last().1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_text() {
        assert_eq!(guard(|| panic!("broken\0 {}", 1)), NPUMEM_BUG);
        let (status, text) = last();
        // SAFETY: the text lives until this thread's next failure.
        let text = unsafe { std::ffi::CStr::from_ptr(text) };
        assert_eq!(status, NPUMEM_BUG);
        assert_eq!(text, c"a bug in npumem; please report it: broken  1");
    }
}
