//! Initialisation, devices and the per-thread context.

use std::ffi::c_char;

use crate::runtime::{
    BAD_HANDLE, CURRENT, DEVICES, NO_CONTEXT, Outcome, call, lock, put, refuse, require,
};

fn device_index(device: i32) -> Outcome<usize> {
    usize::try_from(device)
        .ok()
        .filter(|index| *index < DEVICES)
        .ok_or((107_001, "no such device"))
}

#[unsafe(no_mangle)]
extern "C" fn aclInit(_configuration: *const c_char) -> i32 {
    if std::mem::replace(&mut lock().initialised, true) {
        refuse(100_002, "initialised twice")
    } else {
        0
    }
}

/// Every later call is a violation.
#[unsafe(no_mangle)]
extern "C" fn aclFinalize() -> i32 {
    call(|runtime| {
        runtime.initialised = false;
        Ok(())
    })
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    use std::{cell::RefCell, ffi::CString};
    thread_local!(static LENT: RefCell<Option<CString>> = const { RefCell::new(None) });
    LENT.set(
        crate::runtime::MESSAGE
            .take()
            .and_then(|text| CString::new(text).ok()),
    );
    LENT.with_borrow(|text| text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()))
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    // torch_npu refuses a chip that it does not know.
    if lock().is_950 {
        c"Ascend950PR_9599".as_ptr()
    } else if cfg!(feature = "torch_npu") {
        c"Ascend910B3".as_ptr()
    } else {
        c"CANN stand-in".as_ptr()
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetDeviceCount(count: Option<&mut u32>) -> i32 {
    // torch_npu counts the cards before `aclInit`.
    if cfg!(feature = "torch_npu") {
        return put(count, DEVICES as u32).map_or_else(|(code, text)| refuse(code, text), |()| 0);
    }
    call(|_| put(count, DEVICES as u32))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSetDevice(device: i32) -> i32 {
    call(|runtime| {
        let device = device_index(device)?;
        if runtime.device_uses[device] == 0 {
            runtime.default_contexts[device] = runtime.issue(1);
            runtime
                .contexts
                .insert(runtime.default_contexts[device], device);
        }
        runtime.device_uses[device] += 1;
        CURRENT.set(runtime.default_contexts[device]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtResetDevice(device: i32) -> i32 {
    call(|runtime| {
        let device = device_index(device)?;
        require(
            runtime.device_uses[device] > 0,
            "the device is reset more often than it was set",
        )?;
        runtime.device_uses[device] -= 1;
        if runtime.device_uses[device] == 0 {
            runtime.contexts.remove(&runtime.default_contexts[device]);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetDevice(device: Option<&mut i32>) -> i32 {
    // That is how torch_npu asks whether a thread has a device.
    if cfg!(feature = "torch_npu") && lock().device().is_err() {
        return refuse(NO_CONTEXT, "the context is a null pointer");
    }
    call(|runtime| put(device, runtime.device()? as i32))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtCreateContext(context: Option<&mut usize>, device: i32) -> i32 {
    call(|runtime| {
        let handle = runtime.issue(1);
        runtime.contexts.insert(handle, device_index(device)?);
        CURRENT.set(handle);
        put(context, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetCurrentContext(context: Option<&mut usize>) -> i32 {
    if lock().device().is_err() {
        return refuse(NO_CONTEXT, "the context is a null pointer");
    }
    call(|_| put(context, CURRENT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSetCurrentContext(context: usize) -> i32 {
    call(|runtime| {
        runtime
            .contexts
            .get(&context)
            .map(|_| CURRENT.set(context))
            .ok_or((BAD_HANDLE, "not a context"))
    })
}
